#!/usr/bin/env python3
"""Checks the versions and types of each op that the ONNX suite leaves out.

    versions.py BINARY [--suite DIR] [--only REGEX] [--seed N] [--keep DIR]

First, every version of every standard op that is current at an opset from 6 on must be registered, with all
its attributes. Then the suite's one-node cases are given random values, moved to each older version and to
each other type, and compared with onnxruntime wherever it accepts them. DIR comes from `onnx_suite.py write`;
without it the suite is generated anew.
"""

import argparse
import collections
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
import warnings
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
from onnx.defs import OpSchema

import onnx
import onnx_suite
from onnx import helper

OLDEST_OPSET = 6
CASES_PER_VERSION = 8
CASES_PER_TYPE = 3
TYPES = {
    "tensor(double)": "float64",
    "tensor(float16)": "float16",
    "tensor(bool)": "bool",
    **{f"tensor({sign}int{bits})": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}

# Ops that opweave does not have; the book says so.
MISSING = {"ImageDecoder"}

# Cases, by name, for which onnxruntime is no reference.
NO_REFERENCE = re.compile(
    r"""
    averagepool_1d_dilations_same  # It leaves the dilation out of the padding, unlike the suite.
    | large_count_include_pad_is_1_ceil_mode_is_True  # It fails the suite's own case.
    | mvn_zero_variance            # It gives NaN, unlike the suite.
    | dropout.*mask.*_v(7|10)$     # These versions do not say what the mask is outside training.
    | scatter.*_mean               # It takes this later reduction, at any version, for no reduction.
    | resize.*(linear|cubic|crop_and_resize).*int  # It truncates an interpolated value; ONNX's reference rounds.
    | attention.*qk_matmul.*causal # It shows a masked score as the lowest float, where the suite has -inf.
    | to_FLOAT8E4M3FN_             # It hands this type to Python as uint8.
    """,
    re.VERBOSE,
)


@dataclass(frozen=True)
class Case:
    """One node, and a value for each of its inputs that is present."""

    name: str
    node: onnx.NodeProto
    values: dict[str, np.ndarray]
    schema: OpSchema


def current_schemas(only: str) -> dict[str, list[OpSchema]]:
    """The versions of each standard op that some supported opset has, oldest first."""
    history = collections.defaultdict(list)
    for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda schema: schema.since_version):
        if schema.domain == "" and schema.name not in MISSING and re.search(only, schema.name):
            history[schema.name].append(schema)
    current = {}
    for name, versions in sorted(history.items()):
        superseded = sum(schema.since_version <= OLDEST_OPSET for schema in versions[1:])
        current[name] = [schema for schema in versions[superseded:] if not schema.deprecated]
    return current


def registry_faults(binary: str, schemas: dict[str, list[OpSchema]]) -> Iterator[str]:
    listing = json.loads(subprocess.run([binary, "ops", "--json"], capture_output=True, check=True).stdout)
    registered = {(op["name"], op["since"]): op for op in listing if op["domain"] in ("", "ai.onnx")}
    for schema in itertools.chain.from_iterable(schemas.values()):
        op = registered.get((schema.name, schema.since_version))
        if op is None:
            yield f"{schema.name}-{schema.since_version} is not registered"
            continue
        names = {entry["name"] if isinstance(entry, dict) else entry for entry in op["attributes"]}
        if missing := sorted(set(schema.attributes) - names):
            yield f"{schema.name}-{schema.since_version} lacks the attributes {missing}"


def suite_cases(suite: Path) -> dict[str, list[Case]]:
    """The cases of one deterministic standard node on tensors, by op."""
    cases = collections.defaultdict(list)
    for path in sorted(suite.glob("*/model.onnx")):
        model = onnx.load(path)
        graph, opsets = model.graph, {entry.domain: entry.version for entry in model.opset_import}
        on_tensors = all(info.type.HasField("tensor_type") for info in [*graph.input, *graph.output])
        if len(graph.node) != 1 or graph.node[0].domain or graph.initializer or not on_tensors:
            continue
        node, data = graph.node[0], path.parent / "test_data_set_0"
        values = {info.name: onnx_suite.decode(data / f"input_{n}.pb", info) for n, info in enumerate(graph.input)}
        schema = onnx.defs.get_schema(node.op_type, opsets[""])
        cases[node.op_type].append(Case(path.parent.name, node, values, schema))
    return cases


def formal(schema: OpSchema, index: int) -> OpSchema.FormalParameter:
    return schema.inputs[min(index, len(schema.inputs) - 1)]


def randomized(case: Case, rng: np.random.Generator) -> Case:
    """Draws the first input again within its own range, if it is a tensor of finite floats."""
    first = case.values.get(case.node.input[0]) if case.node.input else None
    if first is None or first.dtype != np.float32 or first.size < 2 or not np.isfinite(first).all():
        return case
    drawn = rng.uniform(first.min(), first.max(), first.shape).astype(first.dtype)
    return replace(case, values={**case.values, case.node.input[0]: drawn})


def at_version(case: Case, schema: OpSchema) -> Case | None:
    """The case in another version's terms, in which some of its inputs may be attributes."""
    attributes = {entry.name: entry for entry in case.node.attribute if entry.name in schema.attributes}
    inputs = []
    for index, name in enumerate(case.node.input):
        role = formal(case.schema, index).name.lower()
        role = {"constant_value": "value"}.get(role, role)
        if role in schema.attributes and role not in [parameter.name for parameter in schema.inputs]:
            if name:
                kind, items = schema.attributes[role].type, case.values[name].ravel().tolist()
                if kind in (OpSchema.AttrType.FLOAT, OpSchema.AttrType.FLOATS):
                    items = [float(item) for item in items]
                if not items:
                    return None
                is_list = kind in (OpSchema.AttrType.INTS, OpSchema.AttrType.FLOATS)
                attributes[role] = helper.make_attribute(role, items if is_list else items[0])
        else:
            inputs.append(name)
    inputs = inputs[: schema.max_input]
    node = helper.make_node(schema.name, inputs, case.node.output[: schema.max_output])
    node.attribute.extend(attributes.values())
    return Case(
        f"{case.name}_v{schema.since_version}", node, {name: case.values[name] for name in inputs if name}, schema
    )


