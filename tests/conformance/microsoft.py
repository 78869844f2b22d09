#!/usr/bin/env python3
"""Compares the ops of com.microsoft with onnxruntime, which defines them, on seeded random cases.

    microsoft.py BINARY [--only REGEX] [--count 12] [--seed 0] [--keep DIR]

Each case runs twice: with its weights as initialisers, and with them as inputs.
"""

from __future__ import annotations

import argparse
import dataclasses
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime

import microsoft_fused  # noqa: F401
import microsoft_quantised  # noqa: F401
import microsoft_transformers  # noqa: F401
import onnx
from microsoft_cases import GENERATORS, Case, Draw
from onnx import helper, numpy_helper


def write(case: Case, folder: Path, has_weights: bool) -> dict[str, np.ndarray]:
    """Returns the feeds."""
    names = ["" if value is None else f"i{index}" for index, value in enumerate(case.inputs)]
    values = {name: np.asarray(value) for name, value in zip(names, case.inputs, strict=True) if name}
    # A type that numpy lacks cannot be fed from a file.
    is_fed = {name: int(name[1:]) in case.fed or not has_weights for name in values}
    feeds = {name: value for name, value in values.items() if is_fed[name] and value.dtype.kind != "V"}
    outputs = [f"o{index}" if index in case.outputs else "" for index in range(max(case.outputs) + 1)]
    attributes = {name: value for name, value in case.attributes.items() if value is not None}
    node = helper.make_node(case.op, names, outputs, domain=case.domain, **attributes)
    inputs = [
        helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape) for k, v in feeds.items()
    ]
    weights = [numpy_helper.from_array(value, name) for name, value in values.items() if name not in feeds]
    graph = helper.make_graph(
        [node], "case", inputs, [onnx.ValueInfoProto(name=name) for name in outputs if name], weights
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), folder / "model.onnx")
    np.savez(folder / "inputs.npz", allow_pickle=True, **feeds)
    return feeds


def expected(case: Case, folder: Path) -> list[np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    # Its quickest products of bytes saturate on AVX2.
    options.add_session_config_entry("session.x64quantprecision", "1")
    feeds = write(dataclasses.replace(case, inputs=case.peer_inputs or case.inputs), folder, has_weights=True)
    return list(onnxruntime.InferenceSession(folder / "model.onnx", options).run(None, feeds))


def compare(got: np.ndarray, wanted: np.ndarray, tolerance: float) -> None:
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), (
        f"{got.dtype} {got.shape}, not {wanted.dtype} {wanted.shape}"
    )
    if wanted.dtype.kind == "f":
        least = 4e-3 if wanted.dtype == np.float16 else 0
        np.testing.assert_allclose(
            got, wanted, rtol=0, atol=max(tolerance, least) * float(np.abs(wanted).max(initial=0))
        )
    elif wanted.dtype.itemsize <= 2:
        # A value that lies between two steps may be rounded to either.
        np.testing.assert_allclose(got.astype(int), wanted.astype(int), rtol=0, atol=1)
        assert (got != wanted).sum() <= 1 + wanted.size // 10, "too many are off by one step"
    else:
        np.testing.assert_array_equal(got, wanted)


def check(binary: str, case: Case, folder: Path) -> None:
    wanted = expected(case, folder)
    for has_weights in True, False:
        write(case, folder, has_weights)
        command = [
            binary,
            "run",
            folder / "model.onnx",
            "--inputs",
            folder / "inputs.npz",
            "--output",
            folder / "out.npz",
        ]
        result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        with np.load(folder / "out.npz") as got:
            for index, output in zip(case.outputs, wanted, strict=True):
                compare(case.defined(index, got[f"o{index}"]), case.defined(index, output), case.tolerance)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("--only", default="")
    parser.add_argument("--count", type=int, default=12, help="cases of each op")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a folder for the cases that fail")
    args = parser.parse_args()
    generators, failures = {name: make for name, make in GENERATORS.items() if re.search(args.only, name)}, 0
    for name, generator in generators.items():
        for number in range(args.count):
            case = generator(Draw([args.seed, zlib.crc32(name.encode()), number]))
            with tempfile.TemporaryDirectory() as folder:
                try:
                    check(args.binary, case, Path(folder))
                except Exception as error:
                    failures += 1
                    print(f"{name} {number}: {case}\n    {' '.join(str(error).split())[:400]}")
                    if args.keep:
                        shutil.copytree(folder, args.keep / f"{name}-{number}", dirs_exist_ok=True)
    print(f"{len(generators) * args.count - failures} of {len(generators) * args.count} cases agree")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
