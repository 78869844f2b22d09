#!/usr/bin/env python3
"""Times calls whose shapes are new against the same calls repeated, and measures what the shapes leave in memory.

    shapes.py MODELS_DIR [--whisper FILE] [--threads 1 2] [--rounds 3] [--check]

MODELS_DIR is what fetch_models.py wrote. FILE is decoder_model_merged.onnx of openai/whisper-tiny, from
`optimum-cli export onnx --task automatic-speech-recognition-with-past`. The package must be a release build:
`pip install ./ops`.

Each round has a new session, and counts all its compiling but that of the calls that first pack the weights. Every
answer of the first round is compared with onnxruntime's. With --check it fails if a ratio is above 1.05, or if memory
grows by more than 8 MiB.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Generator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
import opweave

import onnx

MOST_RATIO = 1.05
MOST_GROWTH_MIB = 8
TOLERANCE = 1e-4  # of the largest expected magnitude

Feeds = dict[str, np.ndarray]
# Yields each call's feeds and whether it is timed, and is sent the call's outputs.
Calls = Generator[tuple[Feeds, bool], list[np.ndarray], None]


def text_feeds(length: int) -> Feeds:
    ids = np.random.default_rng(length).integers(1000, 30000, (1, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def lengths() -> Calls:
    yield text_feeds(129), False
    for length in np.random.default_rng(0).permutation(np.arange(16, 129)):
        yield text_feeds(int(length)), True


def widths() -> Calls:
    random = np.random.default_rng(0)
    for index, width in enumerate([321, *random.permutation(np.arange(128, 321, 4))]):
        yield {"pixel_values": random.standard_normal((1, 3, 224, width), np.float32)}, index > 0


def tokens() -> Calls:
    """The first call fills the caches of the encoder's states, and the second is the first to read them."""
    names = [
        f"{layer}.{side}.{part}" for layer in range(4) for side in ("decoder", "encoder") for part in ("key", "value")
    ]
    feeds = {f"past_key_values.{name}": np.zeros((1, 6, 0, 64), np.float32) for name in names}
    feeds["encoder_hidden_states"] = np.random.default_rng(0).standard_normal((1, 1500, 384), np.float32)
    feeds["input_ids"] = np.array([[50258, 50259, 50359, 50363]])
    for token in range(102):
        logits, *presents = yield feeds | {"use_cache_branch": np.array([token > 0])}, token > 1
        feeds["input_ids"] = np.array([[logits[0, -1].argmax()]])
        for name, present in zip(names, presents, strict=True):
            if token == 0 or "decoder" in name:
                feeds[f"past_key_values.{name}"] = present


def with_open_width(model: Path, folder: Path) -> Path:
    proto = onnx.load(model)
    proto.graph.input[0].type.tensor_type.shape.dim[3].dim_param = "width"
    del proto.graph.value_info[:]
    onnx.save(proto, folder / "open.onnx")
    return folder / "open.onnx"


def session_of(runtime: Any, model: Path, threads: int, **more: str) -> Any:
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    return runtime.InferenceSession(model, options, **more)


def check_answers(model: Path, calls: Calls) -> None:
    ours, theirs = session_of(opweave, model, 1), session_of(onnxruntime, model, 1)
    outputs: Any = None
    while call := next_call(calls, outputs):
        outputs = ours.run(None, call[0])
        wanted = theirs.run(None, call[0])[0]
        np.testing.assert_allclose(outputs[0], wanted, rtol=0, atol=TOLERANCE * np.abs(wanted).max())


def next_call(calls: Calls, outputs: Any) -> tuple[Feeds, bool] | None:
    try:
        return calls.send(outputs)
    except StopIteration:
        return None


def ratio(model: Path, calls: Calls, threads: int) -> float:
    session = session_of(opweave, model, threads)
    new = repeated = 0.0
    outputs: Any = None
    while call := next_call(calls, outputs):
        feeds, is_timed = call
        start = time.perf_counter()
        session.run(None, feeds)
        middle = time.perf_counter()
        outputs = session.run(None, feeds)
        if is_timed:
            repeated += time.perf_counter() - middle
            new += middle - start
    return new / repeated


def resident_mib() -> float:
    return int(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0]) / 1024


def growth_mib(model: Path, threads: int) -> float:
    """The lengths rise, so that each needs more room than the one before."""
    session = session_of(opweave, model, threads, memory="16MiB")
    session.run(None, text_feeds(38))
    before = resident_mib()
    for length in range(39, 129):
        session.run(None, text_feeds(length))
    return resident_mib() - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=Path)
    parser.add_argument("--whisper", type=Path)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--check", action="store_true")
    args = parser.parse_args()
    minilm = args.models / "minilm/model.onnx"
    is_met = True
    with tempfile.TemporaryDirectory() as folder:
        cases: list[tuple[str, Path, Callable[[], Calls]]] = [
            ("minilm, a new length", minilm, lengths),
            ("resnet18, a new width", with_open_width(args.models / "resnet18/model.onnx", Path(folder)), widths),
        ]
        if args.whisper:
            cases.append(("Whisper, a new token", args.whisper, tokens))
        for name, model, calls in cases:
            check_answers(model, calls())
            for threads in args.threads:
                found = statistics.median(ratio(model, calls(), threads) for _ in range(args.rounds))
                print(f"{name}, {threads} threads: {found:.3f} of a repeated call", flush=True)
                is_met &= found <= MOST_RATIO
    for threads in args.threads:
        # In a process of its own, which has no freed memory to use again.
        with ProcessPoolExecutor(1, get_context("spawn")) as child:
            grown = child.submit(growth_mib, minilm, threads).result()
        print(f"minilm in 16 MiB, {threads} threads: grows by {grown:.1f} MiB over 90 lengths")
        is_met &= grown <= MOST_GROWTH_MIB
    sys.exit(args.check and not is_met)


if __name__ == "__main__":
    main()
