"""What the generators of microsoft.py's cases share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")


@dataclass
class Case:
    """One node. An input or an attribute that is `None` is left out."""

    op: str
    inputs: list[Any]
    attributes: dict[str, Any] = field(default_factory=dict)
    # The inputs that are never weights, and the outputs that are asked for.
    fed: Sequence[int] = (0,)
    outputs: Sequence[int] = (0,)
    # As a share of an output's greatest magnitude.
    tolerance: float = 2e-5
    domain: str = "com.microsoft"
    # The part of an output that has a meaning.
    defined: Callable[[int, np.ndarray], np.ndarray] = lambda index, output: output
    # Inputs that mean the same, for onnxruntime, where it computes the given ones wrongly.
    peer_inputs: list[Any] | None = None

    def __str__(self) -> str:
        inputs = ["-" if value is None else f"{value.dtype}{list(value.shape)}" for value in self.inputs]
        return f"{self.op}({', '.join(inputs)}) {self.attributes}"


class Draw:
    """Random choices."""

    def __init__(self, seed: list[int]) -> None:
        self.random = np.random.default_rng(seed)

    def one(self, *choices: Any) -> Any:
        return choices[self.random.integers(len(choices))]

    def maybe(self, value: T) -> T | None:
        return self.one(value, None)

    def normal(self, *shape: int, dtype: Any = np.float32) -> np.ndarray:
        return np.asarray(self.random.standard_normal(shape), dtype)

    def integers(self, dtype: Any, *shape: int) -> np.ndarray:
        return np.asarray(self.random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, endpoint=True), dtype)

    def scales(self, around: float, *shape: int, dtype: Any = np.float32) -> np.ndarray:
        return np.asarray(around * self.random.uniform(0.6, 1.6, shape), dtype)


Generator = Callable[[Draw], Case]
GENERATORS: dict[str, Generator] = {}


def cases(generator: Generator) -> Generator:
    GENERATORS[generator.__name__] = generator
    return generator
