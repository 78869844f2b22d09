"""Small ONNX models and graphs for the tests."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import opweave

import onnx
from onnx import TensorProto, helper


def model(
    nodes: Sequence[onnx.NodeProto],
    inputs: Sequence[onnx.ValueInfoProto],
    outputs: Sequence[onnx.ValueInfoProto],
    **initializers: Any,
) -> onnx.ModelProto:
    weights = [onnx.numpy_helper.from_array(data, name) for name, data in initializers.items()]
    graph = helper.make_graph(nodes, "test", inputs, outputs, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def tensor(name: str, shape: Sequence[Any] | None = None, dtype: int = TensorProto.FLOAT) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, dtype, shape)


def dense() -> onnx.ModelProto:
    """`y = relu(z)` and `z = x @ w + b`, where a run may override `b`."""
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["p"]),
        helper.make_node("Add", ["p", "b"], ["z"]),
        helper.make_node("Relu", ["z"], ["y"]),
    ]
    inputs, outputs = [tensor("x", ["batch", 3]), tensor("b", [2])], [tensor(name, ["batch", 2]) for name in "yz"]
    return model(nodes, inputs, outputs, w=np.arange(-3, 3, dtype="f").reshape(3, 2), b=np.ones(2, "f"))


def run(result: opweave.Tensor, **feeds: Any) -> Any:
    """What a tensor holds in a run of its graph."""
    result.graph.mark_as_output(result)
    try:
        return opweave.Session(result.graph).run(None, feeds)[-1]
    finally:
        result.graph.remove_output(len(result.graph.outputs) - 1)


def echo(dtype: Any = None) -> opweave.Session:
    """Returns its input `x`."""
    g = opweave.Graph()
    g.output("y", opweave.identity(g.input("x", dtype)))
    return opweave.Session(g)


def counter() -> opweave.Session:
    """Adds 1 to the variable `count`, `steps` times."""
    g = opweave.Graph()
    count, steps = g.variable("count", np.int64(0)), g.input("steps", np.int64, [])
    with g.subgraph("body") as body:
        body.input("iteration", np.int64, [])
        body.mark_as_output(body.input("condition", bool, []))
        opweave.add_inplace(count, 1)
    g.while_loop(body, limit=steps, modified=[count])
    return opweave.Session(g)


FOREVER = {"steps": 2**62}
