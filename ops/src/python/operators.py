"""The operators of tensors, as the standard ops. `==` and `!=` compare handles, so that a tensor can be a key."""

import operator
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from opweave import DataTypeError, InvalidArgumentError, Tensor, _Operand, op

    _method_of: Any = ...


def _is_of_kind(tensor: Tensor, kinds: str) -> bool:
    return tensor.dtype is not None and tensor.dtype.kind in kinds


def _logical(name: str, tensor: Tensor, *others: "_Operand") -> Tensor:
    return op(name if _is_of_kind(tensor, "b") else f"Bitwise{name}")(tensor, *others)


def _remainder(tensor: Tensor, dividend: "_Operand", divisor: "_Operand") -> Tensor:
    """It has the divisor's sign, as Python's has. For floats, Mod gives it the dividend's."""
    if _is_of_kind(tensor, "iu"):
        return op("Mod")(dividend, divisor)
    truncated = op("Mod")(dividend, divisor, fmod=True)
    is_opposite = op("Less")(op("Mul")(op("Sign")(truncated), divisor), 0)
    return op("Where")(is_opposite, op("Add")(truncated, divisor), truncated)


def _floor_divide(tensor: Tensor, dividend: "_Operand", divisor: "_Operand") -> Tensor:
    quotient = op("Div")(op("Sub")(dividend, _remainder(tensor, dividend, divisor)), divisor)
    return quotient if _is_of_kind(tensor, "iu") else op("Round")(quotient)


def _divide(tensor: Tensor, dividend: "_Operand", divisor: "_Operand") -> Tensor:
    if _is_of_kind(tensor, "iu"):
        raise DataTypeError("`/` does not take integers\nhelp: `cast` to a float, or use `//` or `div`")
    return op("Div")(dividend, divisor)


@_method_of(Tensor)
def __add__(self: Tensor, other: "_Operand", /) -> Tensor:
    return op("Add")(self, other)


@_method_of(Tensor)
def __radd__(self: Tensor, other: "_Operand", /) -> Tensor:
    return op("Add")(other, self)


@_method_of(Tensor)
def __sub__(self: Tensor, other: "_Operand", /) -> Tensor:
    return op("Sub")(self, other)


@_method_of(Tensor)
def __rsub__(self: Tensor, other: "_Operand", /) -> Tensor:
    return op("Sub")(other, self)


@_method_of(Tensor)
def __mul__(self: Tensor, other: "_Operand", /) -> Tensor:
    return op("Mul")(self, other)


@_method_of(Tensor)
def __rmul__(self: Tensor, other: "_Operand", /) -> Tensor:
    return op("Mul")(other, self)


@_method_of(Tensor)
def __matmul__(self: Tensor, other: "_Operand", /) -> Tensor:
    return op("MatMul")(self, other)


@_method_of(Tensor)
def __rmatmul__(self: Tensor, other: "_Operand", /) -> Tensor:
    return op("MatMul")(other, self)


@_method_of(Tensor)
def __truediv__(self: Tensor, other: "_Operand", /) -> Tensor:
    return _divide(self, self, other)


@_method_of(Tensor)
def __rtruediv__(self: Tensor, other: "_Operand", /) -> Tensor:
    return _divide(self, other, self)


@_method_of(Tensor)
def __floordiv__(self: Tensor, other: "_Operand", /) -> Tensor:
    return _floor_divide(self, self, other)


@_method_of(Tensor)
def __rfloordiv__(self: Tensor, other: "_Operand", /) -> Tensor:
    return _floor_divide(self, other, self)


@_method_of(Tensor)
def __mod__(self: Tensor, other: "_Operand", /) -> Tensor:
    return _remainder(self, self, other)


@_method_of(Tensor)
def __rmod__(self: Tensor, other: "_Operand", /) -> Tensor:
    return _remainder(self, other, self)


@_method_of(Tensor)
def __and__(self: Tensor, other: "_Operand", /) -> Tensor:
    return _logical("And", self, other)


