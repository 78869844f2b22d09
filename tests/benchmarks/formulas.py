#!/usr/bin/env python3
"""Times formulas of standard ops against the built-in op that is nearest to each, and against torch.compile.

    formulas.py BINARY [rows | compile | attention ...] [--threads 1 2] [--only TEXT]

Each answer is first checked against onnxruntime with its optimisations off. A gradient is that of the result's sum.
`compile` needs PyTorch and a C++ compiler.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx.parser
import onnxruntime

import onnx

Arrays = dict[str, Any]
RANDOM = np.random.default_rng(0)
# The least time of so many processes counts, since a neighbour on the machine can slow one by half.
ROUNDS = 11
TOLERANCE = 1e-5
CONSTANTS: Arrays = {
    "last": np.array([-1]),
    "zero": np.float32(0),
    "one": np.float32(1),
    "tiny": np.float32(1e-6),
    "tenth": np.float32(0.1),
    "eighth": np.float32(0.125),
    "cap": np.float32(30),
    "window": np.float32(256),
    "never": np.float32(-np.inf),
}
# Otherwise PyTorch pays for fresh pages at every call, and opweave reuses its own.
KEEP_PAGES = {"MALLOC_MMAP_THRESHOLD_": str(1 << 30), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}


def normal(*shape: int) -> np.ndarray:
    return RANDOM.standard_normal(shape, dtype=np.float32)


@dataclass
class Model:
    """Statements in ONNX's text syntax that compute `y`, and the arrays that they may name."""

    text: str
    feeds: Arrays
    weights: Arrays = field(default_factory=dict)

    def named(self, arrays: Arrays) -> Arrays:
        return {name: array for name, array in arrays.items() if re.search(rf"\b{name}\b", self.text)}

    def write(self, folder: Path) -> list[object]:
        """Returns the arguments that name it on a command line."""
        header = '<ir_version: 10, opset_import: ["": 23, "com.microsoft": 1]> g () => (float[] y)'
        model = onnx.parser.parse_model(f"{header} {{ {self.text} }}")
        for name, array in self.named(self.feeds).items():
            dtype = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            model.graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, array.shape))
        for name, array in self.named(CONSTANTS | self.weights).items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
        folder = Path(tempfile.mkdtemp(dir=folder))
        onnx.save(model, folder / "model.onnx")
        np.savez(folder / "inputs.npz", **self.named(self.feeds))
        return [folder / "model.onnx", "--inputs", folder / "inputs.npz"]


@dataclass
class Row:
    text: str
    built_in: str
    # Of `x`, `z`, `w` and `label`.
    in_torch: Callable[..., Any]


def smoothed_cross_entropy(x: Any, _z: Any, _w: Any, label: Any) -> Any:
    gaps = x - x.amax(-1, keepdim=True)
    picked = gaps.gather(1, label)
    return gaps.exp().sum(-1, keepdim=True).log() - (picked + (gaps.mean(-1, keepdim=True) - picked) * 0.1)


def softmax(x: Any) -> Any:
    powers = (x - x.amax(-1, keepdim=True)).exp()
    return powers / powers.sum(-1, keepdim=True)


def rms_norm(x: Any) -> Any:
    return x * ((x * x).mean(-1, keepdim=True) + 1e-6).rsqrt()


