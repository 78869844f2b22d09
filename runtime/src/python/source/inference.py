"""The names that scripts written for onnxruntime use."""

import dataclasses
import enum
import os
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opweave import DataTypeError, Graph, Ir, ModelMetadata, Session

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "SessionOptions",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
]

_PROVIDER = "CPUExecutionProvider"


class GraphOptimizationLevel(enum.IntEnum):
    """`ORT_DISABLE_ALL` turns off patterns, fusion, inplacing and folding beyond shapes. The others are alike."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """Has no effect."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclasses.dataclass(kw_only=True, slots=True)
class SessionOptions:
    """How a session compiles and runs.

    intra_op_num_threads: the threads that share the work of one run; 0 is one for each core.
    device: the device to simulate: "host", "ipu-mk2", or a profile's TOML file.
    devices: how many such devices share the model, whatever the profile says.
    replicas: the copies of the program that run side by side. Inputs and outputs gain an axis for them.
    memory: each device's memory, in bytes or as text such as "64MiB".
    offload: whether what does not fit is streamed, or is an error.
    remote_folder: where remote buffers and spilled activations go, in temporary files.
    seed: the seed of random ops.
    deadline: the seconds after which any run stops.
    cached_plans: how many plans are kept, and how many further sets of input shapes that they are bound to.
    limits: changes to the bounds on what a model may ask for, such as `{"tensor_bytes": "1GiB"}`.

    The options from `inter_op_num_threads` on are onnxruntime's, and have no effect.
    """

    intra_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    device: str | os.PathLike[str] = "host"
    devices: int | None = None
    replicas: int = 1
    memory: int | str | None = None
    offload: bool = True
    remote_folder: str | os.PathLike[str] | None = None
    seed: int = 0
    deadline: float | None = None
    cached_plans: int = 64
    limits: dict[str, int | str] | None = None

    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Has no effect."""

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Has no effect: a plan takes its sizes from the inputs of a run."""


class InferenceSession(Session):
    """A session with the constructor of onnxruntime's, for an ONNX model or a graph.

    `threads`, `device`, `memory` and `replicas` take the place of those in `sess_options`. Any provider but the CPU's
    gets a warning.

    With no memory size, the session reads the whole model and needs its files no more. With one, it reads weights
    as it runs, and a run raises an error if a file has been written to.
    """

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str] | Graph | Ir,
        sess_options: SessionOptions | None = None,
        providers: Sequence[str | tuple[str, dict[Any, Any]]] | None = None,
        provider_options: Sequence[dict[Any, Any]] | None = None,
        *,
        threads: int | None = None,
        device: str | os.PathLike[str] | None = None,
        memory: int | str | None = None,
        replicas: int | None = None,
    ) -> None:
        self.set_providers(providers, provider_options)
        given: dict[str, Any] = dict(intra_op_num_threads=threads, device=device, memory=memory, replicas=replicas)
        if not isinstance(base := sess_options or SessionOptions(), SessionOptions):
            raise DataTypeError(f"expected the SessionOptions of {__name__}, but was given {base!r}")
        options: Any = dataclasses.replace(base, **{name: one for name, one in given.items() if one is not None})
        model = path_or_bytes.main_graph if isinstance(path_or_bytes, Ir) else path_or_bytes
        graph = model if isinstance(model, Graph) else Graph._open(model, options.limits)
        super().__init__(graph, options)
        self._options = options
        self._metadata = graph.metadata or ModelMetadata("", graph.id, "", "", 0, {})

    def get_modelmeta(self) -> ModelMetadata:
        """What the model says about itself."""
        return self._metadata

    def get_session_options(self) -> SessionOptions:
        """A copy of the options that it was made with."""
        return dataclasses.replace(self._options)

    def get_providers(self) -> list[str]:
        """The CPU's, which is the only one."""
        return [_PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """The CPU's provider has none."""
        return {_PROVIDER: {}}

    def set_providers(
        self,
        providers: Sequence[str | tuple[str, dict[Any, Any]]] | None = None,
        provider_options: Sequence[dict[Any, Any]] | None = None,
    ) -> None:
        """Warns of any provider but the CPU's."""
        for provider in [providers] if isinstance(providers, str) else providers or ():
            name = provider if isinstance(provider, str) else provider[0]
            if name != _PROVIDER:
                warnings.warn(f"there is no provider {name!r}, so the model runs on the CPU", stacklevel=3)


def get_available_providers() -> list[str]:
    """The CPU's, which is the only one."""
    return [_PROVIDER]


def get_device() -> str:
    """Always "CPU"."""
    return "CPU"


def set_default_logger_severity(severity: int) -> None:
    """Has no effect: nothing is logged."""
