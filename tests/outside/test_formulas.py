"""The formulas of formulas.rs and probes.rs, here and in onnxruntime with and without the library. Run by check.py.

The comparison with PyTorch is skipped where that is not installed. NumPy's is not.
"""

import importlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
import pytest

import onnx
from models import floats, model, node, session

my_ops: Any = importlib.import_module("my_ops")
RANDOM = np.random.default_rng(0)


def normal(*shape: int) -> np.ndarray:
    return RANDOM.standard_normal(shape)


def log_softmax(x: np.ndarray) -> np.ndarray:
    gaps = x - x.max(-1, keepdims=True)
    return gaps - np.log(np.exp(gaps).sum(-1, keepdims=True))


def alibi_bias(heads: int, queries: int, keys: int, window: int) -> np.ndarray:
    distance = np.arange(keys - queries, keys)[:, None] - np.arange(keys)
    slopes = 2.0 ** (-8 * np.arange(1, heads + 1) / heads)
    return np.where((distance >= 0) & (distance < window), -slopes[:, None, None] * distance, -np.inf)


def numpy_norm(x: np.ndarray, w: np.ndarray) -> np.ndarray:
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * (1 + w)


def numpy_loss(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    classes = logits.shape[-1]
    return -((0.75 * np.eye(classes)[labels] + 0.25 / classes) * log_softmax(logits)).sum(-1)


def numpy_attention(q: np.ndarray, k: np.ndarray, v: np.ndarray) -> np.ndarray:
    scores = q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])
    return np.exp(log_softmax(scores + alibi_bias(q.shape[1], q.shape[2], k.shape[2], 4))) @ v


def torch_norm(torch: Any, x: Any, w: Any) -> Any:
    return torch.nn.functional.rms_norm(x, w.shape, 1 + w, 1e-6)


def torch_loss(torch: Any, logits: Any, labels: Any) -> Any:
    return torch.nn.functional.cross_entropy(logits, labels, reduction="none", label_smoothing=0.25)


def torch_attention(torch: Any, q: Any, k: Any, v: Any) -> Any:
    bias = torch.tensor(alibi_bias(q.shape[1], q.shape[2], k.shape[2], 4), dtype=q.dtype)
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, attn_mask=bias)


@dataclass
class Layer:
    name: str
    attributes: dict[str, Any]
    in_numpy: Callable[..., np.ndarray]
    in_torch: Callable[..., Any]
    open_shapes: list[list[int | str]]
    # The inputs of some runs.
    runs: list[list[np.ndarray]]

    def apply(self, *inputs: Any) -> Any:
        return getattr(my_ops, self.name)(*inputs, **self.attributes)


LAYERS = [
    Layer(
        "gemma_norm",
        {},
        numpy_norm,
        torch_norm,
        [["batch", "length", 40], [40]],
        [[normal(2, 7, 40), normal(40)], [normal(1, 1, 40), normal(40)]],
    ),
    Layer(
        "smoothed_cross_entropy",
        {"smoothing": 0.25},
        numpy_loss,
        torch_loss,
        [["rows", "classes"], ["rows"]],
        [[3 * normal(rows, classes), RANDOM.integers(classes, size=rows)] for rows, classes in [(9, 50), (1, 3)]],
    ),
    Layer(
        "alibi_attention",
        {"window": 4},
        numpy_attention,
        torch_attention,
        [["batch", 4, "queries", 8], ["batch", 4, "keys", 8], ["batch", 4, "keys", 8]],
        [[normal(b, 4, n, 8) for n in (s, t, t)] for b, s, t in [(2, 11, 11), (1, 1, 9), (3, 5, 70)]],
    ),
]
layers = pytest.mark.parametrize("layer", LAYERS, ids=[layer.name for layer in LAYERS])


def feeds_of(arrays: list[np.ndarray], dtype: str) -> dict[str, np.ndarray]:
    return {f"x{n}": array.astype(dtype) if array.dtype.kind == "f" else array for n, array in enumerate(arrays)}


def widened(feeds: dict[str, np.ndarray]) -> list[np.ndarray]:
    return list(feeds_of(list(feeds.values()), "f8").values())


def value_and_gradients(layer: Layer, feeds: dict[str, np.ndarray], weights: np.ndarray) -> list[np.ndarray]:
    """The result, and the gradient of its weighted sum with respect to each input of floats."""
    g = my_ops.Graph()
    inputs = [g.input(name, array.dtype, array.shape) for name, array in feeds.items()]
    y = layer.apply(*inputs)
    varied = [tensor for tensor, array in zip(inputs, feeds.values(), strict=True) if array.dtype.kind == "f"]
    for output in [y, *g.gradients(y * g.constant(weights), varied)]:
        g.mark_as_output(output)
    return my_ops.Session(g).run(None, feeds)


