#!/usr/bin/env python3
"""Exports each conformance model again, checks the result with onnx.checker, and runs it here and in onnxruntime.

    cargo build --release -p opweave-tests --example resave
    round_trip.py DIR target/release/opweave target/release/examples/resave [--newer] [--open]

DIR comes from `onnx_suite.py write` or `versions.py --keep`. A case counts for an engine only if that engine passes
it as it is.
"""

import argparse
import collections
import os
import re
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import onnx
from onnx import helper
from onnx_suite import judge

# The first opset of Swish, by which nearly every op has its present form.
NEWER_OPSET = 24


def add_newer_node(model: onnx.ModelProto) -> None:
    """A function has an opset of its own, so it can bring a new op into an old model."""
    if any(not entry.domain and entry.version >= NEWER_OPSET for entry in model.opset_import):
        return
    nodes = [helper.make_node("Constant", [], ["zero"], value_float=0.0), helper.make_node("Swish", ["zero"], ["y"])]
    model.functions.append(
        helper.make_function("newer", "Node", [], ["y"], nodes, [helper.make_opsetid("", NEWER_OPSET)])
    )
    model.opset_import.append(helper.make_opsetid("newer", 1))
    model.graph.node.append(helper.make_node("Node", [], ["newer_result"], domain="newer"))


def open_shapes(model: onnx.ModelProto) -> None:
    """The length of a list of integers stays, since it often decides a rank."""
    for tensor in (info.type.tensor_type for info in model.graph.input):
        if tensor.elem_type != onnx.TensorProto.INT64 or len(tensor.shape.dim) > 1:
            for dim in tensor.shape.dim:
                dim.Clear()


def checker_fault(path: Path) -> str | None:
    try:
        onnx.checker.check_model(path)
    except onnx.checker.ValidationError as error:
        return str(error)
    return None


def faults_after_export(case: Path, args: argparse.Namespace) -> Iterator[tuple[str, str]]:
    """Each fault, with the engine that must pass the case for it to count."""
    with tempfile.TemporaryDirectory() as folder:
        source, saved = Path(folder, "source.onnx"), Path(folder, "model.onnx")
        model = onnx.load(case / saved.name)
        if args.newer:
            add_newer_node(model)
        if args.open:
            open_shapes(model)
        onnx.save(model, source)
        done = subprocess.run([args.resave, source, saved], capture_output=True, text=True, check=False)
        if done.returncode:
            yield args.binary, f"not exported: {done.stderr.replace(folder, '')}"
            return
        if (fault := checker_fault(saved)) and not checker_fault(case / saved.name):
            yield args.binary, f"rejected by onnx.checker: {fault}"
        for data in case.iterdir():
            if data.name != saved.name:
                Path(folder, data.name).symlink_to(data.resolve())
        for engine in dict.fromkeys([args.binary, "onnxruntime"]):
            verdict, why = judge(Path(folder), engine, [])
            if verdict != "passed":
                yield engine, f"{verdict} in {Path(engine).name}: {why.replace(folder, '')}"


def main() -> int:
    warnings.filterwarnings("ignore")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dir", type=Path)
    parser.add_argument("binary")
    parser.add_argument("resave")
    parser.add_argument("--only", default="", metavar="REGEX")
    parser.add_argument("--newer", action="store_true", help="add a new op, so that the old ones must be converted")
    parser.add_argument("--open", action="store_true", help="leave the sizes of the inputs open")
    args = parser.parse_args()
    tally: collections.Counter[str] = collections.Counter()
    for case in sorted(path.parent for path in args.dir.glob("*/model.onnx") if re.search(args.only, path.parent.name)):
        faults = list(faults_after_export(case, args))
        counted = [fault for engine, fault in faults if judge(case, engine, [])[0] == "passed"]
        for fault in counted:
            print(f"{case.name}: {' '.join(fault.split())[:300]}", flush=True)
        is_skipped = any(engine == args.binary for engine, _ in faults)
        tally["failed" if counted else "skipped" if is_skipped else "passed"] += 1
    print(f"{tally['passed']} passed, {tally['failed']} failed, {tally['skipped']} do not pass as they are")
    return int(tally["failed"] > 0 or tally["passed"] == 0)


if __name__ == "__main__":
    sys.exit(main())
