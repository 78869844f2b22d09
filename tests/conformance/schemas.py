#!/usr/bin/env python3
"""Lists the types, operands and attribute names of each version of each standard op, for export to keep to.

    schemas.py [--check]

It writes the tables in ops/src/export, in the form that `opweave::format::onnx::Schemas` describes, from the
installed `onnx`. With --check it fails if they would change.
"""

import re
import sys
from pathlib import Path

from onnx.defs import OpSchema, get_all_schemas_with_history

FOLDER = Path(__file__).parents[2] / "ops/src/export"
TABLES = {"": "standard.txt", "ai.onnx.ml": "ml.txt"}
OLDEST_OPSET = 6
GROUPS = {
    "float": ["f16", "f32", "f64"],
    "int": ["i8", "i16", "i32", "i64"],
    "uint": ["u8", "u16", "u32", "u64"],
    "f8": ["F8E4M3Fn", "F8E4M3Fnuz", "F8E5M2", "F8E5M2Fnuz"],
}
NAMES = {
    "float": "f32",
    "double": "f64",
    "float16": "f16",
    "bfloat16": "bf16",
    "bool": "bool",
    "string": "String",
    "complex64": "Complex64",
    "complex128": "Complex128",
}
MARKS = {OpSchema.FormalParameterOption.Optional: "?", OpSchema.FormalParameterOption.Variadic: "*"}


def rust_name(onnx_type: str) -> str | None:
    """None for a sparse tensor, which opweave reads as a dense one."""
    kind, _, rest = onnx_type.partition("(")
    if kind != "tensor":
        return {"seq": "Sequence", "optional": "Optional", "map": "Map"}.get(kind)
    name = rest.removesuffix(")")
    if integer := re.fullmatch(r"(u?)int(\d+)", name):
        short = (integer[1] or "i") + integer[2]
        return short if int(integer[2]) >= 8 else short.upper()
    return NAMES.get(name) or name.upper().replace("FLOAT", "F").replace("FN", "Fn").replace("UZ", "uz")


def type_list(onnx_types: set[str]) -> str:
    names = {name for name in map(rust_name, onnx_types) if name}
    groups = [group for group, members in GROUPS.items() if names.issuperset(members)]
    return ",".join([*groups, *sorted(names.difference(*(GROUPS[group] for group in groups)))])


def line(schema: OpSchema) -> str:
    parameters: dict[str, str] = {}
    constraints = []
    lists = []
    for operands in schema.inputs, schema.outputs:
        for operand in operands:
            if operand.type_str not in parameters:
                parameters[operand.type_str] = chr(ord("A") + len(parameters))
                constraints.append(f"{parameters[operand.type_str]}={type_list(set(operand.types))}")
        lists.append(" ".join(parameters[operand.type_str] + MARKS.get(operand.option, "") for operand in operands))
    attributes = " ".join(sorted(schema.attributes))
    return " | ".join([f"{schema.name} {schema.since_version}", *lists, attributes, " ".join(constraints)])


def table(domain: str) -> str:
    schemas = [schema for schema in get_all_schemas_with_history() if schema.domain == domain]
    schemas.sort(key=lambda schema: (schema.name, schema.since_version))
    lines = ["# Written by tests/conformance/schemas.py."]
    for schema, later in zip(schemas, [*schemas[1:], None], strict=True):
        is_too_old = not domain and later and later.name == schema.name and later.since_version <= OLDEST_OPSET
        if not (is_too_old or schema.deprecated):
            lines.append(line(schema))
    return "\n".join(lines) + "\n"


def main() -> int:
    if sys.argv[1:] == ["--check"]:
        return int(any((FOLDER / name).read_text() != table(domain) for domain, name in TABLES.items()))
    for domain, name in TABLES.items():
        (FOLDER / name).write_text(table(domain))
    return 0


if __name__ == "__main__":
    sys.exit(main())
