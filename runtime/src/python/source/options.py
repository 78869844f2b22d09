"""The options of a session, under onnxruntime's names."""

import dataclasses
import enum
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opweave import InvalidArgumentError, UnsupportedError

__all__ = ["ExecutionMode", "ExecutionOrder", "GraphOptimizationLevel", "SessionOptions"]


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


class ExecutionOrder(enum.IntEnum):
    """Has no effect."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclasses.dataclass(kw_only=True, slots=True)
class SessionOptions:
    """How a session compiles and runs.

    intra_op_num_threads: the threads that share the work of one run; 0 or less is one for each core.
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
    enable_profiling: whether an `InferenceSession` times its runs, for `end_profiling` to write out.
    profile_file_prefix: how the name of that file starts.
    optimized_model_filepath: where an `InferenceSession` saves the model. It is optimised each time that it is loaded.

    The options from `inter_op_num_threads` on are onnxruntime's, and have no effect. Results are always deterministic.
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
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str | os.PathLike[str] = ""

    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = dataclasses.field(default_factory=dict, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Only `session.model_external_initializers_file_folder_path` has an effect, on a model given as bytes."""
        # Copies of the options share the old dict.
        self._entries = {**self._entries, key: value}

    def get_session_config_entry(self, key: str) -> str:
        """A setting that was added."""
        if key not in self._entries:
            raise InvalidArgumentError(f"the options have no entry {key!r}")
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Has no effect: a plan takes its sizes from the inputs of a run."""

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Has no effect either."""

    def register_custom_ops_library(self, path: str | os.PathLike[str]) -> None:
        """Raises an error: such a library needs onnxruntime itself."""
        raise UnsupportedError(
            f"{path} is a library for onnxruntime\nhelp: declare its ops with `#[op]`, and import that crate's module"
        )
