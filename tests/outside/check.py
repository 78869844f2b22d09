#!/usr/bin/env python3
"""Builds custom_ops.rs as a crate outside the workspace, and runs each of its ops from an ONNX model.

    check.py [--time-rebuild]

With --time-rebuild it also edits one op and prints how long the debug build then takes.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import onnx
from onnx import helper

ROOT = Path(__file__).resolve().parents[2]
TARGET = ROOT / "target"
MANIFEST = f"""
[package]
name = "custom-ops"
version = "0.1.0"
edition = "2024"

[dependencies]
opweave = {{ path = {json.dumps(str(ROOT / "runtime"))}, features = ["cli"] }}
opweave-ops = {{ path = {json.dumps(str(ROOT / "ops"))} }}

[lints.rust]
unsafe_code = "forbid"

[workspace]
"""


@dataclass
class Case:
    op: str
    inputs: list[np.ndarray]
    outputs: list[np.ndarray]
    attributes: dict[str, Any] = field(default_factory=dict)


def floats(values: Any) -> np.ndarray:
    return np.array(values, dtype=np.float32)


def cases() -> list[Case]:
    x, scale, bias = floats([[3, -4], [1, 1]]), floats([1, 2]), floats([10, 20])
    normed = x / np.sqrt((x * x).mean(axis=1, keepdims=True) + np.float32(1e-5)) * scale
    row = floats([2, -1, 7, 0, 3])
    return [
        Case("Leaky", [row], [floats([2, -0.01, 7, 0, 3])]),
        Case("LeakyInplace", [row], [floats([2, -0.5, 7, 0, 3])], {"alpha": 0.5}),
        Case("RmsNorm", [x, scale], [normed]),
        Case("RmsNorm", [x, scale, bias], [normed + bias]),
        Case("Extremes", [row], [floats([7, 3]), np.array([2, 4])], {"k": 2}),
        Case("Extremes", [row], [floats([-1]), np.array([1])], {"k": 1, "end": "smallest"}),
        Case("Positives", [row], [floats([2, 7, 3])]),
        Case("Blend", [scale, bias, scale], [floats([4, 8])], {"weights": [1.0, 0.5, -2.0]}),
        Case("Silu", [row], [row / (1 + np.exp(-row))]),
    ]


def run(binary: Path, case: Case, folder: Path) -> None:
    def infos(stem: str, arrays: list[np.ndarray]) -> list[onnx.ValueInfoProto]:
        types = [helper.np_dtype_to_tensor_dtype(array.dtype) for array in arrays]
        return [helper.make_tensor_value_info(f"{stem}{n}", dtype, None) for n, dtype in enumerate(types)]

    inputs, outputs = infos("x", case.inputs), infos("y", case.outputs)
    names = [info.name for info in inputs], [info.name for info in outputs]
    node = helper.make_node(case.op, *names, domain="com.example", **case.attributes)
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("com.example", 2)]
    onnx.save(
        helper.make_model(helper.make_graph([node], "case", inputs, outputs), opset_imports=opsets), folder / "m.onnx"
    )
    feeds: dict[str, Any] = dict(zip(names[0], case.inputs, strict=True))
    np.savez(folder / "in.npz", **feeds)
    subprocess.run([binary, "run", "m.onnx", "--inputs", "in.npz", "--output", "out.npz"], cwd=folder, check=True)
    with np.load(folder / "out.npz") as got:
        for name, want in zip(names[1], case.outputs, strict=True):
            np.testing.assert_allclose(got[name], want, rtol=1e-6, strict=True, err_msg=case.op)


def cargo(crate: Path, *arguments: str) -> None:
    subprocess.run(["cargo", *arguments], cwd=crate, env={**os.environ, "CARGO_TARGET_DIR": str(TARGET)}, check=True)


def time_rebuild(crate: Path) -> float:
    source, times = crate / "src" / "main.rs", []
    original = source.read_text()
    for edit in range(5):
        source.write_text(original.replace("x * T::of(alpha)", f"x * T::of(alpha + {edit}.5)"))
        start = time.perf_counter()
        cargo(crate, "build", "--quiet")
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--time-rebuild", action="store_true")
    args = parser.parse_args()
    if not args.time_rebuild:
        # As the workspace builds, so that its dependencies are reused. A timed build keeps cargo's defaults.
        os.environ["CARGO_PROFILE_DEV_DEBUG"] = "false"
    with tempfile.TemporaryDirectory() as scratch:
        crate = Path(scratch)
        (crate / "src").mkdir()
        (crate / "Cargo.toml").write_text(MANIFEST)
        shutil.copyfile(ROOT / "Cargo.lock", crate / "Cargo.lock")
        shutil.copyfile(Path(__file__).with_name("custom_ops.rs"), crate / "src" / "main.rs")
        cargo(crate, "clippy", "--quiet", "--", "-D", "warnings")
        cargo(crate, "build", "--quiet")
        binary = TARGET / "debug" / "custom-ops"
        for case in cases():
            run(binary, case, crate)
        names = sorted({case.op.removesuffix("Inplace") for case in cases()})
        subprocess.run([binary, "check", *(f"com.example.{name}" for name in names)], check=True)
        print(f"{len(cases())} models of an outside crate's ops gave the right values")
        if args.time_rebuild:
            print(f"editing one op and rebuilding takes {time_rebuild(crate):.2f} s")


if __name__ == "__main__":
    main()
