#!/usr/bin/env python3
"""Times the engine itself on generated graphs, beside onnxruntime in the same run.

    engine.py BINARY [elementwise] [dispatch] [scaling] [loading]

elementwise  six ops on 16M floats, against onnxruntime and a memcpy
dispatch     the time a node takes in a chain on one element, with no optimisation
scaling      loading and planning 10,000 and 100,000 nodes, in a chain and side by side
loading      loading and planning that chain, against onnxruntime
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime

import onnx
from onnx import TensorProto, helper, numpy_helper

ROUNDS = 5


def save(path: Path, nodes: list[onnx.NodeProto], size: int, constants: dict[str, float]) -> Path:
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [size]) for name in "xy")
    initializers = [numpy_helper.from_array(np.array(value, np.float32), name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "benchmark", [x], [y], initializers)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9), path)
    return path


def chain(steps: list[tuple[str, ...]]) -> list[onnx.NodeProto]:
    """Each step is an op and its inputs after the first, which is the step before."""
    names = ["x", *(f"t{n}" for n in range(1, len(steps))), "y"]
    return [helper.make_node(op, [names[n], *rest], [names[n + 1]]) for n, (op, *rest) in enumerate(steps)]


def deep(count: int) -> list[onnx.NodeProto]:
    return chain([("Neg",), ("Add", "x"), ("Relu",), ("Sub", "x")] * (count // 4))


def wide(count: int) -> list[onnx.NodeProto]:
    """Each branch has a constant of its own, so that no two can be merged."""
    nodes = [helper.make_node("Add", ["x", f"c{n}"], [f"t{n}"]) for n in range(count)]
    level = [f"t{n}" for n in range(count)]
    while len(level) > 1:
        pairs = [(f"s{len(nodes) + n}", level[2 * n : 2 * n + 2]) for n in range(len(level) // 2)]
        nodes += [helper.make_node("Max", inputs, [output]) for output, inputs in pairs]
        level = [output for output, _ in pairs] + level[2 * len(pairs) :]
    return [*nodes, helper.make_node("Neg", level, ["y"])]


def ours(binary: str, model: Path, *flags: str) -> dict[str, float]:
    return json.loads(subprocess.check_output([binary, "bench", model, "--random-inputs", "--json", *flags]))


def median_ms(call: Callable[[], object], runs: int = 10) -> float:
    times = []
    for _ in range(runs + 2):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times[2:]) * 1e3


def theirs(model: Path, size: int, threads: int, optimise: bool = True) -> float:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, options)
    x = np.random.default_rng(0).standard_normal(size, dtype=np.float32)
    return median_ms(lambda: session.run(None, {"x": x}))


def elementwise(binary: str, folder: Path) -> None:
    size = 16 << 20
    steps: list[tuple[str, ...]] = [("Mul", "a"), ("Add", "b"), ("Relu",), ("Mul", "x"), ("Sub", "a"), ("Abs",)]
    model = save(folder / "elementwise.onnx", chain(steps), size, {"a": 1.5, "b": 0.25})
    source, target = np.ones(size, np.float32), np.zeros(size, np.float32)
    for threads in 1, 2:
        rounds = [
            (
                ours(binary, model, "--threads", str(threads))["median_ms"],
                theirs(model, size, threads),
                median_ms(lambda: np.copyto(target, source)),
            )
            for _ in range(ROUNDS)
        ]
        to_peer, to_copy = (statistics.median(row[0] / row[column] for row in rounds) for column in (1, 2))
        print(f"elementwise, {threads} threads: {to_peer:.2f} of onnxruntime's time, {to_copy:.2f} of a memcpy's")


def dispatch(binary: str, folder: Path) -> None:
    count = 2000
    model = save(folder / "dispatch.onnx", deep(count), 1, {})
    flags = "--opt", "none", "--threads", "1", "--runs", "200"
    rounds = [(ours(binary, model, *flags)["median_ms"], theirs(model, 1, 1, optimise=False)) for _ in range(ROUNDS)]
    own, peer = (statistics.median(column) * 1e6 / count for column in zip(*rounds, strict=True))
    print(f"dispatch: {own:.0f} ns a node; onnxruntime {peer:.0f}")


def their_load_ms(model: Path) -> float:
    start = time.perf_counter()
    session = onnxruntime.InferenceSession(model)
    elapsed = time.perf_counter() - start
    del session
    return elapsed * 1e3


def scaling(binary: str, folder: Path) -> None:
    for name in "deep", "wide":
        times = []
        for count in 10_000, 100_000:
            constants = {f"c{n}": float(n) for n in range(count // 2)} if name == "wide" else {}
            model = save(folder / f"{name}.onnx", wide(count // 2) if constants else deep(count), 16, constants)
            times.append(statistics.median(ours(binary, model, "--runs", "1")["load_ms"] for _ in range(ROUNDS)))
        print(
            f"{name}: {times[0]:.0f} ms for 10,000 nodes, {times[1]:.0f} for 100,000: {times[1] / times[0]:.1f} times"
        )


def loading(binary: str, folder: Path) -> None:
    model = save(folder / "chain.onnx", deep(100_000), 16, {})
    rounds = [(ours(binary, model, "--runs", "1")["load_ms"], their_load_ms(model)) for _ in range(3)]
    own, peer = (statistics.median(column) for column in zip(*rounds, strict=True))
    print(f"loading: {own:.0f} ms for a chain of 100,000 nodes, {own / peer:.2f} of onnxruntime's time")


BENCHMARKS = {"elementwise": elementwise, "dispatch": dispatch, "scaling": scaling, "loading": loading}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("names", nargs="*", metavar="name", help=", ".join(BENCHMARKS))
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in BENCHMARKS]:
        parser.error(f"unknown benchmark {', '.join(unknown)}; choose from {', '.join(BENCHMARKS)}")
    with tempfile.TemporaryDirectory() as folder:
        for name in args.names or BENCHMARKS:
            BENCHMARKS[name](args.binary, Path(folder))


if __name__ == "__main__":
    main()
