"""The functions that are made from the registry, and the operators of tensors."""

import inspect
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import opweave as ow
import pytest

from examples import run

FLOATS = np.array([[-7.5, -2, 0.5], [3, 4, 9.25]], np.float32)
INTS = np.array([[-7, -2, 1], [3, 4, 9]], np.int32)
BOOLS = INTS > 1


def given(x: Any, *, shaped: bool = True) -> ow.Tensor:
    return ow.Graph().input("x", x.dtype, x.shape if shaped else None)


def check(function: Callable[[Any], Any], x: Any, *, shaped: bool = True) -> None:
    np.testing.assert_allclose(run(function(given(x, shaped=shaped)), x=x), function(x), rtol=1e-6, strict=True)


def test_signatures_and_docstrings() -> None:
    assert str(inspect.signature(ow.leaky_relu)) == "(x, *, alpha=0.01, name=None)"
    assert {"trans_a", "trans_b"} < set(inspect.signature(ow.gemm).parameters)
    assert "ai.onnx.LeakyRelu" in str(ow.leaky_relu.__doc__)
    names = "matmul prelu is_nan col2im swiglu rms_normalization qlinear_conv lstm if_ not_ remote_load_inplace"
    assert set(names.split()) < set(ow.__all__)


@pytest.mark.parametrize(
    ("names", "x", "other"),
    [
        ("add sub mul truediv floordiv mod lt le gt ge", FLOATS, -2),
        ("add sub mul truediv floordiv mod lt ge", FLOATS, np.array([2, -4, 0.5], np.float32)),
        ("add sub mul floordiv mod and_ or_ xor", INTS, -3),
        ("and_ or_ xor", BOOLS, True),
        ("pow", abs(FLOATS), 2),
        ("pow", abs(FLOATS).astype(np.float64), 0.1),
        ("matmul", FLOATS, FLOATS.T),
    ],
)
def test_binary_operators_agree_with_numpy(names: str, x: Any, other: Any) -> None:
    for apply in (getattr(operator, name) for name in names.split()):
        check(lambda x: apply(x, other), x)
        check(lambda x: apply(other, x), x)


def test_unary_operators_agree_with_numpy() -> None:
    for apply, x in [(operator.neg, FLOATS), (abs, INTS), (operator.invert, INTS), (operator.invert, BOOLS)]:
        check(apply, x)  # type: ignore[arg-type]


@pytest.mark.parametrize("shaped", [True, False])
@pytest.mark.parametrize(
    "key", [0, -1, np.s_[1, 2], np.s_[:, ::-1], np.s_[..., -2], np.s_[None, 1:, ..., None, 3:0:-2], np.s_[0, None], ()]
)
def test_indexing_agrees_with_numpy(key: Any, shaped: bool) -> None:
    check(lambda x: x[key], np.arange(24, dtype=np.float32).reshape(2, 3, 4), shaped=shaped)


def test_arrays_alone_are_computed_at_once() -> None:
    np.testing.assert_array_equal(ow.leaky_relu(FLOATS, alpha=0.5), np.maximum(FLOATS, FLOATS / 2), strict=True)
    assert ow.clip(INTS, None, 3).max() == 3
    assert ow.sqrt([4, 9]).tolist() == [2, 3]
    assert ow.where(BOOLS, 0, INTS).dtype == np.int32
    assert ow.concat([INTS[0], [5]], axis=0).tolist() == [-7, -2, 1, 5]
    assert ow.pad(FLOATS, [0, 1], 5, [1]).tolist()[0] == [-7.5, -2, 0.5, 5]
    assert ow.dequantize_linear(INTS.astype(np.int8), 2.0, 1).tolist()[1] == [4, 6, 16]
    assert ow.string_concat(["a"], "b").tolist() == ["ab"]


def test_the_number_of_outputs() -> None:
    x = given(FLOATS)
    assert [one.shape for one in ow.top_k(x, [2])] == [(2, 2)] * 2
    assert [one.shape for one in ow.split(x, [1, 2], axis=1, outputs=2)] == [(2, 1), (2, 2)]
    assert ow.dropout(x, name="kept").id == "kept"
    assert [one.dtype for one in ow.dropout(x, outputs=2)] == [np.float32, bool]
    assert ow.remote_store(x, bufferid=0) is None  # type: ignore[func-returns-value]


def test_an_older_opset() -> None:
    assert ow.op("Unsqueeze", opset=11)(FLOATS, axes=[0]).shape == (1, 2, 3)
    with pytest.raises(ow.GraphError, match="did you mean `Softmax`"):
        ow.op("Sofmax")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x + 0.5, ow.DataTypeError, "Add: `b`: int32 cannot hold 0.5"),
        (lambda x: x + 2**40, ow.DataTypeError, "cannot hold"),
        (lambda x: x + "1", ow.DataTypeError, "String"),
        (lambda x: x + FLOATS, ow.DataTypeError, "cast one"),
        (lambda x: x / 2, ow.DataTypeError, "use `//`"),
        (lambda x: x + [1, 2], ow.InvalidArgumentError, r"node at .*test_functions.py:\d+ \(Add\)"),
        (lambda x: x + given(INTS), ow.GraphError, "another graph"),
        (lambda x: x[2], ow.InvalidArgumentError, "out of range"),
        (lambda x: x[0, 0, 0], ow.InvalidArgumentError, "index"),
        (lambda x: x[[0]], ow.DataTypeError, "gather"),
        (lambda x: list(x), TypeError, "iterable"),
        (lambda x: bool(x), ow.DataTypeError, "truth value"),
        (lambda x: ow.neg(x, name="x"), ow.GraphError, "already has"),
        (lambda x: ow.concat(x, axis=0), ow.DataTypeError, "list of tensors"),
        (lambda x: ow.split(x, outputs=2**40), ow.LimitError, "too many"),
        (lambda x: ow.op("Flatten")(x, axis="one"), ow.DataTypeError, "Flatten: attribute `axis`"),
        (lambda x: ow.op("Flatten")(x, axes=1), TypeError, "axes"),
        (lambda x: ow.op("Pad")(x, [0] * 4, mode="reflekt"), ow.InvalidArgumentError, "did you mean `reflect`"),
        (lambda _: ow.add_inplace(INTS, 1), ow.GraphError, "with graph"),
    ],
)
def test_a_refused_call_changes_nothing(call: Callable[[Any], Any], error: Any, message: str) -> None:
    x = given(INTS)
    with pytest.raises(error, match=message):
        call(x)
    assert (x.graph.ops, x.graph.get_tensors()) == ([], [x])