ROWS = {
    "scale by the largest": Row(
        "a = Abs(x) m = ReduceMax(a, last) e = Add(m, tiny) n = Div(x, e) y = Mul(n, w)",
        "y = RMSNormalization(x, w)",
        lambda x, z, w, label: x / (x.abs().amax(-1, keepdim=True) + 1e-6) * w,
    ),
    "capped softmax": Row(
        "d = Div(x, cap) t = Tanh(d) c = Mul(t, cap) m = ReduceMax(c, last) s = Sub(c, m) e = Exp(s) "
        "u = ReduceSum(e, last) y = Div(e, u)",
        "d = Div(x, cap) t = Tanh(d) c = Mul(t, cap) y = Softmax(c)",
        lambda x, z, w, label: softmax((x / 30).tanh() * 30),
    ),
    "smoothed cross-entropy": Row(
        "m = ReduceMax(x, last) s = Sub(x, m) e = Exp(s) u = ReduceSum(e, last) l = Log(u) "
        "p = GatherElements<axis=1>(s, label) a = ReduceMean(s, last) d = Sub(a, p) f = Mul(d, tenth) "
        "g = Add(p, f) y = Sub(l, g)",
        "y = Softmax(x)",
        smoothed_cross_entropy,
    ),
    "RMS norm with 1 + w": Row(
        "q = Mul(x, x) m = ReduceMean(q, last) e = Add(m, tiny) s = Sqrt(e) r = Reciprocal(s) n = Mul(x, r) "
        "g = Add(one, w) y = Mul(n, g)",
        "y = RMSNormalization(x, w)",
        lambda x, z, w, label: rms_norm(x) * (1 + w),
    ),
    "mean deviation norm": Row(
        "m = ReduceMean(x, last) c = Sub(x, m) a = Abs(c) d = ReduceMean(a, last) e = Add(d, tiny) n = Div(c, e) "
        "y = Mul(n, w)",
        "y = LayerNormalization(x, w)",
        lambda x, z, w, label: (c := x - x.mean(-1, keepdim=True)) / (c.abs().mean(-1, keepdim=True) + 1e-6) * w,
    ),
    "gated unit rows": Row(
        "s = Sigmoid(z) g = Mul(x, s) q = Mul(g, g) u = ReduceSum(q, last) e = Add(u, tiny) r = Sqrt(e) y = Div(g, r)",
        "s = Sigmoid(z) g = Mul(x, s) y = RMSNormalization(g, w)",
        lambda x, z, w, label: (g := x * z.sigmoid()) / ((g * g).sum(-1, keepdim=True) + 1e-6).sqrt(),
    ),
}
# Each makes `t` from the scores `s`. `gap` is the query's position less the key's.
SCORES = {
    "soft cap": "d = Div(s, cap) h = Tanh(d) t = Mul(h, cap)",
    "ALiBi and a window": "b = Mul(gap, slope) a = Sub(s, b) past = GreaterOrEqual(gap, zero) "
    "near = Less(gap, window) keep = And(past, near) t = Where(keep, a, never)",
    "a temperature for each head": "e = Exp(slope) t = Mul(s, e)",
    "causal": "keep = GreaterOrEqual(gap, zero) t = Where(keep, s, never)",
}
ATTRIBUTES = {
    "Attention's soft cap": "<softcap=30.0>",
    "Attention's causal mask": "<is_causal=1>",
}


@dataclass
class Bench:
    binary: str
    threads: int
    folder: Path

    def call(self, verb: str, model: list[object], *flags: object) -> Any:
        command = [self.binary, verb, *model, "--threads", self.threads, "--json", *flags]
        return json.loads(subprocess.check_output([str(part) for part in command]))

    def milliseconds(self, model: list[object], runs: int, *flags: object) -> float:
        return float(self.call("bench", model, "--runs", runs, *flags)["median_ms"])

    def checked(self, model: Model) -> list[object]:
        arguments, output = model.write(self.folder), self.folder / "output.npz"
        subprocess.run([self.binary, "run", *map(str, arguments), "--output", output], check=True, capture_output=True)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        wanted = onnxruntime.InferenceSession(arguments[0], options).run(None, model.named(model.feeds))[0]
        np.testing.assert_allclose(np.load(output)["y"], wanted, rtol=0, atol=TOLERANCE * np.abs(wanted).max())
        return arguments

    def compare(self, formula: Model, built_in: Model, runs: int) -> str:
        ours, theirs = self.checked(formula), built_in.write(self.folder)
        figures = []
        for flags in [(), ("--grad", "x")]:
            times = [[self.milliseconds(model, runs, *flags) for model in (ours, theirs)] for _ in range(ROUNDS)]
            own, other = np.min(times, axis=0)
            plan = self.call("plan", ours, *flags)
            arena = plan["activation_bytes"] / 2**20
            figures.append(f"{own / other:4.2f} ({own:7.3f} ms, {plan['steps']:2} steps, {arena:4.1f} MiB)")
        return "  with the gradient ".join(figures)


def row_arrays(count: int, width: int) -> tuple[Arrays, Arrays]:
    feeds = {"x": normal(count, width), "z": normal(count, width), "label": RANDOM.integers(width, size=(count, 1))}
    return feeds, {"w": normal(width)}


