#!/usr/bin/env python3
"""Times models through the Python packages of opweave and onnxruntime, which take turns in one process.

    packages.py FOLDER ... [--threads 1 2] [--seconds 2]

Each folder has a model.onnx and an inputs.npz. A ratio is of the medians, and below 1 is ahead. `error` is the greatest
difference between outputs of floats, as a share of their largest magnitude.
"""

from __future__ import annotations

import argparse
import importlib
import os
import statistics
import time
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np

TURN = 3  # Runs in a row, so that most find their weights in the cache.


def session(engine: str, folder: Path, threads: int) -> Any:
    module = importlib.import_module(engine)
    options = module.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # Otherwise onnxruntime's threads go on spinning while ours are timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return module.InferenceSession(folder / "model.onnx", options)


def error(got: Any, wanted: Any) -> float:
    if not isinstance(wanted, np.ndarray) or wanted.dtype.kind != "f" or not wanted.any():
        return 0.0
    if got.shape != wanted.shape:
        return np.inf
    return float(np.abs(got.astype(float) - wanted).max() / np.abs(wanted).max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--seconds", type=float, default=2)
    given = parser.parse_args()
    for folder in given.folders:
        feeds = dict(np.load(folder / "inputs.npz"))
        for threads in given.threads:
            sessions = [session(engine, folder, threads) for engine in ("opweave", "onnxruntime")]
            worst = max(map(error, *(each.run(None, feeds) for each in sessions)))
            times: list[list[float]] = [[], []]
            end = time.perf_counter() + given.seconds
            while time.perf_counter() < end:
                for each, own in zip(sessions, times, strict=True):
                    for _ in range(TURN):
                        start = time.perf_counter()
                        each.run(None, feeds)
                        own.append(time.perf_counter() - start)
            ours, theirs = map(statistics.median, times)
            print(
                f"{folder.name:16} threads {threads} {ours * 1e3:8.2f} ms ratio {ours / theirs:.2f} error {worst:.1e}"
            )


if __name__ == "__main__":
    main()
