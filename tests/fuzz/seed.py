#!/usr/bin/env python3
"""Writes a first corpus for each fuzz target, in tests/fuzz/corpus.

    seed.py SUITE...

SUITE is a folder of ONNX test cases, as onnx_suite.py or other_domains.py in tests/conformance writes it.
"""

import io
import json
import re
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import onnx

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
# A fuzzer learns little from the rest of a long input.
LONGEST = 8192


def models(suite: Path) -> Iterator[bytes]:
    """Each model, with its inputs' values as their defaults."""
    for path in sorted(suite.glob("*/model.onnx")):
        model = onnx.load(path)
        held = {tensor.name for tensor in model.graph.initializer}
        for n, info in enumerate([info for info in model.graph.input if info.name not in held]):
            data = path.parent / "test_data_set_0" / f"input_{n}.pb"
            if info.type.HasField("tensor_type") and data.exists() and data.stat().st_size < LONGEST // 4:
                model.graph.initializer.append(onnx.load_tensor(data))
                model.graph.initializer[-1].name = info.name
        yield model.SerializeToString()


def tensor_files(suite: Path) -> Iterator[bytes]:
    for path in sorted(suite.glob("*/test_data_set_0/input_0.pb")):
        if path.stat().st_size < 200:
            yield path.read_bytes()
    table = np.arange(6).reshape(2, 3)
    for dtype in "?", "i1", ">i4", "<u8", "f2", ">f8", "c8", ">c16", "U3", ">U2", "S4":
        for array in table.astype(dtype), table.astype(dtype).T, np.zeros((), dtype), np.zeros((0, 2), dtype):
            for save in np.save, np.savez, np.savez_compressed:
                save(file := io.BytesIO(), array)
                yield file.getvalue()


def checkpoints() -> Iterator[bytes]:
    """What `trained` in checks/parsers.rs would save."""
    header = {
        "__metadata__": {"opweave.checkpoint": "1"},
        "randomSeed___": {"dtype": "U32", "shape": [4], "data_offsets": [0, 16]},
        "step": {"dtype": "I64", "shape": [], "data_offsets": [16, 24]},
        "weight": {"dtype": "F32", "shape": [2, 2], "data_offsets": [24, 40]},
    }
    for dtype in "F32", "I32", "BOOL", "F4", "BF16", "C64":
        text = json.dumps(header).replace("F32", dtype).encode()
        yield struct.pack("<Q", len(text)) + text + bytes(range(40))


def graph_texts() -> Iterator[bytes]:
    """One that has every form, and those in the tests of the passes."""
    yield (ROOT / "tests/integration/ir/every_form.txt").read_bytes()
    for path in sorted((ROOT / "tests/integration/passes").glob("*.txt")):
        yield from re.split(rb"(?m)^(?:===.*|---)\n", path.read_bytes())


def macro_inputs() -> Iterator[bytes]:
    item = re.compile(r"^#\[(?:op\(|pattern\(|derive\([^)]*\bAttr\b).*?^(?:\}|[^\n]*\{\})$", re.MULTILINE | re.DOTALL)
    for folder in "ops/src", "runtime/src", "tests/ui", "tests/integration":
        for path in sorted((ROOT / folder).rglob("*.rs")):
            yield from (found.encode() for found in item.findall(path.read_text()))


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    suites = [Path(name) for name in sys.argv[1:]]
    corpora = {
        "onnx": (model for suite in suites for model in models(suite)),
        "tensor_files": tensor_files(suites[0]),
        "checkpoint": checkpoints(),
        "profile": (path.read_bytes() for path in (ROOT / "runtime/src/profile").glob("*.toml")),
        "graph_text": graph_texts(),
        "shape": (text.encode() for text in ("()", "(2,3)", "FLOAT16", "UINT8", "64MiB", "1.5 GB")),
        "macro_input": macro_inputs(),
    }
    for target, inputs in corpora.items():
        folder = HERE / "corpus" / target
        folder.mkdir(parents=True, exist_ok=True)
        kept = [data for data in dict.fromkeys(inputs) if len(data) <= LONGEST]
        for n, data in enumerate(kept):
            (folder / f"seed_{n}").write_bytes(data)
        print(f"{target}: {len(kept)} inputs")


if __name__ == "__main__":
    main()