def rows(bench: Bench, only: str) -> Iterator[tuple[str, str]]:
    for count, width, runs in [(4096, 1024, 15), (128, 384, 500)]:
        arrays = row_arrays(count, width)
        for name, row in ROWS.items():
            if only in (name := f"{name}, {count}x{width}"):
                yield name, bench.compare(Model(row.text, *arrays), Model(row.built_in, *arrays), runs)


def attention(bench: Bench, only: str) -> Iterator[tuple[str, str]]:
    heads, length = 8, 1024
    feeds = {name: normal(1, heads, length, 64) for name in ("x", "k", "v")}
    at = np.arange(length, dtype=np.float32)
    slopes = 0.5 ** np.arange(1, heads + 1, dtype=np.float32)
    weights = {"i": at[:, None], "j": at[None], "slope": slopes[:, None, None]}
    start = "kt = Transpose<perm=[0,1,3,2]>(k) r = MatMul(x, kt) s = Mul(r, eighth) gap = Sub(i, j)"
    texts = {name: f"{start} {text} p = Softmax(t) y = MatMul(p, v)" for name, text in SCORES.items()}
    texts |= {name: f"y = Attention{text}(x, k, v)" for name, text in ATTRIBUTES.items()}
    for name, text in texts.items():
        if only in name:
            yield name, bench.compare(Model(text, feeds, weights), Model("y = Attention(x, k, v)", feeds), 7)


def serve_torch(threads: int) -> None:
    """Answers each line, which names a row and says whether to take its gradient, with the median milliseconds."""
    import torch

    torch.set_num_threads(threads)
    feeds, weights = row_arrays(4096, 1024)
    x, z, w, label = (torch.from_numpy((feeds | weights)[name]) for name in ("x", "z", "w", "label"))
    for line in sys.stdin:
        name, with_gradient = json.loads(line)
        formula = ROWS[name].in_torch
        torch.compiler.reset()
        compiled = torch.compile((lambda *a: ((y := formula(*a)).detach(), y.sum())) if with_gradient else formula)
        x.requires_grad_(with_gradient)
        times = []
        for _ in range(18):
            start = time.perf_counter()
            result = compiled(x, z, w, label)
            if with_gradient:
                torch.autograd.grad(result[1], x)
            times.append(time.perf_counter() - start)
            del result
        print(1000 * statistics.median(times[3:]), flush=True)


def against_compile(bench: Bench, only: str) -> Iterator[tuple[str, str]]:
    command = [sys.executable, __file__, bench.binary, "--serve-torch", "--threads", str(bench.threads)]
    arrays, ratios = row_arrays(4096, 1024), []
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=os.environ | KEEP_PAGES) as torch:
        assert torch.stdin and torch.stdout
        for name in [name for name in ROWS if only in name]:
            model, pair, figures = bench.checked(Model(ROWS[name].text, *arrays)), [], []
            for flags in [(), ("--grad", "x")]:
                times = []
                for _ in range(ROUNDS):
                    print(json.dumps([name, bool(flags)]), file=torch.stdin, flush=True)
                    theirs = float(torch.stdout.readline())
                    times.append([bench.milliseconds(model, 15, *flags), theirs])
                own, other = np.min(times, axis=0)
                pair.append(own / other)
                figures.append(f"{own / other:4.2f} ({own:7.3f} ms)")
            ratios.append(pair)
            yield name, "  with the gradient ".join(figures)
    forward, backward = np.exp(np.log(ratios).mean(axis=0))
    yield "geometric mean", f"{forward:4.2f}  with the gradient {backward:4.2f}"


KINDS = {"rows": rows, "compile": against_compile, "attention": attention}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("kinds", nargs="*", metavar="kind", help=", ".join(KINDS))
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--only", default="", help="the formulas whose names hold this text")
    parser.add_argument("--serve-torch", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := [kind for kind in args.kinds if kind not in KINDS]:
        parser.error(f"unknown kind {', '.join(unknown)}; choose from {', '.join(KINDS)}")
    if args.serve_torch:
        return serve_torch(args.threads[0])
    for kind in args.kinds or KINDS:
        for threads in args.threads:
            print(f"{kind}, threads {threads}")
            with tempfile.TemporaryDirectory() as folder:
                for name, figures in KINDS[kind](Bench(args.binary, threads, Path(folder)), args.only):
                    print(f"  {name:36}{figures}", flush=True)


if __name__ == "__main__":
    main()
