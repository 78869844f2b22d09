"""Compare training with PyTorch's: gradients, losses, step time and recomputation.

Usage: training.py FOLDER DRIVER [name ...] [--threads N] [--rounds N]

DRIVER is the program that this builds:
    cargo build --release -p opweave-tests --example training
Each model is exported once, with its loss and at batch 8, to FOLDER/<name>/, with PyTorch's
gradients and losses. The engines then take turns, each in a process of its own, and the least
of the rounds' median step times counts. The exit status is 1 if a target is missed.

Requirements:
    pip install numpy onnx torch timm transformers
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Arrays = dict[str, Any]
Problem = tuple[Any, Arrays]

BATCH = 8
SEQUENCE = 128
STEPS = 20
TIMED_STEPS = 7
LEARNING_RATE = 1e-5
TOLERANCE = 1e-3
# Below this share of the largest gradient of all, a gradient is rounding error around zero.
ZERO = 1e-6
RECOMPUTATION_TIME = 1.4


def with_loss(model: Any, scores: Callable[..., Any]) -> Any:
    import torch

    def forward(_self: Any, *inputs: Any) -> Any:
        return torch.nn.functional.cross_entropy(scores(*inputs[:-1]), inputs[-1])

    module = type("WithLoss", (torch.nn.Module,), {"forward": forward})()
    module.model = model
    return module


def minilm() -> Problem:
    """Classifies by the mean of the tokens' states. Dropout is off, since its draws would differ."""
    from transformers import AutoModel

    model = AutoModel.from_pretrained(
        "sentence-transformers/all-MiniLM-L6-v2",
        add_pooling_layer=False,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
    )
    rng = np.random.default_rng(0)
    inputs = {
        "input_ids": rng.integers(1000, 30000, (BATCH, SEQUENCE), dtype=np.int64),
        "labels": rng.integers(0, 384, BATCH, dtype=np.int64),
    }
    return with_loss(model, lambda ids: model(ids).last_hidden_state.mean(1)).train(), inputs


def resnet18() -> Problem:
    """Batch normalisation uses the batch's statistics."""
    import timm

    model = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True)
    rng = np.random.default_rng(0)
    inputs: Arrays = {
        "pixel_values": rng.standard_normal((BATCH, 3, 224, 224), dtype=np.float32),
        "labels": rng.integers(0, 1000, BATCH, dtype=np.int64),
    }
    return with_loss(model, model).train(), inputs


MODELS: dict[str, Callable[[], Problem]] = {"minilm": minilm, "resnet18": resnet18}


def torch_steps(module: Any, inputs: Arrays, steps: int) -> tuple[list[float], list[float]]:
    """The loss and the milliseconds of each step of Adam."""
    import torch

    optimizer = torch.optim.Adam(module.parameters(), lr=LEARNING_RATE)
    tensors = [torch.from_numpy(array) for array in inputs.values()]
    losses, times = [], []
    for _ in range(steps):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = module(*tensors)
        loss.backward()
        optimizer.step()
        times.append(1000 * (time.perf_counter() - start))
        losses.append(loss.item())
    return losses, times


def prepare(name: str, folder: Path) -> None:
    import torch

    module, inputs = MODELS[name]()
    tensors = tuple(torch.from_numpy(array) for array in inputs.values())
    folder.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(
        module,
        tensors,
        folder / "model.onnx",
        input_names=list(inputs),
        output_names=["loss"],
        opset_version=18,
        dynamo=False,
        do_constant_folding=False,
        training=torch.onnx.TrainingMode.TRAINING,
    )
    module(*tensors).backward()
    gradients: dict[str, Any] = {key: weight.grad.numpy() for key, weight in module.named_parameters()}
    np.savez(folder / "inputs.npz", **inputs)
    np.savez(folder / "gradients.npz", **gradients)
    # Written last, so that an interrupted export is never reused.
    (folder / "losses.json").write_text(json.dumps(torch_steps(module, inputs, STEPS)[0]))


def output_of(*command: object) -> Any:
    done = subprocess.run([str(part) for part in command], check=True, stdout=subprocess.PIPE, text=True)
    return json.loads(done.stdout.splitlines()[-1])


def gradient_error(ours: Path, theirs: Path) -> float:
    """The worst difference, as a share of its tensor's largest magnitude."""
    found, wanted = np.load(ours), np.load(theirs)
    largest = {key: float(np.abs(wanted[key]).max()) for key in wanted}
    compared = [key for key in wanted if largest[key] > ZERO * max(largest.values())]
    for key in sorted(set(wanted) - set(compared)):
        print(f"  set aside as zero: {key} ({largest[key]:.1e})")
    return float(np.max([np.abs(found[key] - wanted[key]).max() / largest[key] for key in compared]))


def report(what: str, value: float, most: float) -> bool:
    print(f"  {what}: {value:.3g} (at most {most:g}) {'ok' if value <= most else 'MISSED'}", flush=True)
    return value <= most


def compare(name: str, args: argparse.Namespace) -> bool:
    folder = args.folder / name
    if not (folder / "losses.json").exists():
        prepare(name, folder)

    def ours(steps: int, *budget: int) -> Any:
        return output_of(args.driver, folder, args.threads, steps, LEARNING_RATE, *budget)

    def theirs() -> float:
        script = (sys.executable, __file__, args.folder, args.driver, name)
        return float(output_of(*script, "--threads", args.threads, "--time-torch"))

    print(name, flush=True)
    first, found = ours(STEPS), folder / "our_gradients.npz"
    losses = np.abs(np.array(first["losses"]) - json.loads((folder / "losses.json").read_text()))
    met = [
        report("gradient error", gradient_error(found, folder / "gradients.npz"), TOLERANCE),
        report(f"loss error over {STEPS} steps", float(losses.max()), TOLERANCE),
    ]
    budgets: list[tuple[int, ...]] = [(), (first["activation_bytes"] // 2,)][: 2 if name == "minilm" else 1]
    kept = found.replace(folder / "kept_gradients.npz")
    rounds = [(theirs(), [ours(TIMED_STEPS, *budget) for budget in budgets]) for _ in range(args.rounds)]
    torch_ms = min(ms for ms, _ in rounds)
    ms = [min(runs[index]["median_ms"] for _, runs in rounds) for index in range(len(budgets))]
    met.append(report(f"step time, {ms[0]:.0f} ms over PyTorch's {torch_ms:.0f} ms", ms[0] / torch_ms, 1))
    if len(budgets) > 1:
        before, after = first["activation_bytes"], rounds[0][1][1]["activation_bytes"]
        met += [
            report(f"recomputed: memory, {after >> 20} MiB over {before >> 20} MiB", after / before, 0.5),
            report(f"recomputed: time, {ms[1]:.0f} ms over {ms[0]:.0f}", ms[1] / ms[0], RECOMPUTATION_TIME),
            report("recomputed: change in the gradients", gradient_error(found, kept), 0),
        ]
    return all(met)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("driver", type=Path)
    parser.add_argument("names", nargs="*", metavar="name", help=", ".join(MODELS))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--time-torch", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in MODELS]:
        parser.error(f"unknown model {', '.join(unknown)}; choose from {', '.join(MODELS)}")
    if args.time_torch:
        import torch

        torch.set_num_threads(args.threads)
        print(statistics.median(torch_steps(*MODELS[args.names[0]](), TIMED_STEPS)[1][1:]))
        return
    met = [compare(name, args) for name in args.names or MODELS]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
