"""Caches that are fed back, and the listings of the book's chapter on language models."""

import io
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import opweave as ow
import pytest

import decoders

sys.path.append(str(Path(__file__).parent.parent / "examples"))
import chat

Cache = dict[str, np.ndarray]


@pytest.fixture(scope="module")
def model(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return decoders.write(tmp_path_factory.mktemp("decoder"))


def step(session: Any, tokens: list[int], cache: Cache | None) -> tuple[np.ndarray, Cache]:
    names = [one.name for one in session.get_inputs()[2:]]
    cache = cache or {name: np.zeros((1, decoders.SHARED, 0, decoders.SIZE), "f") for name in names}
    mask = np.ones((1, cache[names[0]].shape[2] + len(tokens)), np.int64)
    logits, *presents = session.run(None, {"input_ids": np.array([tokens]), "attention_mask": mask} | cache)
    return logits, dict(zip(names, presents, strict=True))


def assert_near(got: tuple[np.ndarray, Cache], wanted: tuple[np.ndarray, Cache]) -> None:
    for ours, theirs in zip([got[0], *got[1].values()], [wanted[0], *wanted[1].values()], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("memory", [None, "400KiB"])
def test_a_cache_that_is_fed_back_grows_in_place_and_earlier_ones_stay(model: Path, memory: str | None) -> None:
    session, peer = ow.InferenceSession(model, memory=memory, threads=1), onnxruntime.InferenceSession(model)
    history = [(step(session, [5, 9, 2], None), step(peer, [5, 9, 2], None))]
    for token in range(20):
        history.append((step(session, [token], history[-1][0][1]), step(peer, [token], history[-1][1][1])))
    first = [next(iter(ours[1].values())) for ours, _ in history]
    assert sum(np.shares_memory(past, present) for past, present in zip(first, first[1:], strict=False)) >= 17
    assert first[0].flags.writeable and not first[-1].flags.writeable

    # A search goes on from an earlier cache, twice.
    for token in 30, 31:
        history.append((step(session, [token], history[18][0][1]), step(peer, [token], history[18][1][1])))
    for ours, theirs in history:
        assert_near(ours, theirs)


def test_a_cache_that_the_caller_has_changed_is_read_as_it_is(model: Path) -> None:
    session, peer = ow.InferenceSession(model), onnxruntime.InferenceSession(model)
    cache = step(session, [4], step(session, [7], step(session, [5, 9, 2], None)[1])[1])[1]
    changes = [lambda x: x[:, :, :3], lambda x: x[:, ::-1], lambda x: x[[0]], lambda x: x * 2, lambda x: x[...]]
    for change in changes:
        changed = {name: change(array) for name, array in cache.items()}
        assert_near(step(session, [1], changed), step(peer, [1], changed))
    copied = step(session, [1], {name: array.copy() for name, array in cache.items()})[1]
    assert all(array.flags.writeable and array.flags.c_contiguous for array in copied.values())


def test_a_prompt_in_chunks_gives_the_tokens_of_a_whole_one(model: Path) -> None:
    prompt, peer = [number * 7 % decoders.WORDS for number in range(150)], onnxruntime.InferenceSession(model)
    tokens = list(chat.Decoder(model).generate(prompt, end=-1 % decoders.WORDS, most=6))
    assert tokens and tokens == step(peer, prompt + tokens, None)[0][0, 149:-1].argmax(-1).tolist()


def test_the_chat_answers_each_line(
    model: Path, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    monkeypatch.setattr(sys, "stdin", io.StringIO("word5 word7\nword9\n"))
    chat.chat(model.parent)
    # A model with random weights may well end an answer at once.
    first, _ = capsys.readouterr().out.splitlines()
    assert first.startswith("word")
