"""Writing models that other runtimes read."""

import os
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx.parser
import onnxruntime
import opweave as ow
import pytest

import onnx

X = np.arange(12, dtype=np.float32).reshape(3, 2, 2) / 4
OLD = """
    <ir_version: 6, opset_import: ["": 11], producer_name: "maker", metadata_props: ["labels": "cat,dog"]>
    net (float[batch, 2, 2] x) => (float[batch, 2, 2] y) <float[2] w = {1, 2}> {
        t = Mul(x, w)
        u = Unsqueeze<axes = [1]>(t)
        v = Softmax(u)
        y = Squeeze<axes = [1]>(v)
    }
"""


def agrees(graph: ow.Graph, feeds: dict[str, Any], **options: int) -> onnx.ModelProto:
    """Checks the exported model in onnxruntime, and returns it."""
    data = graph.to_bytes(**options)
    model = onnx.load_from_string(data)
    onnx.checker.check_model(model, full_check=True)
    theirs = onnxruntime.InferenceSession(data).run(None, feeds)
    for found, wanted in zip(theirs, ow.Session(graph).run(None, feeds), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-5, strict=True)
    return model


def test_gemm_loads_in_onnxruntime() -> None:
    graph = ow.Graph()
    graph.output("y", ow.gemm(graph.input("x", np.float32, [2, 2]), graph.constant(X[0])))
    assert agrees(graph, {"x": X[1]}).opset_import[0].version == 13
    assert agrees(graph, {"x": X[1]}, max_opset=11).opset_import[0].version == 11


def test_an_old_model_takes_a_softmax_and_keeps_its_metadata() -> None:
    graph = ow.Graph.load(onnx.parser.parse_model(OLD).SerializeToString())
    graph.output("p", ow.softmax(graph["y"], axis=1))
    model = agrees(graph, {"x": X})
    assert (model.producer_name, model.metadata_props[0].value) == ("maker", "cat,dog")
    assert model.graph.output[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    with pytest.raises(ow.UnsupportedError, match="raise `max_opset`"):
        graph.to_bytes(max_opset=12)


def test_an_output_can_be_declared() -> None:
    graph = ow.Graph()
    y = ow.reshape(graph.input("x", np.float32, ["n"]), graph.input("shape", np.int64, ["rank"]))
    graph.output("y", y)
    with pytest.raises(ow.DataTypeError, match="declare_output"):
        graph.to_bytes()
    graph.declare_output(y, np.float32, ["rows", None])
    agrees(graph, {"x": X.ravel(), "shape": np.array([3, 4])})


def test_weights_can_go_beside_the_model(tmp_path: Path) -> None:
    graph = ow.Graph()
    graph.output("y", -graph.constant(np.ones(300, np.float32)))
    graph.save(tmp_path / "m.onnx", external_above=0)
    assert (tmp_path / "m.onnx.data").stat().st_size >= 1200


def test_help_names_what_python_has() -> None:
    graph = ow.Graph()
    x, shape = graph.input("x", np.float32, ["n"]), graph.input("shape", np.int64, [2])
    y = ow.reshape(x, shape)
    with pytest.raises(ow.Error, match=r"`Tensor\.fix_shape`.*`Tensor\.make_constant`"):
        graph.gradients(y, [x])
    x.fix_shape([4])
    shape.make_constant([2, 2])
    assert graph.gradients(y, [x])[0].shape == (4,)
