"""The plain values that the native classes take and give."""

from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict

import numpy as np

if TYPE_CHECKING:
    from opweave import (
        AccessType,
        DataTypeError,
        ExchangeStrategy,
        ExecutionContext,
        RecomputeType,
        TensorStorage,
        TileSet,
    )

__all__ = [
    "CommGroup",
    "Layout",
    "MemoryUsage",
    "ModelMetadata",
    "NodeArg",
    "OpSettings",
    "OverlappedStream",
    "Region",
    "Step",
    "TensorLocation",
]


class NodeArg(NamedTuple):
    """An input or an output, as onnxruntime describes it. An axis is a size, a name or `None`."""

    name: str
    type: str
    shape: list[Any]


class ModelMetadata(NamedTuple):
    """What an ONNX model says about itself."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


class MemoryUsage(NamedTuple):
    """The memory of a plan. `peak_bytes` is all that is on the device at once, and `activation_bytes` the arena."""

    peak_bytes: int
    weight_bytes: int
    prepared_bytes: int
    activation_bytes: int
    activation_floor_bytes: int
    io_bytes: int
    stream_bytes: int
    remote_bytes: int


class Step(NamedTuple):
    """One kernel launch. Fused ops are joined by `+`, and a step in a loop has the totals of all its iterations.

    Only `Session.run_timed` measures `seconds`, and has steps for the nodes that run on the host, such as a loop.
    """

    op: str
    name: str
    inplace: bool
    flops: int
    bytes: int
    live_bytes: int
    estimated_seconds: float
    seconds: float | None


class OverlappedStream(NamedTuple):
    """An input or an output whose transfers overlap with computing. The figures are the totals of its `runs`."""

    name: str
    is_input: bool
    strategy: ExchangeStrategy
    runs: int
    bytes: int
    estimated_start: float
    estimated_seconds: float


class Layout(NamedTuple):
    """Where a tensor's elements lie in a buffer. The strides and the offset count elements."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


class Region(NamedTuple):
    """A box of a tensor's elements, from `lower` up to but not including `upper`."""

    lower: tuple[int, ...]
    upper: tuple[int, ...]
    access: AccessType


class CommGroup(NamedTuple):
    """Groups of `size` replicas, `stride` apart. A size of 0 takes them all, and a stride of 0 is the widest."""

    stride: int
    size: int

    @staticmethod
    def all() -> "CommGroup":
        """One group of all."""
        return CommGroup(1, 0)

    @staticmethod
    def consecutive(size: int) -> "CommGroup":
        """Groups of this many neighbours."""
        return CommGroup(1, size)

    @staticmethod
    def orthogonal(size: int) -> "CommGroup":
        """Groups of this many, as far apart as they can be."""
        return CommGroup(0, size)

    @staticmethod
    def none() -> "CommGroup":
        """Each replica alone."""
        return CommGroup(1, 1)


class TensorLocation(NamedTuple):
    """Where a tensor is while no op uses it, the tiles that make its transfers, and the replicas that shard it."""

    storage: TensorStorage = TensorStorage.ON_CHIP
    load_tile_set: TileSet = TileSet.COMPUTE
    sharding: CommGroup | None = None


class OpSettings(TypedDict, total=False):
    """The settings of an op. Among ops that are free to run, a higher `schedule_priority` runs earlier."""

    schedule_priority: float
    inplace_priority: float | None
    excluded_patterns: list[str]
    virtual_graph: int | None
    execution_phase: int | None
    pipeline_stage: int | None
    tile_set: TileSet
    execution_context: ExecutionContext
    recompute: RecomputeType


def _is_literal(value: object) -> bool:
    """Whether it is of Python's own types, and so has no data type."""
    return isinstance(value, bool | int | float | complex | str | bytes | list | tuple | range)


def _as_array(value: object, dtype: np.dtype[Any] | None) -> np.ndarray[Any, Any]:
    """A literal takes `dtype` if that holds it, give or take a float's rounding."""
    if not _is_literal(value):
        return np.asarray(value)
    plain = np.asarray(value, dtype if dtype == np.dtype(object) else None)
    if plain.size == 0 and dtype is not None:
        return plain.astype(dtype)
    if plain.dtype.kind in "OSU":
        # NumPy's own strings lose trailing zeros, and would turn the numbers among them into text.
        return np.asarray(value, object)
    if dtype is None:
        return plain.astype({"f": np.float32, "c": np.complex64}.get(plain.dtype.kind, plain.dtype))
    if plain.dtype.kind != "c" or dtype.kind == "c":
        with np.errstate(invalid="ignore", over="ignore"):
            converted = plain.astype(dtype)
        if "float" in dtype.name or dtype.kind == "c" or np.array_equal(converted.astype(object), plain):
            return converted
    raise DataTypeError(f"{dtype} cannot hold {np.array2string(plain, threshold=8)}")