@_method_of(Tensor)
def __rand__(self: Tensor, other: "_Operand", /) -> Tensor:
    return _logical("And", self, other)


@_method_of(Tensor)
def __or__(self: Tensor, other: "_Operand", /) -> Tensor:
    return _logical("Or", self, other)


@_method_of(Tensor)
def __ror__(self: Tensor, other: "_Operand", /) -> Tensor:
    return _logical("Or", self, other)


@_method_of(Tensor)
def __xor__(self: Tensor, other: "_Operand", /) -> Tensor:
    return _logical("Xor", self, other)


@_method_of(Tensor)
def __rxor__(self: Tensor, other: "_Operand", /) -> Tensor:
    return _logical("Xor", self, other)


@_method_of(Tensor)
def __lt__(self: Tensor, other: "_Operand", /) -> Tensor:
    return op("Less")(self, other)


@_method_of(Tensor)
def __le__(self: Tensor, other: "_Operand", /) -> Tensor:
    return op("LessOrEqual")(self, other)


@_method_of(Tensor)
def __gt__(self: Tensor, other: "_Operand", /) -> Tensor:
    return op("Greater")(self, other)


@_method_of(Tensor)
def __ge__(self: Tensor, other: "_Operand", /) -> Tensor:
    return op("GreaterOrEqual")(self, other)


@_method_of(Tensor)
def __neg__(self: Tensor) -> Tensor:
    return op("Neg")(self)


@_method_of(Tensor)
def __abs__(self: Tensor) -> Tensor:
    return op("Abs")(self)


@_method_of(Tensor)
def __invert__(self: Tensor) -> Tensor:
    return _logical("Not", self)


@_method_of(Tensor)
def __pow__(self: Tensor, other: "_Operand", /) -> Tensor:
    return op("Pow")(self, other)


@_method_of(Tensor)
def __rpow__(self: Tensor, other: "_Operand", /) -> Tensor:
    # Pow's operands need not have one type, so it would not give a number the exponent's.
    return op("Pow")(self.graph.constant(other, self.dtype) if isinstance(other, int | float) else other, self)


@_method_of(Tensor)
def __getitem__(self: Tensor, key: Any, /) -> Tensor:
    """NumPy's basic indexing: integers, slices, `None` and `...`."""
    parts = list(key) if isinstance(key, tuple) else [key]
    if any(isinstance(part, bool | Tensor | list) or np.ndim(part) for part in parts):
        raise DataTypeError("a tensor takes only integers, slices, None and ...\nhelp: use `gather` or `compress`")
    used = sum(part is not None and part is not ... for part in parts)
    if self.shape is not None and used > len(self.shape) or parts.count(...) > 1:
        raise InvalidArgumentError(f"{self!r} cannot take the index {key!r}")
    last = int(np.iinfo(np.int64).max)
    bounds, dropped, added = [], [], []
    # After `...`, axes count from the end, so the rank need not be known.
    axis = kept = 0
    for position, part in enumerate(parts):
        if part is ...:
            later = parts[position + 1 :]
            axis = -sum(one is not None for one in later)
            kept = -sum(one is None or isinstance(one, slice) for one in later)
            continue
        if part is None:
            added.append(kept)
        elif isinstance(part, slice):
            step = 1 if part.step is None else operator.index(part.step)
            start, stop = (0, last) if step > 0 else (last, -last)
            start, stop = (end if one is None else one for end, one in ((start, part.start), (stop, part.stop)))
            bounds.append((operator.index(start), operator.index(stop), axis, step))
        else:
            index, size = operator.index(part), self.shape[axis] if self.shape else None
            if isinstance(size, int) and not -size <= index < size:
                raise InvalidArgumentError(f"index {index} is out of range on axis {axis} of {self!r}")
            bounds.append((index, index + 1 or last, axis, 1))
            dropped.append(axis)
        axis += part is not None
        kept += part is None or isinstance(part, slice)
    result = op("Slice")(self, *zip(*bounds)) if bounds else self
    result = op("Squeeze")(result, dropped) if dropped else result
    return op("Unsqueeze")(result, added) if added else result
