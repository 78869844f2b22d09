#!/usr/bin/env python3
"""Exports each conformance model again, then checks the result with onnx.checker and runs it.

    cargo build --release -p opweave-tests --example resave
    round_trip.py DIR target/release/opweave target/release/examples/resave

DIR comes from `onnx_suite.py write`. Cases that the binary does not pass as they are do not count.
"""

import argparse
import collections
import re
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import onnx
from onnx_suite import judge


def fault_after_export(case: Path, binary: str, resave: str) -> str | None:
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.onnx")
        done = subprocess.run([resave, case / model.name, model], capture_output=True, text=True, check=False)
        if done.returncode:
            return f"not exported: {done.stderr}"
        try:
            onnx.checker.check_model(model)
        except onnx.checker.ValidationError as error:
            return f"rejected by onnx.checker: {error}"
        for data in case.iterdir():
            if data.name != model.name:
                Path(folder, data.name).symlink_to(data.resolve())
        verdict, why = judge(Path(folder), binary, [])
        return None if verdict == "passed" else f"{verdict}: {why}"


def main() -> int:
    warnings.filterwarnings("ignore")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dir", type=Path)
    parser.add_argument("binary")
    parser.add_argument("resave")
    parser.add_argument("--only", default="", metavar="REGEX")
    args = parser.parse_args()
    tally: collections.Counter[str] = collections.Counter()
    for case in sorted(path.parent for path in args.dir.glob("*/model.onnx") if re.search(args.only, path.parent.name)):
        fault = fault_after_export(case, args.binary, args.resave)
        if fault is None:
            tally["passed"] += 1
        elif judge(case, args.binary, [])[0] != "passed":
            tally["skipped"] += 1
        else:
            tally["failed"] += 1
            print(f"{case.name}: {' '.join(fault.split())[:200]}")
    print(f"{tally['passed']} passed, {tally['failed']} failed, {tally['skipped']} do not pass as they are")
    return int(tally["failed"] > 0 or tally["passed"] == 0)


if __name__ == "__main__":
    sys.exit(main())
