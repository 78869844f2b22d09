"""Small ONNX models, and what `check.py` built to run them."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime

import onnx
from onnx import helper, numpy_helper

Shape = Sequence[int | str | None] | None


def built(name: str) -> Path:
    return Path(os.environ["OUTSIDE_BUILD"]) / name


def library() -> str:
    name = {"darwin": "libmy_ops.dylib", "win32": "my_ops.dll"}.get(sys.platform, "libmy_ops.so")
    return str(built(name))


def floats(values: Any) -> np.ndarray:
    return np.array(values, dtype=np.float32)


def node(op: str, inputs: str, outputs: str = "y", **attributes: Any) -> onnx.NodeProto:
    """`op` is `domain.Name`, or a standard name. Names are separated by spaces, and `_` omits one."""
    domain, _, name = op.rpartition(".")
    ins, outs = (["" if name == "_" else name for name in names.split()] for names in (inputs, outputs))
    return helper.make_node(name, ins, outs, domain=domain, **attributes)


def model(
    nodes: Sequence[onnx.NodeProto],
    feeds: Mapping[str, np.ndarray],
    outputs: str = "y",
    *,
    shapes: Mapping[str, Shape] | None = None,
    constants: Mapping[str, np.ndarray] | None = None,
    declared: Mapping[str, int] | None = None,
    opset: int = 2,
) -> bytes:
    """The inputs are declared as the feeds are, but for `shapes`. Of the outputs only `declared` have a type."""

    def describe(name: str, feed: np.ndarray) -> onnx.ValueInfoProto:
        shape = (shapes or {}).get(name, feed.shape)
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(feed.dtype), shape)

    types = {name: helper.make_tensor_value_info(name, code, None) for name, code in (declared or {}).items()}
    graph = helper.make_graph(
        nodes,
        "case",
        [describe(name, feed) for name, feed in feeds.items()],
        [types.get(name, onnx.ValueInfoProto(name=name)) for name in outputs.split()],
        [numpy_helper.from_array(array, name) for name, array in (constants or {}).items()],
    )
    opsets = [helper.make_opsetid(domain, opset) for domain in {node.domain for node in nodes} - {""}]
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 18), *opsets], ir_version=10
    ).SerializeToString()


def session(model: bytes | str, threads: int = 2, **settings: str) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(library())
    options.intra_op_num_threads = threads
    for key, value in settings.items():
        options.add_session_config_entry(f"opweave.{key}", value)
    return onnxruntime.InferenceSession(model, options)
