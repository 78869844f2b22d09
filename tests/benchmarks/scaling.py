#!/usr/bin/env python3
"""Checks that time and memory grow no faster than the work, at ten times the nodes, the tensor size and the batch.

    scaling.py BINARY [name ...] [--rounds 3] [--shrink 1]

Each case is a generated model at its usual size and at ten times that, on one thread. Both must give the
answers that NumPy does. Time is that of loading and planning for the cases that add nodes, and of a run for the
others; memory is the peak resident size beyond that of a model of one node. Needs GNU time.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

import onnx
from memory import MIB, command, error_and_rss
from onnx import helper, numpy_helper
from race import TOLERANCE

GROWTH = 10
# Ten times the data leaves a level of the cache, so equal work is not equal time. A quadratic cost gives 10.
MOST_TIME_EXCESS = 2.0
MOST_MEMORY_EXCESS = 1.25
# Resident memory below this is the allocator's slack, and no measure of the model.
LEAST_BYTES = 4 * MIB


@dataclass
class Model:
    """A graph that is built together with its answers."""

    nodes: list[onnx.NodeProto] = field(default_factory=list)
    constants: dict[str, np.ndarray] = field(default_factory=dict)
    inputs: dict[str, np.ndarray] = field(default_factory=dict)
    outputs: dict[str, np.ndarray] = field(default_factory=dict)
    gradients: dict[str, np.ndarray] = field(default_factory=dict)
    random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def numbers(self, *shape: int) -> np.ndarray:
        return self.random.standard_normal(shape, dtype=np.float32)

    def input(self, *shape: int) -> tuple[str, np.ndarray]:
        name = f"x{len(self.inputs)}"
        self.inputs[name] = self.numbers(*shape)
        return name, self.inputs[name]

    def constant(self, value: np.ndarray) -> str:
        name = f"c{len(self.constants)}"
        self.constants[name] = value
        return name

    def node(self, op: str, *inputs: str, **attributes: object) -> str:
        name = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], **attributes))  # type: ignore[arg-type]
        return name

    def write(self, folder: Path) -> Path:
        inputs, outputs = (
            [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, value.shape) for name, value in port.items()]
            for port in (self.inputs, self.outputs)
        )
        constants = [numpy_helper.from_array(value, name) for name, value in self.constants.items()]
        graph = helper.make_graph(self.nodes, "scaling", inputs, outputs, constants)
        folder.mkdir()
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), folder / "model.onnx")
        np.savez(folder / "inputs.npz", allow_pickle=False, **self.inputs)
        np.savez(folder / "expected.npz", allow_pickle=False, **self.outputs, **self.gradients)
        return folder


def chain(model: Model, nodes: int, size: int = 16) -> None:
    """Elementwise ops, which fuse."""
    x, x_value = model.input(size)
    y, value = x, x_value
    for _ in range(nodes // 4):
        y = model.node("Sub", model.node("Relu", model.node("Add", model.node("Neg", y), x)), x)
        value = np.maximum(x_value - value, 0) - x_value
    model.outputs[y] = value


def layers(model: Model, nodes: int, rows: int = 4, width: int = 16) -> None:
    """Dense layers with residual connections: weights, composites and patterns."""
    y, value = model.input(rows, width)
    for _ in range(nodes // 4):
        weights, bias = model.numbers(width, width) / np.float32(4 * width * nodes), model.numbers(width) / nodes
        dense = model.node("Add", model.node("MatMul", y, model.constant(weights)), model.constant(bias))
        y, value = model.node("Add", y, model.node("Relu", dense)), value + np.maximum(value @ weights + bias, 0)
    model.outputs[y] = value


def differentiated(model: Model, nodes: int) -> None:
    """A chain whose every step is kept for the backward pass."""
    y, value = model.input(16)
    step, cosines = np.float32(1 / nodes), []
    factor = model.constant(np.array(step))
    for _ in range(nodes // 3):
        y = model.node("Add", y, model.node("Mul", model.node("Sin", y), factor))
        cosines.append(np.cos(value))
        value = value + np.sin(value) * step
    # Backwards and in float32, as the graph does it: over so many tiny steps, rounding adds up to 1e-3.
    slope = np.ones(16, np.float32)
    for cosine in reversed(cosines):
        slope = slope + slope * step * cosine
    model.outputs[y], model.gradients["Gradient___x0"] = value, slope


def branches(model: Model, nodes: int, join: str) -> None:
    """Nodes side by side, all live at once, and one node that reads them all."""
    x, value = model.input(16)
    terms = model.numbers(nodes, 16)
    parts = [model.node("Add", x, model.constant(term)) for term in terms]
    if join == "Concat":
        model.outputs[model.node(join, *parts, axis=0)] = (value + terms).ravel()
    else:
        model.outputs[model.node("Neg", model.node(join, *parts))] = -(value + terms).max(axis=0)


def ports(model: Model, nodes: int) -> None:
    """As many inputs and outputs as there are pairs of nodes, each of which a pattern rewrites."""
    for _ in range(nodes // 2):
        x, value = model.input(16)
        model.outputs[model.node("Identity", model.node("Relu", x))] = np.maximum(value, 0)


def cuts(model: Model, nodes: int) -> None:
    """Shapes that depend on the data, each of which cuts the plan. Every result is needed at the end."""
    y, value = model.input(16)
    mask, parts = model.node("Equal", y, y), []
    for _ in range(nodes // 2):
        y = model.node("Compress", model.node("Neg", y), mask)
        parts.append(y)
    model.outputs[model.node("Concat", *parts, axis=0)] = np.resize([-value, value], 16 * len(parts))


def rows(model: Model, count: int) -> None:
    """A transpose, a softmax and a reduction of one large matrix."""
    x, value = model.input(256, count)
    shares = model.node("Softmax", model.node("Transpose", x))
    powers = np.exp(value.T)
    model.outputs[model.node("ReduceMax", shares, model.constant(np.array([1])), keepdims=0)] = (
        powers / powers.sum(axis=1, keepdims=True)
    ).max(axis=1)


def convolution(model: Model, batch: int, side: int = 56, channels: int = 32) -> None:
    x, value = model.input(batch, channels, side, side)
    weights = model.numbers(channels, channels, 3, 3)
    y = model.node("Relu", model.node("Conv", x, model.constant(weights), pads=[1, 1, 1, 1]))
    padded = np.pad(value, [(0, 0), (0, 0), (1, 1), (1, 1)])
    taps = (
        np.einsum("nchw,oc->nohw", padded[:, :, i : i + side, j : j + side], weights[:, :, i, j], optimize=True)
        for i, j in np.ndindex(3, 3)
    )
    model.outputs[y] = np.maximum(sum(taps), 0)


def attention(model: Model, batch: int, length: int = 128) -> None:
    (q, q_value), (k, k_value), (v, v_value) = (model.input(batch, 4, length, 32) for _ in range(3))
    scores = model.node("MatMul", q, model.node("Transpose", k, perm=[0, 1, 3, 2]))
    powers = np.exp(q_value @ k_value.swapaxes(2, 3))
    weights = powers / powers.sum(axis=3, keepdims=True)
    model.outputs[model.node("MatMul", model.node("Softmax", scores), v)] = weights @ v_value


@dataclass
class Case:
    build: Callable[[Model, int], None]
    usual: int
    # The field of `opweave bench --json` that is timed; with none, the whole of `opweave run` is.
    timed: str | None = "median_ms"
    # How many times the work grows.
    work: int = GROWTH
    flags: tuple[str, ...] = ()


CASES = {
    "nodes/chain": Case(chain, 4000, "load_ms"),
    "nodes/layers": Case(layers, 4000, "load_ms"),
    "nodes/offload": Case(lambda model, n: layers(model, n, width=32), 4000, "load_ms", flags=("--memory", "128KiB")),
    "nodes/gradient": Case(differentiated, 4000, "load_ms", flags=("--grad", "x0")),
    "nodes/concat": Case(lambda model, n: branches(model, n, "Concat"), 4000, "load_ms"),
    "nodes/max": Case(lambda model, n: branches(model, n, "Max"), 4000, "load_ms"),
    "nodes/ports": Case(ports, 4000, "load_ms"),
    # The stages after a cut are planned in the first run.
    "nodes/cuts": Case(cuts, 4000, None),
    "size/elementwise": Case(lambda model, n: chain(model, 8, n), 4_000_000),
    "size/rows": Case(rows, 16_000),
    "size/image": Case(lambda model, n: convolution(model, 1, round(n**0.5)), 200 * 200),
    "size/sequence": Case(lambda model, n: attention(model, 1, n), 400, work=GROWTH**2),
    "batch/layers": Case(lambda model, n: layers(model, 16, 128 * n, 384), 8),
    "batch/convolution": Case(convolution, 8),
    "batch/attention": Case(attention, 8),
}


def milliseconds(binary: str, folder: Path, timed: str | None, *flags: str) -> float:
    if timed:
        report = subprocess.check_output(command(binary, "bench", folder, "--json", "--runs", "3", *flags))
        return float(json.loads(report)[timed])
    start = time.perf_counter()
    subprocess.run(command(binary, "run", folder, *flags), check=True, stdout=subprocess.DEVNULL)
    return (time.perf_counter() - start) * 1e3


def generate(build: Callable[[Model, int], None], size: int, folder: Path) -> Path:
    model = Model()
    build(model, size)
    return model.write(folder)


def faults_of(binary: str, name: str, base_rss: int, rounds: int, shrink: int) -> list[str]:
    """Prints a case's figures, and returns what is wrong with them."""
    case = CASES[name]
    usual, flags = max(case.usual // shrink, 1), ("--threads", "1", *case.flags)
    with tempfile.TemporaryDirectory() as scratch:
        folders = [generate(case.build, size, Path(scratch, str(size))) for size in (usual, usual * GROWTH)]
        errors, peaks = zip(*(error_and_rss(binary, folder, *flags) for folder in folders), strict=True)
        pairs = [[milliseconds(binary, folder, case.timed, *flags) for folder in folders] for _ in range(rounds)]
    small, large = (max(peak - base_rss, LEAST_BYTES) for peak in peaks)
    growth = statistics.median(ten / one for one, ten in pairs)
    one, ten = (statistics.median(column) for column in zip(*pairs, strict=True))
    print(
        f"{name:18} work x{case.work:<3}  time x{growth:<5.1f} ({one:7.1f} to {ten:7.1f} ms)  "
        f"memory x{large / small:<4.1f} ({small / MIB:5.1f} to {large / MIB:5.1f} MiB)  error {max(errors):.0e}",
        flush=True,
    )
    checks = {
        "the answer is wrong": all(error <= TOLERANCE for error in errors),
        "time grows faster than the work": growth <= case.work * MOST_TIME_EXCESS,
        "memory grows faster than the data": large / small <= GROWTH * MOST_MEMORY_EXCESS,
    }
    return [f"{name}: {fault}" for fault, passed in checks.items() if not passed]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("names", nargs="*", metavar="name", help=f"{', '.join(CASES)}, or the start of some")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--shrink", type=int, default=1, help="divide every size by this, to try a slow build")
    args = parser.parse_args()
    if unknown := [name for name in args.names if not any(case.startswith(name) for case in CASES)]:
        parser.error(f"there is no case {', '.join(unknown)}")
    names = [case for case in CASES if case.startswith(tuple(args.names or [""]))]
    with tempfile.TemporaryDirectory() as scratch:
        _, base_rss = error_and_rss(args.binary, generate(ports, 2, Path(scratch, "base")), "--threads", "1")
    faults = [fault for name in names for fault in faults_of(args.binary, name, base_rss, args.rounds, args.shrink)]
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
