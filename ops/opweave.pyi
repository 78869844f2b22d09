# Written by opweave.write_stubs().
from collections.abc import Callable
from collections.abc import Collection
from collections.abc import Iterable
from collections.abc import Mapping
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any
from typing import ClassVar
from typing import Literal
from typing import NamedTuple
from typing import Never
from typing import Self
from typing import TypeAlias
from typing import TypedDict
from typing import Unpack
from typing import final
from typing import overload
from typing_extensions import disjoint_base
import dataclasses
import enum
import numpy as np
import numpy.typing as npt
import os
__all__ = ['AccessType', 'AnchorReturnType', 'ArgumentError', 'CancelledError', 'CommGroup', 'DataType', 'DataTypeError', 'DeadlineError', 'DeviceTensor', 'Error', 'ExchangeStrategy', 'ExecutionContext', 'ExecutionMode', 'ExecutionOrder', 'FileError', 'Graph', 'GraphError', 'GraphOptimizationLevel', 'Hyper', 'IOBinding', 'InferenceSession', 'InternalError', 'InvalidArgumentError', 'Ir', 'Layout', 'LimitError', 'MemoryUsage', 'ModelMetadata', 'NodeArg', 'Op', 'OpSettings', 'Optimizer', 'OrtValue', 'OutOfMemoryError', 'OverlappedStream', 'Plan', 'RecomputeType', 'Region', 'ReplicaGrouping', 'ReplicatedStreamMode', 'RunOptions', 'Session', 'SessionOptions', 'Step', 'SyncState', 'Tensor', 'TensorClass', 'TensorInfo', 'TensorLocation', 'TensorStorage', 'TensorType', 'TileSet', 'Trainer', 'UnsupportedError', 'VariableRetrievalMode', 'VariableSettings', 'VariableUpdateType', '__version__', 'abs', 'abs_inplace', 'acos', 'acos_inplace', 'acosh', 'acosh_inplace', 'adagrad', 'adam', 'adam_update', 'adam_update_inplace', 'add', 'add_inplace', 'affine', 'affine_grid', 'and_', 'and_inplace', 'arg_max', 'arg_min', 'array_feature_extractor', 'asin', 'asin_inplace', 'asinh', 'asinh_inplace', 'assign', 'assign_inplace', 'atan', 'atan_inplace', 'atanh', 'atanh_inplace', 'attention', 'average_pool', 'batch_normalization', 'bernoulli', 'bias_gelu', 'binarizer', 'binarizer_inplace', 'bit_cast', 'bit_shift', 'bit_shift_inplace', 'bitwise_and', 'bitwise_and_inplace', 'bitwise_not', 'bitwise_not_inplace', 'bitwise_or', 'bitwise_or_inplace', 'bitwise_xor', 'bitwise_xor_inplace', 'blackman_window', 'call', 'cast', 'cast_like', 'cast_map', 'cast_then_pow2_scale', 'category_mapper', 'causal_conv_with_state', 'ceil', 'ceil_inplace', 'celu', 'celu_inplace', 'center_crop_pad', 'clip', 'clip_inplace', 'col2im', 'compress', 'concat', 'concat_from_sequence', 'constant', 'constant_of_shape', 'conv', 'conv_integer', 'conv_pow2_scaled', 'conv_transpose', 'cos', 'cos_inplace', 'cosh', 'cosh_inplace', 'crop', 'cum_prod', 'cum_prod_inplace', 'cum_sum', 'cum_sum_inplace', 'deform_conv', 'depth_to_space', 'dequantize_linear', 'dequantize_packed', 'det', 'dft', 'dict_vectorizer', 'disable_telemetry_events', 'div', 'div_inplace', 'dropout', 'duplicate', 'dynamic_quantize_linear', 'dynamic_quantize_matmul', 'dynamic_slice', 'einsum', 'elu', 'elu_inplace', 'embed_layer_normalization', 'enable_telemetry_events', 'equal', 'erf', 'erf_inplace', 'exp', 'exp_inplace', 'expand', 'expand_inplace', 'expm1', 'expm1_inplace', 'eye_like', 'fast_gelu', 'feature_vectorizer', 'flatten', 'flatten_inplace', 'flex_attention', 'floor', 'floor_inplace', 'fused_matmul', 'gather', 'gather_block_quantized', 'gather_elements', 'gather_nd', 'geglu', 'gelu', 'gelu_inplace', 'gemm', 'get_all_providers', 'get_available_providers', 'get_device', 'global_average_pool', 'global_lp_pool', 'global_max_pool', 'greater', 'greater_or_equal', 'grid_sample', 'group_normalization', 'group_query_attention', 'grouped_matmul', 'gru', 'hamming_window', 'hann_window', 'hard_sigmoid', 'hard_sigmoid_inplace', 'hard_swish', 'hard_swish_inplace', 'hardmax', 'hardmax_inplace', 'host_load', 'host_load_inplace', 'host_store', 'identity', 'identity_inplace', 'if_', 'image_scaler', 'imputer', 'init', 'instance_normalization', 'is_inf', 'is_nan', 'label_encoder', 'layer_normalization', 'leaky_relu', 'leaky_relu_inplace', 'less', 'less_or_equal', 'linear_attention', 'linear_classifier', 'linear_regressor', 'log', 'log1p', 'log1p_inplace', 'log_cum_sum_exp', 'log_cum_sum_exp_inplace', 'log_inplace', 'log_softmax', 'log_softmax_inplace', 'loop', 'lp_normalization', 'lp_pool', 'lrn', 'lstm', 'matmul', 'matmul_bnb4', 'matmul_integer', 'matmul_integer_to_float', 'matmul_n_bits', 'matmul_pow2_scaled', 'max', 'max_pool', 'max_roi_pool', 'max_unpool', 'mean', 'mean_variance_normalization', 'mel_weight_matrix', 'memcpy_from_host', 'memcpy_to_host', 'min', 'mish', 'mish_inplace', 'mod', 'mod_inplace', 'momentum', 'momentum_update', 'momentum_update_inplace', 'mul', 'mul_inplace', 'multi_head_attention', 'multinomial', 'neg', 'neg_inplace', 'negative_log_likelihood_loss', 'non_max_suppression', 'non_zero', 'normalizer', 'not_', 'not_inplace', 'one_hot', 'one_hot_encoder', 'op', 'optional', 'optional_get_element', 'optional_has_element', 'or_', 'or_inplace', 'pack', 'pad', 'parametric_softplus', 'pow', 'pow2_scale_then_cast', 'preload_dlls', 'prelu', 'prelu_inplace', 'q_gemm', 'qlinear_add', 'qlinear_average_pool', 'qlinear_concat', 'qlinear_conv', 'qlinear_global_average_pool', 'qlinear_leaky_relu', 'qlinear_matmul', 'qlinear_mul', 'qlinear_reduce_mean', 'qlinear_sigmoid', 'qlinear_softmax', 'qlinear_where', 'quantize_linear', 'quick_gelu', 'random_normal', 'random_normal_like', 'random_uniform', 'random_uniform_like', 'range', 'reciprocal', 'reciprocal_inplace', 'reduce_l1', 'reduce_l2', 'reduce_log_sum', 'reduce_log_sum_exp', 'reduce_max', 'reduce_mean', 'reduce_min', 'reduce_prod', 'reduce_sum', 'reduce_sum_square', 'regex_full_match', 'register_torch', 'relu', 'relu_inplace', 'remote_load', 'remote_load_inplace', 'remote_store', 'replace_onnxruntime', 'replica_index', 'replicated_all_gather', 'replicated_all_reduce', 'replicated_all_reduce_inplace', 'replicated_reduce_scatter', 'reshape', 'reshape_inplace', 'resize', 'restore', 'restore_inplace', 'reverse_sequence', 'rms_normalization', 'rnn', 'roi_align', 'rotary_embedding', 'round', 'round_inplace', 'scale', 'scaled_tanh', 'scaler', 'scan', 'scatter', 'scatter_elements', 'scatter_elements_inplace', 'scatter_nd', 'scatter_nd_inplace', 'selu', 'selu_inplace', 'sequence_at', 'sequence_construct', 'sequence_empty', 'sequence_erase', 'sequence_insert', 'sequence_length', 'sequence_map', 'set_default_logger_severity', 'set_default_logger_verbosity', 'sgd_update', 'sgd_update_inplace', 'shape', 'shrink', 'sigmoid', 'sigmoid_inplace', 'sign', 'sign_inplace', 'simplified_layer_normalization', 'sin', 'sin_inplace', 'sinh', 'sinh_inplace', 'size', 'skip_layer_normalization', 'skip_simplified_layer_normalization', 'slice', 'slice_inplace', 'softmax', 'softmax_cross_entropy_loss', 'softmax_inplace', 'softplus', 'softplus_inplace', 'softsign', 'softsign_inplace', 'space_to_depth', 'split', 'split_inplace', 'split_to_sequence', 'sqrt', 'sqrt_inplace', 'squeeze', 'squeeze_inplace', 'stash', 'stash_inplace', 'stft', 'string_concat', 'string_normalizer', 'string_split', 'sub', 'sub_inplace', 'sum', 'svm_classifier', 'svm_regressor', 'swiglu', 'swish', 'swish_inplace', 'tan', 'tan_inplace', 'tanh', 'tanh_inplace', 'tensor_scatter', 'tensor_scatter_inplace', 'tf_idf_vectorizer', 'thresholded_relu', 'thresholded_relu_inplace', 'tile', 'top_k', 'transpose', 'transpose_inplace', 'tree_ensemble', 'tree_ensemble_classifier', 'tree_ensemble_regressor', 'trilu', 'trilu_inplace', 'unique', 'unpack', 'unsqueeze', 'unsqueeze_inplace', 'upsample', 'where', 'write_stubs', 'xor', 'xor_inplace', 'zip_map']
class AccessType(enum.Enum):
    """What an op does to a region."""
    NONE = 0
    READ = 1
    WRITE = 2
    READ_WRITE = 3

class AnchorReturnType(enum.Enum):
    """Which of a step's values of an anchor go back to the host."""
    ALL = 0
    EVERY_N = 1
    FINAL = 2
    SUM = 3

class ExchangeStrategy(enum.Enum):
    """How far the transfers of an input or an output are moved to overlap with computing."""
    JUST_IN_TIME = 0
    OVERLAP_INNER_LOOP = 1
    OVERLAP_LOOPS = 2
    OVERLAP_STEP = 3

class ExecutionContext(enum.Enum):
    """The parts of a step, in the order in which they run."""
    WEIGHTS_FROM_HOST = 0
    NORMAL = 1
    ACCUMULATE_OUTER = 2
    WEIGHTS_TO_HOST = 3

class RecomputeType(enum.Enum):
    """Whether a backward pass keeps an op's outputs or computes them again."""
    CHECKPOINT = 0
    RECOMPUTE = 1

class ReplicatedStreamMode(enum.Enum):
    """Whether each replica has an input of its own, or all get the same."""
    REPLICATE = 0
    BROADCAST = 1

class SyncState(enum.Enum):
    """Which copy of a variable was written last."""
    IN_SYNC = 0
    HOST_NEWER = 1
    DEVICE_NEWER = 2

class TensorClass(enum.Enum):
    """The kinds of tensor that can be given a location together."""
    ACTIVATION = 0
    WEIGHT = 1
    OPTIMIZER_STATE = 2
    ACCUMULATOR = 3

class TensorStorage(enum.Enum):
    """Whether a tensor is kept on the device or in a remote buffer."""
    ON_CHIP = 0
    OFF_CHIP = 1

class TensorType(enum.Enum):
    """Where a tensor comes from. No tensor is UNKNOWN."""
    ACT_GRAD = 0
    CONST = 1
    STREAM = 2
    UNKNOWN = 3
    VARIABLE = 4

class TileSet(enum.Enum):
    """A share of a device's tiles."""
    COMPUTE = 0
    IO = 1

class VariableRetrievalMode(enum.Enum):
    """The copies that reading a variable gives. ALL_REDUCE_REPLICAS is the sum of those in each group."""
    ONE_PER_GROUP = 0
    ALL_REPLICAS = 1
    ALL_REDUCE_REPLICAS = 2

class VariableUpdateType(enum.Enum):
    """How training changes a variable."""
    NONE = 0
    GRADIENT = 1
    COPY = 2

class DataType(enum.Enum):
    """The type of a tensor's elements. A NumPy dtype will do wherever one is taken."""
    UINT8 = 0
    INT8 = 1
    UINT16 = 2
    INT16 = 3
    INT32 = 4
    UINT32 = 5
    INT64 = 6
    UINT64 = 7
    BOOL = 8
    FLOAT = 9
    FLOAT16 = 10
    BFLOAT16 = 11
    DOUBLE = 12
    FLOAT8_143 = 13
    FLOAT8_152 = 14
    COMPLEX64 = 15
    COMPLEX128 = 16
    STRING = 17
    UNDEFINED = 18
    FLOAT8E4M3FN = 19
    FLOAT8E5M2 = 20
    FLOAT8E8M0 = 21
    FLOAT4E2M1 = 22
    INT4 = 23
    UINT4 = 24
    INT2 = 25
    UINT2 = 26
    FLOAT6E2M3 = 27
    FLOAT6E3M2 = 28
    SEQUENCE = 29
    OPTIONAL = 30
    MAP = 31

class Hyper(enum.Enum):
    """A hyper-parameter. Each is a variable, so changing it compiles nothing."""
    LEARNING_RATE = 0
    WEIGHT_DECAY = 1
    MOMENTUM = 2
    BETA1 = 3
    BETA2 = 4
    EPSILON = 5
    MAX_NORM = 6
    LOSS_SCALE = 7
__version__: str
_Array: TypeAlias = npt.NDArray[Any]
_DType: TypeAlias = DataType | npt.DTypeLike
_Feeds: TypeAlias = Mapping[str, Any]
_Operand: TypeAlias = Tensor | npt.ArrayLike
_Path: TypeAlias = str | os.PathLike[str]

@final
class TensorInfo:
    """A data type and a shape."""

    def __new__(cls, dtype: _DType, shape: Sequence[int], meta_shape: Sequence[int] | None=None) -> Self:
        ...

    @property
    def data_type(self) -> DataType:
        """The type of the elements."""

    @property
    def dtype(self) -> np.dtype[Any]:
        """The same, as NumPy has it."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The dimensions, outermost first."""

    @property
    def meta_shape(self) -> tuple[int, ...] | None:
        """The shape before sharding, if the tensor is sharded."""

    @property
    def rank(self) -> int:
        """The number of axes."""

    @property
    def nelms(self) -> int:
        """The number of elements."""

    @property
    def nbytes(self) -> int:
        """The size of the elements in memory."""

    def broadcast(self, other: TensorInfo) -> TensorInfo:
        """The info that two of the same data type broadcast to."""

@final
class ReplicaGrouping:
    """The groups that a `CommGroup` makes of a number of replicas."""

    def __new__(cls, replicas: int, group: CommGroup=...) -> Self:
        ...

    @property
    def replicas(self) -> int:
        """All the replicas."""

    @property
    def group(self) -> CommGroup:
        """The same groups, for a collective or a variable."""

    @property
    def groups(self) -> list[list[int]]:
        """The members of every group."""

    def group_of(self, replica: int) -> int:
        """The group that a replica is in."""

    def index_in_group(self, replica: int) -> int:
        """Which member of its group a replica is."""

    def transpose(self) -> ReplicaGrouping:
        """The grouping whose group `i` holds member `i` of each of these."""

@final
class VariableSettings:
    """Which replicas start with the same value of a variable, and which return theirs."""

    def __new__(cls, group: CommGroup=..., retrieval: VariableRetrievalMode=...) -> Self:
        ...

    @property
    def group(self) -> CommGroup:
        """The replicas that start alike. With several groups, the host's array has a leading axis for them."""

    @property
    def retrieval(self) -> VariableRetrievalMode:
        """The copies that reading the variable gives."""

    def shape_on_host(self, on_replica: Sequence[int], replicas: int) -> tuple[int, ...]:
        """The shape that the host gives a variable of this shape on each replica."""

    def shape_on_replica(self, on_host: Sequence[int], replicas: int) -> tuple[int, ...]:
        """The shape on each replica of a variable that the host gives in this shape."""

@final
class Ir:
    """A main graph, with its remote buffers and its data flow. A session takes either, to the same effect."""

    def __new__(cls) -> Self:
        ...

    @property
    def main_graph(self) -> Graph:
        """The main graph."""

    def add_remote_buffer(self, id: int, row: TensorInfo, rows: int=1, *, file: _Path | None=None) -> None:
        """Registers a remote buffer of `rows` rows: in memory, or one after another in a file that outlasts the
session. An id that an op uses and nobody registers gets one row."""

    def remote_buffer(self, id: int) -> tuple[TensorInfo, int] | None:
        """The info of a row and the number of rows, if the buffer is registered."""

    def set_class_location(self, tensor_class: TensorClass, location: TensorLocation) -> None:
        """Says where the tensors of a class are kept."""

    def set_batches_per_step(self, batches: int, micro_batches: int=1) -> None:
        """Makes one run execute the graph for `batches` batches of `micro_batches` each. Inputs gain those two leading
axes, less any of size 1."""

    def set_min_sharded_elements(self, elements: int) -> None:
        """Sets the fewest elements in a tensor that its class shards."""

    def pipeline(self, micro_batches: int) -> None:
        """Makes a run a pipeline of `micro_batches`, for which inputs and outputs gain a first axis. The ops need
devices: see `Graph.place`."""

    def anchor(self, tensor: Tensor, return_type: AnchorReturnType=..., period: int | None=None) -> None:
        """Returns a tensor after the graph's outputs, or says how an output is returned. `EVERY_N` takes a period."""

