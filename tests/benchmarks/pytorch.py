#!/usr/bin/env python3
"""Times the ops of an outside crate, called from PyTorch, against the same formulas in eager mode and torch.compile.

    pytorch.py [--module NAME] [--threads 1 2]

It makes a crate that holds tests/outside/formulas.rs and builds its wheel for release, which takes several minutes.
With --module it uses an installed module that has those formulas. It needs PyTorch and a C++ compiler.
"""

import argparse
import importlib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

ROOT = Path(__file__).resolve().parents[2]
ROWS, COLUMNS, ROUNDS = 4096, 1024, 15
# Otherwise glibc gives PyTorch fresh pages for each large tensor, and their faults are most of its time.
WARM_PAGES = {"MALLOC_MMAP_THRESHOLD_": str(1 << 30), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}


def norm(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    return x * ((x * x).mean(-1, keepdim=True) + 1e-6).rsqrt() * (1 + w)


def loss(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    surprise = -logits.log_softmax(-1)
    return 0.9 * surprise.gather(-1, labels[:, None])[:, 0] + 0.1 * surprise.mean(-1)


def seconds(calls: list[Callable[[], Any]], number: int) -> list[float]:
    """The median time of each call. They take turns."""
    rounds = [[timeit.timeit(call, number=number) / number for call in calls] for _ in range(ROUNDS + 2)]
    return [statistics.median(times[2:]) for times in zip(*rounds, strict=True)]


def race(name: str, op: Any, formula: Any, inputs: list[torch.Tensor]) -> None:
    varied, gradient = [one for one in inputs if one.requires_grad], torch.randn_like(formula(*inputs))

    def step(function: Any) -> Callable[[], Any]:
        return lambda: (y := function(*inputs), *torch.autograd.grad(y, varied, gradient))

    steps = [step(op), step(formula), step(torch.compile(formula))]
    torch.testing.assert_close(steps[0](), steps[1](), rtol=1e-4, atol=1e-3)
    ours, eager, compiled = seconds(steps, 3)
    print(f"  {name:14}{ours * 1e3:6.2f} ms  eager {ours / eager:.2f}  torch.compile {ours / compiled:.2f}")


def tiny_calls(op: Any) -> None:
    library = torch.library.Library("empty", "DEF")
    library.define("nothing(Tensor x, Tensor w) -> Tensor")
    library.impl("nothing", lambda x, w: x.new_empty(0), "CPU")
    x, w = torch.ones(2, 4), torch.ones(4)
    ours, empty = seconds([lambda: op(x, w), lambda: torch.ops.empty.nothing(x, w)], 2000)
    print(f"  {'a tiny call':14}{ours * 1e6:6.2f} µs, which is {(ours - empty) * 1e6:.1f} µs more than an empty op")


def build_wheel(folder: Path) -> None:
    crate, environment = folder / "my-ops", {"CARGO_TARGET_DIR": str(ROOT / "target")} | dict(os.environ)
    subprocess.run(
        ["cargo", "run", "--release", "--quiet", "-p", "opweave-ops", "--", "new", crate], cwd=ROOT, check=True
    )
    shutil.copy(ROOT / "Cargo.lock", crate)
    shutil.copy(ROOT / "tests/outside/formulas.rs", crate / "src")
    with open(crate / "src/lib.rs", "a") as root:
        root.write("mod formulas;\n")
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", str(folder), str(crate)]
    subprocess.run(install, env=environment, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--module")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    args = parser.parse_args()
    if not WARM_PAGES.keys() <= os.environ.keys():
        os.execve(sys.executable, [sys.executable, *sys.argv], WARM_PAGES | dict(os.environ))
    with tempfile.TemporaryDirectory() as folder:
        if not args.module:
            build_wheel(Path(folder))
            sys.path.insert(0, folder)
        importlib.import_module(args.module or "my_ops").register_torch()
        ops = getattr(torch.ops, args.module or "my_ops")
        x, w = torch.randn(ROWS, COLUMNS, requires_grad=True), torch.randn(COLUMNS, requires_grad=True)
        for threads in args.threads:
            print(f"threads {threads}")
            torch.set_num_threads(threads)
            torch.compiler.reset()
            race("RMS norm", ops.gemma_norm, norm, [x, w])
            race("cross-entropy", ops.smoothed_cross_entropy, loss, [x, torch.randint(COLUMNS, [ROWS])])
            tiny_calls(ops.gemma_norm)


if __name__ == "__main__":
    main()