def in_type(case: Case, dtype: str) -> Case | None:
    """The case with every input that shares the first's type parameter converted."""
    if not case.node.input or case.node.input[0] not in case.values:
        return None
    parameter, values = case.schema.inputs[0].type_str, dict(case.values)
    for index, name in enumerate(case.node.input):
        if name and formal(case.schema, index).type_str == parameter:
            value = case.values[name]
            if value.dtype != np.float32 or not np.isfinite(value).all():
                return None
            if dtype == "bool":
                value = value > value.mean()
            elif "int" in dtype:
                # Small and never zero, so that nothing overflows or divides by zero.
                value = np.where(value < 0, -1 if dtype[0] == "i" else 1, 1) * (1 + np.abs(value * 3) % 5)
            values[name] = np.asarray(value).astype(dtype)
    return replace(case, name=f"{case.name}_{dtype}", values=values)


def model_of(case: Case) -> onnx.ModelProto:
    """Raises an error if the node breaks its schema."""
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
        for name, value in case.values.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in case.node.output if name]
    opset = helper.make_opsetid("", max(case.schema.since_version, OLDEST_OPSET))
    # Most of onnxruntime's kernels start at opset 7, where nearly every older op is unchanged.
    if opset.version == 6 and onnx.defs.get_schema(case.schema.name, 7).since_version == case.schema.since_version:
        opset.version = 7
    graph = helper.make_graph([case.node], case.name, inputs, outputs)
    model = helper.make_model(graph, opset_imports=[opset], ir_version=10)
    return onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)


def answered(cases: Iterator[Case | None], count: int) -> Iterator[tuple[Case, onnx.ModelProto, list[Any]]]:
    """The first cases that onnxruntime accepts, with its answers."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    usable = (case for case in cases if case and not NO_REFERENCE.search(case.name))
    for case in itertools.islice(usable, 4 * count):
        try:
            model = model_of(case)
            outputs = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, case.values)
        except Exception:  # noqa: BLE001, S112 - its errors share no base class, and any means no reference
            continue
        yield case, model, outputs
        count -= 1
        if count == 0:
            return


def variants(
    cases: list[Case], versions: list[OpSchema], rng: np.random.Generator
) -> Iterator[tuple[Case, onnx.ModelProto, list[Any]]]:
    def shuffled(schema: OpSchema) -> Iterator[Case]:
        return filter(None, (at_version(randomized(cases[n], rng), schema) for n in rng.permutation(len(cases))))

    newest_known = None
    for schema in versions:
        for answer in answered(shuffled(schema), CASES_PER_VERSION):
            newest_known = schema
            yield answer
    if newest_known is not None and newest_known.inputs:
        for dtype in (TYPES[name] for name in sorted(newest_known.inputs[0].types) if name in TYPES):
            yield from answered((in_type(case, dtype) for case in shuffled(newest_known)), CASES_PER_TYPE)


def tolerance(case: Case, outputs: list[Any]) -> tuple[float, float]:
    """Relative and absolute. Sums that cancel, as in a Fourier transform, err by a share of the largest result."""
    if any(value.dtype == np.float16 for value in [*case.values.values(), *outputs]):
        return 1e-2, 1e-2
    floats = [np.abs(output[np.isfinite(output)]) for output in outputs if output.dtype.kind == "f"]
    largest = max((float(output.max(initial=0)) for output in floats), default=0)
    return 1e-3, min(1e-5 + 1e-6 * largest, 1e-2)


def compare(args: argparse.Namespace, schemas: dict[str, list[OpSchema]], scratch: Path) -> collections.Counter[str]:
    suite = args.suite or scratch / "suite"
    if args.suite is None:
        onnx_suite.write(suite)
    cases = suite_cases(suite)
    tally: collections.Counter[str] = collections.Counter()
    for name, versions in schemas.items():
        rng = np.random.default_rng([args.seed, zlib.crc32(name.encode())])
        for case, model, outputs in variants(cases[name], versions, rng):
            folder = (args.keep or scratch) / case.name
            onnx_suite.write_case(folder, model, [(list(case.values.values()), outputs)], *tolerance(case, outputs))
            verdict, why = onnx_suite.judge(folder, args.binary, [])
            tally[verdict] += 1
            if verdict != "passed":
                print(f"{verdict} {case.name}: {' '.join(why.replace(str(folder), '').split())[:240]}")
    return tally


def main() -> int:
    warnings.filterwarnings("ignore")
    onnxruntime.set_default_logger_severity(4)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("--suite", type=Path)
    parser.add_argument("--only", default="", metavar="REGEX", help="the ops to check")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="where to leave the generated cases")
    args = parser.parse_args()
    schemas = current_schemas(args.only)
    faults = list(registry_faults(args.binary, schemas))
    print(*faults, f"{sum(map(len, schemas.values()))} versions of {len(schemas)} ops, {len(faults)} faults", sep="\n")
    with tempfile.TemporaryDirectory() as scratch:
        tally = compare(args, schemas, Path(scratch))
    print(f"{tally['passed']} of {tally.total()} random cases agree with onnxruntime")
    return int(bool(faults) or tally["passed"] < tally.total())


if __name__ == "__main__":
    sys.exit(main())
