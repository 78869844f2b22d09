#!/usr/bin/env python3
"""Times products whose weight is quantised.

    weights.py BINARY [formats | blocks ...] [--threads 1 2] [--only TEXT]

formats  a weight of 4096x4096 as a formula, against the f32 product: time, peak RSS, and time in half its file's size
blocks   MatMulNBits, against onnxruntime at the same accuracy level
"""

from __future__ import annotations

import argparse
import functools
import itertools
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from formulas import RANDOM, Bench, Model, normal, onnxruntime
from memory import peak_rss

SIZE = 4096
ROUNDS = 5


def codes(*shape: int, dtype: Any = np.uint8, below: int = 256) -> np.ndarray:
    return RANDOM.integers(below, size=shape, dtype=np.uint8).astype(dtype)


def formats() -> dict[str, tuple[str, dict[str, Any]]]:
    """Each text makes `w`. `turned` ends one that has a line for each output."""
    turned = "t = Reshape(b, square) w = Transpose(t)"
    fields = 'f = BitShift<direction="RIGHT">(codes, shifts) c = BitwiseAnd(f, mask)'
    return {
        "4-bit codebook": (
            f'lo = BitwiseAnd(codes, mask) hi = BitShift<direction="RIGHT">(codes, four) c = Concat<axis=2>(lo, hi) '
            f"n = Cast<to=6>(c) l = Gather(levels, n) b = Mul(l, scales) {turned}",
            {"codes": codes(SIZE, 64, 32), "scales": normal(SIZE, 64, 1), "levels": normal(16)}
            | {"mask": np.uint8(15), "four": np.uint8(4)},
        ),
        "int8 by columns": (
            "w = DequantizeLinear(codes, scales)",
            {"codes": codes(SIZE, SIZE, dtype=np.int8), "scales": normal(SIZE)},
        ),
        "int8 by rows": (
            "t = DequantizeLinear<axis=0>(codes, scales) w = Transpose(t)",
            {"codes": codes(SIZE, SIZE, dtype=np.int8), "scales": normal(SIZE)},
        ),
        "int4 in blocks": (
            "w = DequantizeLinear<axis=0, block_size=32>(codes, scales, zeros)",
            {"codes": codes(SIZE, SIZE, dtype=ml_dtypes.uint4, below=16), "scales": normal(128, SIZE)}
            | {"zeros": codes(128, SIZE, dtype=ml_dtypes.uint4, below=16)},
        ),
        "2 bits with offsets": (
            f"{fields} n = Cast<to=1>(c) m = Mul(n, scales) b = Add(m, offsets) {turned}",
            {"codes": codes(SIZE, 64, 16, 1), "shifts": np.array([0, 2, 4, 6], np.uint8), "mask": np.uint8(3)}
            | {"scales": normal(SIZE, 64, 1, 1), "offsets": normal(SIZE, 64, 1, 1)},
        ),
        "1 bit": (
            f"{fields} n = Cast<to=1>(c) m = Sub(n, half) b = Mul(m, scales) {turned}",
            {"codes": codes(SIZE, 32, 16, 1), "shifts": np.arange(8, dtype=np.uint8), "mask": np.uint8(1)}
            | {"scales": normal(SIZE, 32, 1, 1), "half": np.float32(0.5)},
        ),
        "8-bit floats": (
            "t = DequantizeLinear<axis=0>(codes, scales) w = Transpose(t)",
            {"codes": normal(SIZE, SIZE).astype(ml_dtypes.float8_e4m3fn), "scales": normal(SIZE)},
        ),
        "a curve": (
            f"n = Cast<to=1>(codes) m = Mul(n, scales) a = Abs(m) b = Mul(m, a) {turned}",
            {"codes": codes(SIZE, 32, 128, dtype=np.int8), "scales": normal(SIZE, 32, 1)},
        ),
        "vectors of 4": (
            f"n = Cast<to=6>(codes) l = Gather(vectors, n) b = Mul(l, scales) {turned}",
            {"codes": codes(SIZE, SIZE // 4), "vectors": normal(256, 4), "scales": normal(SIZE, 1, 1)},
        ),
        "4 bits in words by rows": (
            f"{fields} n = Cast<to=1>(c) m = Mul(n, scales) b = Add(m, offsets) {turned}",
            {"codes": codes(SIZE, 64, 8, 4).view(np.uint32), "mask": np.uint32(15)}
            | {"shifts": np.arange(0, 32, 4, dtype=np.uint32)}
            | {"scales": normal(SIZE, 64, 1, 1), "offsets": normal(SIZE, 64, 1, 1)},
        ),
        "4 bits in words by columns": (
            f"{fields} n = Cast<to=1>(c) r = Reshape(n, groups) m = Sub(r, zeros) "
            "b = Mul(m, scales) w = Reshape(b, square)",
            {"codes": codes(SIZE // 8, 1, 4 * SIZE).view(np.uint32), "mask": np.uint32(15)}
            | {"shifts": np.arange(0, 32, 4, dtype=np.uint32)[:, None], "groups": np.array([32, 128, SIZE])}
            | {"scales": normal(32, 1, SIZE), "zeros": normal(32, 1, SIZE)},
        ),
    }


def against_floats(bench: Bench, only: str) -> Iterator[tuple[str, str]]:
    dense, square = {"w": normal(SIZE, SIZE)}, {"square": np.array([SIZE, SIZE])}
    for rows, runs in (1, 40), (128, 7):
        feeds = {"x": normal(rows, SIZE)}
        plain = Model("y = MatMul(x, w)", feeds, dense).write(bench.folder)
        for name, (text, weights) in formats().items():
            if only not in (name := f"{name}, {rows} rows"):
                continue
            model = bench.checked(Model(f"{text} y = MatMul(x, w)", feeds, weights | square))
            file = Path(str(model[0])).stat().st_size
            rss = peak_rss([bench.binary, "run", *model, "--threads", bench.threads])
            times = [[bench.milliseconds(each, runs) for each in (model, plain)] for _ in range(ROUNDS)]
            own, other = np.min(times, axis=0)
            # The rows and their products take 4 MiB, whatever the weight is.
            streamed = bench.milliseconds(model, runs, "--memory", file // 2 + 8 * SIZE * rows * (file < 12 << 20))
            memory = f"RSS {rss / 2**20:3.0f} MiB for a file of {file / 2**20:4.1f}"
            yield name, f"{own / other:4.2f} ({own:6.2f} ms)  {memory}  streamed {streamed / other:4.2f}"


def their_milliseconds(session: Any, feeds: dict[str, np.ndarray], runs: int) -> float:
    times = []
    for _ in range(runs + 2):
        start = time.perf_counter()
        session.run(None, feeds)
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[2:])


def against_onnxruntime(bench: Bench, only: str) -> Iterator[tuple[str, str]]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = bench.threads
    # Otherwise its threads go on spinning while ours are timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    for (bits, block), level, (rows, runs) in itertools.product(
        [(4, 32), (4, 128), (8, 32), (2, 32)], [0, 4], [(1, 40), (128, 7)]
    ):
        if only not in (name := f"{bits} bits by {block}, level {level}, {rows} rows"):
            continue
        attributes = f"K={SIZE}, N={SIZE}, bits={bits}, block_size={block}, accuracy_level={level}"
        weights = {"codes": codes(SIZE, SIZE // block, block * bits // 8), "scales": normal(SIZE, SIZE // block)}
        feeds = {"x": normal(rows, SIZE)}
        model = Model(f"y = com.microsoft.MatMulNBits<{attributes}>(x, codes, scales)", feeds, weights).write(
            bench.folder
        )
        theirs = functools.partial(their_milliseconds, onnxruntime.InferenceSession(model[0], options), feeds, runs)
        own, other = np.min([[bench.milliseconds(model, runs), theirs()] for _ in range(ROUNDS)], axis=0)
        yield name, f"{own / other:4.2f} ({own:6.2f} ms)"


KINDS = {"formats": against_floats, "blocks": against_onnxruntime}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("kinds", nargs="*", metavar="kind", help=", ".join(KINDS))
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--only", default="", help="the cases whose names hold this text")
    args = parser.parse_args()
    if unknown := [kind for kind in args.kinds if kind not in KINDS]:
        parser.error(f"unknown kind {', '.join(unknown)}; choose from {', '.join(KINDS)}")
    for kind in args.kinds or KINDS:
        for threads in args.threads:
            print(f"{kind}, threads {threads}")
            with tempfile.TemporaryDirectory() as folder:
                for name, figures in KINDS[kind](Bench(args.binary, threads, Path(folder)), args.only):
                    print(f"  {name:36}{figures}", flush=True)


if __name__ == "__main__":
    main()
