"""A package that uses onnxruntime, on opweave."""

# ruff: noqa: E402
# ANCHOR: replace
import opweave

opweave.replace_onnxruntime(memory="32MiB")

import magika

found = magika.Magika().identify_bytes(b'fn main() {\n    let x: u32 = 1;\n    println!("{x}");\n}\n' * 4)
print(found.output.label, round(found.score, 3))
# ANCHOR_END: replace
