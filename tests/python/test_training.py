"""Gradients and the trainer."""

import signal
import threading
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


@pytest.mark.parametrize("accumulate", [1, 2])
def test_a_save_after_ctrl_c_holds_whole_steps(tmp_path: Path, accumulate: int) -> None:
    def start() -> ow.Trainer:
        g, rng = ow.Graph(), np.random.default_rng(0)
        x = g.input("x", np.float32, [16, 128])
        for layer in range(6):
            x = ow.tanh(x @ g.variable(f"w{layer}", rng.normal(0, 0.1, (128, 128)).astype(np.float32)))
        return ow.Trainer(ow.reduce_mean(x * x, keepdims=False), ow.Optimizer.adam(1e-3), accumulate=accumulate)

    feeds = {"x": np.random.default_rng(1).normal(size=(16 * accumulate, 128)).astype(np.float32)}
    broken, unbroken, loaded = start(), start(), start()
    broken.step(feeds)
    # A job in the background starts out ignoring the signal.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for attempt in range(10):
        timer = threading.Timer(0.03 + 0.011 * attempt, signal.raise_signal, [signal.SIGINT])
        try:
            timer.start()
            while True:
                broken.step(feeds)
        except KeyboardInterrupt:
            broken.save(tmp_path / "state")
        timer.join()
        loaded.load(tmp_path / "state")
        while unbroken.steps < loaded.steps:
            unbroken.step(feeds)
        for name in unbroken.session.variables:
            np.testing.assert_array_equal(loaded.session.read_variable(name), unbroken.session.read_variable(name))


def test_a_written_half_precision_weight_is_kept() -> None:
    g = ow.Graph()
    loss = ow.reduce_sum(g.variable("w", np.array([1, 2], np.float16)) * g.input("x", np.float16, [2]))
    trainer = ow.Trainer(loss, ow.Optimizer.sgd(0.125))
    trainer.session.write_variable("w", np.array([5, 7], np.float16))
    trainer.step({"x": np.ones(2, np.float16)})
    assert trainer.session.read_variable("w").tolist() == [4.875, 6.875]
    with pytest.raises(ow.GraphError, match="none of the trained weights"):
        trainer.trained_model(ow.Graph())