@final
class Graph:
    """A computation: tensors, and the ops that compute them.

An op is added to the graph of its inputs, or within `with graph:` to that graph. It is checked at once, and a
call that fails leaves the graph as it was."""

    def __new__(cls, id: str='') -> Self:
        ...

    def __enter__(self) -> Self:
        ...

    def __exit__(self, *_exception: object) -> None:
        ...

    def __getitem__(self, name: str, /) -> Tensor:
        ...

    def __contains__(self, name: str, /) -> bool:
        ...

    @staticmethod
    def load(path_or_bytes: _Path | bytes, limits: dict[str, int | str] | None=None) -> Graph:
        """Reads an ONNX model from a path or from bytes.

The graph does not depend on the model's files, which may then change. The weights of a large model wait in
a temporary file until they are needed. `limits` is as in `SessionOptions`."""

    @staticmethod
    def _open(path_or_bytes: _Path | bytes, limits: dict[str, int | str] | None=None, folder: _Path | None=None) -> Graph:
        """As `load`, but the weights stay in the model's files, for a session to read. `folder` has the external data of
a model that is given as bytes."""

    def save(self, path: _Path, *, max_opset: int | None=None, external_above: int | None=None) -> None:
        """Writes it as an ONNX model, at the oldest opset that serves, and at most `max_opset`.

Beyond 2 GiB, or `external_above` bytes, the weights go to a second file, with `.data` added to the name."""

    def to_bytes(self, *, max_opset: int | None=None) -> bytes:
        """The bytes of its ONNX model."""

    def declare_output(self, tensor: Tensor, dtype: TensorInfo | _DType, shape: Sequence[int | str | None] | None=None) -> None:
        """States the type and shape of a computed tensor, for an exported model. An axis is a size, a name or `None`."""

    @staticmethod
    def parse(text: str, *, stand_ins: bool=False) -> Graph:
        """Reads the text that `str(graph)` gives. That leaves out the elements of large tensors, which is an error
unless `stand_ins` asks for made-up ones."""

    @property
    def id(self) -> str:
        """The name; empty for a main graph."""

    @property
    def ir(self) -> Ir:
        """The program whose main graph this is, or is a subgraph of."""

    @property
    def metadata(self) -> ModelMetadata | None:
        """What the ONNX model that it was read from says about itself. It is written with the graph again."""

    def scope(self, name: str) -> AbstractContextManager[None, None]:
        """Within `with graph.scope(name):`, each name that is given has `name/` before it."""

    def settings(self, **settings: Unpack[OpSettings]) -> AbstractContextManager[None, None]:
        """Within `with graph.settings(...):`, each op that is added has these settings."""

    def input(self, name: str, dtype: TensorInfo | _DType | None=None, shape: Sequence[int | str | None] | None=None, *, default: npt.ArrayLike | None=None, index: int | None=None) -> Tensor:
        """Adds an input, last or at `index`. `dtype` may be a `TensorInfo`, and an axis may be a name or `None`.

What is left open can differ from run to run. An input with a `default` may be left out of a run."""

    def constant(self, data: npt.ArrayLike, dtype: _DType | None=None, *, name: str | None=None) -> Tensor:
        """Adds a constant that holds a copy of `data`. Python's numbers take `dtype`, or else int64 or float32."""

    def variable(self, name: str, data: npt.ArrayLike, dtype: _DType | None=None, *, copy: bool=True, settings: VariableSettings | None=None, replicas: int=1) -> Tensor:
        """Adds a variable, which keeps what inplace ops write to it from one run to the next.

With `copy=False` it borrows the array, and a session reads that until a run first writes the variable.
`Tensor.write_data` and `Session.weights_to_host` then write to the array, unless it is read-only.

If `settings` make several groups of the `replicas`, `data` has a first axis for them."""

    def random_seed(self) -> Tensor:
        """A variable that shows the session's seed and the number of the run."""

    def remote_row(self, count: int | None=None) -> Tensor:
        """A row for transfers whose buffer is -1, which the session then assigns. With a `count`, it stands for that
many adjacent rows, and holds the first and the count."""

    def output(self, name: str, tensor: Tensor) -> None:
        """Names a tensor and makes it an output."""

    def mark_as_output(self, tensor: Tensor, index: int | None=None, *, overwrite: bool=False) -> None:
        """Makes a tensor an output under its own name: last, or at `index`, before the one there or in its place."""

    def subgraph(self, id: str='') -> Graph:
        """A new graph for this one's ops to call. It captures the tensors of this one that its own ops use."""

    def call(self, callee: Graph, *arguments: Tensor, modified: Sequence[Tensor]=()) -> list[Tensor]:
        """Calls a subgraph as it is now. What it writes to the `modified` arguments or captured tensors stays."""

    def if_else(self, condition: Tensor, then_branch: Graph, else_branch: Graph) -> list[Tensor]:
        """Runs one of two subgraphs, which take what they need by capture."""

    def while_loop(self, body: Graph, *carried: Tensor, limit: Tensor | None=None, condition: Tensor | None=None, modified: Sequence[Tensor]=()) -> list[Tensor]:
        """Runs `body` while a condition holds, up to a limit.

The body takes the iteration's number, the condition and the carried tensors. It gives the next condition,
the next carried tensors, and any further outputs, which are stacked along a new first axis."""

    def repeat(self, step: Graph, count: int, *arguments: Tensor) -> list[Tensor]:
        """Runs a subgraph `count` times. Its outputs feed its first inputs; the others stay as given."""

    def gradients(self, loss: Tensor, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Adds the ops that compute the gradient of the sum of `loss` with respect to each of `tensors`."""
    can_be_recursively_autodiffed: bool

    @property
    def inputs(self) -> list[Tensor]:
        """The inputs, in order."""

    @property
    def outputs(self) -> list[Tensor]:
        """The outputs, in order."""

    @property
    def ops(self) -> list[Op]:
        """The ops, in order of creation."""

    @property
    def called_graphs(self) -> list[Graph]:
        """Copies of the graphs that its ops call directly, in order and with repeats."""

    @property
    def virtual_graph_ids(self) -> list[int | None]:
        """The devices that its ops are placed on, and `None` if some op is not placed."""

    @property
    def topo_cons(self) -> list[tuple[Op, Op]]:
        """Every ordering constraint, as `(before, after)`."""

    def get_tensors(self, tensor_type: TensorType | None=None) -> list[Tensor]:
        """The tensors, or those of one type: by name, and then those without one in order of creation."""

    def get_op(self, id: int) -> Op:
        """The op of this id."""

    def get_op_schedule(self, optimal: bool=True) -> list[Op]:
        """The ops in an order in which they can run: one that saves memory, or else that of their creation."""

    def run_before(self, before: Op, after: Op, *, tied: bool=False) -> None:
        """Requires one op to run before another. If they are `tied`, the scheduler keeps them close."""

    def remove_constraint(self, before: Op, after: Op) -> bool:
        """Removes an ordering constraint, and returns whether there was one."""

    def transfer_constraints(self, op: Op, to: Sequence[Op]) -> None:
        """Moves every constraint of an op to each of the ops that replace it; with none, drops them."""

    def remove_input(self, which: int | str) -> Tensor:
        """Removes an input, given its position or its name, from the list. The tensor stays."""

    def remove_output(self, which: int | str) -> Tensor:
        """Removes an output, given its position or its name, from the list. The tensor stays."""

    def replace_tensor(self, old: Tensor, new: Tensor) -> None:
        """Points the uses of `old`, and the outputs, at `new`. The uses that `new` is computed from stay."""

    def erase_op(self, op: Op) -> None:
        """Erases an op and its constraints. Its outputs stay, and must have no use by the time the graph runs."""

    def remove_isolated_tensors(self, *, retain_streams: bool=False, retain_variables: bool=False, retain_constants: bool=False) -> int:
        """Removes the tensors that have no producer and no use, and returns how many there were."""

    def copy_from(self, other: Graph) -> dict[Tensor, Tensor]:
        """Adds copies of another graph's tensors, ops and constraints, and returns each of its tensors' copy.

An input, variable or constant whose name this graph already has is not copied: that tensor stands for it."""

    def infer_shapes(self) -> None:
        """Works out the shapes that were unknown when their ops were added, as after `Tensor.fix_shape`."""

    def bind_replicas(self, replicas: int) -> None:
        """Tells the collectives how many replicas there will be, so that their shapes are known, as `gradients` needs."""

    def place(self, devices: int) -> None:
        """Gives every op one of `devices` now, as a session would later, so that a pipeline can follow the choice."""

    def verify(self) -> None:
        """Checks that the graph is well formed."""

@final
class Op:
    """An op in a graph. Once it is erased, all but its `id` and `graph` raise `GraphError`."""
    name: str | None

    @property
    def id(self) -> int:
        """Its number in the graph. An op made later has a higher one."""

    @property
    def graph(self) -> Graph:
        """The graph that it is in."""

    @property
    def op_type(self) -> str:
        """The name of its definition, such as `MatMul` or `AddInplace`."""

    @property
    def domain(self) -> str:
        """The domain of its definition."""

    @property
    def debug_info(self) -> str:
        """The file and line that added it, or its place in an ONNX model."""

    @property
    def inputs(self) -> list[Tensor | None]:
        """The inputs; `None` for an optional one that is left out."""

    @property
    def outputs(self) -> list[Tensor | None]:
        """The outputs; `None` for an optional one that is left out."""

    @property
    def attributes(self) -> dict[str, Any]:
        """A copy of its attributes, under the names that a model gives them."""

    @property
    def settings(self) -> OpSettings:
        """A copy of its settings."""

    @property
    def has_side_effect(self) -> bool:
        """Whether it runs even if nothing uses its outputs."""

    def configure(self, **settings: Unpack[OpSettings]) -> None:
        """Changes some of its settings."""

    def uses(self, input: int) -> list[Region]:
        """The regions of an input that it touches."""

    def modifies(self, input: int) -> list[Region]:
        """The regions of an input that it writes for certain."""

    def aliases(self, input: int, output: int) -> list[Region]:
        """The regions of an input whose memory an output shares for certain."""

@final
class Tensor:
    """A tensor of a graph. `==` compares handles, and no op takes its result. Once it is removed, its members raise
`GraphError`."""
    id: str | None
    tensor_type: TensorType
    location: TensorLocation
    remote_buffer_info: tuple[int, int] | None
    batch_axis: int | None
    replicated_stream_mode: ReplicatedStreamMode
    tile_set: TileSet
    exchange_strategy: ExchangeStrategy
    variable_update_type: VariableUpdateType
    copy_from_tensor: Tensor | None
    __array_ufunc__: ClassVar[None]

    def __iter__(self) -> Never:
        ...

    def __bool__(self) -> bool:
        ...

    @property
    def graph(self) -> Graph:
        """The graph that it is in."""

    @property
    def ir(self) -> Ir:
        """The program that its graph is part of."""

    @property
    def info(self) -> TensorInfo | None:
        """The type and shape on one replica, if they are known before a run."""

    @property
    def dtype(self) -> np.dtype[Any] | None:
        """The type of the elements, if it is known before a run."""

    @property
    def shape(self) -> tuple[Any, ...] | None:
        """The shape, if the rank is known before a run. An axis that is not is a name or `None`."""

    @property
    def producer(self) -> Op | None:
        """The op that computes it, if one does."""

    @property
    def consumers(self) -> list[Op]:
        """Each op that uses it, once, in order of creation."""

    @property
    def associated_ops(self) -> list[Op]:
        """The consumers, then the producer."""

    @property
    def debug_info(self) -> str | None:
        """Where its producer was written, if it has one."""

    @property
    def data(self) -> _Array | None:
        """A read-only view of a constant's data, a variable's first contents or an input's default; else `None`."""

    @property
    def aliases(self) -> list[Tensor]:
        """Itself, and every tensor that shares an element with it for certain."""

    @property
    def virtual_graph_id_and_tile_set(self) -> tuple[int, TileSet] | None:
        """The device and the tiles that it lives on, if its producer or a consumer is placed."""

    @property
    def variable_settings(self) -> VariableSettings:
        """Which replicas start with the same value of a variable, and which return theirs."""

    def returned_shape(self, replicas: int) -> tuple[int, ...]:
        """The shape that reading a variable gives, with this many replicas."""

    def shard(self, over: ReplicaGrouping) -> None:
        """Shards a variable. The ops that use it so far get the whole, gathered; from now on it stands for the shard."""

    def fix_shape(self, shape: Sequence[int]) -> None:
        """Narrows an input to one shape, as training needs. `Graph.infer_shapes` then updates what follows from it."""

    def make_constant(self, data: npt.ArrayLike) -> None:
        """Turns an input into a constant, as one whose contents decide a shape must be before training."""

    def write_data(self, data: npt.ArrayLike) -> None:
        """Replaces a variable's first contents, or an input's default, by an array of the same type and shape."""

    def evaluate(self) -> _Array:
        """Its contents, if constants and known shapes decide them."""

    def modified_regions_by_ops(self, ops: Sequence[Op]) -> list[Region]:
        """The regions of it that these ops, run in this order, write directly or through aliases."""

    @property
    def is_anchored(self) -> bool:
        """Whether `Ir.anchor` has anchored it."""

    @property
    def is_unmodifiable(self) -> bool:
        """Whether the planner must leave its contents alone."""

    @property
    def is_aliased(self) -> bool:
        """Whether an op that uses it has an output that shares its memory for certain."""

    @property
    def is_modified(self) -> bool:
        """Whether an op that uses it writes to it for certain."""

    @property
    def is_weight_tensor(self) -> bool:
        """Whether it is a parameter of the model: a variable that training did not add."""

    @property
    def is_optimizer_tensor(self) -> bool:
        """Whether it is a hyper-parameter, such as the learning rate."""

    @property
    def is_optimizer_state_tensor(self) -> bool:
        """Whether it is momentum, a moment or a step counter."""

    @property
    def is_accumulator_tensor(self) -> bool:
        """Whether it is a sum of gradients over micro-batches."""

    @property
    def is_remote_arg_tensor(self) -> bool:
        """Whether it is a row that the session assigns."""

    @property
    def is_random_seed_tensor(self) -> bool:
        """Whether it is the seed of random ops."""

    @property
    def is_restore_inplace_tensor(self) -> bool:
        """Whether a pipeline writes a stashed activation back over it."""

    @property
    def is_host_load_tensor(self) -> bool:
        """Whether its producer reads it from a host stream."""

    @property
    def is_implicit_recompute_tensor(self) -> bool:
        """Whether a backward pass computes it again."""

    @property
    def is_checkpoint_tensor(self) -> bool:
        """Whether it is kept for recomputation to start from."""

    @property
    def consumers_all_pre_loss(self) -> bool:
        """Whether no op that uses it comes after the loss."""

    def __add__(self, other: _Operand, /) -> Tensor:
        ...

    def __radd__(self, other: _Operand, /) -> Tensor:
        ...

    def __sub__(self, other: _Operand, /) -> Tensor:
        ...

    def __rsub__(self, other: _Operand, /) -> Tensor:
        ...

    def __mul__(self, other: _Operand, /) -> Tensor:
        ...

    def __rmul__(self, other: _Operand, /) -> Tensor:
        ...

    def __matmul__(self, other: _Operand, /) -> Tensor:
        ...

    def __rmatmul__(self, other: _Operand, /) -> Tensor:
        ...

    def __truediv__(self, other: _Operand, /) -> Tensor:
        ...

    def __rtruediv__(self, other: _Operand, /) -> Tensor:
        ...

    def __floordiv__(self, other: _Operand, /) -> Tensor:
        ...

    def __rfloordiv__(self, other: _Operand, /) -> Tensor:
        ...

    def __mod__(self, other: _Operand, /) -> Tensor:
        ...

    def __rmod__(self, other: _Operand, /) -> Tensor:
        ...

    def __and__(self, other: _Operand, /) -> Tensor:
        ...

    def __rand__(self, other: _Operand, /) -> Tensor:
        ...

    def __or__(self, other: _Operand, /) -> Tensor:
        ...

    def __ror__(self, other: _Operand, /) -> Tensor:
        ...

    def __xor__(self, other: _Operand, /) -> Tensor:
        ...

    def __rxor__(self, other: _Operand, /) -> Tensor:
        ...

    def __lt__(self, other: _Operand, /) -> Tensor:
        ...

    def __le__(self, other: _Operand, /) -> Tensor:
        ...

    def __gt__(self, other: _Operand, /) -> Tensor:
        ...

    def __ge__(self, other: _Operand, /) -> Tensor:
        ...

    def __neg__(self) -> Tensor:
        ...

    def __abs__(self) -> Tensor:
        ...

    def __invert__(self) -> Tensor:
        ...

    def __pow__(self, other: _Operand, /) -> Tensor:
        ...

    def __rpow__(self, other: _Operand, /) -> Tensor:
        ...

    def __getitem__(self, key: Any, /) -> Tensor:
        """NumPy's basic indexing: integers, slices, `None` and `...`."""

@final
class RunOptions:
    """When a run is to stop early. The session stays usable, and a run happens wholly or not at all."""
    deadline: float | None
    terminate: bool
    log_severity_level: int
    log_verbosity_level: int
    logid: str
    only_execute_path_to_fetches: bool

    def __new__(cls, *, deadline: float | None=None) -> Self:
        ...

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Keeps a setting of onnxruntime's. None has an effect."""

    def get_run_config_entry(self, key: str) -> str:
        """A setting that was added."""

@final
class DeviceTensor:
    """A view of a buffer on the device."""

    @property
    def name(self) -> str:
        """That of its tensor, or else of the op that makes it. One that is taken gets `#2`, `#3` and so on after it."""

    @property
    def info(self) -> TensorInfo | None:
        """What the graph says that it is. Scratch memory is not in the graph."""

    @property
    def dtype(self) -> DataType:
        """The type of its elements."""

    @property
    def buffer(self) -> int:
        """The number of its buffer, which other tensors may share."""

    @property
    def residence(self) -> str:
        """Where that is: "arena", "input", "output", "variable" or "constant"."""

    @property
    def arena_offset(self) -> int | None:
        """The byte of the arena at which its buffer starts, if it is there."""

    @property
    def device(self) -> int:
        """The device that holds it, within a replica."""

    @property
    def tile_set(self) -> TileSet:
        """The tiles that hold it."""

    @property
    def stored(self) -> Layout:
        """The elements of the buffer that it has."""

    @property
    def view_changers(self) -> list[tuple[str, tuple[int, ...]]]:
        """What leads from the stored tensor to the view: each is "shard" or "gathered", with the shape of the whole."""

    @property
    def view(self) -> Layout:
        """What steps read and write. On the first replica, that is the tensor that the graph means."""

    @property
    def aliases(self) -> list[str]:
        """The names of the other entries that share an element with it."""

    def view_on(self, member: int) -> Layout:
        """The tensor that the graph means, on one member of the group of replicas that it is sharded over."""

    def can_alias(self, require_parallel_writable: bool=True) -> bool:
        """Whether an op may take it as an alias. To be written in parallel it must be no constant, and repeat no element."""

    def verify(self) -> None:
        """Checks that the view follows from the stored tensor, and agrees with the graph."""

@final
class Plan:
    """What a session does for one set of inputs. It prints as the schedule."""

    @property
    def memory(self) -> MemoryUsage:
        """The memory that it needs."""

    @property
    def steps(self) -> list[Step]:
        """The kernel launches, in order."""

    @property
    def overlapped_streams(self) -> list[OverlappedStream]:
        """The inputs and outputs whose transfers overlap with the steps."""

    @property
    def exchanges(self) -> list[list[int]]:
        """For each group of transfers that need one synchronisation, the indices of their steps."""

    @property
    def tensors(self) -> dict[str, DeviceTensor]:
        """Where each tensor is on the device, by name. A value that was fused or folded away has no entry."""

    @property
    def estimated_seconds(self) -> float:
        """An estimate of the time of one run on the device, from the simulated clock."""

    @property
    def bubble(self) -> float:
        """The share of its devices' time in which they do not compute, by the simulated clock."""

    @property
    def cut_at(self) -> str | None:
        """The op from which the plan depends on data, and so is made only in a run."""

    def explain(self) -> list[str]:
        """Why each view that copies does so, and why each op that could overwrite an input does not."""

    def report(self, path: _Path | None=None, *, title: str='model') -> str:
        """One HTML page of memory and time. It is also written to `path`, if that is given."""

    def trace(self) -> str:
        """The timeline, as a JSON trace for Perfetto."""

@disjoint_base
class Session:
    """A graph that is ready to run. Later changes to the graph do not reach it.

Several threads can run it at once. Runs that change variables or use remote buffers take turns."""

    def __init__(self, model: Graph | Ir, options: SessionOptions | None=None) -> None:
        ...

    def run(self, output_names: Iterable[str] | None, input_feed: _Feeds, run_options: RunOptions | None=None) -> list[Any]:
        """Runs the graph on a dict of arrays, and returns the outputs that are named, or with `None` all of them."""

    def _start_profile(self) -> None:
        """Times the steps of every run from now on."""

    def _end_profile(self) -> str | None:
        """Stops timing, and returns the text of the trace."""

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that have no default."""

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default."""

    def get_outputs(self) -> list[NodeArg]:
        """The outputs, then the anchors."""

    def plan(self, input_feed: _Feeds) -> Plan:
        """Compiles for these arrays, and runs nothing."""

    def plan_shapes(self, infos: dict[str, TensorInfo] | None=None) -> Plan:
        """Compiles for inputs of these types and shapes. An input of fixed shape may be left out."""

    def run_timed(self, input_feed: _Feeds) -> Plan:
        """Runs the graph, and returns the whole plan that it followed, with the time of each step."""

    @property
    def compile_counts(self) -> dict[str, int]:
        """How many `"templates"` it has compiled, and how many `"bindings"` have given one other sizes."""

    @property
    def variables(self) -> list[str]:
        """The names of the variables."""

    def read_variable(self, name: str) -> _Array:
        """A read-only view of a variable's newest contents. Later runs do not change it."""

    def write_variable(self, name: str, data: npt.ArrayLike) -> None:
        """Sets a variable, on the host and on the device, to a copy of an array."""

    def host_copy(self, name: str) -> _Array:
        """A read-only view of the host's copy of a variable, which may be stale."""

    def set_host_copy(self, name: str, data: npt.ArrayLike) -> None:
        """Sets the host's copy of a variable, and uploads nothing."""

    def sync_state(self, name: str) -> SyncState:
        """Which copy of a variable was written last."""

    def weights_from_host(self) -> None:
        """Uploads every variable whose host copy is newer."""

    def weights_to_host(self) -> None:
        """Fetches every variable whose device copy is newer, and brings the arrays that variables borrow up to date."""

    def read_remote(self, buffer: int, row: int=0) -> _Array:
        """A copy of a row of a remote buffer."""

    def write_remote(self, buffer: int, row: int, data: npt.ArrayLike) -> None:
        """Writes a row of a remote buffer."""

    def push_stream(self, stream: str, data: npt.ArrayLike) -> None:
        """Queues a copy of an array for the next `host_load` of a stream."""

    def take_stream(self, stream: str) -> list[_Array]:
        """Takes what `host_store` has put on a stream, oldest first."""

    def set_seed(self, seed: int) -> None:
        """Starts the random numbers again from a seed."""

    def save_checkpoint(self, path: _Path) -> None:
        """Writes every variable, and the state of the random numbers, to a safetensors file."""

    def load_checkpoint(self, path: _Path) -> None:
        """Restores a checkpoint. One that does not fit the graph is refused, and changes nothing."""

@final
class Optimizer:
    """A rule that updates weights from their gradients, and its first hyper-parameters."""

    @staticmethod
    def sgd(learning_rate: float) -> Optimizer:
        """Gradient descent, which keeps no state."""

    @staticmethod
    def momentum(learning_rate: float, momentum: float) -> Optimizer:
        """Gradient descent with momentum."""

    @staticmethod
    def adam(learning_rate: float) -> Optimizer:
        """Adam. Any weight decay is added to the gradient."""

    @staticmethod
    def adamw(learning_rate: float, weight_decay: float) -> Optimizer:
        """AdamW, in which decay shrinks the weights directly."""

    def with_value(self, hyper: Hyper, value: float, *, weight: str | None=None) -> Optimizer:
        """The same with a hyper-parameter set: for one weight, or for those that have none of their own."""

@final
class Trainer:
    """Trains the graph of `loss`, which has one element. Every input needs a fixed shape.

weights: the names of the weights to train, or a function that chooses by name. An imported model's constants
    can be among them. By default they are the floating-point variables.
accumulate: a step takes this many of the graph's batches, joined along the batch axis, and updates once.
serialize_batch: a step runs the graph's batch in this many parts.
summed_loss: micro-batches add up; by default they are averaged.
clip_norm: the limit on the norm of all the gradients together.
loss_scale: scales the backward pass, so that small gradients survive in float16.
automatic_loss_scale: the scale halves at an overflow, and doubles after 2,000 steps with none.
shard: whether the replicas shard the large weights and their state, or the fewest elements in one that they do.
pipeline: the devices of each replica, over which the micro-batches run as a pipeline."""

    def __new__(cls, loss: Tensor, optimizer: Optimizer, options: SessionOptions | None=None, *, weights: Collection[str] | Callable[[str], object] | None=None, accumulate: int=1, serialize_batch: int=1, summed_loss: bool=False, clip_norm: float | None=None, loss_scale: float | None=None, automatic_loss_scale: bool=False, shard: bool | int | None=None, pipeline: int | None=None) -> Self:
        ...

    @property
    def session(self) -> Session:
        """The session, for its variables and its seed."""

    @property
    def graph(self) -> Graph:
        """A copy of the graph of one micro-batch, with its backward pass and updates."""

    @property
    def steps(self) -> int:
        """How many updates have been made. One that was skipped does not count."""

    @property
    def outputs(self) -> list[dict[str, Any]]:
        """The graph's outputs and anchors in the last step, by name, for each micro-batch."""

    def step(self, input_feed: _Feeds, run_options: RunOptions | None=None) -> float:
        """Updates the weights once, and returns the loss from before the update."""

    def plan(self, input_feed: _Feeds) -> Plan:
        """Compiles a step for these arrays, and runs nothing. The plan is that of one micro-batch."""

    def get(self, hyper: Hyper) -> float:
        """The value of a shared hyper-parameter."""

    def set(self, hyper: Hyper, value: float, *, weight: str | None=None) -> None:
        """Changes a shared hyper-parameter, or one that `Optimizer.with_value` gave a weight."""

    def save(self, path: _Path) -> None:
        """Writes a checkpoint, from which training goes on bit for bit."""

    def load(self, path: _Path) -> None:
        """Goes on from a checkpoint. One that does not fit the graph is refused, and changes nothing."""

    def trained_model(self, graph: Graph | None=None) -> Graph:
        """The graph that is being trained, or another, with the weights as they are now, as constants."""

class Error(Exception):
    """The base of the module's exceptions. The message says where, what, and what to do."""

class ArgumentError(Error):
    """The base of the next two. It is onnxruntime's `InvalidArgument`."""

class InvalidArgumentError(ArgumentError, ValueError):
    """A value, a shape or an attribute that makes no sense where it was given."""

class DataTypeError(ArgumentError, TypeError):
    """A type that is not allowed."""

class GraphError(Error):
    """A graph that is not well formed, an op that is not registered, or a handle to what was erased."""

class FileError(Error, OSError):
    """A file that cannot be read or written, is damaged, or is of another format."""

class UnsupportedError(Error, NotImplementedError):
    """Something valid that the runtime or the device cannot do."""

class OutOfMemoryError(Error, MemoryError):
    """More memory than the device or the host has."""

class LimitError(Error):
    """One of the stated limits was exceeded."""

class DeadlineError(Error, TimeoutError):
    """The deadline passed."""

class CancelledError(Error):
    """`RunOptions.terminate` was set."""

class InternalError(Error):
    """An op's code panicked, or the runtime found a fault in itself."""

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
    def all() -> 'CommGroup':
        """One group of all."""

    @staticmethod
    def consecutive(size: int) -> 'CommGroup':
        """Groups of this many neighbours."""

    @staticmethod
    def orthogonal(size: int) -> 'CommGroup':
        """Groups of this many, as far apart as they can be."""

    @staticmethod
    def none() -> 'CommGroup':
        """Each replica alone."""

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
    device: str | os.PathLike[str] = 'host'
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
    profile_file_prefix: str = 'onnxruntime_profile_'
    optimized_model_filepath: str | os.PathLike[str] = ''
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
    logid: str = ''
    _entries: dict[str, str] = dataclasses.field(default_factory=dict, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Only `session.model_external_initializers_file_folder_path` has an effect, on a model given as bytes."""

    def get_session_config_entry(self, key: str) -> str:
        """A setting that was added."""

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Has no effect: a plan takes its sizes from the inputs of a run."""

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Has no effect either."""

    def register_custom_ops_library(self, path: str | os.PathLike[str]) -> None:
        """Raises an error: such a library needs onnxruntime itself."""

class OrtValue:
    """An input or an output: an array, whose memory it shares, or what else a run gives."""
    _value: Any

    def __init__(self, value: Any) -> None:
        ...

    @classmethod
    def ortvalue_from_numpy(cls, numpy_obj: Any, /, device_type: str='cpu', device_id: int=0) -> 'OrtValue':
        """A value in the array's memory."""

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Any, /, onnx_element_type: int) -> 'OrtValue':
        """A value that reads the array's memory as another type of the same size."""

    @classmethod
    def ortvalue_from_shape_and_type(cls, shape: Sequence[int], element_type: Any, device_type: str='cpu', device_id: int=0) -> 'OrtValue':
        """A value of zeros."""

    @classmethod
    def from_dlpack(cls, data: Any, /) -> 'OrtValue':
        """A value in the memory of another library's tensor."""

    def numpy(self) -> np.ndarray[Any, Any]:
        """The array itself."""

    def update_inplace(self, data: Any) -> None:
        """Copies an array of the same type and size into it."""

    def shape(self) -> list[int]:
        """The sizes of its axes."""

    def data_type(self) -> str:
        """Such as `tensor(float)`."""

    def element_type(self) -> int:
        """ONNX's number for its type."""

    def data_ptr(self) -> int:
        """The address of its first element, in row-major memory."""

    def tensor_size_in_bytes(self) -> int:
        """The size of its elements."""

    def device_name(self) -> str:
        """Always "cpu"."""

    def has_value(self) -> bool:
        """Whether it is anything but an absent optional."""

    def is_tensor(self) -> bool:
        """Whether it is an array."""

    def is_tensor_sequence(self) -> bool:
        """Whether it is a list of arrays."""

    def is_sparse_tensor(self) -> bool:
        """Never."""

    def __array__(self, dtype: Any=None, copy: bool | None=None) -> np.ndarray[Any, Any]:
        ...

    def __dlpack__(self, **options: Any) -> Any:
        ...

    def __dlpack_device__(self) -> tuple[int, int]:
        ...

class IOBinding:
    """Inputs and outputs for `run_with_iobinding`. An input is read when the run starts, and not when it is bound."""

    def __init__(self, session: Session) -> None:
        ...

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        """Binds an array."""

    def bind_input(self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int) -> None:
        """Binds row-major memory by its address. It must outlive the binding."""

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        """Binds a value."""

    def bind_output(self, name: str, device_type: str='cpu', device_id: int=0, element_type: Any=None, shape: Sequence[int] | None=None, buffer_ptr: int | None=None) -> None:
        """Asks for an output. With `buffer_ptr` it is copied to that memory, which must outlive the binding."""

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Asks for an output, which is copied into a value of its type and shape."""

    def get_outputs(self) -> list[OrtValue]:
        """The outputs of the last run, in the order in which they were bound."""

    def copy_outputs_to_cpu(self) -> list[Any]:
        """Copies of those outputs."""

    def clear_binding_inputs(self) -> None:
        """Forgets the inputs."""

    def clear_binding_outputs(self) -> None:
        """Forgets the outputs."""

    def synchronize_inputs(self) -> None:
        """Has nothing to wait for."""

    def synchronize_outputs(self) -> None:
        """Has nothing to wait for."""

    def _run(self, session: Session, run_options: RunOptions | None) -> None:
        ...

class InferenceSession(Session):
    """A session with the constructor of onnxruntime's, for an ONNX model or a graph.

    `threads`, `device`, `memory` and `replicas` take the place of those in `sess_options`. Any provider but the CPU's
    gets a warning. `disabled_optimizers` names passes of onnxruntime's, and so has no effect.

    With no memory size, the session reads the whole model and needs its files no more. With one, it reads weights
    as it runs, and a run raises an error if a file has been written to.
    """
    _default_memory: int | str | None = None

    def __init__(self, path_or_bytes: str | bytes | os.PathLike[str] | Graph | Ir, sess_options: SessionOptions | None=None, providers: Sequence[str | tuple[str, dict[Any, Any]]] | None=None, provider_options: Sequence[dict[Any, Any]] | None=None, *, threads: int | None=None, device: str | os.PathLike[str] | None=None, memory: int | str | None=None, replicas: int | None=None, disabled_optimizers: Iterable[str] | None=None, enable_fallback: bool | int=True, read_config_from_model: bool | int=False) -> None:
        ...

    def run_async(self, output_names: Iterable[str] | None, input_feed: Mapping[str, Any], callback: Callable[[list[Any], Any, str], object], user_data: Any, run_options: RunOptions | None=None) -> None:
        """Runs on another thread, which then calls `callback(outputs, user_data, error)`. With no error, that is "".

        Such runs take turns, in the order of the calls.
        """

    def run_with_ort_values(self, output_names: Iterable[str] | None, input_dict_ort_values: Mapping[str, OrtValue], run_options: RunOptions | None=None) -> list[OrtValue]:
        """As `run`, with `OrtValue`s."""

    def io_binding(self) -> IOBinding:
        """An empty binding."""

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None=None) -> None:
        """Runs on the inputs of a binding, and leaves the outputs in it."""

    def end_profiling(self) -> str:
        """Writes the times of the runs so far as a JSON trace, and returns its path. With no profile, that is ""."""

    def get_profiling_start_time_ns(self) -> int:
        """When the profile began, since 1970."""

    def disable_fallback(self) -> None:
        """Has no effect: there is no other provider to fall back to."""

    def enable_fallback(self) -> None:
        """Has no effect either."""

    def get_modelmeta(self) -> ModelMetadata:
        """What the model says about itself."""

    def get_session_options(self) -> SessionOptions:
        """A copy of the options that it was made with."""

    def get_providers(self) -> list[str]:
        """The CPU's, which is the only one."""

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """The CPU's provider has none."""

    def set_providers(self, providers: Sequence[str | tuple[str, dict[Any, Any]]] | None=None, provider_options: Sequence[dict[Any, Any]] | None=None) -> None:
        """Warns of any provider but the CPU's."""

def get_available_providers() -> list[str]:
    """The CPU's, which is the only one."""

def get_all_providers() -> list[str]:
    """The same."""

def get_device() -> str:
    """Always "CPU"."""

def set_default_logger_severity(severity: int) -> None:
    """Has no effect: nothing is logged."""

def set_default_logger_verbosity(verbosity: int) -> None:
    """Has no effect: nothing is logged."""

def disable_telemetry_events() -> None:
    """Has no effect: nothing is ever reported."""

def enable_telemetry_events() -> None:
    """Has no effect: nothing is ever reported."""

def preload_dlls(cuda: bool=True, cudnn: bool=True, msvc: bool=True, directory: str | None=None) -> None:
    """Has nothing to load."""

def replace_onnxruntime(*, memory: int | str | None=None) -> None:
    """Makes `import onnxruntime` give this module's sessions, here and in the workers of `multiprocessing`.

    Call it before anything imports onnxruntime, which need not be installed. `memory` is the budget of each session
    that has none of its own.
    """

def op(name: str, domain: str='ai.onnx', opset: int | None=None) -> Callable[..., Any]:
    """The function of a registered op, such as "Softmax", as it was in an opset; by default the newest."""

def register_torch() -> dict[str, str]:
    """Makes each op a PyTorch op, `torch.ops.<module>.<function>`, whose attributes are keywords.

    It returns the functions that cannot go, each with the reason. A second call changes nothing.
    """

def write_stubs(path: str | os.PathLike[str]) -> None:
    """Writes the module's type stubs. A wheel holds them if they are `NAME.pyi`, beside its `pyproject.toml`."""

@overload
def abs(x: Tensor, *, name: str | None=None) -> Tensor:
    """The absolute value."""

@overload
def abs(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def abs_inplace(x: Tensor, *, name: str | None=None) -> Tensor:
    """As Abs, but it changes its input for certain or, as a view, aliases it."""

@overload
def abs_inplace(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def acos(x: Tensor, *, name: str | None=None) -> Tensor:
    """The inverse cosine."""

@overload
def acos(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def acos_inplace(x: Tensor, *, name: str | None=None) -> Tensor:
    """As Acos, but it changes its input for certain or, as a view, aliases it."""

@overload
def acos_inplace(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def acosh(x: Tensor, *, name: str | None=None) -> Tensor:
    """The inverse hyperbolic cosine."""

@overload
def acosh(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def acosh_inplace(x: Tensor, *, name: str | None=None) -> Tensor:
    """As Acosh, but it changes its input for certain or, as a view, aliases it."""

@overload
def acosh_inplace(x: _Operand, *, name: str | None=None) -> Any:
    ...

def adagrad(rate: _Operand, count: _Operand, tensors: Sequence[_Operand], *, decay_factor: float=0.0, epsilon: float=1e-06, norm_coefficient: float=0.0, outputs: int, name: str | None=None) -> Any:
    """One step of Adagrad, on weights, gradients and sums of squared gradients."""

def adam(rate: _Operand, count: _Operand, tensors: Sequence[_Operand], *, alpha: float=0.9, beta: float=0.999, epsilon: float=1e-06, norm_coefficient: float=0.0, norm_coefficient_post: float=0.0, outputs: int, name: str | None=None) -> Any:
    """One step of Adam, on weights, gradients, and averages of the gradients and of their squares."""

@overload
def adam_update(weight: Tensor, mean: _Operand, square: _Operand, gradient: _Operand, factor: _Operand, learning_rate: _Operand, weight_decay: _Operand, beta1: _Operand, beta2: _Operand, epsilon: _Operand, step: _Operand, *, decoupled: bool | int=False, name: str | None=None) -> tuple[Tensor, Tensor, Tensor]:
    """One step of Adam or AdamW."""

@overload
def adam_update(weight: _Operand, mean: _Operand, square: _Operand, gradient: _Operand, factor: _Operand, learning_rate: _Operand, weight_decay: _Operand, beta1: _Operand, beta2: _Operand, epsilon: _Operand, step: _Operand, *, decoupled: bool | int=False, name: str | None=None) -> Any:
    ...

@overload
def adam_update_inplace(weight: Tensor, mean: _Operand, square: _Operand, gradient: _Operand, factor: _Operand, learning_rate: _Operand, weight_decay: _Operand, beta1: _Operand, beta2: _Operand, epsilon: _Operand, step: _Operand, *, decoupled: bool | int=False, name: str | None=None) -> tuple[Tensor, Tensor, Tensor]:
    """As AdamUpdate, but it changes its input for certain or, as a view, aliases it."""

@overload
def adam_update_inplace(weight: _Operand, mean: _Operand, square: _Operand, gradient: _Operand, factor: _Operand, learning_rate: _Operand, weight_decay: _Operand, beta1: _Operand, beta2: _Operand, epsilon: _Operand, step: _Operand, *, decoupled: bool | int=False, name: str | None=None) -> Any:
    ...

@overload
def add(a: Tensor, b: _Operand, *, name: str | None=None) -> Tensor:
    """`a + b`."""

@overload
def add(a: _Operand, b: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def add_inplace(a: Tensor, b: _Operand, *, name: str | None=None) -> Tensor:
    """As Add, but it changes its input for certain or, as a view, aliases it."""

@overload
def add_inplace(a: _Operand, b: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def affine(x: Tensor, *, alpha: float=1.0, beta: float=0.0, name: str | None=None) -> Tensor:
    """`alpha * x + beta`."""

@overload
def affine(x: _Operand, *, alpha: float=1.0, beta: float=0.0, name: str | None=None) -> Any:
    ...

@overload
def affine_grid(theta: Tensor, size: _Operand, *, align_corners: bool | int=False, name: str | None=None) -> Tensor:
    """The grid with which `GridSample` applies an affine map to each image of a batch."""

@overload
def affine_grid(theta: _Operand, size: _Operand, *, align_corners: bool | int=False, name: str | None=None) -> Any:
    ...

@overload
def and_(a: Tensor, b: _Operand, *, name: str | None=None) -> Tensor:
    """Whether both are true."""

@overload
def and_(a: _Operand, b: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def and_inplace(a: Tensor, b: _Operand, *, name: str | None=None) -> Tensor:
    """As And, but it changes its input for certain or, as a view, aliases it."""

@overload
def and_inplace(a: _Operand, b: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def arg_max(x: Tensor, *, axis: int=0, keepdims: bool | int=True, select_last_index: bool | int=False, name: str | None=None) -> Tensor:
    """The index of the greatest value along an axis: the first such, or the last. NaN counts as greatest."""

@overload
def arg_max(x: _Operand, *, axis: int=0, keepdims: bool | int=True, select_last_index: bool | int=False, name: str | None=None) -> Any:
    ...

@overload
def arg_min(x: Tensor, *, axis: int=0, keepdims: bool | int=True, select_last_index: bool | int=False, name: str | None=None) -> Tensor:
    """The index of the least value along an axis: the first such, or the last. NaN counts as least."""

@overload
def arg_min(x: _Operand, *, axis: int=0, keepdims: bool | int=True, select_last_index: bool | int=False, name: str | None=None) -> Any:
    ...

@overload
def array_feature_extractor(x: Tensor, indices: _Operand, *, name: str | None=None) -> Tensor:
    """The entries at some positions along the last axis. A vector is taken as a matrix of one row."""

@overload
def array_feature_extractor(x: _Operand, indices: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def asin(x: Tensor, *, name: str | None=None) -> Tensor:
    """The inverse sine."""

@overload
def asin(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def asin_inplace(x: Tensor, *, name: str | None=None) -> Tensor:
    """As Asin, but it changes its input for certain or, as a view, aliases it."""

@overload
def asin_inplace(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def asinh(x: Tensor, *, name: str | None=None) -> Tensor:
    """The inverse hyperbolic sine."""

@overload
def asinh(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def asinh_inplace(x: Tensor, *, name: str | None=None) -> Tensor:
    """As Asinh, but it changes its input for certain or, as a view, aliases it."""

@overload
def asinh_inplace(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def assign(target: Tensor, source: _Operand, *, name: str | None=None) -> Tensor:
    """Replaces `target` by `source`. `AssignInplace` is how a variable, or a view of one, is set."""

@overload
def assign(target: _Operand, source: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def assign_inplace(target: Tensor, source: _Operand, *, name: str | None=None) -> Tensor:
    """As Assign, but it changes its input for certain or, as a view, aliases it."""

@overload
def assign_inplace(target: _Operand, source: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def atan(x: Tensor, *, name: str | None=None) -> Tensor:
    """The inverse tangent."""

@overload
def atan(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def atan_inplace(x: Tensor, *, name: str | None=None) -> Tensor:
    """As Atan, but it changes its input for certain or, as a view, aliases it."""

@overload
def atan_inplace(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def atanh(x: Tensor, *, name: str | None=None) -> Tensor:
    """The inverse hyperbolic tangent."""

@overload
def atanh(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def atanh_inplace(x: Tensor, *, name: str | None=None) -> Tensor:
    """As Atanh, but it changes its input for certain or, as a view, aliases it."""

@overload
def atanh_inplace(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def attention(q: Tensor, k: _Operand, v: _Operand, attn_mask: _Operand | None=None, past_key: _Operand | None=None, past_value: _Operand | None=None, nonpad_kv_seqlen: _Operand | None=None, *, is_causal: bool | int=False, kv_num_heads: int | None=None, left_window_size: int=-1, q_num_heads: int | None=None, qk_matmul_output_mode: int=0, right_window_size: int=-1, scale: float | None=None, softcap: float=0.0, softmax_precision: _DType | None=None, name: str | None=None) -> Tensor:
    """Scaled dot-product attention, over `[batch, heads, length, size]` or `[batch, length, heads * size]`.

It returns the result, the keys and the values with their past before them, and the scores at the stage
that `qk_matmul_output_mode` chooses: 0 at first, 1 once capped, 2 once masked, 3 after the softmax.
A query that is masked from every key gives zeros. A mask of `bool`s, `is_causal`, the windows and
`nonpad_kv_seqlen` select, so a key and a value that they hide from every query may hold anything, even NaN."""

@overload
def attention(q: _Operand, k: _Operand, v: _Operand, attn_mask: _Operand | None=None, past_key: _Operand | None=None, past_value: _Operand | None=None, nonpad_kv_seqlen: _Operand | None=None, *, is_causal: bool | int=False, kv_num_heads: int | None=None, left_window_size: int=-1, q_num_heads: int | None=None, qk_matmul_output_mode: int=0, right_window_size: int=-1, scale: float | None=None, softcap: float=0.0, softmax_precision: _DType | None=None, outputs: int | None=None, name: str | None=None) -> Any:
    ...

@overload
def average_pool(x: Tensor, *, auto_pad: Literal['NOTSET', 'SAME_UPPER', 'SAME_LOWER', 'VALID']='NOTSET', ceil_mode: bool | int=False, count_include_pad: bool | int=False, dilations: Sequence[int] | None=None, kernel_shape: Sequence[int], pads: Sequence[int] | None=None, strides: Sequence[int] | None=None, name: str | None=None) -> Tensor:
    """The mean of each window of `[batch, channels, ..]`.

Under `ceil_mode`, the last window may reach beyond the padding. `count_include_pad` leaves those taps
out, as PyTorch and onnxruntime do. It counts them in a dilated window, which PyTorch does not have,
as ONNX's reference does."""

@overload
def average_pool(x: _Operand, *, auto_pad: Literal['NOTSET', 'SAME_UPPER', 'SAME_LOWER', 'VALID']='NOTSET', ceil_mode: bool | int=False, count_include_pad: bool | int=False, dilations: Sequence[int] | None=None, kernel_shape: Sequence[int], pads: Sequence[int] | None=None, strides: Sequence[int] | None=None, name: str | None=None) -> Any:
    ...

@overload
def batch_normalization(x: Tensor, scale: _Operand, b: _Operand, input_mean: _Operand, input_var: _Operand, *, epsilon: float=1e-05, momentum: float=0.9, training_mode: bool | int=False, name: str | None=None) -> Tensor:
    """Normalises each channel of `[batch, channels, ..]` by the given statistics, then scales and shifts it.

In training it uses the batch's own statistics, and can also return the given ones moved towards those."""

@overload
def batch_normalization(x: _Operand, scale: _Operand, b: _Operand, input_mean: _Operand, input_var: _Operand, *, epsilon: float=1e-05, momentum: float=0.9, training_mode: bool | int=False, outputs: int | None=None, name: str | None=None) -> Any:
    ...

@overload
def bernoulli(probability: Tensor, *, dtype: _DType | None=None, seed: float | None=None, name: str | None=None) -> Tensor:
    """One with each `probability`, and otherwise zero, in its type unless `dtype` is given."""

@overload
def bernoulli(probability: _Operand, *, dtype: _DType | None=None, seed: float | None=None, name: str | None=None) -> Any:
    ...

@overload
def bias_gelu(a: Tensor, b: _Operand, *, name: str | None=None) -> Tensor:
    """`Gelu` of `a + b`."""

@overload
def bias_gelu(a: _Operand, b: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def binarizer(x: Tensor, *, threshold: float=0.0, name: str | None=None) -> Tensor:
    """One where `x` is above a threshold, and zero elsewhere."""

@overload
def binarizer(x: _Operand, *, threshold: float=0.0, name: str | None=None) -> Any:
    ...

@overload
def binarizer_inplace(x: Tensor, *, threshold: float=0.0, name: str | None=None) -> Tensor:
    """As Binarizer, but it changes its input for certain or, as a view, aliases it."""

@overload
def binarizer_inplace(x: _Operand, *, threshold: float=0.0, name: str | None=None) -> Any:
    ...

@overload
def bit_cast(x: Tensor, *, to: _DType, name: str | None=None) -> Tensor:
    """The same bits as another type of the same width. As a `bool`, any byte but zero is true."""

@overload
def bit_cast(x: _Operand, *, to: _DType, name: str | None=None) -> Any:
    ...

@overload
def bit_shift(x: Tensor, count: _Operand, *, direction: Literal['LEFT', 'RIGHT'], name: str | None=None) -> Tensor:
    """Shifts `x` by `count` bits. A count that is negative, or the type's width or more, shifts every bit out."""

@overload
def bit_shift(x: _Operand, count: _Operand, *, direction: Literal['LEFT', 'RIGHT'], name: str | None=None) -> Any:
    ...

@overload
def bit_shift_inplace(x: Tensor, count: _Operand, *, direction: Literal['LEFT', 'RIGHT'], name: str | None=None) -> Tensor:
    """As BitShift, but it changes its input for certain or, as a view, aliases it."""

@overload
def bit_shift_inplace(x: _Operand, count: _Operand, *, direction: Literal['LEFT', 'RIGHT'], name: str | None=None) -> Any:
    ...

@overload
def bitwise_and(a: Tensor, b: _Operand, *, name: str | None=None) -> Tensor:
    """The bits that are set in both."""

@overload
def bitwise_and(a: _Operand, b: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def bitwise_and_inplace(a: Tensor, b: _Operand, *, name: str | None=None) -> Tensor:
    """As BitwiseAnd, but it changes its input for certain or, as a view, aliases it."""

@overload
def bitwise_and_inplace(a: _Operand, b: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def bitwise_not(x: Tensor, *, name: str | None=None) -> Tensor:
    """Flips every bit."""

@overload
def bitwise_not(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def bitwise_not_inplace(x: Tensor, *, name: str | None=None) -> Tensor:
    """As BitwiseNot, but it changes its input for certain or, as a view, aliases it."""

@overload
def bitwise_not_inplace(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def bitwise_or(a: Tensor, b: _Operand, *, name: str | None=None) -> Tensor:
    """The bits that are set in either."""

@overload
def bitwise_or(a: _Operand, b: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def bitwise_or_inplace(a: Tensor, b: _Operand, *, name: str | None=None) -> Tensor:
    """As BitwiseOr, but it changes its input for certain or, as a view, aliases it."""

@overload
def bitwise_or_inplace(a: _Operand, b: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def bitwise_xor(a: Tensor, b: _Operand, *, name: str | None=None) -> Tensor:
    """The bits that are set in exactly one."""

@overload
def bitwise_xor(a: _Operand, b: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def bitwise_xor_inplace(a: Tensor, b: _Operand, *, name: str | None=None) -> Tensor:
    """As BitwiseXor, but it changes its input for certain or, as a view, aliases it."""

@overload
def bitwise_xor_inplace(a: _Operand, b: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def blackman_window(size: Tensor, *, periodic: bool | int=True, output_datatype: _DType=..., name: str | None=None) -> Tensor:
    """The window `0.42 - 0.5 cos(t) + 0.08 cos(2t)`, as `t` makes one turn."""

@overload
def blackman_window(size: _Operand, *, periodic: bool | int=True, output_datatype: _DType=..., name: str | None=None) -> Any:
    ...

def call(arguments: Sequence[_Operand], *, callee: Graph, modified_inputs: Sequence[int]=(), outputs: int, name: str | None=None) -> Any:
    """Runs a subgraph. The arguments are its inputs, followed by the values that it captured."""

@overload
def cast(x: Tensor, *, to: _DType, saturate: bool | int=True, round_mode: Literal['up', 'down', 'nearest']='up', name: str | None=None) -> Tensor:
    """Converts to another type, rounding once. Integers wrap; a float becomes an integer by truncation.

A float beyond an integer type's range gives the nearest limit, or zero in the 2-bit and 4-bit types.
`saturate` keeps a value too large for an 8-bit float finite. `round_mode` applies only to `F8E8M0`."""

@overload
def cast(x: _Operand, *, to: _DType, saturate: bool | int=True, round_mode: Literal['up', 'down', 'nearest']='up', name: str | None=None) -> Any:
    ...

@overload
def cast_like(x: Tensor, like: _Operand, *, saturate: bool | int=True, round_mode: Literal['up', 'down', 'nearest']='up', name: str | None=None) -> Tensor:
    """`Cast` to the type of `like`, whose values are not read."""

@overload
def cast_like(x: _Operand, like: _Operand, *, saturate: bool | int=True, round_mode: Literal['up', 'down', 'nearest']='up', name: str | None=None) -> Any:
    ...

@overload
def cast_map(map: Tensor, *, cast_to: Literal['TO_FLOAT', 'TO_STRING', 'TO_INT64']='TO_FLOAT', map_form: Literal['DENSE', 'SPARSE']='DENSE', max_map: int=1, name: str | None=None) -> Tensor:
    """The values of a map with integer keys, as a row."""

@overload
def cast_map(map: _Operand, *, cast_to: Literal['TO_FLOAT', 'TO_STRING', 'TO_INT64']='TO_FLOAT', map_form: Literal['DENSE', 'SPARSE']='DENSE', max_map: int=1, name: str | None=None) -> Any:
    ...

@overload
def cast_then_pow2_scale(x: Tensor, log2_scale: _Operand, *, to: _DType, name: str | None=None) -> Tensor:
    """Widens an 8-bit float and multiplies it by 2 to the power `log2_scale`, which is from -32 to 31."""

@overload
def cast_then_pow2_scale(x: _Operand, log2_scale: _Operand, *, to: _DType, name: str | None=None) -> Any:
    ...

@overload
def category_mapper(x: Tensor, *, cats_int64s: Sequence[int], cats_strings: Sequence[str], default_int64: int=-1, default_string: str='_Unused', name: str | None=None) -> Tensor:
    """Turns strings into the integers that are listed beside them, or integers into strings."""

@overload
def category_mapper(x: _Operand, *, cats_int64s: Sequence[int], cats_strings: Sequence[str], default_int64: int=-1, default_string: str='_Unused', name: str | None=None) -> Any:
    ...

@overload
def causal_conv_with_state(input: Tensor, weight: _Operand, bias: _Operand | None=None, past_state: _Operand | None=None, *, activation: Literal['none', 'silu', 'swish']='none', dilation: int=1, name: str | None=None) -> tuple[Tensor, Tensor]:
    """Convolves each channel of a sequence with its own past, and returns the history that the next call needs."""

@overload
def causal_conv_with_state(input: _Operand, weight: _Operand, bias: _Operand | None=None, past_state: _Operand | None=None, *, activation: Literal['none', 'silu', 'swish']='none', dilation: int=1, name: str | None=None) -> Any:
    ...

@overload
def ceil(x: Tensor, *, name: str | None=None) -> Tensor:
    """Rounds up to an integer."""

@overload
def ceil(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def ceil_inplace(x: Tensor, *, name: str | None=None) -> Tensor:
    """As Ceil, but it changes its input for certain or, as a view, aliases it."""

@overload
def ceil_inplace(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def celu(x: Tensor, *, alpha: float=1.0, name: str | None=None) -> Tensor:
    """`alpha * (exp(x / alpha) - 1)` where `x` is negative, and `x` elsewhere."""

@overload
def celu(x: _Operand, *, alpha: float=1.0, name: str | None=None) -> Any:
    ...

@overload
def celu_inplace(x: Tensor, *, alpha: float=1.0, name: str | None=None) -> Tensor:
    """As Celu, but it changes its input for certain or, as a view, aliases it."""

@overload
def celu_inplace(x: _Operand, *, alpha: float=1.0, name: str | None=None) -> Any:
    ...

@overload
def center_crop_pad(x: Tensor, shape: _Operand, *, axes: Sequence[int] | None=None, name: str | None=None) -> Tensor:
    """Crops each of `axes` to a given size, or pads it with zeros, keeping the data in the middle."""

@overload
def center_crop_pad(x: _Operand, shape: _Operand, *, axes: Sequence[int] | None=None, name: str | None=None) -> Any:
    ...

@overload
def clip(x: Tensor, min: _Operand | None=None, max: _Operand | None=None, *, name: str | None=None) -> Tensor:
    """Raises `x` to `min`, then lowers it to `max`."""

@overload
def clip(x: _Operand, min: _Operand | None=None, max: _Operand | None=None, *, name: str | None=None) -> Any:
    ...

@overload
def clip_inplace(x: Tensor, min: _Operand | None=None, max: _Operand | None=None, *, name: str | None=None) -> Tensor:
    """As Clip, but it changes its input for certain or, as a view, aliases it."""

@overload
def clip_inplace(x: _Operand, min: _Operand | None=None, max: _Operand | None=None, *, name: str | None=None) -> Any:
    ...

@overload
def col2im(x: Tensor, image_shape: _Operand, block_shape: _Operand, *, dilations: Sequence[int] | None=None, pads: Sequence[int] | None=None, strides: Sequence[int] | None=None, name: str | None=None) -> Tensor:
    """Adds each column to the block of an image that it stands for, as a window slides over that image."""

@overload
def col2im(x: _Operand, image_shape: _Operand, block_shape: _Operand, *, dilations: Sequence[int] | None=None, pads: Sequence[int] | None=None, strides: Sequence[int] | None=None, name: str | None=None) -> Any:
    ...

@overload
def compress(x: Tensor, condition: _Operand, *, axis: int | None=None, name: str | None=None) -> Tensor:
    """The slices along an axis where a condition holds; without an axis, the elements."""

@overload
def compress(x: _Operand, condition: _Operand, *, axis: int | None=None, name: str | None=None) -> Any:
    ...

@overload
def concat(parts: Sequence[Tensor], *, axis: int, name: str | None=None) -> Tensor:
    """Joins tensors end to end along an axis. A part of length 0 along it may have any size on the other axes."""

@overload
def concat(parts: Sequence[_Operand], *, axis: int, name: str | None=None) -> Any:
    ...

@overload
def concat_from_sequence(sequence: Tensor, *, axis: int, new_axis: bool | int=False, name: str | None=None) -> Tensor:
    """Joins the tensors of a sequence along an axis."""

@overload
def concat_from_sequence(sequence: _Operand, *, axis: int, new_axis: bool | int=False, name: str | None=None) -> Any:
    ...

def constant(*, value: npt.ArrayLike | None=None, sparse_value: npt.ArrayLike | None=None, value_float: float | None=None, value_floats: Sequence[float] | None=None, value_int: int | None=None, value_ints: Sequence[int] | None=None, value_string: str | None=None, value_strings: Sequence[str] | None=None, name: str | None=None) -> Any:
    """The tensor that its one attribute gives."""

@overload
def constant_of_shape(shape: Tensor, *, value: npt.ArrayLike | None=None, name: str | None=None) -> Tensor:
    """A tensor of a given shape, full of one value: by default an `f32` zero."""

@overload
def constant_of_shape(shape: _Operand, *, value: npt.ArrayLike | None=None, name: str | None=None) -> Any:
    ...

@overload
def conv(x: Tensor, w: _Operand, b: _Operand | None=None, *, auto_pad: Literal['NOTSET', 'SAME_UPPER', 'SAME_LOWER', 'VALID']='NOTSET', dilations: Sequence[int] | None=None, group: int=1, kernel_shape: Sequence[int] | None=None, pads: Sequence[int] | None=None, strides: Sequence[int] | None=None, name: str | None=None) -> Tensor:
    """Slides the filters `w` over `[batch, channels, ..]`, and adds a bias for each filter."""

@overload
def conv(x: _Operand, w: _Operand, b: _Operand | None=None, *, auto_pad: Literal['NOTSET', 'SAME_UPPER', 'SAME_LOWER', 'VALID']='NOTSET', dilations: Sequence[int] | None=None, group: int=1, kernel_shape: Sequence[int] | None=None, pads: Sequence[int] | None=None, strides: Sequence[int] | None=None, name: str | None=None) -> Any:
    ...

@overload
def conv_integer(x: Tensor, w: _Operand, x_zero_point: _Operand | None=None, w_zero_point: _Operand | None=None, *, auto_pad: Literal['NOTSET', 'SAME_UPPER', 'SAME_LOWER', 'VALID']='NOTSET', dilations: Sequence[int] | None=None, group: int=1, kernel_shape: Sequence[int] | None=None, pads: Sequence[int] | None=None, strides: Sequence[int] | None=None, name: str | None=None) -> Tensor:
    """The exact convolution of bytes less their zero points, of which `w` can have one for each filter."""

@overload
def conv_integer(x: _Operand, w: _Operand, x_zero_point: _Operand | None=None, w_zero_point: _Operand | None=None, *, auto_pad: Literal['NOTSET', 'SAME_UPPER', 'SAME_LOWER', 'VALID']='NOTSET', dilations: Sequence[int] | None=None, group: int=1, kernel_shape: Sequence[int] | None=None, pads: Sequence[int] | None=None, strides: Sequence[int] | None=None, name: str | None=None) -> Any:
    ...

@overload
def conv_pow2_scaled(x: Tensor, w: _Operand, log2_scale: _Operand, *, auto_pad: Literal['NOTSET', 'SAME_UPPER', 'SAME_LOWER', 'VALID']='NOTSET', dilations: Sequence[int] | None=None, group: int=1, kernel_shape: Sequence[int] | None=None, pads: Sequence[int] | None=None, strides: Sequence[int] | None=None, name: str | None=None) -> Tensor:
    """The convolution of 8-bit floats, times 2 to the power `log2_scale`, which is from -32 to 31."""

@overload
def conv_pow2_scaled(x: _Operand, w: _Operand, log2_scale: _Operand, *, auto_pad: Literal['NOTSET', 'SAME_UPPER', 'SAME_LOWER', 'VALID']='NOTSET', dilations: Sequence[int] | None=None, group: int=1, kernel_shape: Sequence[int] | None=None, pads: Sequence[int] | None=None, strides: Sequence[int] | None=None, name: str | None=None) -> Any:
    ...

@overload
def conv_transpose(x: Tensor, w: _Operand, b: _Operand | None=None, *, auto_pad: Literal['NOTSET', 'SAME_UPPER', 'SAME_LOWER', 'VALID']='NOTSET', dilations: Sequence[int] | None=None, group: int=1, kernel_shape: Sequence[int] | None=None, output_padding: Sequence[int] | None=None, output_shape: Sequence[int] | None=None, pads: Sequence[int] | None=None, strides: Sequence[int] | None=None, name: str | None=None) -> Tensor:
    """The transpose of a convolution: each input pixel adds the filters, times its value, to the output."""

@overload
def conv_transpose(x: _Operand, w: _Operand, b: _Operand | None=None, *, auto_pad: Literal['NOTSET', 'SAME_UPPER', 'SAME_LOWER', 'VALID']='NOTSET', dilations: Sequence[int] | None=None, group: int=1, kernel_shape: Sequence[int] | None=None, output_padding: Sequence[int] | None=None, output_shape: Sequence[int] | None=None, pads: Sequence[int] | None=None, strides: Sequence[int] | None=None, name: str | None=None) -> Any:
    ...

@overload
def cos(x: Tensor, *, name: str | None=None) -> Tensor:
    """The cosine."""

@overload
def cos(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def cos_inplace(x: Tensor, *, name: str | None=None) -> Tensor:
    """As Cos, but it changes its input for certain or, as a view, aliases it."""

@overload
def cos_inplace(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def cosh(x: Tensor, *, name: str | None=None) -> Tensor:
    """The hyperbolic cosine."""

@overload
def cosh(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def cosh_inplace(x: Tensor, *, name: str | None=None) -> Tensor:
    """As Cosh, but it changes its input for certain or, as a view, aliases it."""

@overload
def cosh_inplace(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def crop(x: Tensor, *, border: Sequence[int], scale: Sequence[int]=(), name: str | None=None) -> Tensor:
    """Cuts a rectangle out of each image of a batch."""

@overload
def crop(x: _Operand, *, border: Sequence[int], scale: Sequence[int]=(), name: str | None=None) -> Any:
    ...

@overload
def cum_prod(x: Tensor, axis: _Operand, *, exclusive: bool | int=False, reverse: bool | int=False, name: str | None=None) -> Tensor:
    """The running product along an axis, with the attributes of `CumSum`."""

@overload
def cum_prod(x: _Operand, axis: _Operand, *, exclusive: bool | int=False, reverse: bool | int=False, name: str | None=None) -> Any:
    ...

@overload
def cum_prod_inplace(x: Tensor, axis: _Operand, *, exclusive: bool | int=False, reverse: bool | int=False, name: str | None=None) -> Tensor:
    """As CumProd, but it changes its input for certain or, as a view, aliases it."""

@overload
def cum_prod_inplace(x: _Operand, axis: _Operand, *, exclusive: bool | int=False, reverse: bool | int=False, name: str | None=None) -> Any:
    ...

@overload
def cum_sum(x: Tensor, axis: _Operand, *, exclusive: bool | int=False, reverse: bool | int=False, name: str | None=None) -> Tensor:
    """The running sum along an axis. `exclusive` leaves each element out of its own sum; `reverse` starts at the end."""

@overload
def cum_sum(x: _Operand, axis: _Operand, *, exclusive: bool | int=False, reverse: bool | int=False, name: str | None=None) -> Any:
    ...

@overload
def cum_sum_inplace(x: Tensor, axis: _Operand, *, exclusive: bool | int=False, reverse: bool | int=False, name: str | None=None) -> Tensor:
    """As CumSum, but it changes its input for certain or, as a view, aliases it."""

@overload
def cum_sum_inplace(x: _Operand, axis: _Operand, *, exclusive: bool | int=False, reverse: bool | int=False, name: str | None=None) -> Any:
    ...

@overload
def deform_conv(x: Tensor, w: _Operand, offset: _Operand, b: _Operand | None=None, mask: _Operand | None=None, *, dilations: Sequence[int] | None=None, group: int=1, kernel_shape: Sequence[int] | None=None, offset_group: int=1, pads: Sequence[int] | None=None, strides: Sequence[int] | None=None, name: str | None=None) -> Tensor:
    """A convolution in which each tap, at each position, is moved by `offset` and weighted by `mask`.
Values between pixels are interpolated linearly."""

@overload
def deform_conv(x: _Operand, w: _Operand, offset: _Operand, b: _Operand | None=None, mask: _Operand | None=None, *, dilations: Sequence[int] | None=None, group: int=1, kernel_shape: Sequence[int] | None=None, offset_group: int=1, pads: Sequence[int] | None=None, strides: Sequence[int] | None=None, name: str | None=None) -> Any:
    ...

@overload
def depth_to_space(x: Tensor, *, blocksize: int, mode: Literal['DCR', 'CRD']='DCR', name: str | None=None) -> Tensor:
    """Spreads groups of channels over square blocks of a larger image."""

@overload
def depth_to_space(x: _Operand, *, blocksize: int, mode: Literal['DCR', 'CRD']='DCR', name: str | None=None) -> Any:
    ...

@overload
def dequantize_linear(x: Tensor, scale: _Operand, zero_point: _Operand | None=None, *, axis: int=1, block_size: int=0, output_dtype: _DType=..., name: str | None=None) -> Tensor:
    """`(x - zero_point) * scale`, as `output_dtype` or else as the type of `scale`."""

@overload
def dequantize_linear(x: _Operand, scale: _Operand, zero_point: _Operand | None=None, *, axis: int=1, block_size: int=0, output_dtype: _DType=..., name: str | None=None) -> Any:
    ...

@overload
def dequantize_packed(x: Tensor, *, format: Literal['gguf:q1_0', 'gguf:q2_0', 'gguf:q4_0', 'gguf:q4_1', 'gguf:q5_0', 'gguf:q5_1', 'gguf:q8_0', 'gguf:q8_1', 'gguf:q2_k', 'gguf:q3_k', 'gguf:q4_k', 'gguf:q5_k', 'gguf:q6_k', 'gguf:q8_k', 'gguf:iq4_nl', 'gguf:iq4_xs', 'gguf:tq1_0', 'gguf:tq2_0', 'gguf:mxfp4', 'gguf:nvfp4'], shape: Sequence[int], output_dtype: _DType=..., name: str | None=None) -> Tensor:
    """Decodes the bytes of a block-quantised tensor, whose last axis is a whole number of blocks."""

@overload
def dequantize_packed(x: _Operand, *, format: Literal['gguf:q1_0', 'gguf:q2_0', 'gguf:q4_0', 'gguf:q4_1', 'gguf:q5_0', 'gguf:q5_1', 'gguf:q8_0', 'gguf:q8_1', 'gguf:q2_k', 'gguf:q3_k', 'gguf:q4_k', 'gguf:q5_k', 'gguf:q6_k', 'gguf:q8_k', 'gguf:iq4_nl', 'gguf:iq4_xs', 'gguf:tq1_0', 'gguf:tq2_0', 'gguf:mxfp4', 'gguf:nvfp4'], shape: Sequence[int], output_dtype: _DType=..., name: str | None=None) -> Any:
    ...

@overload
def det(x: Tensor, *, name: str | None=None) -> Tensor:
    """The determinant of each square matrix, computed in `f64`."""

@overload
def det(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def dft(x: Tensor, dft_length: _Operand | None=None, axis: _Operand | None=None, *, inverse: bool | int=False, onesided: bool | int=False, name: str | None=None) -> Tensor:
    """The discrete Fourier transform along an axis, or its inverse."""

@overload
def dft(x: _Operand, dft_length: _Operand | None=None, axis: _Operand | None=None, *, inverse: bool | int=False, onesided: bool | int=False, name: str | None=None) -> Any:
    ...

@overload
def dict_vectorizer(map: Tensor, *, int64_vocabulary: Sequence[int] | None=None, string_vocabulary: Sequence[str] | None=None, name: str | None=None) -> Tensor:
    """A row that has each value of a map at its key's position in a vocabulary, and zeros or empty strings elsewhere."""

@overload
def dict_vectorizer(map: _Operand, *, int64_vocabulary: Sequence[int] | None=None, string_vocabulary: Sequence[str] | None=None, name: str | None=None) -> Any:
    ...

@overload
def div(a: Tensor, b: _Operand, *, name: str | None=None) -> Tensor:
    """`a / b`. Integers round towards zero, and give zero when `b` is zero."""

@overload
def div(a: _Operand, b: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def div_inplace(a: Tensor, b: _Operand, *, name: str | None=None) -> Tensor:
    """As Div, but it changes its input for certain or, as a view, aliases it."""

@overload
def div_inplace(a: _Operand, b: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def dropout(x: Tensor, ratio: _Operand | None=None, training_mode: _Operand | None=None, *, seed: int | None=None, name: str | None=None) -> Tensor:
    """In training, zeroes each element with probability `ratio` (0.5 if absent) and scales up the rest to
keep the mean; otherwise it is `x`. The second output is true where an element was kept."""

@overload
def dropout(x: _Operand, ratio: _Operand | None=None, training_mode: _Operand | None=None, *, seed: int | None=None, outputs: int | None=None, name: str | None=None) -> Any:
    ...

@overload
def duplicate(x: Tensor, *, name: str | None=None) -> Tensor:
    """A copy in memory of its own, which later changes to the original do not reach."""

@overload
def duplicate(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def dynamic_quantize_linear(x: Tensor, *, name: str | None=None) -> tuple[Tensor, Tensor, Tensor]:
    """Quantises to `u8`, with the scale and zero point that just cover the data and zero."""

@overload
def dynamic_quantize_linear(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def dynamic_quantize_matmul(a: Tensor, b: _Operand, b_scale: _Operand, b_zero_point: _Operand | None=None, bias: _Operand | None=None, *, name: str | None=None) -> Tensor:
    """`MatMulIntegerToFloat`, of what `DynamicQuantizeLinear` makes of `a`."""

@overload
def dynamic_quantize_matmul(a: _Operand, b: _Operand, b_scale: _Operand, b_zero_point: _Operand | None=None, bias: _Operand | None=None, *, name: str | None=None) -> Any:
    ...

@overload
def dynamic_slice(x: Tensor, starts: _Operand, ends: _Operand, axes: _Operand | None=None, *, name: str | None=None) -> Tensor:
    """`Slice` with its bounds as inputs, from before `Slice` had them."""

@overload
def dynamic_slice(x: _Operand, starts: _Operand, ends: _Operand, axes: _Operand | None=None, *, name: str | None=None) -> Any:
    ...

@overload
def einsum(operands: Sequence[Tensor], *, equation: str, name: str | None=None) -> Tensor:
    """Multiplies its inputs and sums over the axes that the output lacks, as an equation like `ij,jk->ik` says.

A letter repeated within a term takes a diagonal, and `...` stands for any axes, which broadcast. Without
`->`, the output has those axes and then the letters that occur once, in ASCII order. The inputs are
combined from left to right."""

@overload
def einsum(operands: Sequence[_Operand], *, equation: str, name: str | None=None) -> Any:
    ...

@overload
def elu(x: Tensor, *, alpha: float=1.0, name: str | None=None) -> Tensor:
    """`alpha * (exp(x) - 1)` where `x` is negative, and `x` elsewhere."""

@overload
def elu(x: _Operand, *, alpha: float=1.0, name: str | None=None) -> Any:
    ...

@overload
def elu_inplace(x: Tensor, *, alpha: float=1.0, name: str | None=None) -> Tensor:
    """As Elu, but it changes its input for certain or, as a view, aliases it."""

@overload
def elu_inplace(x: _Operand, *, alpha: float=1.0, name: str | None=None) -> Any:
    ...

@overload
def embed_layer_normalization(input_ids: Tensor, segment_ids: _Operand | None, word_embedding: _Operand, position_embedding: _Operand, segment_embedding: _Operand | None, gamma: _Operand, beta: _Operand, mask: _Operand | None=None, position_ids: _Operand | None=None, *, epsilon: float=1e-12, mask_index_type: int=1, name: str | None=None) -> Tensor:
    """The sum of each token's embeddings, normalised; the number of ones in each item's `mask`; and that sum."""

@overload
def embed_layer_normalization(input_ids: _Operand, segment_ids: _Operand | None, word_embedding: _Operand, position_embedding: _Operand, segment_embedding: _Operand | None, gamma: _Operand, beta: _Operand, mask: _Operand | None=None, position_ids: _Operand | None=None, *, epsilon: float=1e-12, mask_index_type: int=1, outputs: int | None=None, name: str | None=None) -> Any:
    ...

@overload
def equal(a: Tensor, b: _Operand, *, name: str | None=None) -> Tensor:
    """`a == b`."""

@overload
def equal(a: _Operand, b: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def erf(x: Tensor, *, name: str | None=None) -> Tensor:
    """The error function."""

@overload
def erf(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def erf_inplace(x: Tensor, *, name: str | None=None) -> Tensor:
    """As Erf, but it changes its input for certain or, as a view, aliases it."""

@overload
def erf_inplace(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def exp(x: Tensor, *, name: str | None=None) -> Tensor:
    """e to the power `x`."""

@overload
def exp(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def exp_inplace(x: Tensor, *, name: str | None=None) -> Tensor:
    """As Exp, but it changes its input for certain or, as a view, aliases it."""

@overload
def exp_inplace(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def expand(x: Tensor, shape: _Operand, *, name: str | None=None) -> Tensor:
    """Broadcasts a tensor against a shape."""

@overload
def expand(x: _Operand, shape: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def expand_inplace(x: Tensor, shape: _Operand, *, name: str | None=None) -> Tensor:
    """As Expand, but it changes its input for certain or, as a view, aliases it."""

@overload
def expand_inplace(x: _Operand, shape: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def expm1(x: Tensor, *, name: str | None=None) -> Tensor:
    """`exp(x) - 1`, accurate near zero."""

@overload
def expm1(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def expm1_inplace(x: Tensor, *, name: str | None=None) -> Tensor:
    """As Expm1, but it changes its input for certain or, as a view, aliases it."""

@overload
def expm1_inplace(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def eye_like(x: Tensor, *, dtype: _DType | None=None, k: int=0, name: str | None=None) -> Tensor:
    """A matrix of its input's shape, with ones on diagonal `k` and zeros elsewhere."""

@overload
def eye_like(x: _Operand, *, dtype: _DType | None=None, k: int=0, name: str | None=None) -> Any:
    ...

@overload
def fast_gelu(x: Tensor, bias: _Operand | None=None, *, name: str | None=None) -> Tensor:
    """`Gelu` of `x + bias`, by its approximation through `tanh`."""

@overload
def fast_gelu(x: _Operand, bias: _Operand | None=None, *, name: str | None=None) -> Any:
    ...

@overload
def feature_vectorizer(inputs: Sequence[Tensor], *, inputdimensions: Sequence[int], name: str | None=None) -> Tensor:
    """The rows of the inputs, side by side. Each input is cut, or padded with zeros, to its length in `inputdimensions`."""

@overload
def feature_vectorizer(inputs: Sequence[_Operand], *, inputdimensions: Sequence[int], name: str | None=None) -> Any:
    ...

@overload
def flatten(x: Tensor, *, axis: int=1, name: str | None=None) -> Tensor:
    """A matrix, whose rows are the axes before `axis` and whose columns are the others."""

@overload
def flatten(x: _Operand, *, axis: int=1, name: str | None=None) -> Any:
    ...

@overload
def flatten_inplace(x: Tensor, *, axis: int=1, name: str | None=None) -> Tensor:
    """As Flatten, but it changes its input for certain or, as a view, aliases it."""

@overload
def flatten_inplace(x: _Operand, *, axis: int=1, name: str | None=None) -> Any:
    ...

@overload
def flex_attention(q: Tensor, k: _Operand, v: Sequence[_Operand], *, score_mod: Graph | None=None, prob_mod: Graph | None=None, scale: float | None=None, softmax_precision: _DType | None=None, name: str | None=None) -> Tensor:
    """Scaled dot-product attention over `[batch, heads, length, size]`, in which `score_mod` maps all the
scores before the softmax and `prob_mod` all the weights after it."""

@overload
def flex_attention(q: _Operand, k: _Operand, v: Sequence[_Operand], *, score_mod: Graph | None=None, prob_mod: Graph | None=None, scale: float | None=None, softmax_precision: _DType | None=None, name: str | None=None) -> Any:
    ...

@overload
def floor(x: Tensor, *, name: str | None=None) -> Tensor:
    """Rounds down to an integer."""

@overload
def floor(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def floor_inplace(x: Tensor, *, name: str | None=None) -> Tensor:
    """As Floor, but it changes its input for certain or, as a view, aliases it."""

@overload
def floor_inplace(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def fused_matmul(a: Tensor, b: _Operand, *, alpha: float=1.0, trans_a: bool | int=False, trans_b: bool | int=False, trans_batch_a: bool | int=False, trans_batch_b: bool | int=False, name: str | None=None) -> Tensor:
    """`alpha` times the `MatMul` of two tensors. `transBatch` first moves a tensor's first axis to be its last but one, and
`trans` then swaps its last two."""

@overload
def fused_matmul(a: _Operand, b: _Operand, *, alpha: float=1.0, trans_a: bool | int=False, trans_b: bool | int=False, trans_batch_a: bool | int=False, trans_batch_b: bool | int=False, name: str | None=None) -> Any:
    ...

@overload
def gather(data: Tensor, indices: _Operand, *, axis: int=0, name: str | None=None) -> Tensor:
    """The slices of `data` along an axis at the given indices, whose axes replace that one.

A negative index counts from the end. Only the slices that are named are read."""

@overload
def gather(data: _Operand, indices: _Operand, *, axis: int=0, name: str | None=None) -> Any:
    ...

@overload
def gather_block_quantized(data: Tensor, indices: _Operand, scales: _Operand, zero_points: _Operand | None=None, *, bits: int=4, block_size: int=128, gather_axis: int=0, quantize_axis: int=1, name: str | None=None) -> Tensor:
    """`Gather` from a tensor that is quantised in blocks along `quantize_axis`.

If `data` is `u8`, its last axis packs codes of `bits` bits, lowest first, as that of `zero_points` does, and with none,
a zero point is half the number of codes. For any other type it is zero."""

@overload
def gather_block_quantized(data: _Operand, indices: _Operand, scales: _Operand, zero_points: _Operand | None=None, *, bits: int=4, block_size: int=128, gather_axis: int=0, quantize_axis: int=1, name: str | None=None) -> Any:
    ...

@overload
def gather_elements(data: Tensor, indices: _Operand, *, axis: int=0, name: str | None=None) -> Tensor:
    """For each index, the element of `data` at the index's own position, but with its value on `axis`."""

@overload
def gather_elements(data: _Operand, indices: _Operand, *, axis: int=0, name: str | None=None) -> Any:
    ...

@overload
def gather_nd(data: Tensor, indices: _Operand, *, batch_dims: int=0, name: str | None=None) -> Tensor:
    """The slices of `data` that the tuples on the last axis of `indices` name."""

@overload
def gather_nd(data: _Operand, indices: _Operand, *, batch_dims: int=0, name: str | None=None) -> Any:
    ...

@overload
def geglu(a: Tensor, b: _Operand, *, approximate: Literal['none', 'tanh']='none', name: str | None=None) -> Tensor:
    """`Gelu(a) * b`."""

@overload
def geglu(a: _Operand, b: _Operand, *, approximate: Literal['none', 'tanh']='none', name: str | None=None) -> Any:
    ...

@overload
def gelu(x: Tensor, *, approximate: Literal['none', 'tanh']='none', name: str | None=None) -> Tensor:
    """`x` times the probability that a standard normal variable is below it."""

@overload
def gelu(x: _Operand, *, approximate: Literal['none', 'tanh']='none', name: str | None=None) -> Any:
    ...

@overload
def gelu_inplace(x: Tensor, *, approximate: Literal['none', 'tanh']='none', name: str | None=None) -> Tensor:
    """As Gelu, but it changes its input for certain or, as a view, aliases it."""

@overload
def gelu_inplace(x: _Operand, *, approximate: Literal['none', 'tanh']='none', name: str | None=None) -> Any:
    ...

@overload
def gemm(a: Tensor, b: _Operand, c: _Operand | None=None, *, alpha: float=1.0, beta: float=1.0, trans_a: bool | int=False, trans_b: bool | int=False, name: str | None=None) -> Tensor:
    """`alpha * a * b + beta * c`, where `b` is a matrix and either factor may first be transposed."""

@overload
def gemm(a: _Operand, b: _Operand, c: _Operand | None=None, *, alpha: float=1.0, beta: float=1.0, trans_a: bool | int=False, trans_b: bool | int=False, name: str | None=None) -> Any:
    ...

@overload
def global_average_pool(x: Tensor, *, name: str | None=None) -> Tensor:
    """The mean of each channel of `[batch, channels, ..]`. The spatial axes remain, with length 1."""

@overload
def global_average_pool(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def global_lp_pool(x: Tensor, *, p: int=2, name: str | None=None) -> Tensor:
    """The `p`-norm of each channel of `[batch, channels, ..]`. The spatial axes remain, with length 1."""

@overload
def global_lp_pool(x: _Operand, *, p: int=2, name: str | None=None) -> Any:
    ...

@overload
def global_max_pool(x: Tensor, *, name: str | None=None) -> Tensor:
    """The greatest value in each channel of `[batch, channels, ..]`. The spatial axes remain, with length 1."""

@overload
def global_max_pool(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def greater(a: Tensor, b: _Operand, *, name: str | None=None) -> Tensor:
    """`a > b`."""

@overload
def greater(a: _Operand, b: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def greater_or_equal(a: Tensor, b: _Operand, *, name: str | None=None) -> Tensor:
    """`a >= b`."""

@overload
def greater_or_equal(a: _Operand, b: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def grid_sample(x: Tensor, grid: _Operand, *, mode: Literal['nearest', 'linear', 'cubic']='linear', padding_mode: Literal['zeros', 'border', 'reflection']='zeros', align_corners: bool | int=False, name: str | None=None) -> Tensor:
    """Interpolates each image of a batch at the positions in a grid."""

@overload
def grid_sample(x: _Operand, grid: _Operand, *, mode: Literal['nearest', 'linear', 'cubic']='linear', padding_mode: Literal['zeros', 'border', 'reflection']='zeros', align_corners: bool | int=False, name: str | None=None) -> Any:
    ...

@overload
def group_normalization(x: Tensor, scale: _Operand, bias: _Operand, *, epsilon: float=1e-05, num_groups: int, stash_type: _DType=..., name: str | None=None) -> Tensor:
    """Gives each group of channels of each item a mean of 0 and a variance of 1, then scales and shifts
each channel."""

@overload
def group_normalization(x: _Operand, scale: _Operand, bias: _Operand, *, epsilon: float=1e-05, num_groups: int, stash_type: _DType=..., name: str | None=None) -> Any:
    ...

@overload
def group_query_attention(query: Tensor, key: _Operand | None, value: _Operand | None, past_key: _Operand | None, past_value: _Operand | None, seqlens_k: _Operand, total_sequence_length: _Operand, cos_cache: _Operand | None=None, sin_cache: _Operand | None=None, position_ids: _Operand | None=None, attention_bias: _Operand | None=None, head_sink: _Operand | None=None, k_scale: _Operand | None=None, v_scale: _Operand | None=None, q_norm_weight: _Operand | None=None, k_norm_weight: _Operand | None=None, query_seqlens: _Operand | None=None, *, num_heads: int, kv_num_heads: int, causal: bool | int=True, do_rotary: bool | int=False, rotary_interleaved: bool | int=False, local_window_size: int=-1, scale: float=0.0, softcap: float=0.0, qk_norm_epsilon: float=1e-06, q_norm_epsilon: float | None=None, k_norm_epsilon: float | None=None, smooth_softmax: int=-1, qk_output: int=0, sliding_window_cache: bool | int=False, kv_cache_bit_width: int=0, k_quant_type: str | None=None, v_quant_type: str | None=None, name: str | None=None) -> Tensor:
    """Attention in which several heads of queries share one of keys and values, which are added to a cache.

Without `key` and `value`, `query` holds all three side by side. `seqlens_k` is each item's length, new tokens
included, less 1. If `total_sequence_length` is the number of new tokens they start the cache, and shorter items are
padded at their ends. A past that is longer than that keeps its shape. A window counts the query's own token."""

@overload
def group_query_attention(query: _Operand, key: _Operand | None, value: _Operand | None, past_key: _Operand | None, past_value: _Operand | None, seqlens_k: _Operand, total_sequence_length: _Operand, cos_cache: _Operand | None=None, sin_cache: _Operand | None=None, position_ids: _Operand | None=None, attention_bias: _Operand | None=None, head_sink: _Operand | None=None, k_scale: _Operand | None=None, v_scale: _Operand | None=None, q_norm_weight: _Operand | None=None, k_norm_weight: _Operand | None=None, query_seqlens: _Operand | None=None, *, num_heads: int, kv_num_heads: int, causal: bool | int=True, do_rotary: bool | int=False, rotary_interleaved: bool | int=False, local_window_size: int=-1, scale: float=0.0, softcap: float=0.0, qk_norm_epsilon: float=1e-06, q_norm_epsilon: float | None=None, k_norm_epsilon: float | None=None, smooth_softmax: int=-1, qk_output: int=0, sliding_window_cache: bool | int=False, kv_cache_bit_width: int=0, k_quant_type: str | None=None, v_quant_type: str | None=None, outputs: int | None=None, name: str | None=None) -> Any:
    ...

@overload
def grouped_matmul(input: Tensor, weights: _Operand, group_indices: _Operand, bias: _Operand | None=None, *, trans_b: bool | int=False, name: str | None=None) -> Tensor:
    """Multiplies each row of `input` by each matrix of `weights` that its row of `group_indices` names."""

@overload
def grouped_matmul(input: _Operand, weights: _Operand, group_indices: _Operand, bias: _Operand | None=None, *, trans_b: bool | int=False, name: str | None=None) -> Any:
    ...

@overload
def gru(x: Tensor, w: _Operand, r: _Operand, b: _Operand | None=None, sequence_lens: _Operand | None=None, initial_h: _Operand | None=None, *, activation_alpha: Sequence[float]=(), activation_beta: Sequence[float]=(), activations: Sequence[str] | None=None, clip: float | None=None, direction: Literal['forward', 'reverse', 'bidirectional']='forward', hidden_size: int | None=None, layout: bool | int=False, linear_before_reset: bool | int=False, output_sequence: bool | int=False, name: str | None=None) -> tuple[Tensor, Tensor]:
    """A gated recurrent layer over `[steps, batch, features]`. It returns every state, and the last."""

@overload
def gru(x: _Operand, w: _Operand, r: _Operand, b: _Operand | None=None, sequence_lens: _Operand | None=None, initial_h: _Operand | None=None, *, activation_alpha: Sequence[float]=(), activation_beta: Sequence[float]=(), activations: Sequence[str] | None=None, clip: float | None=None, direction: Literal['forward', 'reverse', 'bidirectional']='forward', hidden_size: int | None=None, layout: bool | int=False, linear_before_reset: bool | int=False, output_sequence: bool | int=False, outputs: int | None=None, name: str | None=None) -> Any:
    ...

@overload
def hamming_window(size: Tensor, *, periodic: bool | int=True, output_datatype: _DType=..., alpha: float=0.54, beta: float=0.46, name: str | None=None) -> Tensor:
    """The window `alpha - beta cos(t)`, as `t` makes one turn."""

@overload
def hamming_window(size: _Operand, *, periodic: bool | int=True, output_datatype: _DType=..., alpha: float=0.54, beta: float=0.46, name: str | None=None) -> Any:
    ...

@overload
def hann_window(size: Tensor, *, periodic: bool | int=True, output_datatype: _DType=..., name: str | None=None) -> Tensor:
    """The window `0.5 - 0.5 cos(t)`, as `t` makes one turn."""

@overload
def hann_window(size: _Operand, *, periodic: bool | int=True, output_datatype: _DType=..., name: str | None=None) -> Any:
    ...

@overload
def hard_sigmoid(x: Tensor, *, alpha: float=0.2, beta: float=0.5, name: str | None=None) -> Tensor:
    """`alpha * x + beta`, kept between 0 and 1."""

@overload
def hard_sigmoid(x: _Operand, *, alpha: float=0.2, beta: float=0.5, name: str | None=None) -> Any:
    ...

@overload
def hard_sigmoid_inplace(x: Tensor, *, alpha: float=0.2, beta: float=0.5, name: str | None=None) -> Tensor:
    """As HardSigmoid, but it changes its input for certain or, as a view, aliases it."""

@overload
def hard_sigmoid_inplace(x: _Operand, *, alpha: float=0.2, beta: float=0.5, name: str | None=None) -> Any:
    ...

@overload
def hard_swish(x: Tensor, *, name: str | None=None) -> Tensor:
    """`x` times `x / 6 + 1 / 2`, the latter kept between 0 and 1."""

@overload
def hard_swish(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def hard_swish_inplace(x: Tensor, *, name: str | None=None) -> Tensor:
    """As HardSwish, but it changes its input for certain or, as a view, aliases it."""

@overload
def hard_swish_inplace(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def hardmax(x: Tensor, *, axis: int=-1, name: str | None=None) -> Tensor:
    """One at the first greatest value along an axis, and zero elsewhere."""

@overload
def hardmax(x: _Operand, *, axis: int=-1, name: str | None=None) -> Any:
    ...

@overload
def hardmax_inplace(x: Tensor, *, axis: int=-1, name: str | None=None) -> Tensor:
    """As Hardmax, but it changes its input for certain or, as a view, aliases it."""

@overload
def hardmax_inplace(x: _Operand, *, axis: int=-1, name: str | None=None) -> Any:
    ...

@overload
def host_load(x: Tensor, *, stream: str, name: str | None=None) -> Tensor:
    """Takes the next tensor from a host stream. `x` gives the type and shape."""

@overload
def host_load(x: _Operand, *, stream: str, name: str | None=None) -> Any:
    ...

@overload
def host_load_inplace(x: Tensor, *, stream: str, name: str | None=None) -> Tensor:
    """As HostLoad, but it changes its input for certain or, as a view, aliases it."""

@overload
def host_load_inplace(x: _Operand, *, stream: str, name: str | None=None) -> Any:
    ...

def host_store(x: _Operand, *, stream: str) -> None:
    """Puts a tensor on a stream to the host."""

@overload
def identity(x: Tensor, *, name: str | None=None) -> Tensor:
    """Its input, unchanged: a tensor, a sequence or an optional."""

@overload
def identity(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def identity_inplace(x: Tensor, *, name: str | None=None) -> Tensor:
    """As Identity, but it changes its input for certain or, as a view, aliases it."""

@overload
def identity_inplace(x: _Operand, *, name: str | None=None) -> Any:
    ...

def if_(condition: _Operand, arguments: Sequence[_Operand], *, then_branch: Graph, else_branch: Graph, outputs: int, name: str | None=None) -> Any:
    """Runs one of two subgraphs. The arguments are the inputs of the first, followed by those of the second."""

@overload
def image_scaler(x: Tensor, *, bias: Sequence[float]=(), scale: float=1.0, name: str | None=None) -> Tensor:
    """Multiplies a batch of images by `scale`, and adds a bias to each channel."""

@overload
def image_scaler(x: _Operand, *, bias: Sequence[float]=(), scale: float=1.0, name: str | None=None) -> Any:
    ...

@overload
def imputer(x: Tensor, *, imputed_value_floats: Sequence[float] | None=None, imputed_value_int64s: Sequence[int] | None=None, replaced_value_float: float=0.0, replaced_value_int64: int=0, name: str | None=None) -> Tensor:
    """Replaces a value that marks what is missing, which may be NaN, by one number or by one for each feature."""

@overload
def imputer(x: _Operand, *, imputed_value_floats: Sequence[float] | None=None, imputed_value_int64s: Sequence[int] | None=None, replaced_value_float: float=0.0, replaced_value_int64: int=0, name: str | None=None) -> Any:
    ...

def init(*, shape: Sequence[int], data_type: _DType, init_type: int | None=None, tensor_type: int | None=None, batch_axis: int | None=None, meta_shape: Sequence[int] | None=None, name: str | None=None) -> Any:
    """A new tensor of zeros, usually to give a load its type and shape."""

@overload
def instance_normalization(input: Tensor, scale: _Operand, b: _Operand, *, epsilon: float=1e-05, name: str | None=None) -> Tensor:
    """Gives each channel of each item a mean of 0 and a variance of 1, then scales and shifts it."""

@overload
def instance_normalization(input: _Operand, scale: _Operand, b: _Operand, *, epsilon: float=1e-05, name: str | None=None) -> Any:
    ...

@overload
def is_inf(x: Tensor, *, detect_negative: bool | int=True, detect_positive: bool | int=True, name: str | None=None) -> Tensor:
    """Whether `x` is one of the chosen infinities."""

@overload
def is_inf(x: _Operand, *, detect_negative: bool | int=True, detect_positive: bool | int=True, name: str | None=None) -> Any:
    ...

@overload
def is_nan(x: Tensor, *, name: str | None=None) -> Tensor:
    """Whether `x` is not a number."""

@overload
def is_nan(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def label_encoder(x: Tensor, *, keys_floats: Sequence[float] | None=None, keys_int64s: Sequence[int] | None=None, keys_strings: Sequence[str] | None=None, keys_tensor: npt.ArrayLike | None=None, values_floats: Sequence[float] | None=None, values_int64s: Sequence[int] | None=None, values_strings: Sequence[str] | None=None, values_tensor: npt.ArrayLike | None=None, default_float: float=-0.0, default_int64: int=-1, default_string: str='_Unused', default_tensor: npt.ArrayLike | None=None, name: str | None=None) -> Tensor:
    """Replaces each element that is among the keys by that key's value, and any other by a default.

Exactly one `keys_` and one `values_` attribute must be given. Of two equal keys, the later counts."""

@overload
def label_encoder(x: _Operand, *, keys_floats: Sequence[float] | None=None, keys_int64s: Sequence[int] | None=None, keys_strings: Sequence[str] | None=None, keys_tensor: npt.ArrayLike | None=None, values_floats: Sequence[float] | None=None, values_int64s: Sequence[int] | None=None, values_strings: Sequence[str] | None=None, values_tensor: npt.ArrayLike | None=None, default_float: float=-0.0, default_int64: int=-1, default_string: str='_Unused', default_tensor: npt.ArrayLike | None=None, name: str | None=None) -> Any:
    ...

@overload
def layer_normalization(x: Tensor, scale: _Operand, b: _Operand | None=None, *, axis: int=-1, epsilon: float=1e-05, stash_type: _DType=..., name: str | None=None) -> Tensor:
    """Gives the axes from `axis` on a mean of 0 and a variance of 1, then scales and shifts them. It can
also return the mean and one over the standard deviation, in the type `stash_type`."""

@overload
def layer_normalization(x: _Operand, scale: _Operand, b: _Operand | None=None, *, axis: int=-1, epsilon: float=1e-05, stash_type: _DType=..., outputs: int | None=None, name: str | None=None) -> Any:
    ...

@overload
def leaky_relu(x: Tensor, *, alpha: float=0.01, name: str | None=None) -> Tensor:
    """`alpha * x` where `x` is negative, and `x` elsewhere."""

@overload
def leaky_relu(x: _Operand, *, alpha: float=0.01, name: str | None=None) -> Any:
    ...

@overload
def leaky_relu_inplace(x: Tensor, *, alpha: float=0.01, name: str | None=None) -> Tensor:
    """As LeakyRelu, but it changes its input for certain or, as a view, aliases it."""

@overload
def leaky_relu_inplace(x: _Operand, *, alpha: float=0.01, name: str | None=None) -> Any:
    ...

@overload
def less(a: Tensor, b: _Operand, *, name: str | None=None) -> Tensor:
    """`a < b`."""

@overload
def less(a: _Operand, b: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def less_or_equal(a: Tensor, b: _Operand, *, name: str | None=None) -> Tensor:
    """`a <= b`."""

@overload
def less_or_equal(a: _Operand, b: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def linear_attention(query: Tensor, key: _Operand, value: _Operand, past_state: _Operand | None=None, decay: _Operand | None=None, beta: _Operand | None=None, *, chunk_size: int=64, kv_num_heads: int, q_num_heads: int, scale: float=0.0, update_rule: Literal['linear', 'gated', 'delta', 'gated_delta']='gated_delta', v_num_heads: int=0, name: str | None=None) -> tuple[Tensor, Tensor]:
    """Recurrent attention over `[batch, length, heads * size]`. `decay` holds logarithms.

It returns the result, the last state and the state after each token."""

@overload
def linear_attention(query: _Operand, key: _Operand, value: _Operand, past_state: _Operand | None=None, decay: _Operand | None=None, beta: _Operand | None=None, *, chunk_size: int=64, kv_num_heads: int, q_num_heads: int, scale: float=0.0, update_rule: Literal['linear', 'gated', 'delta', 'gated_delta']='gated_delta', v_num_heads: int=0, outputs: int | None=None, name: str | None=None) -> Any:
    ...

@overload
def linear_classifier(x: Tensor, *, classlabels_ints: Sequence[int] | None=None, classlabels_strings: Sequence[str] | None=None, coefficients: Sequence[float], intercepts: Sequence[float]=(), multi_class: int=0, post_transform: Literal['NONE', 'SOFTMAX', 'LOGISTIC', 'SOFTMAX_ZERO', 'PROBIT']='NONE', name: str | None=None) -> tuple[Tensor, Tensor]:
    """The best label for each sample, and the scores of all. Two classes may have one row of `coefficients`, for the second."""

@overload
def linear_classifier(x: _Operand, *, classlabels_ints: Sequence[int] | None=None, classlabels_strings: Sequence[str] | None=None, coefficients: Sequence[float], intercepts: Sequence[float]=(), multi_class: int=0, post_transform: Literal['NONE', 'SOFTMAX', 'LOGISTIC', 'SOFTMAX_ZERO', 'PROBIT']='NONE', name: str | None=None) -> Any:
    ...

@overload
def linear_regressor(x: Tensor, *, coefficients: Sequence[float], intercepts: Sequence[float]=(), post_transform: Literal['NONE', 'SOFTMAX', 'LOGISTIC', 'SOFTMAX_ZERO', 'PROBIT']='NONE', targets: int=1, name: str | None=None) -> Tensor:
    """`x` times a row of `coefficients` for each target, plus its intercept."""

@overload
def linear_regressor(x: _Operand, *, coefficients: Sequence[float], intercepts: Sequence[float]=(), post_transform: Literal['NONE', 'SOFTMAX', 'LOGISTIC', 'SOFTMAX_ZERO', 'PROBIT']='NONE', targets: int=1, name: str | None=None) -> Any:
    ...

@overload
def log(x: Tensor, *, name: str | None=None) -> Tensor:
    """The natural logarithm."""

@overload
def log(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def log1p(x: Tensor, *, name: str | None=None) -> Tensor:
    """`ln(1 + x)`, accurate near zero."""

@overload
def log1p(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def log1p_inplace(x: Tensor, *, name: str | None=None) -> Tensor:
    """As Log1p, but it changes its input for certain or, as a view, aliases it."""

@overload
def log1p_inplace(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def log_cum_sum_exp(x: Tensor, *, axis: int=0, name: str | None=None) -> Tensor:
    """The logarithm of the running sum of exponentials along an axis, computed without overflow."""

@overload
def log_cum_sum_exp(x: _Operand, *, axis: int=0, name: str | None=None) -> Any:
    ...

@overload
def log_cum_sum_exp_inplace(x: Tensor, *, axis: int=0, name: str | None=None) -> Tensor:
    """As LogCumSumExp, but it changes its input for certain or, as a view, aliases it."""

@overload
def log_cum_sum_exp_inplace(x: _Operand, *, axis: int=0, name: str | None=None) -> Any:
    ...

@overload
def log_inplace(x: Tensor, *, name: str | None=None) -> Tensor:
    """As Log, but it changes its input for certain or, as a view, aliases it."""

@overload
def log_inplace(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def log_softmax(x: Tensor, *, axis: int=-1, name: str | None=None) -> Tensor:
    """The logarithm of `Softmax`, accurate even where that is nearly 0 or 1."""

@overload
def log_softmax(x: _Operand, *, axis: int=-1, name: str | None=None) -> Any:
    ...

@overload
def log_softmax_inplace(x: Tensor, *, axis: int=-1, name: str | None=None) -> Tensor:
    """As LogSoftmax, but it changes its input for certain or, as a view, aliases it."""

@overload
def log_softmax_inplace(x: _Operand, *, axis: int=-1, name: str | None=None) -> Any:
    ...

def loop(limit: _Operand | None, condition: _Operand | None, arguments: Sequence[_Operand], *, body: Graph, modified_inputs: Sequence[int] | None=None, outputs: int, name: str | None=None) -> Any:
    """Runs a subgraph while a condition holds, up to a limit.

The arguments are the carried values, then the values that the body captured. The body takes the
iteration number, the condition and the arguments. It gives the next condition, the next carried values,
and any further outputs, which are stacked along a new first axis."""

@overload
def lp_normalization(input: Tensor, *, axis: int=-1, p: int=2, name: str | None=None) -> Tensor:
    """Divides by the `p`-norm along `axis`. Zeros stay zeros."""

@overload
def lp_normalization(input: _Operand, *, axis: int=-1, p: int=2, name: str | None=None) -> Any:
    ...

@overload
def lp_pool(x: Tensor, *, auto_pad: Literal['NOTSET', 'SAME_UPPER', 'SAME_LOWER', 'VALID']='NOTSET', ceil_mode: bool | int=False, dilations: Sequence[int] | None=None, kernel_shape: Sequence[int], p: int=2, pads: Sequence[int] | None=None, strides: Sequence[int] | None=None, name: str | None=None) -> Tensor:
    """The `p`-norm of each window of `[batch, channels, ..]`."""

@overload
def lp_pool(x: _Operand, *, auto_pad: Literal['NOTSET', 'SAME_UPPER', 'SAME_LOWER', 'VALID']='NOTSET', ceil_mode: bool | int=False, dilations: Sequence[int] | None=None, kernel_shape: Sequence[int], p: int=2, pads: Sequence[int] | None=None, strides: Sequence[int] | None=None, name: str | None=None) -> Any:
    ...

@overload
def lrn(x: Tensor, *, alpha: float=0.0001, beta: float=0.75, bias: float=1.0, size: int, name: str | None=None) -> Tensor:
    """Divides by `(bias + alpha * m) ^ beta`, where `m` is the mean square of the `size` nearest channels."""

@overload
def lrn(x: _Operand, *, alpha: float=0.0001, beta: float=0.75, bias: float=1.0, size: int, name: str | None=None) -> Any:
    ...

@overload
def lstm(x: Tensor, w: _Operand, r: _Operand, b: _Operand | None=None, sequence_lens: _Operand | None=None, initial_h: _Operand | None=None, initial_c: _Operand | None=None, p: _Operand | None=None, *, activation_alpha: Sequence[float]=(), activation_beta: Sequence[float]=(), activations: Sequence[str] | None=None, clip: float | None=None, direction: Literal['forward', 'reverse', 'bidirectional']='forward', hidden_size: int | None=None, layout: bool | int=False, input_forget: bool | int=False, output_sequence: bool | int=False, name: str | None=None) -> tuple[Tensor, Tensor, Tensor]:
    """A long short-term memory over `[steps, batch, features]`. It returns every state, the last, and the
last memory."""

@overload
def lstm(x: _Operand, w: _Operand, r: _Operand, b: _Operand | None=None, sequence_lens: _Operand | None=None, initial_h: _Operand | None=None, initial_c: _Operand | None=None, p: _Operand | None=None, *, activation_alpha: Sequence[float]=(), activation_beta: Sequence[float]=(), activations: Sequence[str] | None=None, clip: float | None=None, direction: Literal['forward', 'reverse', 'bidirectional']='forward', hidden_size: int | None=None, layout: bool | int=False, input_forget: bool | int=False, output_sequence: bool | int=False, outputs: int | None=None, name: str | None=None) -> Any:
    ...

@overload
def matmul(a: Tensor, b: _Operand, *, name: str | None=None) -> Tensor:
    """The matrix product. Leading axes broadcast; a vector acts as a row on the left and a column on the right."""

@overload
def matmul(a: _Operand, b: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def matmul_bnb4(a: Tensor, b: _Operand, absmax: _Operand, *, k: int, n: int, block_size: int, quant_type: int, training_mode: bool | int=False, trans_b: bool | int=True, name: str | None=None) -> Tensor:
    """`a` times the transpose of a weight of `[N, K]`, or without `transB`, times the weight itself. Each weight is the level
of a 4-bit code times the `absmax` of its block, as bitsandbytes stores them.

`quant_type` is 0 for FP4 and 1 for NF4. The first code of a byte has its highest bits, and blocks run on from row to row."""

@overload
def matmul_bnb4(a: _Operand, b: _Operand, absmax: _Operand, *, k: int, n: int, block_size: int, quant_type: int, training_mode: bool | int=False, trans_b: bool | int=True, name: str | None=None) -> Any:
    ...

@overload
def matmul_integer(a: Tensor, b: _Operand, a_zero_point: _Operand | None=None, b_zero_point: _Operand | None=None, *, name: str | None=None) -> Tensor:
    """The exact matrix product of bytes less their zero points. A vector of zero points has one for each row
of `a`, or each column of `b`."""

@overload
def matmul_integer(a: _Operand, b: _Operand, a_zero_point: _Operand | None=None, b_zero_point: _Operand | None=None, *, name: str | None=None) -> Any:
    ...

@overload
def matmul_integer_to_float(a: Tensor, b: _Operand, a_scale: _Operand, b_scale: _Operand, a_zero_point: _Operand | None=None, b_zero_point: _Operand | None=None, bias: _Operand | None=None, *, name: str | None=None) -> Tensor:
    """`MatMulInteger`, times the scales of both factors, plus a bias."""

@overload
def matmul_integer_to_float(a: _Operand, b: _Operand, a_scale: _Operand, b_scale: _Operand, a_zero_point: _Operand | None=None, b_zero_point: _Operand | None=None, bias: _Operand | None=None, *, name: str | None=None) -> Any:
    ...

@overload
def matmul_n_bits(a: Tensor, b: _Operand, scales: _Operand, zero_points: _Operand | None=None, g_idx: _Operand | None=None, bias: _Operand | None=None, *, k: int, n: int, bits: int=4, block_size: int, accuracy_level: int=0, weight_prepacked: int=0, name: str | None=None) -> Tensor:
    """`a` times the transpose of a weight of `[N, K]`, plus a bias. Each weight is a code of `bits` bits, less the zero
point of its block of a row, times that block's scale.

The first code of a byte has its lowest bits. Zero points are packed like codes, with each row in whole bytes, or are
floats; with none, each is half the number of codes. `g_idx` gives the block of each column, in place of its position.
An `accuracy_level` of 4 first rounds each block of `a` to 8 bits, unless zero points are floats or there is `g_idx`."""

@overload
def matmul_n_bits(a: _Operand, b: _Operand, scales: _Operand, zero_points: _Operand | None=None, g_idx: _Operand | None=None, bias: _Operand | None=None, *, k: int, n: int, bits: int=4, block_size: int, accuracy_level: int=0, weight_prepacked: int=0, name: str | None=None) -> Any:
    ...

@overload
def matmul_pow2_scaled(a: Tensor, b: _Operand, log2_scale: _Operand, *, name: str | None=None) -> Tensor:
    """The matrix product of 8-bit floats, times 2 to the power `log2_scale`, which is from -32 to 31."""

@overload
def matmul_pow2_scaled(a: _Operand, b: _Operand, log2_scale: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def max(inputs: Sequence[Tensor], *, name: str | None=None) -> Tensor:
    """The greatest of the inputs at each position, or NaN if one is."""

@overload
def max(inputs: Sequence[_Operand], *, name: str | None=None) -> Any:
    ...

@overload
def max_pool(x: Tensor, *, auto_pad: Literal['NOTSET', 'SAME_UPPER', 'SAME_LOWER', 'VALID']='NOTSET', ceil_mode: bool | int=False, dilations: Sequence[int] | None=None, kernel_shape: Sequence[int], pads: Sequence[int] | None=None, storage_order: bool | int=False, strides: Sequence[int] | None=None, name: str | None=None) -> Tensor:
    """The greatest value in each window of `[batch, channels, ..]`, and its position in the flattened input."""

@overload
def max_pool(x: _Operand, *, auto_pad: Literal['NOTSET', 'SAME_UPPER', 'SAME_LOWER', 'VALID']='NOTSET', ceil_mode: bool | int=False, dilations: Sequence[int] | None=None, kernel_shape: Sequence[int], pads: Sequence[int] | None=None, storage_order: bool | int=False, strides: Sequence[int] | None=None, outputs: int | None=None, name: str | None=None) -> Any:
    ...

@overload
def max_roi_pool(x: Tensor, rois: _Operand, *, pooled_shape: Sequence[int], spatial_scale: float=1.0, name: str | None=None) -> Tensor:
    """Cuts each region into bins of whole pixels, and takes the largest in each; zero if there is none."""

@overload
def max_roi_pool(x: _Operand, rois: _Operand, *, pooled_shape: Sequence[int], spatial_scale: float=1.0, name: str | None=None) -> Any:
    ...

@overload
def max_unpool(x: Tensor, indices: _Operand, output_shape: _Operand | None=None, *, kernel_shape: Sequence[int], pads: Sequence[int] | None=None, strides: Sequence[int] | None=None, name: str | None=None) -> Tensor:
    """Undoes a `MaxPool` as far as it can be: zeros, with each value at the flat position that `indices` gives."""

@overload
def max_unpool(x: _Operand, indices: _Operand, output_shape: _Operand | None=None, *, kernel_shape: Sequence[int], pads: Sequence[int] | None=None, strides: Sequence[int] | None=None, name: str | None=None) -> Any:
    ...

@overload
def mean(inputs: Sequence[Tensor], *, name: str | None=None) -> Tensor:
    """The mean of the inputs at each position."""

@overload
def mean(inputs: Sequence[_Operand], *, name: str | None=None) -> Any:
    ...

@overload
def mean_variance_normalization(x: Tensor, *, axes: Sequence[int]=(0, 2, 3), epsilon: float=1e-09, name: str | None=None) -> Tensor:
    """`(x - mean) / (standard deviation + epsilon)` over `axes`; over all of them if the list is empty."""

@overload
def mean_variance_normalization(x: _Operand, *, axes: Sequence[int]=(0, 2, 3), epsilon: float=1e-09, name: str | None=None) -> Any:
    ...

@overload
def mel_weight_matrix(num_mel_bins: Tensor, dft_length: _Operand, sample_rate: _Operand, lower_edge_hertz: _Operand, upper_edge_hertz: _Operand, *, output_datatype: _DType=..., name: str | None=None) -> Tensor:
    """The matrix that turns a one-sided spectrum into bands evenly spaced in mels: a triangle in each column."""

@overload
def mel_weight_matrix(num_mel_bins: _Operand, dft_length: _Operand, sample_rate: _Operand, lower_edge_hertz: _Operand, upper_edge_hertz: _Operand, *, output_datatype: _DType=..., name: str | None=None) -> Any:
    ...

@overload
def memcpy_from_host(x: Tensor, *, name: str | None=None) -> Tensor:
    """Its input. onnxruntime puts it in a model that it has optimised for another device."""

@overload
def memcpy_from_host(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def memcpy_to_host(x: Tensor, *, name: str | None=None) -> Tensor:
    """Its input. onnxruntime puts it in a model that it has optimised for another device."""

@overload
def memcpy_to_host(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def min(inputs: Sequence[Tensor], *, name: str | None=None) -> Tensor:
    """The least of the inputs at each position, or NaN if one is."""

@overload
def min(inputs: Sequence[_Operand], *, name: str | None=None) -> Any:
    ...

@overload
def mish(x: Tensor, *, name: str | None=None) -> Tensor:
    """`x * tanh(softplus(x))`."""

@overload
def mish(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def mish_inplace(x: Tensor, *, name: str | None=None) -> Tensor:
    """As Mish, but it changes its input for certain or, as a view, aliases it."""

@overload
def mish_inplace(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def mod(a: Tensor, b: _Operand, *, fmod: bool | int=False, name: str | None=None) -> Tensor:
    """The remainder of `a / b`, with the sign of `b`, or of `a` if `fmod` is set."""

@overload
def mod(a: _Operand, b: _Operand, *, fmod: bool | int=False, name: str | None=None) -> Any:
    ...

@overload
def mod_inplace(a: Tensor, b: _Operand, *, fmod: bool | int=False, name: str | None=None) -> Tensor:
    """As Mod, but it changes its input for certain or, as a view, aliases it."""

@overload
def mod_inplace(a: _Operand, b: _Operand, *, fmod: bool | int=False, name: str | None=None) -> Any:
    ...

def momentum(rate: _Operand, count: _Operand, tensors: Sequence[_Operand], *, alpha: float, beta: float, mode: Literal['standard', 'nesterov'], norm_coefficient: float, outputs: int, name: str | None=None) -> Any:
    """One step of gradient descent with momentum, on weights, gradients and velocities."""

@overload
def momentum_update(weight: Tensor, velocity: _Operand, gradient: _Operand, factor: _Operand, learning_rate: _Operand, weight_decay: _Operand, momentum: _Operand, *, name: str | None=None) -> tuple[Tensor, Tensor]:
    """One step of gradient descent along a velocity, which keeps `momentum` of itself and gains the gradient."""

@overload
def momentum_update(weight: _Operand, velocity: _Operand, gradient: _Operand, factor: _Operand, learning_rate: _Operand, weight_decay: _Operand, momentum: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def momentum_update_inplace(weight: Tensor, velocity: _Operand, gradient: _Operand, factor: _Operand, learning_rate: _Operand, weight_decay: _Operand, momentum: _Operand, *, name: str | None=None) -> tuple[Tensor, Tensor]:
    """As MomentumUpdate, but it changes its input for certain or, as a view, aliases it."""

@overload
def momentum_update_inplace(weight: _Operand, velocity: _Operand, gradient: _Operand, factor: _Operand, learning_rate: _Operand, weight_decay: _Operand, momentum: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def mul(a: Tensor, b: _Operand, *, name: str | None=None) -> Tensor:
    """`a * b`."""

@overload
def mul(a: _Operand, b: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def mul_inplace(a: Tensor, b: _Operand, *, name: str | None=None) -> Tensor:
    """As Mul, but it changes its input for certain or, as a view, aliases it."""

@overload
def mul_inplace(a: _Operand, b: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def multi_head_attention(query: Tensor, key: _Operand | None=None, value: _Operand | None=None, bias: _Operand | None=None, key_padding_mask: _Operand | None=None, attention_bias: _Operand | None=None, past_key: _Operand | None=None, past_value: _Operand | None=None, past_sequence_length: _Operand | None=None, cache_indirection: _Operand | None=None, *, num_heads: int, mask_filter_value: float=-10000.0, scale: float=0.0, unidirectional: bool | int=False, name: str | None=None) -> Tensor:
    """Attention on queries, keys and values that are projected already, but for their `bias`.

Keys and values are `[batch, length, heads * size]`, or `[batch, heads, length, size]` with their bias in them. A key or a
query of five axes packs the later inputs along its fourth. `key_padding_mask` has ones for the keys that count, or each
item's length, and the others get `mask_filter_value` added."""

@overload
def multi_head_attention(query: _Operand, key: _Operand | None=None, value: _Operand | None=None, bias: _Operand | None=None, key_padding_mask: _Operand | None=None, attention_bias: _Operand | None=None, past_key: _Operand | None=None, past_value: _Operand | None=None, past_sequence_length: _Operand | None=None, cache_indirection: _Operand | None=None, *, num_heads: int, mask_filter_value: float=-10000.0, scale: float=0.0, unidirectional: bool | int=False, outputs: int | None=None, name: str | None=None) -> Any:
    ...

@overload
def multinomial(x: Tensor, *, dtype: _DType=..., sample_size: int=1, seed: float | None=None, name: str | None=None) -> Tensor:
    """Draws `sample_size` classes for each row, whose values are the logarithms of the classes' odds."""

@overload
def multinomial(x: _Operand, *, dtype: _DType=..., sample_size: int=1, seed: float | None=None, name: str | None=None) -> Any:
    ...

@overload
def neg(x: Tensor, *, name: str | None=None) -> Tensor:
    """`-x`."""

@overload
def neg(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def neg_inplace(x: Tensor, *, name: str | None=None) -> Tensor:
    """As Neg, but it changes its input for certain or, as a view, aliases it."""

@overload
def neg_inplace(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def negative_log_likelihood_loss(x: Tensor, target: _Operand, weight: _Operand | None=None, *, ignore_index: int | None=None, reduction: Literal['none', 'sum', 'mean', '']='mean', name: str | None=None) -> Tensor:
    """Minus the log-probability of each target's class, times the class's weight.

A target equal to `ignore_index` has weight zero. Any other outside the classes is an error."""

@overload
def negative_log_likelihood_loss(x: _Operand, target: _Operand, weight: _Operand | None=None, *, ignore_index: int | None=None, reduction: Literal['none', 'sum', 'mean', '']='mean', name: str | None=None) -> Any:
    ...

@overload
def non_max_suppression(boxes: Tensor, scores: _Operand, max_output_boxes_per_class: _Operand | None=None, iou_threshold: _Operand | None=None, score_threshold: _Operand | None=None, *, center_point_box: bool | int=False, name: str | None=None) -> Tensor:
    """For each image and class, takes boxes from the best score down, skipping those that overlap one taken.

Each row of the result names an image, a class and a box."""

@overload
def non_max_suppression(boxes: _Operand, scores: _Operand, max_output_boxes_per_class: _Operand | None=None, iou_threshold: _Operand | None=None, score_threshold: _Operand | None=None, *, center_point_box: bool | int=False, name: str | None=None) -> Any:
    ...

@overload
def non_zero(x: Tensor, *, name: str | None=None) -> Tensor:
    """The positions of the elements that are not zero: a row for each axis, and a column for each element."""

@overload
def non_zero(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def normalizer(x: Tensor, *, norm: Literal['MAX', 'L1', 'L2']='MAX', name: str | None=None) -> Tensor:
    """Divides each row by its norm, unless that is zero."""

@overload
def normalizer(x: _Operand, *, norm: Literal['MAX', 'L1', 'L2']='MAX', name: str | None=None) -> Any:
    ...

@overload
def not_(x: Tensor, *, name: str | None=None) -> Tensor:
    """Whether `x` is false."""

@overload
def not_(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def not_inplace(x: Tensor, *, name: str | None=None) -> Tensor:
    """As Not, but it changes its input for certain or, as a view, aliases it."""

@overload
def not_inplace(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def one_hot(indices: Tensor, depth: _Operand, values: _Operand, *, axis: int=-1, name: str | None=None) -> Tensor:
    """Adds an axis of size `depth`, which holds `values[1]` at each index and `values[0]` elsewhere.

A negative index counts from the end, and one out of range selects nothing."""

@overload
def one_hot(indices: _Operand, depth: _Operand, values: _Operand, *, axis: int=-1, name: str | None=None) -> Any:
    ...

@overload
def one_hot_encoder(x: Tensor, *, cats_int64s: Sequence[int] | None=None, cats_strings: Sequence[str] | None=None, zeros: bool | int=True, name: str | None=None) -> Tensor:
    """For each element, along a new last axis, a one at its category and zeros at the others. Floats are truncated first."""

@overload
def one_hot_encoder(x: _Operand, *, cats_int64s: Sequence[int] | None=None, cats_strings: Sequence[str] | None=None, zeros: bool | int=True, name: str | None=None) -> Any:
    ...

def optional(x: _Operand | None=None, *, type: TensorInfo | _DType | None=None, name: str | None=None) -> Any:
    """An optional that holds the input, or nothing if there is no input."""

@overload
def optional_get_element(x: Tensor, *, name: str | None=None) -> Tensor:
    """What an optional holds; an error if it is empty."""

@overload
def optional_get_element(x: _Operand, *, name: str | None=None) -> Any:
    ...

def optional_has_element(x: _Operand | None=None, *, name: str | None=None) -> Any:
    """Whether there is an input, and it holds something."""

@overload
def or_(a: Tensor, b: _Operand, *, name: str | None=None) -> Tensor:
    """Whether either is true."""

@overload
def or_(a: _Operand, b: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def or_inplace(a: Tensor, b: _Operand, *, name: str | None=None) -> Tensor:
    """As Or, but it changes its input for certain or, as a view, aliases it."""

@overload
def or_inplace(a: _Operand, b: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def pack(x: Tensor, *, axis: int=-1, bits: int | None=None, radix: int | None=None, group_size: int | None=None, output_type: _DType=..., name: str | None=None) -> Tensor:
    """Packs codes along an axis, lowest bits first; each lane starts a new word.

Each code takes `bits`, or else `group_size` codes are the digits of one number in base `radix`."""

@overload
def pack(x: _Operand, *, axis: int=-1, bits: int | None=None, radix: int | None=None, group_size: int | None=None, output_type: _DType=..., name: str | None=None) -> Any:
    ...

@overload
def pad(x: Tensor, pads: _Operand, constant_value: _Operand | None=None, axes: _Operand | None=None, *, mode: Literal['constant', 'reflect', 'edge', 'wrap']='constant', name: str | None=None) -> Tensor:
    """Adds elements before and after each of `axes`. A negative amount removes them, before any are added."""

@overload
def pad(x: _Operand, pads: _Operand, constant_value: _Operand | None=None, axes: _Operand | None=None, *, mode: Literal['constant', 'reflect', 'edge', 'wrap']='constant', name: str | None=None) -> Any:
    ...

@overload
def parametric_softplus(x: Tensor, *, alpha: float, beta: float, name: str | None=None) -> Tensor:
    """`alpha * ln(1 + exp(beta * x))`."""

@overload
def parametric_softplus(x: _Operand, *, alpha: float, beta: float, name: str | None=None) -> Any:
    ...

@overload
def pow(x: Tensor, y: _Operand, *, name: str | None=None) -> Tensor:
    """`x` to the power `y`, which may be of another type. Integer results wrap, and round towards zero."""

@overload
def pow(x: _Operand, y: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def pow2_scale_then_cast(x: Tensor, log2_scale: _Operand, *, to: _DType, nan_on_overflow: bool | int=True, name: str | None=None) -> Tensor:
    """Multiplies by 2 to the power `log2_scale`, which is from -32 to 31, and rounds once to an 8-bit float.

Overflow gives NaN, or without `nan_on_overflow` the largest value. Infinity always gives NaN."""

@overload
def pow2_scale_then_cast(x: _Operand, log2_scale: _Operand, *, to: _DType, nan_on_overflow: bool | int=True, name: str | None=None) -> Any:
    ...

@overload
def prelu(x: Tensor, slope: _Operand, *, name: str | None=None) -> Tensor:
    """`slope * x` where `x` is negative, and `x` elsewhere."""

@overload
def prelu(x: _Operand, slope: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def prelu_inplace(x: Tensor, slope: _Operand, *, name: str | None=None) -> Tensor:
    """As PRelu, but it changes its input for certain or, as a view, aliases it."""

@overload
def prelu_inplace(x: _Operand, slope: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def q_gemm(a: Tensor, a_scale: _Operand, a_zero_point: _Operand, b: _Operand, b_scale: _Operand, b_zero_point: _Operand, c: _Operand | None=None, y_scale: _Operand | None=None, y_zero_point: _Operand | None=None, *, alpha: float=1.0, trans_a: bool | int=False, trans_b: bool | int=False, name: str | None=None) -> Tensor:
    """`alpha * (a * b + c)` for quantised matrices, which may first be transposed. `c` is in steps of their products. The
result is quantised if there is a `y_scale`, and is otherwise `f32`."""

@overload
def q_gemm(a: _Operand, a_scale: _Operand, a_zero_point: _Operand, b: _Operand, b_scale: _Operand, b_zero_point: _Operand, c: _Operand | None=None, y_scale: _Operand | None=None, y_zero_point: _Operand | None=None, *, alpha: float=1.0, trans_a: bool | int=False, trans_b: bool | int=False, name: str | None=None) -> Any:
    ...

@overload
def qlinear_add(a: Tensor, a_scale: _Operand, a_zero_point: _Operand | None, b: _Operand, b_scale: _Operand, b_zero_point: _Operand | None, c_scale: _Operand, c_zero_point: _Operand | None=None, *, name: str | None=None) -> Tensor:
    """The sum of two quantised tensors, which broadcast together."""

@overload
def qlinear_add(a: _Operand, a_scale: _Operand, a_zero_point: _Operand | None, b: _Operand, b_scale: _Operand, b_zero_point: _Operand | None, c_scale: _Operand, c_zero_point: _Operand | None=None, *, name: str | None=None) -> Any:
    ...

@overload
def qlinear_average_pool(x: Tensor, x_scale: _Operand, x_zero_point: _Operand | None, y_scale: _Operand, y_zero_point: _Operand | None=None, *, auto_pad: Literal['NOTSET', 'SAME_UPPER', 'SAME_LOWER', 'VALID']='NOTSET', ceil_mode: bool | int=False, channels_last: bool | int=False, count_include_pad: bool | int=False, kernel_shape: Sequence[int], pads: Sequence[int] | None=None, strides: Sequence[int] | None=None, name: str | None=None) -> Tensor:
    """`AveragePool` of a quantised tensor."""

@overload
def qlinear_average_pool(x: _Operand, x_scale: _Operand, x_zero_point: _Operand | None, y_scale: _Operand, y_zero_point: _Operand | None=None, *, auto_pad: Literal['NOTSET', 'SAME_UPPER', 'SAME_LOWER', 'VALID']='NOTSET', ceil_mode: bool | int=False, channels_last: bool | int=False, count_include_pad: bool | int=False, kernel_shape: Sequence[int], pads: Sequence[int] | None=None, strides: Sequence[int] | None=None, name: str | None=None) -> Any:
    ...

@overload
def qlinear_concat(y_scale: Tensor, y_zero_point: _Operand, inputs: Sequence[_Operand], *, axis: int, name: str | None=None) -> Tensor:
    """`Concat` of quantised tensors. Each is followed, among the inputs, by its scale and its zero point."""

@overload
def qlinear_concat(y_scale: _Operand, y_zero_point: _Operand, inputs: Sequence[_Operand], *, axis: int, name: str | None=None) -> Any:
    ...

@overload
def qlinear_conv(x: Tensor, x_scale: _Operand, x_zero_point: _Operand, w: _Operand, w_scale: _Operand, w_zero_point: _Operand, y_scale: _Operand, y_zero_point: _Operand, b: _Operand | None=None, *, auto_pad: Literal['NOTSET', 'SAME_UPPER', 'SAME_LOWER', 'VALID']='NOTSET', dilations: Sequence[int] | None=None, group: int=1, kernel_shape: Sequence[int] | None=None, pads: Sequence[int] | None=None, strides: Sequence[int] | None=None, name: str | None=None) -> Tensor:
    """The convolution of quantised images with quantised filters, plus a bias, quantised again."""

@overload
def qlinear_conv(x: _Operand, x_scale: _Operand, x_zero_point: _Operand, w: _Operand, w_scale: _Operand, w_zero_point: _Operand, y_scale: _Operand, y_zero_point: _Operand, b: _Operand | None=None, *, auto_pad: Literal['NOTSET', 'SAME_UPPER', 'SAME_LOWER', 'VALID']='NOTSET', dilations: Sequence[int] | None=None, group: int=1, kernel_shape: Sequence[int] | None=None, pads: Sequence[int] | None=None, strides: Sequence[int] | None=None, name: str | None=None) -> Any:
    ...

@overload
def qlinear_global_average_pool(x: Tensor, x_scale: _Operand, x_zero_point: _Operand, y_scale: _Operand, y_zero_point: _Operand, *, channels_last: bool | int=False, name: str | None=None) -> Tensor:
    """`GlobalAveragePool` of a quantised tensor."""

@overload
def qlinear_global_average_pool(x: _Operand, x_scale: _Operand, x_zero_point: _Operand, y_scale: _Operand, y_zero_point: _Operand, *, channels_last: bool | int=False, name: str | None=None) -> Any:
    ...

@overload
def qlinear_leaky_relu(x: Tensor, x_scale: _Operand, x_zero_point: _Operand | None, y_scale: _Operand, y_zero_point: _Operand | None=None, *, alpha: float=0.01, name: str | None=None) -> Tensor:
    """`LeakyRelu` of a quantised tensor."""

@overload
def qlinear_leaky_relu(x: _Operand, x_scale: _Operand, x_zero_point: _Operand | None, y_scale: _Operand, y_zero_point: _Operand | None=None, *, alpha: float=0.01, name: str | None=None) -> Any:
    ...

@overload
def qlinear_matmul(a: Tensor, a_scale: _Operand, a_zero_point: _Operand, b: _Operand, b_scale: _Operand, b_zero_point: _Operand, y_scale: _Operand, y_zero_point: _Operand, *, name: str | None=None) -> Tensor:
    """The matrix product of two quantised tensors, quantised again. They hold bytes or 8-bit floats."""

@overload
def qlinear_matmul(a: _Operand, a_scale: _Operand, a_zero_point: _Operand, b: _Operand, b_scale: _Operand, b_zero_point: _Operand, y_scale: _Operand, y_zero_point: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def qlinear_mul(a: Tensor, a_scale: _Operand, a_zero_point: _Operand | None, b: _Operand, b_scale: _Operand, b_zero_point: _Operand | None, c_scale: _Operand, c_zero_point: _Operand | None=None, *, name: str | None=None) -> Tensor:
    """The product of two quantised tensors, which broadcast together."""

@overload
def qlinear_mul(a: _Operand, a_scale: _Operand, a_zero_point: _Operand | None, b: _Operand, b_scale: _Operand, b_zero_point: _Operand | None, c_scale: _Operand, c_zero_point: _Operand | None=None, *, name: str | None=None) -> Any:
    ...

@overload
def qlinear_reduce_mean(data: Tensor, data_scale: _Operand, data_zero_point: _Operand | None, reduced_scale: _Operand, reduced_zero_point: _Operand | None=None, *, axes: Sequence[int], keepdims: bool | int, name: str | None=None) -> Tensor:
    """`ReduceMean` of a quantised tensor."""

@overload
def qlinear_reduce_mean(data: _Operand, data_scale: _Operand, data_zero_point: _Operand | None, reduced_scale: _Operand, reduced_zero_point: _Operand | None=None, *, axes: Sequence[int], keepdims: bool | int, name: str | None=None) -> Any:
    ...

@overload
def qlinear_sigmoid(x: Tensor, x_scale: _Operand, x_zero_point: _Operand | None, y_scale: _Operand, y_zero_point: _Operand | None=None, *, name: str | None=None) -> Tensor:
    """`Sigmoid` of a quantised tensor."""

@overload
def qlinear_sigmoid(x: _Operand, x_scale: _Operand, x_zero_point: _Operand | None, y_scale: _Operand, y_zero_point: _Operand | None=None, *, name: str | None=None) -> Any:
    ...

@overload
def qlinear_softmax(x: Tensor, x_scale: _Operand, x_zero_point: _Operand | None, y_scale: _Operand, y_zero_point: _Operand, *, axis: int=-1, opset: int, name: str | None=None) -> Tensor:
    """`Softmax` of a quantised tensor, as it was in `opset`: before 13, all the axes from `axis` on count as one."""

@overload
def qlinear_softmax(x: _Operand, x_scale: _Operand, x_zero_point: _Operand | None, y_scale: _Operand, y_zero_point: _Operand, *, axis: int=-1, opset: int, name: str | None=None) -> Any:
    ...

@overload
def qlinear_where(condition: Tensor, x: _Operand, x_scale: _Operand, x_zero_point: _Operand, y: _Operand, y_scale: _Operand, y_zero_point: _Operand, z_scale: _Operand, z_zero_point: _Operand, *, name: str | None=None) -> Tensor:
    """`Where` between two quantised tensors."""

@overload
def qlinear_where(condition: _Operand, x: _Operand, x_scale: _Operand, x_zero_point: _Operand, y: _Operand, y_scale: _Operand, y_zero_point: _Operand, z_scale: _Operand, z_zero_point: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def quantize_linear(x: Tensor, scale: _Operand, zero_point: _Operand | None=None, *, axis: int=1, block_size: int=0, output_dtype: _DType=..., precision: _DType=..., saturate: bool | int=True, name: str | None=None) -> Tensor:
    """`x / scale`, rounded to the nearest even and offset by `zero_point`, within the range of the output's type.

That type is the one of `zero_point`, or else `output_dtype`, or else `u8`. The division is done in
`precision`, or else in the type of `scale`."""

@overload
def quantize_linear(x: _Operand, scale: _Operand, zero_point: _Operand | None=None, *, axis: int=1, block_size: int=0, output_dtype: _DType=..., precision: _DType=..., saturate: bool | int=True, name: str | None=None) -> Any:
    ...

@overload
def quick_gelu(x: Tensor, *, alpha: float=1.702, name: str | None=None) -> Tensor:
    """`x * sigmoid(alpha * x)`."""

@overload
def quick_gelu(x: _Operand, *, alpha: float=1.702, name: str | None=None) -> Any:
    ...

def random_normal(*, shape: Sequence[int], dtype: _DType=..., mean: float=0.0, scale: float=1.0, seed: float | None=None, name: str | None=None) -> Any:
    """Numbers drawn from the normal distribution whose standard deviation is `scale`."""

@overload
def random_normal_like(x: Tensor, *, dtype: _DType | None=None, mean: float=0.0, scale: float=1.0, seed: float | None=None, name: str | None=None) -> Tensor:
    """`RandomNormal` in the shape of `x`, and in its type unless `dtype` is given."""

@overload
def random_normal_like(x: _Operand, *, dtype: _DType | None=None, mean: float=0.0, scale: float=1.0, seed: float | None=None, name: str | None=None) -> Any:
    ...

def random_uniform(*, shape: Sequence[int], dtype: _DType=..., low: float=0.0, high: float=1.0, seed: float | None=None, name: str | None=None) -> Any:
    """Numbers drawn evenly from `low` up to, but not including, `high`."""

@overload
def random_uniform_like(x: Tensor, *, dtype: _DType | None=None, low: float=0.0, high: float=1.0, seed: float | None=None, name: str | None=None) -> Tensor:
    """`RandomUniform` in the shape of `x`, and in its type unless `dtype` is given."""

@overload
def random_uniform_like(x: _Operand, *, dtype: _DType | None=None, low: float=0.0, high: float=1.0, seed: float | None=None, name: str | None=None) -> Any:
    ...

@overload
def range(start: Tensor, limit: _Operand, delta: _Operand, *, stash_type: _DType=..., name: str | None=None) -> Tensor:
    """The numbers from `start` up to `limit`, which is left out, in steps of `delta`."""

@overload
def range(start: _Operand, limit: _Operand, delta: _Operand, *, stash_type: _DType=..., name: str | None=None) -> Any:
    ...

@overload
def reciprocal(x: Tensor, *, name: str | None=None) -> Tensor:
    """`1 / x`."""

@overload
def reciprocal(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def reciprocal_inplace(x: Tensor, *, name: str | None=None) -> Tensor:
    """As Reciprocal, but it changes its input for certain or, as a view, aliases it."""

@overload
def reciprocal_inplace(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def reduce_l1(x: Tensor, axes: _Operand | None=None, *, keepdims: bool | int=True, noop_with_empty_axes: bool | int=False, name: str | None=None) -> Tensor:
    """The sum of absolute values over some axes.

With no `axes` it reduces them all, or none if `noop_with_empty_axes` is set. With `keepdims`,
the reduced axes stay, at length 1."""

@overload
def reduce_l1(x: _Operand, axes: _Operand | None=None, *, keepdims: bool | int=True, noop_with_empty_axes: bool | int=False, name: str | None=None) -> Any:
    ...

@overload
def reduce_l2(x: Tensor, axes: _Operand | None=None, *, keepdims: bool | int=True, noop_with_empty_axes: bool | int=False, name: str | None=None) -> Tensor:
    """The Euclidean length over some axes. Its gradient at zero is zero.

With no `axes` it reduces them all, or none if `noop_with_empty_axes` is set. With `keepdims`,
the reduced axes stay, at length 1."""

@overload
def reduce_l2(x: _Operand, axes: _Operand | None=None, *, keepdims: bool | int=True, noop_with_empty_axes: bool | int=False, name: str | None=None) -> Any:
    ...

@overload
def reduce_log_sum(x: Tensor, axes: _Operand | None=None, *, keepdims: bool | int=True, noop_with_empty_axes: bool | int=False, name: str | None=None) -> Tensor:
    """The logarithm of the sum over some axes.

With no `axes` it reduces them all, or none if `noop_with_empty_axes` is set. With `keepdims`,
the reduced axes stay, at length 1."""

@overload
def reduce_log_sum(x: _Operand, axes: _Operand | None=None, *, keepdims: bool | int=True, noop_with_empty_axes: bool | int=False, name: str | None=None) -> Any:
    ...

@overload
def reduce_log_sum_exp(x: Tensor, axes: _Operand | None=None, *, keepdims: bool | int=True, noop_with_empty_axes: bool | int=False, name: str | None=None) -> Tensor:
    """The logarithm of the sum of exponentials over some axes, computed without overflow.

With no `axes` it reduces them all, or none if `noop_with_empty_axes` is set. With `keepdims`,
the reduced axes stay, at length 1."""

@overload
def reduce_log_sum_exp(x: _Operand, axes: _Operand | None=None, *, keepdims: bool | int=True, noop_with_empty_axes: bool | int=False, name: str | None=None) -> Any:
    ...

@overload
def reduce_max(x: Tensor, axes: _Operand | None=None, *, keepdims: bool | int=True, noop_with_empty_axes: bool | int=False, name: str | None=None) -> Tensor:
    """The greatest value over some axes, or NaN if there is one.

With no `axes` it reduces them all, or none if `noop_with_empty_axes` is set. With `keepdims`,
the reduced axes stay, at length 1."""

@overload
def reduce_max(x: _Operand, axes: _Operand | None=None, *, keepdims: bool | int=True, noop_with_empty_axes: bool | int=False, name: str | None=None) -> Any:
    ...

@overload
def reduce_mean(x: Tensor, axes: _Operand | None=None, *, keepdims: bool | int=True, noop_with_empty_axes: bool | int=False, name: str | None=None) -> Tensor:
    """The mean over some axes.

With no `axes` it reduces them all, or none if `noop_with_empty_axes` is set. With `keepdims`,
the reduced axes stay, at length 1."""

@overload
def reduce_mean(x: _Operand, axes: _Operand | None=None, *, keepdims: bool | int=True, noop_with_empty_axes: bool | int=False, name: str | None=None) -> Any:
    ...

@overload
def reduce_min(x: Tensor, axes: _Operand | None=None, *, keepdims: bool | int=True, noop_with_empty_axes: bool | int=False, name: str | None=None) -> Tensor:
    """The least value over some axes, or NaN if there is one.

With no `axes` it reduces them all, or none if `noop_with_empty_axes` is set. With `keepdims`,
the reduced axes stay, at length 1."""

@overload
def reduce_min(x: _Operand, axes: _Operand | None=None, *, keepdims: bool | int=True, noop_with_empty_axes: bool | int=False, name: str | None=None) -> Any:
    ...

@overload
def reduce_prod(x: Tensor, axes: _Operand | None=None, *, keepdims: bool | int=True, noop_with_empty_axes: bool | int=False, name: str | None=None) -> Tensor:
    """The product over some axes.

With no `axes` it reduces them all, or none if `noop_with_empty_axes` is set. With `keepdims`,
the reduced axes stay, at length 1."""

@overload
def reduce_prod(x: _Operand, axes: _Operand | None=None, *, keepdims: bool | int=True, noop_with_empty_axes: bool | int=False, name: str | None=None) -> Any:
    ...

@overload
def reduce_sum(x: Tensor, axes: _Operand | None=None, *, keepdims: bool | int=True, noop_with_empty_axes: bool | int=False, name: str | None=None) -> Tensor:
    """The sum over some axes.

With no `axes` it reduces them all, or none if `noop_with_empty_axes` is set. With `keepdims`,
the reduced axes stay, at length 1."""

@overload
def reduce_sum(x: _Operand, axes: _Operand | None=None, *, keepdims: bool | int=True, noop_with_empty_axes: bool | int=False, name: str | None=None) -> Any:
    ...

@overload
def reduce_sum_square(x: Tensor, axes: _Operand | None=None, *, keepdims: bool | int=True, noop_with_empty_axes: bool | int=False, name: str | None=None) -> Tensor:
    """The sum of squares over some axes.

With no `axes` it reduces them all, or none if `noop_with_empty_axes` is set. With `keepdims`,
the reduced axes stay, at length 1."""

@overload
def reduce_sum_square(x: _Operand, axes: _Operand | None=None, *, keepdims: bool | int=True, noop_with_empty_axes: bool | int=False, name: str | None=None) -> Any:
    ...

@overload
def regex_full_match(x: Tensor, *, pattern: str | None=None, name: str | None=None) -> Tensor:
    """Whether the whole of each string matches a regular expression. Unicode classes (`\\p`) are not supported."""

@overload
def regex_full_match(x: _Operand, *, pattern: str | None=None, name: str | None=None) -> Any:
    ...

@overload
def relu(x: Tensor, *, name: str | None=None) -> Tensor:
    """Zero where `x` is negative, and `x` elsewhere."""

@overload
def relu(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def relu_inplace(x: Tensor, *, name: str | None=None) -> Tensor:
    """As Relu, but it changes its input for certain or, as a view, aliases it."""

@overload
def relu_inplace(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def remote_load(x: Tensor, offset: _Operand | None=None, *, bufferid: int, name: str | None=None) -> Tensor:
    """Reads one row of a remote buffer. `x` gives the type and shape; without `offset`, the row is 0."""

@overload
def remote_load(x: _Operand, offset: _Operand | None=None, *, bufferid: int, name: str | None=None) -> Any:
    ...

@overload
def remote_load_inplace(x: Tensor, offset: _Operand | None=None, *, bufferid: int, name: str | None=None) -> Tensor:
    """As RemoteLoad, but it changes its input for certain or, as a view, aliases it."""

@overload
def remote_load_inplace(x: _Operand, offset: _Operand | None=None, *, bufferid: int, name: str | None=None) -> Any:
    ...

def remote_store(x: _Operand, offset: _Operand | None=None, *, bufferid: int) -> None:
    """Writes one row of a remote buffer. Without `offset`, the row is 0."""

def replica_index(*, name: str | None=None) -> Any:
    """Which replica this is, counting through all processes."""

@overload
def replicated_all_gather(x: Tensor, *, group: CommGroup=..., shape: Sequence[int] | None=None, gradient: Literal['add', 'mean', 'mul', 'min', 'max', 'logical_and', 'logical_or', 'square_add', 'local']='add', name: str | None=None) -> Tensor:
    """Gives every member of a group their tensors, flattened and end to end. A shard gets its meta shape back."""

@overload
def replicated_all_gather(x: _Operand, *, group: CommGroup=..., shape: Sequence[int] | None=None, gradient: Literal['add', 'mean', 'mul', 'min', 'max', 'logical_and', 'logical_or', 'square_add', 'local']='add', name: str | None=None) -> Any:
    ...

@overload
def replicated_all_reduce(x: Tensor, *, op: Literal['add', 'mean', 'mul', 'min', 'max', 'logical_and', 'logical_or', 'square_add', 'local']='add', group: CommGroup=..., name: str | None=None) -> Tensor:
    """Gives every member of a group the reduction of their tensors."""

@overload
def replicated_all_reduce(x: _Operand, *, op: Literal['add', 'mean', 'mul', 'min', 'max', 'logical_and', 'logical_or', 'square_add', 'local']='add', group: CommGroup=..., name: str | None=None) -> Any:
    ...

@overload
def replicated_all_reduce_inplace(x: Tensor, *, op: Literal['add', 'mean', 'mul', 'min', 'max', 'logical_and', 'logical_or', 'square_add', 'local']='add', group: CommGroup=..., name: str | None=None) -> Tensor:
    """As ReplicatedAllReduce, but it changes its input for certain or, as a view, aliases it."""

@overload
def replicated_all_reduce_inplace(x: _Operand, *, op: Literal['add', 'mean', 'mul', 'min', 'max', 'logical_and', 'logical_or', 'square_add', 'local']='add', group: CommGroup=..., name: str | None=None) -> Any:
    ...

@overload
def replicated_reduce_scatter(x: Tensor, *, op: Literal['add', 'mean', 'mul', 'min', 'max', 'logical_and', 'logical_or', 'square_add', 'local']='add', group: CommGroup=..., sharded: bool | int=False, name: str | None=None) -> Tensor:
    """Reduces the members' tensors, flattened, and gives member `i` piece `i` of the result. The pieces are equal,
so the last are padded with zeros."""

@overload
def replicated_reduce_scatter(x: _Operand, *, op: Literal['add', 'mean', 'mul', 'min', 'max', 'logical_and', 'logical_or', 'square_add', 'local']='add', group: CommGroup=..., sharded: bool | int=False, name: str | None=None) -> Any:
    ...

@overload
def reshape(x: Tensor, shape: _Operand, *, allowzero: bool | int=False, name: str | None=None) -> Tensor:
    """The same elements under another shape."""

@overload
def reshape(x: _Operand, shape: _Operand, *, allowzero: bool | int=False, name: str | None=None) -> Any:
    ...

@overload
def reshape_inplace(x: Tensor, shape: _Operand, *, allowzero: bool | int=False, name: str | None=None) -> Tensor:
    """As Reshape, but it changes its input for certain or, as a view, aliases it."""

@overload
def reshape_inplace(x: _Operand, shape: _Operand, *, allowzero: bool | int=False, name: str | None=None) -> Any:
    ...

@overload
def resize(x: Tensor, roi: _Operand | None=None, scales: _Operand | None=None, sizes: _Operand | None=None, *, mode: Literal['nearest', 'linear', 'cubic']='nearest', coordinate_transformation_mode: Literal['half_pixel', 'half_pixel_symmetric', 'pytorch_half_pixel', 'align_corners', 'asymmetric', 'tf_half_pixel_for_nn', 'tf_crop_and_resize']='half_pixel', nearest_mode: Literal['round_prefer_floor', 'round_prefer_ceil', 'floor', 'ceil', '']='round_prefer_floor', cubic_coeff_a: float=-0.75, exclude_outside: bool | int=False, extrapolation_value: float=0.0, antialias: bool | int=False, axes: Sequence[int] | None=None, keep_aspect_ratio_policy: Literal['stretch', 'not_larger', 'not_smaller']='stretch', name: str | None=None) -> Tensor:
    """Resamples a tensor to other dimensions, given by either `scales` or `sizes`."""

@overload
def resize(x: _Operand, roi: _Operand | None=None, scales: _Operand | None=None, sizes: _Operand | None=None, *, mode: Literal['nearest', 'linear', 'cubic']='nearest', coordinate_transformation_mode: Literal['half_pixel', 'half_pixel_symmetric', 'pytorch_half_pixel', 'align_corners', 'asymmetric', 'tf_half_pixel_for_nn', 'tf_crop_and_resize']='half_pixel', nearest_mode: Literal['round_prefer_floor', 'round_prefer_ceil', 'floor', 'ceil', '']='round_prefer_floor', cubic_coeff_a: float=-0.75, exclude_outside: bool | int=False, extrapolation_value: float=0.0, antialias: bool | int=False, axes: Sequence[int] | None=None, keep_aspect_ratio_policy: Literal['stretch', 'not_larger', 'not_smaller']='stretch', name: str | None=None) -> Any:
    ...

@overload
def restore(x: Tensor, ring: _Operand, *, index: int, name: str | None=None) -> Tensor:
    """Gives back what `Stash` kept for a micro-batch. `RestoreInplace` writes it over `x`."""

@overload
def restore(x: _Operand, ring: _Operand, *, index: int, name: str | None=None) -> Any:
    ...

@overload
def restore_inplace(x: Tensor, ring: _Operand, *, index: int, name: str | None=None) -> Tensor:
    """As Restore, but it changes its input for certain or, as a view, aliases it."""

@overload
def restore_inplace(x: _Operand, ring: _Operand, *, index: int, name: str | None=None) -> Any:
    ...

@overload
def reverse_sequence(x: Tensor, sequence_lens: _Operand, *, batch_axis: int=1, time_axis: int=0, name: str | None=None) -> Tensor:
    """Reverses the start of each sequence in a batch, up to a length of its own."""

@overload
def reverse_sequence(x: _Operand, sequence_lens: _Operand, *, batch_axis: int=1, time_axis: int=0, name: str | None=None) -> Any:
    ...

@overload
def rms_normalization(x: Tensor, scale: _Operand, *, axis: int=-1, epsilon: float=1e-05, stash_type: _DType=..., name: str | None=None) -> Tensor:
    """Divides the axes from `axis` on by their root mean square, then scales them."""

@overload
def rms_normalization(x: _Operand, scale: _Operand, *, axis: int=-1, epsilon: float=1e-05, stash_type: _DType=..., name: str | None=None) -> Any:
    ...

@overload
def rnn(x: Tensor, w: _Operand, r: _Operand, b: _Operand | None=None, sequence_lens: _Operand | None=None, initial_h: _Operand | None=None, *, activation_alpha: Sequence[float]=(), activation_beta: Sequence[float]=(), activations: Sequence[str] | None=None, clip: float | None=None, direction: Literal['forward', 'reverse', 'bidirectional']='forward', hidden_size: int | None=None, layout: bool | int=False, output_sequence: bool | int=False, name: str | None=None) -> tuple[Tensor, Tensor]:
    """A plain recurrent layer over `[steps, batch, features]`. It returns every state, and the last."""

@overload
def rnn(x: _Operand, w: _Operand, r: _Operand, b: _Operand | None=None, sequence_lens: _Operand | None=None, initial_h: _Operand | None=None, *, activation_alpha: Sequence[float]=(), activation_beta: Sequence[float]=(), activations: Sequence[str] | None=None, clip: float | None=None, direction: Literal['forward', 'reverse', 'bidirectional']='forward', hidden_size: int | None=None, layout: bool | int=False, output_sequence: bool | int=False, outputs: int | None=None, name: str | None=None) -> Any:
    ...

@overload
def roi_align(x: Tensor, rois: _Operand, batch_indices: _Operand, *, coordinate_transformation_mode: Literal['half_pixel', 'output_half_pixel']='half_pixel', mode: Literal['avg', 'max']='avg', output_height: int=1, output_width: int=1, sampling_ratio: int=0, spatial_scale: float=1.0, name: str | None=None) -> Tensor:
    """Cuts each region into bins, and pools linearly interpolated samples in each."""

@overload
def roi_align(x: _Operand, rois: _Operand, batch_indices: _Operand, *, coordinate_transformation_mode: Literal['half_pixel', 'output_half_pixel']='half_pixel', mode: Literal['avg', 'max']='avg', output_height: int=1, output_width: int=1, sampling_ratio: int=0, spatial_scale: float=1.0, name: str | None=None) -> Any:
    ...

@overload
def rotary_embedding(x: Tensor, cos_cache: _Operand, sin_cache: _Operand, position_ids: _Operand | None=None, *, interleaved: bool | int=False, num_heads: int | None=None, rotary_embedding_dim: int=0, name: str | None=None) -> Tensor:
    """Rotates pairs of each head's elements by angles that depend on the position.

`x` is `[batch, heads, length, size]` or `[batch, length, heads * size]`. The caches have a row for each
position that `position_ids` can name; without those, they are `[batch, length, pairs]`."""

@overload
def rotary_embedding(x: _Operand, cos_cache: _Operand, sin_cache: _Operand, position_ids: _Operand | None=None, *, interleaved: bool | int=False, num_heads: int | None=None, rotary_embedding_dim: int=0, name: str | None=None) -> Any:
    ...

@overload
def round(x: Tensor, *, name: str | None=None) -> Tensor:
    """Rounds to the nearest integer, and halves to the even one."""

@overload
def round(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def round_inplace(x: Tensor, *, name: str | None=None) -> Tensor:
    """As Round, but it changes its input for certain or, as a view, aliases it."""

@overload
def round_inplace(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def scale(x: Tensor, *, scale: float=1.0, name: str | None=None) -> Tensor:
    """`scale * x`."""

@overload
def scale(x: _Operand, *, scale: float=1.0, name: str | None=None) -> Any:
    ...

@overload
def scaled_tanh(x: Tensor, *, alpha: float, beta: float, name: str | None=None) -> Tensor:
    """`alpha * tanh(beta * x)`."""

@overload
def scaled_tanh(x: _Operand, *, alpha: float, beta: float, name: str | None=None) -> Any:
    ...

@overload
def scaler(x: Tensor, *, offset: Sequence[float]=(0.0,), scale: Sequence[float]=(1.0,), name: str | None=None) -> Tensor:
    """`(x - offset) * scale`. Each list has one number, or one for each feature."""

@overload
def scaler(x: _Operand, *, offset: Sequence[float]=(0.0,), scale: Sequence[float]=(1.0,), name: str | None=None) -> Any:
    ...

def scan(inputs: Sequence[_Operand], *, body: Graph, num_scan_inputs: int, scan_input_axes: Sequence[int] | None=None, scan_input_directions: Sequence[int] | None=None, scan_output_axes: Sequence[int] | None=None, scan_output_directions: Sequence[int] | None=None, outputs: int, name: str | None=None) -> Any:
    """Runs a graph for each slice of some inputs, carrying states along, and stacks its further outputs."""

@overload
def scatter(data: Tensor, indices: _Operand, updates: _Operand, *, axis: int=0, name: str | None=None) -> Tensor:
    """The earlier name of `ScatterElements`."""

@overload
def scatter(data: _Operand, indices: _Operand, updates: _Operand, *, axis: int=0, name: str | None=None) -> Any:
    ...

@overload
def scatter_elements(data: Tensor, indices: _Operand, updates: _Operand, *, axis: int=0, reduction: Literal['none', 'add', 'mul', 'max', 'min', 'mean']='none', name: str | None=None) -> Tensor:
    """Writes each update to the element of `data` at the update's own position, but with its index on `axis`."""

@overload
def scatter_elements(data: _Operand, indices: _Operand, updates: _Operand, *, axis: int=0, reduction: Literal['none', 'add', 'mul', 'max', 'min', 'mean']='none', name: str | None=None) -> Any:
    ...

@overload
def scatter_elements_inplace(data: Tensor, indices: _Operand, updates: _Operand, *, axis: int=0, reduction: Literal['none', 'add', 'mul', 'max', 'min', 'mean']='none', name: str | None=None) -> Tensor:
    """As ScatterElements, but it changes its input for certain or, as a view, aliases it."""

@overload
def scatter_elements_inplace(data: _Operand, indices: _Operand, updates: _Operand, *, axis: int=0, reduction: Literal['none', 'add', 'mul', 'max', 'min', 'mean']='none', name: str | None=None) -> Any:
    ...

@overload
def scatter_nd(data: Tensor, indices: _Operand, updates: _Operand, *, reduction: Literal['none', 'add', 'mul', 'max', 'min', 'mean']='none', name: str | None=None) -> Tensor:
    """Writes `updates` to the slices of `data` that the tuples on the last axis of `indices` name."""

@overload
def scatter_nd(data: _Operand, indices: _Operand, updates: _Operand, *, reduction: Literal['none', 'add', 'mul', 'max', 'min', 'mean']='none', name: str | None=None) -> Any:
    ...

@overload
def scatter_nd_inplace(data: Tensor, indices: _Operand, updates: _Operand, *, reduction: Literal['none', 'add', 'mul', 'max', 'min', 'mean']='none', name: str | None=None) -> Tensor:
    """As ScatterND, but it changes its input for certain or, as a view, aliases it."""

@overload
def scatter_nd_inplace(data: _Operand, indices: _Operand, updates: _Operand, *, reduction: Literal['none', 'add', 'mul', 'max', 'min', 'mean']='none', name: str | None=None) -> Any:
    ...

@overload
def selu(x: Tensor, *, alpha: float=1.6732632, gamma: float=1.050701, name: str | None=None) -> Tensor:
    """`Elu` times `gamma`, with defaults that keep a layer's mean and variance."""

@overload
def selu(x: _Operand, *, alpha: float=1.6732632, gamma: float=1.050701, name: str | None=None) -> Any:
    ...

@overload
def selu_inplace(x: Tensor, *, alpha: float=1.6732632, gamma: float=1.050701, name: str | None=None) -> Tensor:
    """As Selu, but it changes its input for certain or, as a view, aliases it."""

@overload
def selu_inplace(x: _Operand, *, alpha: float=1.6732632, gamma: float=1.050701, name: str | None=None) -> Any:
    ...

@overload
def sequence_at(sequence: Tensor, position: _Operand, *, name: str | None=None) -> Tensor:
    """The tensor at a position, which counts from the end if it is negative."""

@overload
def sequence_at(sequence: _Operand, position: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def sequence_construct(tensors: Sequence[Tensor], *, name: str | None=None) -> Tensor:
    """A sequence of the inputs, which must have one type."""

@overload
def sequence_construct(tensors: Sequence[_Operand], *, name: str | None=None) -> Any:
    ...

def sequence_empty(*, dtype: _DType | None=None, name: str | None=None) -> Any:
    """A sequence with no tensors."""

@overload
def sequence_erase(sequence: Tensor, position: _Operand | None=None, *, name: str | None=None) -> Tensor:
    """The sequence without the tensor at a position, by default the last."""

@overload
def sequence_erase(sequence: _Operand, position: _Operand | None=None, *, name: str | None=None) -> Any:
    ...

@overload
def sequence_insert(sequence: Tensor, tensor: _Operand, position: _Operand | None=None, *, name: str | None=None) -> Tensor:
    """The sequence with one more tensor: before a position, or by default at the end."""

@overload
def sequence_insert(sequence: _Operand, tensor: _Operand, position: _Operand | None=None, *, name: str | None=None) -> Any:
    ...

@overload
def sequence_length(sequence: Tensor, *, name: str | None=None) -> Tensor:
    """The number of tensors in a sequence."""

@overload
def sequence_length(sequence: _Operand, *, name: str | None=None) -> Any:
    ...

def sequence_map(inputs: Sequence[_Operand], *, body: Graph, outputs: int, name: str | None=None) -> Any:
    """Runs a graph for each position of one or more sequences, and gives a sequence of each of its outputs."""

@overload
def sgd_update(weight: Tensor, gradient: _Operand, factor: _Operand, learning_rate: _Operand, weight_decay: _Operand, *, name: str | None=None) -> Tensor:
    """One step of gradient descent."""

@overload
def sgd_update(weight: _Operand, gradient: _Operand, factor: _Operand, learning_rate: _Operand, weight_decay: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def sgd_update_inplace(weight: Tensor, gradient: _Operand, factor: _Operand, learning_rate: _Operand, weight_decay: _Operand, *, name: str | None=None) -> Tensor:
    """As SgdUpdate, but it changes its input for certain or, as a view, aliases it."""

@overload
def sgd_update_inplace(weight: _Operand, gradient: _Operand, factor: _Operand, learning_rate: _Operand, weight_decay: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def shape(x: Tensor, *, start: int=0, end: int | None=None, name: str | None=None) -> Tensor:
    """The dimensions of a tensor, from axis `start` up to axis `end`."""

@overload
def shape(x: _Operand, *, start: int=0, end: int | None=None, name: str | None=None) -> Any:
    ...

@overload
def shrink(x: Tensor, *, bias: float=0.0, lambd: float=0.5, name: str | None=None) -> Tensor:
    """Zero within `lambd` of zero; elsewhere `x`, moved towards zero by `bias`."""

@overload
def shrink(x: _Operand, *, bias: float=0.0, lambd: float=0.5, name: str | None=None) -> Any:
    ...

@overload
def sigmoid(x: Tensor, *, name: str | None=None) -> Tensor:
    """The logistic function, `1 / (1 + exp(-x))`."""

@overload
def sigmoid(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def sigmoid_inplace(x: Tensor, *, name: str | None=None) -> Tensor:
    """As Sigmoid, but it changes its input for certain or, as a view, aliases it."""

@overload
def sigmoid_inplace(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def sign(x: Tensor, *, name: str | None=None) -> Tensor:
    """1 above zero and -1 below it. Zero and NaN stay as they are."""

@overload
def sign(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def sign_inplace(x: Tensor, *, name: str | None=None) -> Tensor:
    """As Sign, but it changes its input for certain or, as a view, aliases it."""

@overload
def sign_inplace(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def simplified_layer_normalization(x: Tensor, scale: _Operand, *, axis: int=-1, epsilon: float=1e-05, stash_type: _DType=..., name: str | None=None) -> Tensor:
    """`RMSNormalization`, as onnxruntime's optimiser writes it. It can also return one over the root mean square."""

@overload
def simplified_layer_normalization(x: _Operand, scale: _Operand, *, axis: int=-1, epsilon: float=1e-05, stash_type: _DType=..., outputs: int | None=None, name: str | None=None) -> Any:
    ...

@overload
def sin(x: Tensor, *, name: str | None=None) -> Tensor:
    """The sine."""

@overload
def sin(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def sin_inplace(x: Tensor, *, name: str | None=None) -> Tensor:
    """As Sin, but it changes its input for certain or, as a view, aliases it."""

@overload
def sin_inplace(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def sinh(x: Tensor, *, name: str | None=None) -> Tensor:
    """The hyperbolic sine."""

@overload
def sinh(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def sinh_inplace(x: Tensor, *, name: str | None=None) -> Tensor:
    """As Sinh, but it changes its input for certain or, as a view, aliases it."""

@overload
def sinh_inplace(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def size(x: Tensor, *, name: str | None=None) -> Tensor:
    """The number of elements in a tensor."""

@overload
def size(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def skip_layer_normalization(input: Tensor, skip: _Operand, gamma: _Operand, beta: _Operand | None=None, bias: _Operand | None=None, *, epsilon: float=1e-12, name: str | None=None) -> Tensor:
    """`LayerNormalization` of `input + skip + bias`. It also returns the mean, one over the deviation, and that sum."""

@overload
def skip_layer_normalization(input: _Operand, skip: _Operand, gamma: _Operand, beta: _Operand | None=None, bias: _Operand | None=None, *, epsilon: float=1e-12, outputs: int | None=None, name: str | None=None) -> Any:
    ...

@overload
def skip_simplified_layer_normalization(input: Tensor, skip: _Operand, gamma: _Operand, bias: _Operand | None=None, *, epsilon: float=1e-12, name: str | None=None) -> Tensor:
    """`RMSNormalization` of `input + skip + bias`. The mean that it returns is zero."""

@overload
def skip_simplified_layer_normalization(input: _Operand, skip: _Operand, gamma: _Operand, bias: _Operand | None=None, *, epsilon: float=1e-12, outputs: int | None=None, name: str | None=None) -> Any:
    ...

@overload
def slice(x: Tensor, starts: _Operand, ends: _Operand, axes: _Operand | None=None, steps: _Operand | None=None, *, name: str | None=None) -> Tensor:
    """Takes every `step`th element from `start` up to `end`, along each of `axes`.

Negative positions count from the end, and those beyond an axis are moved to its edge."""

@overload
def slice(x: _Operand, starts: _Operand, ends: _Operand, axes: _Operand | None=None, steps: _Operand | None=None, *, name: str | None=None) -> Any:
    ...

@overload
def slice_inplace(x: Tensor, starts: _Operand, ends: _Operand, axes: _Operand | None=None, steps: _Operand | None=None, *, name: str | None=None) -> Tensor:
    """As Slice, but it changes its input for certain or, as a view, aliases it."""

@overload
def slice_inplace(x: _Operand, starts: _Operand, ends: _Operand, axes: _Operand | None=None, steps: _Operand | None=None, *, name: str | None=None) -> Any:
    ...

@overload
def softmax(x: Tensor, *, axis: int=-1, name: str | None=None) -> Tensor:
    """The exponentials along an axis, divided by their sum."""

@overload
def softmax(x: _Operand, *, axis: int=-1, name: str | None=None) -> Any:
    ...

@overload
def softmax_cross_entropy_loss(scores: Tensor, target: _Operand, weight: _Operand | None=None, *, ignore_index: int | None=None, reduction: Literal['none', 'sum', 'mean', '']='mean', name: str | None=None) -> Tensor:
    """`NegativeLogLikelihoodLoss` of the `LogSoftmax` of the scores, which is the second output."""

@overload
def softmax_cross_entropy_loss(scores: _Operand, target: _Operand, weight: _Operand | None=None, *, ignore_index: int | None=None, reduction: Literal['none', 'sum', 'mean', '']='mean', outputs: int | None=None, name: str | None=None) -> Any:
    ...

@overload
def softmax_inplace(x: Tensor, *, axis: int=-1, name: str | None=None) -> Tensor:
    """As Softmax, but it changes its input for certain or, as a view, aliases it."""

@overload
def softmax_inplace(x: _Operand, *, axis: int=-1, name: str | None=None) -> Any:
    ...

@overload
def softplus(x: Tensor, *, name: str | None=None) -> Tensor:
    """`ln(1 + exp(x))`, computed without overflow."""

@overload
def softplus(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def softplus_inplace(x: Tensor, *, name: str | None=None) -> Tensor:
    """As Softplus, but it changes its input for certain or, as a view, aliases it."""

@overload
def softplus_inplace(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def softsign(x: Tensor, *, name: str | None=None) -> Tensor:
    """`x / (1 + |x|)`."""

@overload
def softsign(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def softsign_inplace(x: Tensor, *, name: str | None=None) -> Tensor:
    """As Softsign, but it changes its input for certain or, as a view, aliases it."""

@overload
def softsign_inplace(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def space_to_depth(x: Tensor, *, blocksize: int, mode: Literal['DCR', 'CRD']='DCR', name: str | None=None) -> Tensor:
    """Stacks the pixels of each square block of an image as channels."""

@overload
def space_to_depth(x: _Operand, *, blocksize: int, mode: Literal['DCR', 'CRD']='DCR', name: str | None=None) -> Any:
    ...

def split(x: _Operand, split: _Operand | None=None, *, axis: int=0, num_outputs: int | None=None, outputs: int, name: str | None=None) -> Any:
    """Cuts a tensor along an axis into consecutive parts."""

def split_inplace(x: _Operand, split: _Operand | None=None, *, axis: int=0, num_outputs: int | None=None, outputs: int, name: str | None=None) -> Any:
    """As Split, but it changes its input for certain or, as a view, aliases it."""

@overload
def split_to_sequence(x: Tensor, split: _Operand | None=None, *, axis: int=0, keepdims: bool | int=True, name: str | None=None) -> Tensor:
    """Cuts a tensor into a sequence along an axis."""

@overload
def split_to_sequence(x: _Operand, split: _Operand | None=None, *, axis: int=0, keepdims: bool | int=True, name: str | None=None) -> Any:
    ...

@overload
def sqrt(x: Tensor, *, name: str | None=None) -> Tensor:
    """The square root."""

@overload
def sqrt(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def sqrt_inplace(x: Tensor, *, name: str | None=None) -> Tensor:
    """As Sqrt, but it changes its input for certain or, as a view, aliases it."""

@overload
def sqrt_inplace(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def squeeze(x: Tensor, axes: _Operand | None=None, *, name: str | None=None) -> Tensor:
    """Removes axes of size 1: those listed, or else all."""

@overload
def squeeze(x: _Operand, axes: _Operand | None=None, *, name: str | None=None) -> Any:
    ...

@overload
def squeeze_inplace(x: Tensor, axes: _Operand | None=None, *, name: str | None=None) -> Tensor:
    """As Squeeze, but it changes its input for certain or, as a view, aliases it."""

@overload
def squeeze_inplace(x: _Operand, axes: _Operand | None=None, *, name: str | None=None) -> Any:
    ...

@overload
def stash(ring: Tensor, x: _Operand, *, index: int, name: str | None=None) -> Tensor:
    """Keeps `x` in a ring buffer, whose rows it takes in turn: micro-batch `index` has row `index % depth`."""

@overload
def stash(ring: _Operand, x: _Operand, *, index: int, name: str | None=None) -> Any:
    ...

@overload
def stash_inplace(ring: Tensor, x: _Operand, *, index: int, name: str | None=None) -> Tensor:
    """As Stash, but it changes its input for certain or, as a view, aliases it."""

@overload
def stash_inplace(ring: _Operand, x: _Operand, *, index: int, name: str | None=None) -> Any:
    ...

@overload
def stft(signal: Tensor, frame_step: _Operand, window: _Operand | None=None, frame_length: _Operand | None=None, *, onesided: bool | int=True, name: str | None=None) -> Tensor:
    """The Fourier transform of each frame of a signal, as a window slides along it."""

@overload
def stft(signal: _Operand, frame_step: _Operand, window: _Operand | None=None, frame_length: _Operand | None=None, *, onesided: bool | int=True, name: str | None=None) -> Any:
    ...

@overload
def string_concat(x: Tensor, y: _Operand, *, name: str | None=None) -> Tensor:
    """Each string of `x` followed by that of `y`. The two broadcast."""

@overload
def string_concat(x: _Operand, y: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def string_normalizer(x: Tensor, *, case_change_action: Literal['NONE', 'LOWER', 'UPPER']='NONE', is_case_sensitive: bool | int=False, locale: str | None=None, stopwords: Sequence[str] | None=None, name: str | None=None) -> Tensor:
    """Drops the stop words from a vector or a single row of words. If none is left, it gives one empty string."""

@overload
def string_normalizer(x: _Operand, *, case_change_action: Literal['NONE', 'LOWER', 'UPPER']='NONE', is_case_sensitive: bool | int=False, locale: str | None=None, stopwords: Sequence[str] | None=None, name: str | None=None) -> Any:
    ...

@overload
def string_split(x: Tensor, *, delimiter: str | None=None, maxsplit: int | None=None, name: str | None=None) -> tuple[Tensor, Tensor]:
    """Splits each string into parts, which lie along a new last axis, padded with empty strings."""

@overload
def string_split(x: _Operand, *, delimiter: str | None=None, maxsplit: int | None=None, name: str | None=None) -> Any:
    ...

@overload
def sub(a: Tensor, b: _Operand, *, name: str | None=None) -> Tensor:
    """`a - b`."""

@overload
def sub(a: _Operand, b: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def sub_inplace(a: Tensor, b: _Operand, *, name: str | None=None) -> Tensor:
    """As Sub, but it changes its input for certain or, as a view, aliases it."""

@overload
def sub_inplace(a: _Operand, b: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def sum(inputs: Sequence[Tensor], *, name: str | None=None) -> Tensor:
    """The sum of the inputs at each position."""

@overload
def sum(inputs: Sequence[_Operand], *, name: str | None=None) -> Any:
    ...

@overload
def svm_classifier(x: Tensor, *, classlabels_ints: Sequence[int] | None=None, classlabels_strings: Sequence[str] | None=None, coefficients: Sequence[float], kernel_params: Sequence[float]=(), kernel_type: Literal['LINEAR', 'POLY', 'RBF', 'SIGMOID']='LINEAR', post_transform: Literal['NONE', 'SOFTMAX', 'LOGISTIC', 'SOFTMAX_ZERO', 'PROBIT']='NONE', prob_a: Sequence[float]=(), prob_b: Sequence[float]=(), rho: Sequence[float]=(), support_vectors: Sequence[float]=(), vectors_per_class: Sequence[int]=(), name: str | None=None) -> tuple[Tensor, Tensor]:
    """The label that wins most contests between two classes. The scores are those contests' decisions or, with `prob_a` and
`prob_b`, the classes' probabilities. With no support vectors, it is a linear classifier."""

@overload
def svm_classifier(x: _Operand, *, classlabels_ints: Sequence[int] | None=None, classlabels_strings: Sequence[str] | None=None, coefficients: Sequence[float], kernel_params: Sequence[float]=(), kernel_type: Literal['LINEAR', 'POLY', 'RBF', 'SIGMOID']='LINEAR', post_transform: Literal['NONE', 'SOFTMAX', 'LOGISTIC', 'SOFTMAX_ZERO', 'PROBIT']='NONE', prob_a: Sequence[float]=(), prob_b: Sequence[float]=(), rho: Sequence[float]=(), support_vectors: Sequence[float]=(), vectors_per_class: Sequence[int]=(), name: str | None=None) -> Any:
    ...

@overload
def svm_regressor(x: Tensor, *, coefficients: Sequence[float], kernel_params: Sequence[float]=(), kernel_type: Literal['LINEAR', 'POLY', 'RBF', 'SIGMOID']='LINEAR', n_supports: int=0, one_class: bool | int=False, post_transform: Literal['NONE', 'SOFTMAX', 'LOGISTIC', 'SOFTMAX_ZERO', 'PROBIT']='NONE', rho: Sequence[float]=(), support_vectors: Sequence[float]=(), name: str | None=None) -> Tensor:
    """A weighted sum of each sample's likeness to the support vectors, or with none, of its features."""

@overload
def svm_regressor(x: _Operand, *, coefficients: Sequence[float], kernel_params: Sequence[float]=(), kernel_type: Literal['LINEAR', 'POLY', 'RBF', 'SIGMOID']='LINEAR', n_supports: int=0, one_class: bool | int=False, post_transform: Literal['NONE', 'SOFTMAX', 'LOGISTIC', 'SOFTMAX_ZERO', 'PROBIT']='NONE', rho: Sequence[float]=(), support_vectors: Sequence[float]=(), name: str | None=None) -> Any:
    ...

@overload
def swiglu(a: Tensor, b: _Operand, *, alpha: float=1.0, name: str | None=None) -> Tensor:
    """`Swish(a) * b`."""

@overload
def swiglu(a: _Operand, b: _Operand, *, alpha: float=1.0, name: str | None=None) -> Any:
    ...

@overload
def swish(x: Tensor, *, alpha: float=1.0, name: str | None=None) -> Tensor:
    """`x * sigmoid(alpha * x)`."""

@overload
def swish(x: _Operand, *, alpha: float=1.0, name: str | None=None) -> Any:
    ...

@overload
def swish_inplace(x: Tensor, *, alpha: float=1.0, name: str | None=None) -> Tensor:
    """As Swish, but it changes its input for certain or, as a view, aliases it."""

@overload
def swish_inplace(x: _Operand, *, alpha: float=1.0, name: str | None=None) -> Any:
    ...

@overload
def tan(x: Tensor, *, name: str | None=None) -> Tensor:
    """The tangent."""

@overload
def tan(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def tan_inplace(x: Tensor, *, name: str | None=None) -> Tensor:
    """As Tan, but it changes its input for certain or, as a view, aliases it."""

@overload
def tan_inplace(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def tanh(x: Tensor, *, name: str | None=None) -> Tensor:
    """The hyperbolic tangent."""

@overload
def tanh(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def tanh_inplace(x: Tensor, *, name: str | None=None) -> Tensor:
    """As Tanh, but it changes its input for certain or, as a view, aliases it."""

@overload
def tanh_inplace(x: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def tensor_scatter(cache: Tensor, update: _Operand, write_indices: _Operand | None=None, *, axis: int=-2, mode: Literal['linear', 'circular']='linear', name: str | None=None) -> Tensor:
    """Writes new entries into a cache along its sequence axis, from a position of each batch item's own."""

@overload
def tensor_scatter(cache: _Operand, update: _Operand, write_indices: _Operand | None=None, *, axis: int=-2, mode: Literal['linear', 'circular']='linear', name: str | None=None) -> Any:
    ...

@overload
def tensor_scatter_inplace(cache: Tensor, update: _Operand, write_indices: _Operand | None=None, *, axis: int=-2, mode: Literal['linear', 'circular']='linear', name: str | None=None) -> Tensor:
    """As TensorScatter, but it changes its input for certain or, as a view, aliases it."""

@overload
def tensor_scatter_inplace(cache: _Operand, update: _Operand, write_indices: _Operand | None=None, *, axis: int=-2, mode: Literal['linear', 'circular']='linear', name: str | None=None) -> Any:
    ...

@overload
def tf_idf_vectorizer(x: Tensor, *, mode: Literal['TF', 'IDF', 'TFIDF'], min_gram_length: int, max_gram_length: int, max_skip_count: int, ngram_counts: Sequence[int], ngram_indexes: Sequence[int], pool_int64s: Sequence[int] | None=None, pool_strings: Sequence[str] | None=None, weights: Sequence[float] | None=None, name: str | None=None) -> Tensor:
    """Counts the n-grams of a pool in a vector of strings or integers, or in each row of a matrix."""

@overload
def tf_idf_vectorizer(x: _Operand, *, mode: Literal['TF', 'IDF', 'TFIDF'], min_gram_length: int, max_gram_length: int, max_skip_count: int, ngram_counts: Sequence[int], ngram_indexes: Sequence[int], pool_int64s: Sequence[int] | None=None, pool_strings: Sequence[str] | None=None, weights: Sequence[float] | None=None, name: str | None=None) -> Any:
    ...

@overload
def thresholded_relu(x: Tensor, *, alpha: float=1.0, name: str | None=None) -> Tensor:
    """`x` where it exceeds `alpha`, and zero elsewhere."""

@overload
def thresholded_relu(x: _Operand, *, alpha: float=1.0, name: str | None=None) -> Any:
    ...

@overload
def thresholded_relu_inplace(x: Tensor, *, alpha: float=1.0, name: str | None=None) -> Tensor:
    """As ThresholdedRelu, but it changes its input for certain or, as a view, aliases it."""

@overload
def thresholded_relu_inplace(x: _Operand, *, alpha: float=1.0, name: str | None=None) -> Any:
    ...

@overload
def tile(x: Tensor, repeats: _Operand, *, name: str | None=None) -> Tensor:
    """Repeats a tensor along each axis."""

@overload
def tile(x: _Operand, repeats: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def top_k(x: Tensor, k: _Operand, *, axis: int=-1, largest: bool | int=True, sorted: bool | int=True, name: str | None=None) -> tuple[Tensor, Tensor]:
    """The `k` largest or smallest elements along an axis, the most extreme first, and their indices.

Of equal elements the earlier comes first. NaN counts as the largest value."""

@overload
def top_k(x: _Operand, k: _Operand, *, axis: int=-1, largest: bool | int=True, sorted: bool | int=True, name: str | None=None) -> Any:
    ...

@overload
def transpose(x: Tensor, *, perm: Sequence[int] | None=None, name: str | None=None) -> Tensor:
    """Reorders the axes: axis `i` of the result is axis `perm[i]` of the input. By default they are reversed."""

@overload
def transpose(x: _Operand, *, perm: Sequence[int] | None=None, name: str | None=None) -> Any:
    ...

@overload
def transpose_inplace(x: Tensor, *, perm: Sequence[int] | None=None, name: str | None=None) -> Tensor:
    """As Transpose, but it changes its input for certain or, as a view, aliases it."""

@overload
def transpose_inplace(x: _Operand, *, perm: Sequence[int] | None=None, name: str | None=None) -> Any:
    ...

@overload
def tree_ensemble(x: Tensor, *, aggregate_function: int=1, leaf_targetids: Sequence[int], leaf_weights: npt.ArrayLike, membership_values: npt.ArrayLike | None=None, n_targets: int, nodes_falseleafs: Sequence[int], nodes_falsenodeids: Sequence[int], nodes_featureids: Sequence[int], nodes_hitrates: npt.ArrayLike | None=None, nodes_missing_value_tracks_true: Sequence[int]=(), nodes_modes: npt.ArrayLike, nodes_splits: npt.ArrayLike, nodes_trueleafs: Sequence[int], nodes_truenodeids: Sequence[int], post_transform: int=0, tree_roots: Sequence[int], name: str | None=None) -> Tensor:
    """The scores that some trees give each row, for each target. Branches and leaves are named by their positions in the lists."""

@overload
def tree_ensemble(x: _Operand, *, aggregate_function: int=1, leaf_targetids: Sequence[int], leaf_weights: npt.ArrayLike, membership_values: npt.ArrayLike | None=None, n_targets: int, nodes_falseleafs: Sequence[int], nodes_falsenodeids: Sequence[int], nodes_featureids: Sequence[int], nodes_hitrates: npt.ArrayLike | None=None, nodes_missing_value_tracks_true: Sequence[int]=(), nodes_modes: npt.ArrayLike, nodes_splits: npt.ArrayLike, nodes_trueleafs: Sequence[int], nodes_truenodeids: Sequence[int], post_transform: int=0, tree_roots: Sequence[int], name: str | None=None) -> Any:
    ...

@overload
def tree_ensemble_classifier(x: Tensor, *, base_values: Sequence[float]=(), base_values_as_tensor: npt.ArrayLike | None=None, class_ids: Sequence[int]=(), class_nodeids: Sequence[int]=(), class_treeids: Sequence[int]=(), class_weights: Sequence[float]=(), class_weights_as_tensor: npt.ArrayLike | None=None, classlabels_int64s: Sequence[int] | None=None, classlabels_strings: Sequence[str] | None=None, nodes_falsenodeids: Sequence[int]=(), nodes_featureids: Sequence[int]=(), nodes_hitrates: Sequence[float] | None=None, nodes_hitrates_as_tensor: npt.ArrayLike | None=None, nodes_missing_value_tracks_true: Sequence[int]=(), nodes_modes: Sequence[str], nodes_nodeids: Sequence[int]=(), nodes_treeids: Sequence[int]=(), nodes_truenodeids: Sequence[int]=(), nodes_values: Sequence[float]=(), nodes_values_as_tensor: npt.ArrayLike | None=None, post_transform: Literal['NONE', 'SOFTMAX', 'LOGISTIC', 'SOFTMAX_ZERO', 'PROBIT']='NONE', name: str | None=None) -> tuple[Tensor, Tensor]:
    """The label to which some trees give the best score, for each row, and the scores of all.

Where there are two classes and all the weights have one id, they are for the second. Their sum is its probability, unless
there is a sigmoid to follow or a negative weight; then it is a margin, whose negative is the first's score."""

@overload
def tree_ensemble_classifier(x: _Operand, *, base_values: Sequence[float]=(), base_values_as_tensor: npt.ArrayLike | None=None, class_ids: Sequence[int]=(), class_nodeids: Sequence[int]=(), class_treeids: Sequence[int]=(), class_weights: Sequence[float]=(), class_weights_as_tensor: npt.ArrayLike | None=None, classlabels_int64s: Sequence[int] | None=None, classlabels_strings: Sequence[str] | None=None, nodes_falsenodeids: Sequence[int]=(), nodes_featureids: Sequence[int]=(), nodes_hitrates: Sequence[float] | None=None, nodes_hitrates_as_tensor: npt.ArrayLike | None=None, nodes_missing_value_tracks_true: Sequence[int]=(), nodes_modes: Sequence[str], nodes_nodeids: Sequence[int]=(), nodes_treeids: Sequence[int]=(), nodes_truenodeids: Sequence[int]=(), nodes_values: Sequence[float]=(), nodes_values_as_tensor: npt.ArrayLike | None=None, post_transform: Literal['NONE', 'SOFTMAX', 'LOGISTIC', 'SOFTMAX_ZERO', 'PROBIT']='NONE', name: str | None=None) -> Any:
    ...

@overload
def tree_ensemble_regressor(x: Tensor, *, aggregate_function: Literal['AVERAGE', 'SUM', 'MIN', 'MAX']='SUM', base_values: Sequence[float]=(), base_values_as_tensor: npt.ArrayLike | None=None, n_targets: int, nodes_falsenodeids: Sequence[int]=(), nodes_featureids: Sequence[int]=(), nodes_hitrates: Sequence[float] | None=None, nodes_hitrates_as_tensor: npt.ArrayLike | None=None, nodes_missing_value_tracks_true: Sequence[int]=(), nodes_modes: Sequence[str], nodes_nodeids: Sequence[int]=(), nodes_treeids: Sequence[int]=(), nodes_truenodeids: Sequence[int]=(), nodes_values: Sequence[float]=(), nodes_values_as_tensor: npt.ArrayLike | None=None, post_transform: Literal['NONE', 'SOFTMAX', 'LOGISTIC', 'SOFTMAX_ZERO', 'PROBIT']='NONE', target_ids: Sequence[int]=(), target_nodeids: Sequence[int]=(), target_treeids: Sequence[int]=(), target_weights: Sequence[float]=(), target_weights_as_tensor: npt.ArrayLike | None=None, name: str | None=None) -> Tensor:
    """The scores that some trees give each row, for each target. A node is named by its tree's id and its own."""

@overload
def tree_ensemble_regressor(x: _Operand, *, aggregate_function: Literal['AVERAGE', 'SUM', 'MIN', 'MAX']='SUM', base_values: Sequence[float]=(), base_values_as_tensor: npt.ArrayLike | None=None, n_targets: int, nodes_falsenodeids: Sequence[int]=(), nodes_featureids: Sequence[int]=(), nodes_hitrates: Sequence[float] | None=None, nodes_hitrates_as_tensor: npt.ArrayLike | None=None, nodes_missing_value_tracks_true: Sequence[int]=(), nodes_modes: Sequence[str], nodes_nodeids: Sequence[int]=(), nodes_treeids: Sequence[int]=(), nodes_truenodeids: Sequence[int]=(), nodes_values: Sequence[float]=(), nodes_values_as_tensor: npt.ArrayLike | None=None, post_transform: Literal['NONE', 'SOFTMAX', 'LOGISTIC', 'SOFTMAX_ZERO', 'PROBIT']='NONE', target_ids: Sequence[int]=(), target_nodeids: Sequence[int]=(), target_treeids: Sequence[int]=(), target_weights: Sequence[float]=(), target_weights_as_tensor: npt.ArrayLike | None=None, name: str | None=None) -> Any:
    ...

@overload
def trilu(x: Tensor, k: _Operand | None=None, *, upper: bool | int=True, name: str | None=None) -> Tensor:
    """Keeps the upper or the lower triangle of each matrix, and sets the rest to zero."""

@overload
def trilu(x: _Operand, k: _Operand | None=None, *, upper: bool | int=True, name: str | None=None) -> Any:
    ...

@overload
def trilu_inplace(x: Tensor, k: _Operand | None=None, *, upper: bool | int=True, name: str | None=None) -> Tensor:
    """As Trilu, but it changes its input for certain or, as a view, aliases it."""

@overload
def trilu_inplace(x: _Operand, k: _Operand | None=None, *, upper: bool | int=True, name: str | None=None) -> Any:
    ...

@overload
def unique(x: Tensor, *, axis: int | None=None, sorted: bool | int=True, name: str | None=None) -> Tensor:
    """The distinct slices along an axis; without an axis, the distinct elements.

The other outputs say where each first occurs, which of them each slice of the input is, and how often
each occurs."""

@overload
def unique(x: _Operand, *, axis: int | None=None, sorted: bool | int=True, outputs: int | None=None, name: str | None=None) -> Any:
    ...

@overload
def unpack(x: Tensor, count: _Operand, *, axis: int=-1, bits: int | None=None, radix: int | None=None, group_size: int | None=None, name: str | None=None) -> Tensor:
    """Undoes `Pack`, giving `count` codes along the axis."""

@overload
def unpack(x: _Operand, count: _Operand, *, axis: int=-1, bits: int | None=None, radix: int | None=None, group_size: int | None=None, name: str | None=None) -> Any:
    ...

@overload
def unsqueeze(x: Tensor, axes: _Operand, *, name: str | None=None) -> Tensor:
    """Adds axes of size 1, at the listed positions of the result."""

@overload
def unsqueeze(x: _Operand, axes: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def unsqueeze_inplace(x: Tensor, axes: _Operand, *, name: str | None=None) -> Tensor:
    """As Unsqueeze, but it changes its input for certain or, as a view, aliases it."""

@overload
def unsqueeze_inplace(x: _Operand, axes: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def upsample(x: Tensor, scales: _Operand, *, mode: Literal['nearest', 'linear', 'cubic']='nearest', name: str | None=None) -> Tensor:
    """Enlarges each axis by a factor. `Resize` has replaced it."""

@overload
def upsample(x: _Operand, scales: _Operand, *, mode: Literal['nearest', 'linear', 'cubic']='nearest', name: str | None=None) -> Any:
    ...

@overload
def where(condition: Tensor, x: _Operand, y: _Operand, *, name: str | None=None) -> Tensor:
    """`x` where the condition holds, and `y` elsewhere."""

@overload
def where(condition: _Operand, x: _Operand, y: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def xor(a: Tensor, b: _Operand, *, name: str | None=None) -> Tensor:
    """Whether exactly one is true."""

@overload
def xor(a: _Operand, b: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def xor_inplace(a: Tensor, b: _Operand, *, name: str | None=None) -> Tensor:
    """As Xor, but it changes its input for certain or, as a view, aliases it."""

@overload
def xor_inplace(a: _Operand, b: _Operand, *, name: str | None=None) -> Any:
    ...

@overload
def zip_map(scores: Tensor, *, classlabels_int64s: Sequence[int] | None=None, classlabels_strings: Sequence[str] | None=None, name: str | None=None) -> Tensor:
    """For each row of scores, a map from the labels to them."""

@overload
def zip_map(scores: _Operand, *, classlabels_int64s: Sequence[int] | None=None, classlabels_strings: Sequence[str] | None=None, name: str | None=None) -> Any:
    ...
