"""A script gives the same results whichever of the two it imports."""

import os
import warnings
from collections.abc import Callable
from pathlib import Path
from types import MappingProxyType
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
import opweave
import pytest

from examples import dense, model, tensor
from onnx import TensorProto, helper

X = np.arange(6, dtype=np.float32).reshape(2, 3)
DENSE = dense().SerializeToString()


def identity(dtype: int, shape: list[Any] | None) -> bytes:
    node = helper.make_node("Identity", ["x"], ["y"])
    return model([node], [tensor("x", shape, dtype)], [tensor("y", shape, dtype)]).SerializeToString()


def sequences() -> bytes:
    xs, ys = (helper.make_tensor_sequence_value_info(name, TensorProto.FLOAT, None) for name in ("xs", "ys"))
    return model([helper.make_node("SequenceInsert", ["xs", "x"], ["ys"])], [xs, tensor("x")], [ys]).SerializeToString()


def optionals() -> bytes:
    x = helper.make_value_info("x", helper.make_optional_type_proto(tensor("", [2, 3]).type))
    node = helper.make_node("OptionalHasElement", ["x"], ["y"])
    return model([node], [x], [tensor("y", [], TensorProto.BOOL)]).SerializeToString()


def plain(value: Any) -> Any:
    """Something that `==` compares whole."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tolist(), value.flags.writeable, value.flags.c_contiguous
    return [plain(item) for item in value] if isinstance(value, list) else value


def agree(script: Callable[[Any], Any]) -> None:
    assert plain(script(opweave)) == plain(script(onnxruntime))


@pytest.mark.parametrize(
    ("content", "names", "feeds"),
    [
        (DENSE, None, {"x": X}),
        (DENSE, [], {"x": X}),
        (DENSE, ["z"], {"x": X}),
        (DENSE, ("z", "y"), {"x": X}),
        (DENSE, None, {"x": X, "b": np.zeros(2, np.float32)}),
        (DENSE, None, {"x": [[1, 2.5, 3]]}),
        (DENSE, None, {"x": X[:0]}),
        (DENSE, None, {"x": np.asfortranarray(X)}),
        (DENSE, None, {"x": X[::-1, ::-1]}),
        (identity(TensorProto.INT64, []), None, {"x": np.array(7)}),
        (identity(TensorProto.BOOL, [None]), None, {"x": np.array([True, False])}),
        (identity(TensorProto.FLOAT16, None), None, {"x": X.astype(np.float16)}),
        (identity(TensorProto.STRING, [2, 1]), None, {"x": np.array([["né"], [""]], object)}),
        (identity(TensorProto.STRING, [2]), None, {"x": np.array(["a", "long"])}),
        (identity(TensorProto.STRING, []), None, {"x": np.array("one", object)}),
        (sequences(), None, {"xs": [X, X[0]], "x": X}),
        (optionals(), None, {"x": X}),
        (optionals(), None, {"x": None}),
        (optionals(), None, {}),
    ],
    ids=lambda value: "model" if isinstance(value, bytes) else None,
)
def test_runs_and_signatures(content: bytes, names: Any, feeds: dict[str, Any]) -> None:
    def script(runtime: Any) -> Any:
        session = runtime.InferenceSession(content)
        lists = [session.get_inputs(), session.get_overridable_initializers(), session.get_outputs()]
        return [[[one.name, one.type, one.shape] for one in args] for args in lists] + session.run(names, feeds)

    agree(script)


def test_options_paths_and_metadata(tmp_path: Path) -> None:
    proto, path = dense(), tmp_path / "dense.onnx"
    proto.producer_name, proto.model_version = "tests", 3
    helper.set_model_props(proto, {"labels": "a,b"})
    path.write_bytes(proto.SerializeToString())

    def script(runtime: Any) -> Any:
        options, run_options = runtime.SessionOptions(), runtime.RunOptions()
        options.intra_op_num_threads, options.inter_op_num_threads, options.log_severity_level = 2, 1, 3
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.execution_mode = runtime.ExecutionMode.ORT_SEQUENTIAL
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        run_options.log_severity_level = 3
        results = [runtime.get_device(), "CPUExecutionProvider" in runtime.get_available_providers()]
        for source in (path, str(path)):
            session = runtime.InferenceSession(source, sess_options=options, providers=["CPUExecutionProvider"])
            about = session.get_modelmeta()
            results += [about.producer_name, about.graph_name, about.version, about.custom_metadata_map]
            results += [session.get_providers(), session.get_session_options().intra_op_num_threads]
            results += session.run(output_names=["y"], input_feed={"x": X}, run_options=run_options)
        return results

    agree(script)


def test_a_subclass_has_its_own_arguments() -> None:
    class Model(opweave.InferenceSession):
        def __init__(self, *, scale: float) -> None:
            super().__init__(DENSE)
            self.scale = scale

    assert Model(scale=2).run(["y"], MappingProxyType({"x": X}))[0].shape == (2, 2)
    with pytest.raises(opweave.InvalidArgumentError, match="__init__"):
        Model.__new__(Model).run(None, {})


def test_another_provider_is_a_warning() -> None:
    with pytest.warns(UserWarning, match="CUDAExecutionProvider") as caught:
        opweave.InferenceSession(DENSE, providers=[("CUDAExecutionProvider", {}), "CPUExecutionProvider"])
    assert [warning.filename for warning in caught] == [__file__]
    with warnings.catch_warnings(action="error"):
        opweave.InferenceSession(DENSE, providers=opweave.get_available_providers())


def test_the_optimization_level_decides_fusion() -> None:
    def steps(level: opweave.GraphOptimizationLevel) -> int:
        options = opweave.SessionOptions(graph_optimization_level=level)
        return len(opweave.InferenceSession(DENSE, options).plan({"x": X}).steps)

    levels = opweave.GraphOptimizationLevel
    assert steps(levels.ORT_ENABLE_ALL) < steps(levels.ORT_DISABLE_ALL) == 3


@pytest.mark.parametrize(
    ("names", "feeds", "error", "message"),
    [
        (None, {"x": X.astype(float)}, opweave.DataTypeError, r'(?s)input `x`.*float64.*astype\("float32"\)'),
        (None, {"x": X.T}, opweave.InvalidArgumentError, r"input `x`: expected f32\[batch, 3\]"),
        (None, {}, opweave.InvalidArgumentError, "input `x`: it was not given"),
        (None, {"xx": X}, opweave.InvalidArgumentError, "did you mean `x`"),
        (None, {1: X}, opweave.DataTypeError, "the name of an input"),
        (None, [X], opweave.DataTypeError, "expected a dict"),
        (None, {"x": None}, opweave.DataTypeError, "input `x`"),
        (None, {"x": [[1], [2, 3]]}, opweave.InvalidArgumentError, "input `x`"),
        (None, {"x": X.astype("M8[s]")}, opweave.DataTypeError, "cannot hold datetime64"),
        (["q"], {"x": X}, opweave.InvalidArgumentError, "there is no output `q`"),
        ("y", {"x": X}, TypeError, "str"),
    ],
)
def test_a_refused_run_leaves_the_session_usable(names: Any, feeds: Any, error: Any, message: str) -> None:
    session = opweave.InferenceSession(DENSE)
    with pytest.raises(error, match=message):
        session.run(names, feeds)
    assert len(session.run(None, {"x": X})) == 2


@pytest.mark.parametrize(
    ("source", "options", "error", "message"),
    [
        ("missing.onnx", {}, opweave.FileError, "missing.onnx"),
        (DENSE[:40], {}, opweave.FileError, "."),
        (3, {}, opweave.DataTypeError, "the model"),
        (DENSE, {"threads": "all"}, opweave.DataTypeError, "intra_op_num_threads"),
        (DENSE, {"memory": "lots"}, opweave.InvalidArgumentError, "the option `memory`"),
        (DENSE, {"device": "abacus"}, opweave.Error, "abacus"),
        (DENSE, {"sess_options": onnxruntime.SessionOptions()}, opweave.DataTypeError, "SessionOptions"),
    ],
    ids=lambda value: "model" if isinstance(value, bytes) else None,
)
def test_refused_models_and_options(source: Any, options: Any, error: Any, message: str) -> None:
    with pytest.raises(error, match=message):
        opweave.InferenceSession(source, **options)


def test_limits_hold_for_reading_and_for_running() -> None:
    def limited(**limits: int | str) -> opweave.InferenceSession:
        return opweave.InferenceSession(DENSE, opweave.SessionOptions(limits=limits))

    with pytest.raises(opweave.LimitError, match="messages"):
        limited(messages=5)
    with pytest.raises(opweave.LimitError, match="tensor_bytes"):
        limited(tensor_bytes="1KiB").run(None, {"x": np.ones((1000, 3), np.float32)})
    with pytest.raises(opweave.InvalidArgumentError, match="did you mean `rank`"):
        limited(rnak=3)


def test_new_batch_sizes_are_only_bound() -> None:
    session = opweave.InferenceSession(DENSE)
    for batch in 5, 9, 6, 20, 7, 9:
        session.run(None, {"x": np.ones((batch, 3), np.float32), "b": np.ones(2, np.float32)})
    assert session.compile_counts == {"templates": 2, "bindings": 3}
