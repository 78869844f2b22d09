"""The listings of the book's chapter on Python."""

from pathlib import Path

import numpy as np
import opweave as ow
import pytest

from examples import dense


def test_a_model(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    Path("model.onnx").write_bytes(dense().SerializeToString())
    # ANCHOR: model
    import opweave as ort  # was: import onnxruntime as ort

    session = ort.InferenceSession("model.onnx", providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    outputs = session.run(None, {name: np.ones((4, 3), np.float32)})
    # ANCHOR_END: model
    assert outputs[0].tolist() == [[0, 1]] * 4

    # ANCHOR: device
    session = ow.InferenceSession("model.onnx", device="ipu-mk2", memory="64MiB", threads=2)
    plan = session.plan_shapes({"x": ow.TensorInfo(np.float32, [4, 3])})
    assert plan.memory.peak_bytes <= 64 << 20
    plan.report("report.html")
    # ANCHOR_END: device
    assert "<svg" in Path("report.html").read_text()


def test_a_graph() -> None:
    # ANCHOR: graph
    g = ow.Graph()
    x = g.input("x", np.float32, ["batch", 2])
    w = g.constant([[1.0, -1.0], [1.0, -1.0]])
    g.output("y", ow.leaky_relu(x @ w + 1, alpha=0.5))

    (y,) = ow.Session(g).run(None, {"x": [[1, 2]]})
    assert y.tolist() == [[4, -1]]
    assert ow.leaky_relu(np.array([-2.0, 3.0]), alpha=0.5).tolist() == [-1, 3]
    # ANCHOR_END: graph


def test_a_subgraph() -> None:
    # ANCHOR: subgraph
    g = ow.Graph()
    x = g.input("x", np.float32, [])
    with g.subgraph("step") as step:
        step.mark_as_output(step.input("product", np.float32) * x)  # captures x
    (cube,) = g.repeat(step, 2, x)
    g.output("cube", cube)
    assert ow.Session(g).run(None, {"x": 3}) == [27]
    # ANCHOR_END: subgraph


def test_a_variable() -> None:
    # ANCHOR: variable
    totals = np.zeros(3, np.float32)
    g = ow.Graph()
    ow.add_inplace(g.variable("totals", totals, copy=False), g.input("x", np.float32, [3]))

    session = ow.Session(g)
    session.run(None, {"x": [1, 2, 3]})
    session.weights_to_host()
    assert totals.tolist() == [1, 2, 3]
    # ANCHOR_END: variable


def test_a_remote_buffer() -> None:
    # ANCHOR: remote
    ir = ow.Ir()
    ir.add_remote_buffer(0, ow.TensorInfo(np.float32, [2]), rows=100)
    with ir.main_graph as g:
        template = ow.init(shape=[2], data_type=np.float32)
        g.output("y", ow.remote_load(template, g.input("row", np.uint32, []), bufferid=0))

    session = ow.Session(ir)
    session.write_remote(0, 7, np.array([1, 2], np.float32))
    assert session.run(None, {"row": 7})[0].tolist() == [1, 2]
    # ANCHOR_END: remote


def test_training() -> None:
    # ANCHOR: training
    g = ow.Graph()
    w = g.variable("w", [0.0, 0.0])
    error = g.input("x", np.float32, [3, 2]) @ w - g.input("y", np.float32, [3])
    trainer = ow.Trainer(ow.reduce_mean(error * error), ow.Optimizer.momentum(0.2, 0.5), clip_norm=10)
    for _ in range(100):
        loss = trainer.step({"x": [[1, 0], [0, 1], [1, 1]], "y": [2, -3, -1]})
    assert loss < 1e-6 and np.allclose(trainer.session.read_variable("w"), [2, -3])
    # ANCHOR_END: training


def test_replicas() -> None:
    # ANCHOR: replicas
    g = ow.Graph()
    x = g.input("x", np.float32, [])
    g.output("sums", ow.replicated_all_reduce(x, group=ow.CommGroup.consecutive(2)))
    (sums,) = ow.InferenceSession(g, replicas=4).run(None, {"x": [1, 2, 10, 20]})
    assert sums.tolist() == [3, 3, 30, 30]
    # ANCHOR_END: replicas
