"""Arrays go in and out unchanged, and no memory is freed while it is in use."""

import gc
import mmap
import sys
import weakref
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
import opweave
import pytest

from examples import echo, run

NARROW = "bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu".split()
NARROW += "float6_e2m3fn float6_e3m2fn float4_e2m1fn int4 uint4 int2 uint2".split()
DTYPES = [np.dtype(code) for code in "?bhilqBHILQefdFD"] + [np.dtype(getattr(ml_dtypes, name)) for name in NARROW]
SIZE = 4096


def misaligned(array: Any) -> Any:
    return np.frombuffer(b"." + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


LAYOUTS: dict[str, Callable[[Any], Any]] = {
    "plain": lambda x: x,
    "fortran": np.asfortranarray,
    "strided": lambda x: x[::-2, 1::3],
    "broadcast": lambda x: np.broadcast_to(x[:1], x.shape),
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "misaligned": misaligned,
    "unknown owner": np.lib.stride_tricks.as_strided,
    "subclass": np.ma.masked_array,
    "rank 0": lambda x: x[1, 1, ...],
    "scalar": lambda x: x[1, 1],
    "empty": lambda x: x[:0],
}


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_type_comes_back_with_its_values(dtype: np.dtype[Any]) -> None:
    x = np.resize(np.array([1, -2, -1, 0]).astype(dtype), SIZE)
    (y,) = echo(dtype).run(None, {"x": x})
    assert y.dtype == dtype and opweave.TensorInfo(dtype, []).dtype == dtype
    np.testing.assert_array_equal(y.astype(complex), x.astype(complex))
    if dtype.kind != "c":
        np.testing.assert_array_equal(opweave.cast(x, to=np.float64), x.astype(np.float64))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("side", [3, 80])
def test_every_layout_is_read(layout: str, side: int) -> None:
    x = LAYOUTS[layout](np.arange(side * side, dtype=np.float32).reshape(side, side))
    y = run(-opweave.Graph().input("x", np.float32), x=x)
    assert y.shape == x.shape and y.flags.c_contiguous
    np.testing.assert_array_equal(y, -x)


def test_any_byte_but_zero_is_true() -> None:
    x = np.resize(np.array([0, 1, 2, 255], np.uint8), SIZE)
    assert run(~opweave.Graph().input("x", bool), x=x.view(bool)).view(np.uint8).tolist() == (x == 0).tolist()


def test_strings_stay_whole() -> None:
    assert echo(str).run(None, {"x": ["a\0", "é".encode()]})[0].tolist() == ["a\0", "é"]
    for bad in ([b"\xff"], ["a", 1], ["\ud800"]):
        with pytest.raises(opweave.Error, match="input `x`"):
            echo(str).run(None, {"x": bad})


def test_outputs_share_memory_with_nothing() -> None:
    g, x = opweave.Graph(), np.ones(SIZE, np.float32)
    doubled = g.input("x", np.float32) * 2
    for result in (g["x"], doubled, doubled, g.constant(x), g.variable("v", x)):
        g.mark_as_output(result)
    session = opweave.Session(g)
    for _ in range(2):
        for output, value in zip(session.run(None, {"x": x}), [1, 2, 2, 1, 1]):
            assert (output == value).all()
            output[:] = -1
    assert (x == 1).all()


def test_a_large_output_is_reused_only_once_it_is_dropped() -> None:
    g = opweave.Graph()
    g.output("y", g.input("x", np.float32) + 1)
    session, x = opweave.Session(g), np.zeros(1 << 16, np.float32)
    (first,) = session.run(None, {"x": x})
    address, view = first.ctypes.data, first[1:]
    del first
    (second,) = session.run(None, {"x": x + 1})
    assert (view == 1).all() and not second.flags.owndata
    del view
    assert session.run(None, {"x": x})[0].ctypes.data == address
    del session
    assert (second == 2).all()


def test_a_plan_does_not_keep_the_array_that_decided_a_shape() -> None:
    g = opweave.Graph()
    g.output("ys", opweave.split_to_sequence(g.input("x", np.float32), g.input("sizes", np.int64)))
    g.output("y", opweave.reshape(g["x"], g.input("shape", np.int64)))
    session, sizes, shape = opweave.Session(g), np.ones(SIZE // 8, np.int64), np.array([-1, 2])
    feeds = {"x": np.zeros(len(sizes), np.float32), "sizes": sizes, "shape": shape}
    session.run(None, feeds)
    sizes[:2], shape[1] = (2, 0), 4
    parts, y = session.run(None, feeds)
    assert (len(parts[0]), y.shape[1]) == (2, 4)


def test_a_run_lets_go_of_its_inputs() -> None:
    x = np.ones(SIZE, np.float32)
    before, session = sys.getrefcount(x), echo()
    session.run(None, {"x": x})
    with pytest.raises(opweave.Error):
        session.run(None, {"x": x, "other": x})
    assert sys.getrefcount(x) == before and x.flags.owndata


def test_views_are_read_only_and_outlive_their_owners() -> None:
    g = opweave.Graph()
    v = g.variable("v", np.ones(SIZE, np.float32))
    opweave.add_inplace(v, 1)
    session = opweave.Session(g)
    session.run(None, {})
    views: list[Any] = [v.data, session.read_variable("v")]
    assert np.shares_memory(views[1], session.read_variable("v"))
    session.run(None, {})
    del g, v, session
    gc.collect()
    for view, value in zip(views, [1, 2]):
        assert (view == value).all()
        with pytest.raises(ValueError, match="WRITEABLE"):
            view.setflags(write=True)


def borrowing(array: Any) -> opweave.Session:
    g = opweave.Graph()
    g.output("y", opweave.reduce_sum(g.variable("v", array, copy=False), keepdims=False))
    return opweave.Session(g)


def test_a_variable_borrows_its_array_and_writes_back() -> None:
    g, array = opweave.Graph(), np.zeros(3, np.float32)
    v = g.variable("v", array, copy=False)
    v.write_data([1, 2, 3])
    assert array.tolist() == [1, 2, 3]
    opweave.add_inplace(v, 1)
    session = opweave.Session(g)
    assert np.shares_memory(session.read_variable("v"), array)
    array[0] = 10
    session.run(None, {})
    assert array.tolist() == [10, 2, 3]
    session.weights_to_host()
    assert array.tolist() == [11, 3, 4]


@pytest.mark.parametrize("kind", [opweave.TensorType.CONST, opweave.TensorType.STREAM])
def test_only_a_variable_follows_its_array(kind: opweave.TensorType) -> None:
    array = np.ones(2, np.float32)
    v = opweave.Graph().variable("v", array, copy=False)
    v.tensor_type = kind
    array[0] = 0
    assert run(v).tolist() == [1, 1]


@pytest.mark.parametrize("layout", ["fortran", "swapped", "misaligned", "unknown owner", "scalar"])
def test_what_cannot_be_borrowed_is_refused(layout: str) -> None:
    with pytest.raises(opweave.InvalidArgumentError, match="cannot be borrowed"):
        borrowing(LAYOUTS[layout](np.ones((3, 3), np.float32)))


def test_a_borrowed_array_is_kept_until_its_last_borrower_is_gone() -> None:
    array = np.ones(SIZE, np.float32)
    first, second, alive = borrowing(array), borrowing(array[1:]), weakref.ref(array)
    del first
    with pytest.raises(ValueError, match="cannot resize"):
        array.resize(1, refcheck=False)
    del array
    assert second.run(None, {})[0] == SIZE - 1
    del second
    assert alive() is None


def test_an_array_can_be_resized_once_it_is_given_back() -> None:
    array = np.ones(SIZE, np.float32)
    borrowing(array)
    array.resize(1, refcheck=False)
    assert array.flags.owndata


def test_borrowed_memory_survives_setstate() -> None:
    # So large that freeing it would unmap it.
    array = np.ones(10_000_000, np.float32)
    session = borrowing(array[:SIZE])
    array.__setstate__(np.zeros(1).__reduce__()[2])  # type: ignore[arg-type]
    assert session.run(None, {})[0] == SIZE


@pytest.mark.parametrize(("make", "free"), [(bytearray, "clear"), (lambda size: mmap.mmap(-1, size), "close")])
@pytest.mark.parametrize("wrap", [lambda buffer: buffer, memoryview])
def test_the_buffer_behind_a_borrowed_array_stays(make: Any, free: str, wrap: Any) -> None:
    buffer = make(4 * SIZE)
    session = borrowing(np.ndarray(SIZE, np.float32, wrap(buffer)))
    with pytest.raises(BufferError):
        getattr(buffer, free)()
    del session
    getattr(buffer, free)()


def test_a_view_of_freed_memory_is_refused() -> None:
    owner, mapped = np.ones(SIZE, np.float32), mmap.mmap(-1, 4 * SIZE)
    views = [owner[-8:], np.ndarray(SIZE, np.float32, mapped)]
    owner.resize(0, refcheck=False)
    mapped.close()
    refused = 0
    # NumPy itself would read the freed memory to show a view, so pytest must not see one.
    while views:
        try:
            echo().run(None, {"x": views.pop()})
        except opweave.InvalidArgumentError:
            refused += 1
    assert refused == 2


def test_converting_one_input_cannot_free_another() -> None:
    g = opweave.Graph()
    g.output("y", g.input("a", np.float32) + g.input("b", np.float32))
    feeds: dict[str, Any] = {"a": np.ones(SIZE, np.float32)}

    class Meddler:
        def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
            with pytest.raises(ValueError, match="cannot resize"):
                feeds["a"].resize(0, refcheck=False)
            feeds.clear()
            return np.ones(1, np.float32)

    feeds["b"] = Meddler()
    assert opweave.Session(g).run(None, feeds)[0].tolist() == [2] * SIZE
