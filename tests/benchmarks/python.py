#!/usr/bin/env python3
"""Checks the Python package's answers, then times it against the command line and onnxruntime, turn and turn about.

    python.py MODELS_DIR BINARY [name ...] [--threads 1 2] [--rounds 9] [--check]

MODELS_DIR is what fetch_models.py wrote, and the default model is minilm. The package must be a release build:
`pip install ./ops`. Each ratio is the package's time over the other's, the median over the rounds. With --check it
fails if a model takes over 1.05 times the command line's time, or a tiny model's call longer than onnxruntime's.
"""

import argparse
import os
import statistics
import sys
import time
import timeit
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
import opweave

from onnx import TensorProto, helper
from race import TOLERANCE, TOLERANCES, time_opweave

RUNS = 10
TINY_CALLS = 20_000


def session_of(runtime: Any, model: Path | bytes, threads: int) -> Any:
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    return runtime.InferenceSession(model, options)


def error_of(model: Path | bytes, feeds: dict[str, Any]) -> float:
    ours, theirs = (session_of(runtime, model, 1).run(None, feeds) for runtime in (opweave, onnxruntime))
    if [(one.dtype, one.shape) for one in ours] != [(one.dtype, one.shape) for one in theirs]:
        return np.inf
    return float(np.max([np.abs(got - want).max() / np.abs(want).max() for got, want in zip(ours, theirs)]))


def median_ms(runtime: Any, folder: Path, feeds: dict[str, Any], threads: int) -> float:
    """A new session each time, as the command line has, so that no idle thread spins beside the next contender."""
    session = session_of(runtime, folder / "model.onnx", threads)
    times = timeit.repeat(lambda: session.run(None, feeds), timer=time.perf_counter, repeat=RUNS + 2, number=1)
    return statistics.median(times[2:]) * 1e3


def race_model(binary: str, folder: Path, feeds: dict[str, Any], threads: int, rounds: int) -> float:
    def one_round() -> tuple[float, float, float]:
        ours = median_ms(opweave, folder, feeds, threads)
        command_line = time_opweave(binary, folder, threads, RUNS)["median_ms"]
        return ours, ours / command_line, ours / median_ms(onnxruntime, folder, feeds, threads)

    ms, to_command_line, to_theirs = map(statistics.median, zip(*(one_round() for _ in range(rounds))))
    print(f"{folder.name:12} threads {threads}  {ms:.2f} ms  bench {to_command_line:.2f}  onnxruntime {to_theirs:.2f}")
    return to_command_line


def tiny_model() -> bytes:
    a, b, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [4]) for name in "aby")
    graph = helper.make_graph([helper.make_node("Add", ["a", "b"], ["y"])], "tiny", [a, b], [y])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9).SerializeToString()


def race_calls(model: bytes, feeds: dict[str, Any], threads: int, rounds: int) -> float:
    def microseconds(session: Any) -> float:
        return timeit.timeit(lambda: session.run(None, feeds), number=TINY_CALLS) / TINY_CALLS * 1e6

    ours, theirs = (session_of(runtime, model, threads) for runtime in (opweave, onnxruntime))
    pairs = [(microseconds(ours), microseconds(theirs)) for _ in range(rounds)]
    call, ratio = statistics.median(one for one, _ in pairs), statistics.median(one / other for one, other in pairs)
    print(f"{'tiny':12} threads {threads}  {call:.2f} us  onnxruntime {ratio:.2f}")
    return ratio


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=Path)
    parser.add_argument("binary")
    parser.add_argument("names", nargs="*")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--check", action="store_true")
    args = parser.parse_args()

    tiny, feeds = tiny_model(), {name: np.arange(4, dtype=np.float32) for name in "ab"}
    if error_of(tiny, feeds) != 0:
        print("tiny: wrong answer")
        return 1
    met = [race_calls(tiny, feeds, threads, args.rounds) <= 1 for threads in args.threads]
    for name in args.names or ["minilm"]:
        folder = args.models / name
        feeds = dict(np.load(folder / "inputs.npz"))
        if not (error := error_of(folder / "model.onnx", feeds)) <= TOLERANCES.get(name, TOLERANCE):
            print(f"{name}: wrong answer, off by {error:.1e}")
            return 1
        print(f"{name}: within {error:.1e} of onnxruntime's answers")
        met += [race_model(args.binary, folder, feeds, threads, args.rounds) <= 1.05 for threads in args.threads]
    return int(args.check and not all(met))


if __name__ == "__main__":
    sys.exit(main())
