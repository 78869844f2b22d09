"""Gradients and the trainer."""

from pathlib import Path
from typing import Any

import numpy as np
import opweave as ow
import pytest

from examples import dense, run

X = np.array([[1, 0], [0, 1], [1, 1], [2, -1]], np.float32)
FEEDS = {"x": X, "y": X @ np.array([2, -3], np.float32)}


def regression(batch: int = 4) -> ow.Tensor:
    g = ow.Graph()
    error = g.input("x", np.float32, [batch, 2]) @ g.variable("w", [0.0, 0.0]) - g.input("y", np.float32, [batch])
    return ow.reduce_mean(error * error, keepdims=False, name="loss")


def test_a_step_follows_the_gradient() -> None:
    loss = regression()
    trainer = ow.Trainer(loss, ow.Optimizer.sgd(0.1))
    assert trainer.step(FEEDS) == pytest.approx(np.mean(FEEDS["y"] ** 2)) == trainer.outputs[0]["loss"]
    (gradient,) = loss.graph.gradients(loss, [loss.graph["w"]])
    np.testing.assert_allclose(run(gradient, **FEEDS), -X.T @ FEEDS["y"] / 2)
    np.testing.assert_allclose(trainer.session.read_variable("w"), -0.1 * run(gradient, **FEEDS))


@pytest.mark.parametrize(
    ("batch", "options"),
    [(2, {"accumulate": 2}), (4, {"serialize_batch": 2}), (4, {"loss_scale": 8, "automatic_loss_scale": True})],
)
def test_options_that_change_no_result(batch: int, options: dict[str, Any]) -> None:
    optimizer = ow.Optimizer.momentum(0.1, 0.5)
    trainers = ow.Trainer(regression(), optimizer), ow.Trainer(regression(batch), optimizer, **options)
    plain, other = ([trainer.step(FEEDS) for _ in range(3)] for trainer in trainers)
    assert other == pytest.approx(plain, rel=1e-5)


def test_hyper_parameters_roles_and_checkpoints(tmp_path: Path) -> None:
    optimizer = ow.Optimizer.adam(0.1).with_value(ow.Hyper.WEIGHT_DECAY, 0.5, weight="w")
    first, second = (ow.Trainer(regression(), optimizer, clip_norm=1) for _ in range(2))
    first.set(ow.Hyper.LEARNING_RATE, 0.25)
    first.set(ow.Hyper.WEIGHT_DECAY, 0, weight="w")
    first.step(FEEDS)
    first.save(tmp_path / "state")
    second.load(tmp_path / "state")
    assert (second.steps, second.get(ow.Hyper.LEARNING_RATE), second.step(FEEDS)) == (1, 0.25, first.step(FEEDS))
    tensors = first.graph.get_tensors()
    assert [one.id for one in tensors if one.is_weight_tensor] == ["w"]
    assert any(one.is_optimizer_tensor for one in tensors) and any(one.is_optimizer_state_tensor for one in tensors)


@pytest.mark.parametrize("weights", [["w"], lambda name: name == "w"])
def test_an_imported_model_trains_the_weights_that_are_chosen(weights: Any) -> None:
    g, feeds = ow.Graph.load(dense().SerializeToString()), {"x": np.ones((2, 3), np.float32)}
    g["x"].fix_shape([2, 3])
    g.infer_shapes()
    trainer = ow.Trainer(ow.reduce_sum(g["z"] ** 2), ow.Optimizer.sgd(0.05), weights=weights)
    for _ in range(30):
        trainer.step(feeds)
    (z,) = ow.InferenceSession(trainer.trained_model(g).to_bytes()).run(["z"], feeds)
    assert abs(z).max() < 1e-3


def test_refusals() -> None:
    loss, optimizer = regression(), ow.Optimizer.sgd(0.1)
    with pytest.raises(ow.GraphError, match="did you mean `w`"):
        ow.Trainer(loss, optimizer, weights=["ww"])
    with pytest.raises(ow.InvalidArgumentError, match="LearningRate"):
        ow.Trainer(loss, ow.Optimizer.sgd(-1))
    with pytest.raises(ow.DeadlineError):
        ow.Trainer(loss, optimizer).step(FEEDS, ow.RunOptions(deadline=0))
