#!/usr/bin/env python3
"""Runs real models in a fraction of their size, and checks that the saving is real and cheap.

    memory.py MODELS_DIR BINARY [name ...] [--threads N] [--rounds 5]

MODELS_DIR is what fetch_models.py wrote. Under its budget, each model must give the right answers, keep its
peak resident memory within the budget plus its outputs plus 32 MiB, take at most twice its unlimited time
(the median over the rounds, with a warm file cache), and be refused with --no-offload. Needs GNU time.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from race import TOLERANCE, distance

MIB = 1 << 20
BUDGETS_MIB = {"minilm": 16, "resnet50": 32, "distilgpt2": 64, "smollm2": 64}
ALLOWANCE = 32 * MIB
MOST_SLOWDOWN = 2.0
RUNS = 5


def command(binary: str, verb: str, folder: Path, *flags: str) -> list[str]:
    return [binary, verb, str(folder / "model.onnx"), "--inputs", str(folder / "inputs.npz"), *flags]


def peak_rss(arguments: list[object]) -> int:
    """The peak resident bytes of a command."""
    with tempfile.NamedTemporaryFile() as report:
        # A child of this process would start from its peak; one of a small program does not.
        measured = ["time", "--format=%M", f"--output={report.name}", *map(str, arguments)]
        subprocess.run(measured, check=True, stdout=subprocess.DEVNULL)
        return int(report.read()) * 1024


def error_and_rss(binary: str, folder: Path, *flags: str) -> tuple[float, int]:
    """One run's distance from the expected outputs, and its peak resident bytes."""
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "out.npz")
        rss = peak_rss([*command(binary, "run", folder, "--output", str(out), *flags)])
        return distance(out, folder / "expected.npz"), rss


def median_ms(binary: str, folder: Path, *flags: str) -> float:
    report = subprocess.check_output(command(binary, "bench", folder, "--json", "--runs", str(RUNS), *flags))
    return float(json.loads(report)["median_ms"])


def least_memory(binary: str, folder: Path, *flags: str) -> int | None:
    """What a refusal for lack of memory asks for; None if there is no such refusal."""
    result = subprocess.run(command(binary, "plan", folder, *flags), capture_output=True, text=True, check=False)
    found = re.search(r"too little.*the peak is at step.*would do is (\d+) bytes", result.stderr, re.DOTALL)
    return int(found[1]) if found and result.returncode == 1 else None


def faults_of(binary: str, folder: Path, budget: int, rounds: int, *flags: str) -> list[str]:
    """Prints a model's figures, and returns what is wrong with them."""
    limited = (*flags, "--memory", str(budget))
    error, rss = error_and_rss(binary, folder, *limited)
    _, unlimited_rss = error_and_rss(binary, folder, *flags)
    most_rss = budget + sum(output.nbytes for output in np.load(folder / "expected.npz").values()) + ALLOWANCE
    pairs = [(median_ms(binary, folder, *limited), median_ms(binary, folder, *flags)) for _ in range(rounds)]
    ratio = statistics.median(within / unlimited for within, unlimited in pairs)
    least = least_memory(binary, folder, *flags, "--memory", "1") or 0
    print(
        f"{folder.name:11} budget {budget // MIB:3} MiB  error {error:.0e}  "
        f"RSS {rss / MIB:5.1f} MiB (at most {most_rss / MIB:.1f}; unlimited {unlimited_rss / MIB:.0f})  "
        f"{statistics.median(within for within, _ in pairs):6.1f} ms, {ratio:.2f} of unlimited  "
        f"least {least / MIB:.1f} MiB",
        flush=True,
    )
    checks = {
        "the answer is wrong": error <= TOLERANCE,
        "it takes too much memory": rss <= most_rss,
        "it is too slow": ratio <= MOST_SLOWDOWN,
        "--no-offload is not refused": least_memory(binary, folder, *limited, "--no-offload") is not None,
        "the answer is wrong in the least memory": (
            least > 0 and error_and_rss(binary, folder, *flags, "--memory", str(least))[0] <= TOLERANCE
        ),
    }
    return [f"{folder.name}: {fault}" for fault, passed in checks.items() if not passed]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=Path)
    parser.add_argument("binary")
    parser.add_argument("names", nargs="*")
    parser.add_argument("--threads", help="default: one for each core")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    if unknown := set(args.names) - set(BUDGETS_MIB):
        parser.error(f"no budget for {', '.join(sorted(unknown))}; the models are {', '.join(BUDGETS_MIB)}")
    names, flags = args.names or list(BUDGETS_MIB), ["--threads", args.threads] if args.threads else []
    faults = [
        fault
        for name in names
        for fault in faults_of(args.binary, args.models / name, BUDGETS_MIB[name] * MIB, args.rounds, *flags)
    ]
    if "minilm" in names:
        error, _ = error_and_rss(args.binary, args.models / "minilm", "--device", "ipu-mk2")
        print(f"minilm on ipu-mk2: error {error:.0e}")
        if not error <= TOLERANCE:
            faults.append("minilm: the answer is wrong on ipu-mk2")
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
