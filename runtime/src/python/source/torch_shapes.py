"""The shapes of an op's outputs, for the symbolic sizes with which PyTorch traces a model.

A contract gives them as formulas. For an op without one, each formula is fitted to the op's own inference, tried at
sizes near the present ones and far from them. A size that no formula covers is fixed at its present value, so that
PyTorch traces again when it changes.
"""

import functools
import math
import re
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opweave import Error

# A size is an `int` or a `torch.SymInt`, and an absent input has no shape.
_Shapes = list[list[Any] | None]
_Infer = Callable[[_Shapes], list[list[int]]]
_Point = tuple[int, ...]


def _example(size: Any) -> int:
    """The value of a size in the call that is being traced. It adds no guard. One that depends on data has none."""
    return size if isinstance(size, int) else 64 if size.node.hint is None else int(size.node.hint)


def _examples(shapes: Sequence[Sequence[Any] | None]) -> _Shapes:
    return [None if shape is None else [_example(size) for size in shape] for shape in shapes]


def _shapes_by_contract(
    inputs: list[list[str] | None], outputs: list[list[str] | None], shapes: _Shapes, attributes: dict[str, Any]
) -> _Shapes | None:
    """A contract is a list of entries such as "..rows", "d" and "2 * d". The shapes must fit theirs."""
    import torch

    axes: dict[str, list[Any]] = {}
    for contract, shape in zip(inputs, shapes, strict=False):
        rest = list(shape or ())
        spare = len(rest) - len(contract or ())
        for entry in contract if contract and shape is not None else ():
            count = spare + 1 if entry.startswith("..") else 1
            axes.setdefault(entry.lstrip("."), rest[:count])
            del rest[:count]
    sizes = attributes | {name: math.prod(own) for name, own in axes.items()}

    def evaluate(entry: str) -> list[Any]:
        if entry.startswith(".."):
            return axes[entry[2:]]
        # A contract's arithmetic is Python's too, but for the division of integers and the names that are keywords.
        text = re.sub(r"\b[^\W\d]\w*\b(?!\()", lambda name: f"sizes[{name[0]!r}]", entry).replace("/", "//")
        return [eval(text, {"sizes": sizes, "min": torch.sym_min, "max": torch.sym_max})]

    if any(contract is None or "_" in contract for contract in outputs):
        return None
    try:
        return [[size for entry in contract or () for size in evaluate(entry)] for contract in outputs]
    except KeyError:
        # The name is one of an input that decides a shape.
        return None


class _ShapeFit:
    """Tries an op's inference at other sizes. Each distinct symbolic size is a variable; a point has their values."""

    def __init__(self, shapes: _Shapes, infer: _Infer) -> None:
        self.shapes, self.infer = shapes, infer
        sizes = {str(size): size for shape in shapes for size in shape or () if not isinstance(size, int)}
        self.names, self.variables = list(sizes), list(sizes.values())
        self.present = tuple(map(_example, self.variables))
        self.trials: dict[_Point, list[list[int]]] = {self.present: infer(_examples(shapes))}

    def attempt(self, values: dict[int, int]) -> _Point | None:
        """The present point with these values in it, if the op takes such sizes."""
        point = tuple(values.get(index, value) for index, value in enumerate(self.present))
        named = dict(zip(self.names, point, strict=True))
        shapes: _Shapes = [shape and [named.get(str(size), size) for size in shape] for shape in self.shapes]
        try:
            outputs = self.infer(shapes)
        except Error:
            return None
        if list(map(len, outputs)) != list(map(len, self.trials[self.present])):
            return None
        self.trials[point] = outputs
        return point

    def vary(self, group: Sequence[int]) -> list[_Point]:
        """The points that the op takes, of those at which some variables change together."""
        now = self.present[group[0]]
        values = [*range(now + 1, now + 9), 2, 3, 2 * now, 3 * now, 4099 * max(now, 25)]
        points = [self.attempt(dict.fromkeys(group, value)) for value in values if value != now]
        return [point for point in points if point]

    def groups(self) -> dict[int, tuple[list[int], list[_Point]]]:
        """By its first variable, each group that must be equal, with the points at which it alone changes."""
        import torch

        found = {index: ([index], self.vary([index])) for index in range(len(self.variables))}
        for first in list(found):
            if first not in found or found[first][1]:
                continue
            tied = [index for index, (_, points) in found.items() if not points]
            equal = [index for index in tied if self.present[index] == self.present[first]]
            for group in [*([first, other] for other in equal if other != first), equal]:
                if points := self.vary(group):
                    for index in group:
                        torch._check(self.variables[index] == self.variables[first])
                        del found[index]
                    found[first] = (group, points)
                    break
        return found

    def shapes_of_outputs(self) -> _Shapes:
        groups = self.groups()
        for first, (_, points) in groups.items():
            if not points:
                # This adds the guard.
                int(self.variables[first])
        for factor in (2, 3):
            self.attempt({index: factor * self.present[index] for own, ok in groups.values() if ok for index in own})
        axes = [range(len(shape)) for shape in self.trials[self.present]]
        return [[self.size(groups, output, axis) for axis in own] for output, own in enumerate(axes)]

    def size(self, groups: dict[int, tuple[list[int], list[_Point]]], output: int, axis: int) -> Any:
        found = {point: shapes[output][axis] for point, shapes in self.trials.items()}
        now = found[self.present]
        slopes = {}
        for first, (_, points) in groups.items():
            if any(found[point] != now for point in points):
                far = max(points)
                slopes[first] = Fraction(found[far] - now, far[first] - self.present[first])
        for formula in self.formulas(slopes, now):
            if all(formula(point) == size for point, size in found.items()):
                return formula(self.variables)
        for first in slopes or groups:
            int(self.variables[first])
        return now

    def formulas(self, slopes: dict[int, Fraction], now: int) -> list[Callable[[Sequence[Any]], Any]]:
        """A sum of multiples, a share of a product, and the positions of a window with a stride."""

        def total(shift: int, divisor: int, point: Sequence[Any]) -> Any:
            terms = (round(slope * divisor) * point[index] for index, slope in slopes.items())
            return (sum(terms) + shift) // divisor

        def product(share: Fraction, point: Sequence[Any]) -> Any:
            return math.prod(point[index] for index in slopes) * share.numerator // share.denominator

        formulas: list[Callable[[Sequence[Any]], Any]] = []
        least = min((abs(slope) for slope in slopes.values() if slope), default=1)
        for divisor in dict.fromkeys([1, min(64, max(1, round(1 / least)))]):
            start = now * divisor - sum(round(slope * divisor) * self.present[at] for at, slope in slopes.items())
            formulas += [functools.partial(total, start + rest, divisor) for rest in range(divisor)]
        if whole := math.prod(self.present[index] for index in slopes):
            formulas.append(functools.partial(product, Fraction(now, whole)))
        return formulas
