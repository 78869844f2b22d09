#!/usr/bin/env python3
"""Compares the simulated clock, on a calibrated profile of this computer, with measured times.

clock.py MODELS_DIR BINARY [name ...] [--threads 1 2]
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path

ROUNDS = 3


def ratio(binary: str, folder: Path, threads: str, profile: Path) -> float:
    subprocess.run([binary, "calibrate", "--threads", threads, "--output", profile], check=True)
    flags = [str(folder / "model.onnx"), "--inputs", str(folder / "inputs.npz"), "--threads", threads, "--json"]
    plan = json.loads(subprocess.check_output([binary, "plan", *flags, "--device", profile]))
    bench = json.loads(subprocess.check_output([binary, "bench", *flags, "--runs", "5"]))
    return float(plan["estimated_ms"] / bench["median_ms"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=Path)
    parser.add_argument("binary")
    parser.add_argument("names", nargs="*", default=["minilm", "resnet50", "distilgpt2", "smollm2"])
    parser.add_argument("--threads", nargs="+", default=["1", "2"])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.names:
            for threads in args.threads:
                ratios = [
                    ratio(args.binary, args.models / name, threads, Path(scratch, "host.toml")) for _ in range(ROUNDS)
                ]
                print(f"{name:12} threads {threads}  estimate / measured {statistics.median(ratios):.2f}")


if __name__ == "__main__":
    main()