@layers
def test_values_and_gradients_are_numpys(layer: Layer) -> None:
    for arrays in layer.runs:
        wanted = layer.in_numpy(*arrays)
        weights = normal(*wanted.shape)
        value, *gradients = value_and_gradients(layer, feeds_of(arrays, "f8"), weights)
        np.testing.assert_allclose(value, wanted, rtol=1e-9, atol=1e-10)
        for index, gradient in enumerate(gradients):
            step = 1e-6 * normal(*gradient.shape)
            above, below = ([*arrays[:index], arrays[index] + side, *arrays[index + 1 :]] for side in (step, -step))
            change = ((layer.in_numpy(*above) - layer.in_numpy(*below)) * weights).sum() / 2
            np.testing.assert_allclose((gradient * step).sum(), change, rtol=1e-5)


@layers
def test_values_and_gradients_are_pytorchs(layer: Layer) -> None:
    torch = pytest.importorskip("torch")
    for arrays in layer.runs:
        feeds = feeds_of(arrays, "f4")
        inputs = [torch.tensor(array, requires_grad=array.dtype.kind == "f") for array in feeds.values()]
        y = layer.in_torch(torch, *inputs)
        weights = normal(*y.shape).astype("f4")
        y.backward(torch.tensor(weights))
        wanted = [y.detach(), *(tensor.grad for tensor in inputs if tensor.requires_grad)]
        for ours, theirs in zip(value_and_gradients(layer, feeds, weights), wanted, strict=True):
            np.testing.assert_allclose(ours, theirs.numpy(), rtol=1e-5, atol=3e-6, strict=True)


def checked(g: Any) -> bytes:
    exported = g.to_bytes()
    onnx.checker.check_model(onnx.load_from_string(exported), full_check=True)
    return exported


@layers
@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 1e-5), ("f2", 2e-3)])
def test_an_export_runs_in_onnxruntime_at_every_size(layer: Layer, dtype: str, tolerance: float) -> None:
    g, examples = my_ops.Graph(), feeds_of(layer.runs[0], dtype).items()
    inputs = [g.input(name, x.dtype, shape) for (name, x), shape in zip(examples, layer.open_shapes, strict=True)]
    g.output("y", layer.apply(*inputs))
    exported = checked(g)
    for runtime in [onnxruntime.InferenceSession(exported), session(exported), my_ops.InferenceSession(exported)]:
        for arrays in layer.runs:
            feeds = feeds_of(arrays, dtype)
            wanted = layer.in_numpy(*widened(feeds)).astype(dtype)
            np.testing.assert_allclose(runtime.run(None, feeds)[0], wanted, tolerance, tolerance, strict=True)


def test_uses_that_differ_run_in_one_model() -> None:
    g = my_ops.Graph()
    x, w = g.input("x", np.float16, ["rows", 2]), g.constant(np.zeros(2, "f2"))
    g.output("plain", my_ops.gemma_norm(x, w))
    g.output("damped", my_ops.gemma_norm(x, w, epsilon=3e6))
    g.output("wide", my_ops.gemma_norm(g.constant(floats([3, -3])), g.constant(floats([1, 1]))))
    exported = checked(g)
    for runtime in [onnxruntime.InferenceSession(exported), session(exported)]:
        # The squares are beyond float16.
        plain, damped, wide = runtime.run(None, {"x": np.array([[1000, -1000]], "f2")})
        assert (plain.tolist(), damped.tolist(), wide.round(5).tolist()) == ([[1, -1]], [[0.5, -0.5]], [2, -2])


@pytest.mark.parametrize("dtype", ["f4", "f2"])
def test_every_method_runs_in_onnxruntime(dtype: str) -> None:
    g = my_ops.Graph()
    g.output("y", my_ops.every_method(g.input("x", dtype, ["rows", "columns"])))
    stock = onnxruntime.InferenceSession(checked(g))
    for shape in [(3, 4), (5, 12)]:
        feeds = {"x": normal(*shape).astype(dtype)}
        np.testing.assert_allclose(stock.run(None, feeds), my_ops.Session(g).run(None, feeds), 2e-3, 1e-5)


def test_the_library_runs_a_composite_that_has_no_function() -> None:
    x, w = normal(3000, 40).astype("f4"), normal(40).astype("f4")
    one = node("org.formulas.GemmaNorm", "x w")
    runtime = session(model([one], {"x": x}, shapes={"x": ["rows", None]}, constants={"w": w}))
    for rows in [3000, 2, 1, 0]:
        np.testing.assert_allclose(runtime.run(None, {"x": x[:rows]})[0], numpy_norm(x[:rows], w), 1e-5, 1e-6)
    with pytest.raises(Exception, match=r"formulas.rs:\d+ \(Mul\): shapes \[2, 3\] and \[40\] do not broadcast"):
        runtime.run(None, {"x": x[:2, :3]})
