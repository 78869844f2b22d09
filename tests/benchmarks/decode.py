#!/usr/bin/env python3
"""Times a prompt and the tokens after it, against onnxruntime and llama.cpp.

    decode.py MODEL [--gguf FILE [--flash-attention]] [--threads 1 2] [--prompt 128] [--tokens 32] [--rounds 3]
              [--memory SIZE [--cold]]

MODEL is a decoder with a cache, and FILE the same model for llama-cpp-python. Each round gives each engine a fresh
process, which reads three tokens untimed. Every engine gives the logits of the whole prompt. A token's time is the
mean, with whatever the engine compiles meanwhile. --cold drops the model's folder from the file cache before each run.
"""

from __future__ import annotations

import argparse
import importlib
import multiprocessing
import os
import re
import time
from collections.abc import Callable
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np

HEAD_SIZE = 64  # Some exports leave it open.

# Takes tokens, and how many came before them.
Step = Callable[[np.ndarray, int], None]


def onnx_step(engine: str, threads: int, given: argparse.Namespace) -> Step:
    module = importlib.import_module(engine)
    options = module.SessionOptions()
    options.intra_op_num_threads = threads
    if engine == "opweave":
        options.memory = given.memory
    session = module.InferenceSession(given.model, options)
    shapes = {one.name: one.shape for one in session.get_inputs()}
    pasts = [name for name in shapes if name.startswith("past")]
    wanted = ["logits", *(name.replace("past_key_values", "present") for name in pasts)]
    cache: list[np.ndarray] = []

    def step(tokens: np.ndarray, before: int) -> None:
        if before == 0:
            cache[:] = [np.zeros((1, shapes[name][1], 0, HEAD_SIZE), np.float32) for name in pasts]
        positions = np.arange(before + tokens.size)[None]
        feeds = {"input_ids": tokens[None], "attention_mask": np.ones_like(positions)}
        if "position_ids" in shapes:
            feeds["position_ids"] = positions[:, before:]
        _, *cache[:] = session.run(wanted, feeds | dict(zip(pasts, cache, strict=True)))

    return step


def llama_step(threads: int, given: argparse.Namespace) -> Step:
    # Its `eval` would add a copy of the logits in Python to the time.
    api = importlib.import_module("llama_cpp")
    room = max(512, given.prompt + given.tokens)
    sizes = {"n_ctx": room, "n_batch": room, "n_threads": threads, "n_threads_batch": threads}
    model = api.Llama(given.gguf, **sizes, flash_attn=given.flash_attention, verbose=False)

    def step(tokens: np.ndarray, before: int) -> None:
        if before == 0:
            model._ctx.kv_cache_clear()
        model._batch.set_batch(tokens.tolist(), before, logits_all=True)
        model._ctx.decode(model._batch)

    return step


def drop_from_cache(folder: Path) -> None:
    for path in filter(Path.is_file, folder.iterdir()):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def disk_rate(folder: Path) -> float:
    """In GB/s, for the largest file from start to end."""
    drop_from_cache(folder)
    largest, piece = max(folder.iterdir(), key=lambda path: path.stat().st_size), bytearray(1 << 20)
    start = time.perf_counter()
    with largest.open("rb", buffering=0) as file:
        while file.readinto(piece):
            pass
    return largest.stat().st_size / (time.perf_counter() - start) / 1e9


def measure(engine: str, threads: int, given: argparse.Namespace) -> list[float]:
    """The milliseconds of the prompt and of a token, and the peak resident MiB."""
    step = llama_step(threads, given) if engine == "llama.cpp" else onnx_step(engine, threads, given)
    text = np.random.default_rng(0).integers(100, 200, given.prompt + given.tokens)
    step(text[:3], 0)
    times = []
    for start, end in [(0, given.prompt), *((at, at + 1) for at in range(given.prompt, text.size))]:
        if given.cold:
            drop_from_cache(given.model.parent)
        began = time.perf_counter()
        step(text[start:end], start)
        times.append((time.perf_counter() - began) * 1e3)
    (peak,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return [times[0], float(np.mean(times[1:])), int(peak) / 1024]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--gguf")
    parser.add_argument("--flash-attention", action="store_true")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    for name, default in ("prompt", 128), ("tokens", 32), ("rounds", 3):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--memory")
    parser.add_argument("--cold", action="store_true")
    given = parser.parse_args()

    if given.cold:
        print(f"the disk reads {disk_rate(given.model.parent):.2f} GB/s")
    engines = ["opweave", "onnxruntime", *(["llama.cpp"] if given.gguf else [])]
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for threads in given.threads:
            rounds = [[pool.apply(measure, (one, threads, given)) for one in engines] for _ in range(given.rounds)]
            medians = np.median(rounds, axis=0)
            for engine, figures in zip(engines, medians, strict=True):
                prompt, token, rss = figures
                ratios = " / ".join(f"{ratio:.2f}" for ratio in medians[0] / figures)
                print(
                    f"threads {threads}  {engine:12} prompt {prompt:8.1f} ms  token {token:6.1f} ms  RSS {rss:5.0f} MiB"
                    + (f"  ours over theirs {ratios}" if engine != "opweave" else "")
                )


if __name__ == "__main__":
    main()
