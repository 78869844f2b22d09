#!/usr/bin/env python3
"""Chats with a language model that was exported to ONNX with its cache.

chat.py FOLDER [MEMORY]

FOLDER holds model.onnx and tokenizer.json. Each line of the input is a message.
"""

# ANCHOR: decoder
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import opweave
from tokenizers import Tokenizer

HEAD_SIZE = 64  # Some exports leave it open.
CHUNK = 64  # A long prompt goes in by parts, so that its logits and activations stay small.


class Decoder:
    def __init__(self, model: Path, memory: str | None = None) -> None:
        self.session = opweave.InferenceSession(model, memory=memory)
        self.shapes = {one.name: one.shape for one in self.session.get_inputs()}
        pasts = [name for name in self.shapes if name.startswith("past")]
        self.cache = {name: np.zeros((1, self.shapes[name][1], 0, HEAD_SIZE), np.float32) for name in pasts}
        self.outputs = ["logits", *(name.replace("past_key_values", "present") for name in pasts)]
        self.seen = 0

    def read(self, tokens: list[int]) -> int:
        """Adds tokens to the cache, and returns the likeliest next one."""
        for start in range(0, len(tokens), CHUNK):
            ids = np.array([tokens[start : start + CHUNK]])
            positions = self.seen + np.arange(ids.size)[None]
            self.seen += ids.size
            feeds = {"input_ids": ids, "position_ids": positions, "attention_mask": np.ones((1, self.seen), np.int64)}
            feeds = {name: array for name, array in feeds.items() if name in self.shapes}
            logits, *presents = self.session.run(self.outputs, feeds | self.cache)
            self.cache = dict(zip(self.cache, presents, strict=True))
        return int(logits[0, -1].argmax())

    def generate(self, prompt: list[int], end: int, most: int = 200) -> Iterator[int]:
        token = self.read(prompt)
        while token != end and (most := most - 1) >= 0:
            yield token
            token = self.read([token])
        self.read([end])


# ANCHOR_END: decoder


# ANCHOR: chat
def chat(folder: Path, memory: str | None = None) -> None:
    decoder, tokenizer = Decoder(folder / "model.onnx", memory), Tokenizer.from_file(str(folder / "tokenizer.json"))
    (end,) = tokenizer.encode("<|im_end|>").ids
    for line in sys.stdin:
        prompt = tokenizer.encode(f"\n<|im_start|>user\n{line.strip()}<|im_end|>\n<|im_start|>assistant\n").ids
        print(tokenizer.decode(list(decoder.generate(prompt, end))), flush=True)


# ANCHOR_END: chat

if __name__ == "__main__":
    chat(Path(sys.argv[1]), *sys.argv[2:3])
