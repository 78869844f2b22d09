#!/usr/bin/env python3
"""Times an exported op inside onnxruntime: its cost a node against a built-in's, and its speed against opweave's.

opweave new my-ops && (cd my-ops && cargo build --release --features onnxruntime)
exported.py my-ops/target/release [--elements N] [--threads 1 2]
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime

from onnx import TensorProto, helper

CHAIN, RUNS = 1000, 21


def chain(op: str, length: int, elements: int) -> bytes:
    domain, attributes = ("com.example", {"cap": 1.0}) if op == "Softcap" else ("", {})
    nodes = [
        helper.make_node(op, [f"v{n}"], [f"v{n + 1}"], None, None, domain, None, **attributes) for n in range(length)
    ]
    x, y = ([helper.make_tensor_value_info(f"v{n}", TensorProto.FLOAT, [elements])] for n in [0, length])
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("com.example", 1)]
    return helper.make_model(
        helper.make_graph(nodes, op, x, y), opset_imports=opsets, ir_version=10
    ).SerializeToString()


def seconds(library: Path, op: str, length: int, elements: int, threads: int) -> float:
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(str(library))
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(chain(op, length, elements), options)
    x, y, times = np.linspace(-3, 3, elements, dtype=np.float32), np.zeros(elements, np.float32), []
    binding = session.io_binding()
    binding.bind_cpu_input("v0", x)
    binding.bind_output(f"v{length}", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    for _ in range(RUNS):
        start = time.perf_counter()
        session.run_with_iobinding(binding)
        times.append(time.perf_counter() - start)
    for _ in range(length):
        x = np.tanh(x)
    np.testing.assert_allclose(y, x, rtol=1e-3, atol=1e-6)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("build", type=Path)
    parser.add_argument("--elements", type=int, default=1 << 22)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    args = parser.parse_args()
    library = args.build.resolve() / "libmy_ops.so"
    ours, theirs = (seconds(library, op, CHAIN, 4, 1) / CHAIN * 1e9 for op in ["Softcap", "Tanh"])
    print(f"a node on 4 elements: {ours:.0f} ns; onnxruntime's own Tanh: {theirs:.0f} ns")
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "model.onnx")
        model.write_bytes(chain("Softcap", 1, args.elements))
        for threads in args.threads:
            inside = seconds(library, "Softcap", 1, args.elements, threads) * 1e3
            flags = ["--random-inputs", "--threads", str(threads), "--runs", str(RUNS), "--json"]
            native = json.loads(subprocess.check_output([args.build / "my-ops", "bench", model, *flags]))["median_ms"]
            print(f"{args.elements} elements, threads {threads}: {inside:.2f} ms; in opweave: {native:.2f} ms")


if __name__ == "__main__":
    main()
