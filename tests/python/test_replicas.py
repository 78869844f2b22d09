"""Replicas, groups, shards and pipelines."""

from typing import Any

import numpy as np
import opweave as ow
import pytest

ORTHOGONAL = ow.CommGroup.orthogonal(2)


def test_groupings() -> None:
    cases = [
        (ow.CommGroup.all(), [[0, 1, 2, 3]]),
        (ow.CommGroup.consecutive(2), [[0, 1], [2, 3]]),
        (ORTHOGONAL, [[0, 2], [1, 3]]),
        (ow.CommGroup(stride=2, size=2), [[0, 2], [1, 3]]),
        (ow.CommGroup.none(), [[0], [1], [2], [3]]),
    ]
    assert [ow.ReplicaGrouping(4, group).groups for group, _ in cases] == [groups for _, groups in cases]
    grouping = ow.ReplicaGrouping(4, ORTHOGONAL)
    assert (grouping.group_of(2), grouping.index_in_group(2)) == (0, 1)
    assert grouping.transpose().group == ow.CommGroup.consecutive(2)
    with pytest.raises(ow.InvalidArgumentError):
        ow.ReplicaGrouping(3, ORTHOGONAL)


def test_collectives_and_the_shapes_on_the_host() -> None:
    g = ow.Graph()
    x, shared = g.input("x", np.float32, [1]), g.input("shared", np.float32, [])
    shared.replicated_stream_mode = ow.ReplicatedStreamMode.BROADCAST
    g.output("max", ow.replicated_all_reduce(x + shared, op="max", group=ORTHOGONAL))
    g.output("all", ow.replicated_all_gather(x))
    with g:
        g.output("index", ow.replica_index())
    g.bind_replicas(4)
    session = ow.InferenceSession(g, replicas=4)
    assert [one.shape for one in session.get_inputs() + session.get_outputs()] == [[4, 1], [], [4, 1], [4, 4], [4]]
    results = session.run(None, {"x": [[1], [2], [3], [4]], "shared": 10})
    assert [one.tolist() for one in results] == [[[13], [14]] * 2, [[1, 2, 3, 4]] * 4, [0, 1, 2, 3]]


def test_a_variable_has_a_value_for_each_group() -> None:
    g, settings = ow.Graph(), ow.VariableSettings(ORTHOGONAL, ow.VariableRetrievalMode.ALL_REPLICAS)
    v = g.variable("v", [[10.0], [20.0]], settings=settings, replicas=4)
    ow.add_inplace(v, g.input("x", np.float32, []))
    assert (v.shape, v.returned_shape(4), v.variable_settings) == ((1,), (4, 1), settings)
    assert (settings.shape_on_host([1], 4), settings.shape_on_replica([2, 1], 4)) == ((2, 1), (1,))
    session = ow.Session(g, ow.SessionOptions(replicas=4))
    session.run(None, {"x": [1, 2, 3, 4]})
    assert session.read_variable("v").tolist() == [[11], [22], [13], [24]]


@pytest.mark.parametrize("at_once", [True, False])
def test_the_host_sees_a_sharded_variable_whole(at_once: bool) -> None:
    g, array = ow.Graph(), np.arange(5, dtype=np.float32)
    v = g.variable("v", array, copy=False)
    ow.add_inplace(v, 1)
    if at_once:
        v.shard(ow.ReplicaGrouping(2))
        assert v.info == ow.TensorInfo(np.float32, [3], [5])
    else:
        v.location = ow.TensorLocation(sharding=ow.CommGroup.all())
        assert v.location.sharding == ow.CommGroup.all()
    session = ow.InferenceSession(g, replicas=2)
    session.run(None, {})
    session.weights_to_host()
    assert array.tolist() == session.read_variable("v").tolist() == [1, 2, 3, 4, 5]


def test_a_pipeline() -> None:
    g = ow.Graph()
    y = g.input("x", np.float32, [2])
    for stage in range(2):
        with g.settings(pipeline_stage=stage):
            y = y * y
    g.output("y", y)
    g.place(2)
    g.ir.pipeline(3)
    session, x = ow.Session(g, ow.SessionOptions(device="ipu-mk2", devices=2)), np.arange(6, dtype="f").reshape(3, 2)
    np.testing.assert_array_equal(session.run(None, {"x": x})[0], x**4)
    assert 0 < session.plan({"x": x}).bubble < 1


@pytest.mark.parametrize(
    ("replicas", "options"), [(4, {}), (4, {"shard": True}), (4, {"shard": 1}), (2, {"accumulate": 2, "pipeline": 2})]
)
def test_every_way_of_dividing_a_batch_trains_alike(replicas: int, options: dict[str, Any]) -> None:
    def train(batch: int, replicas: int, **options: Any) -> tuple[list[float], bool]:
        g, rng = ow.Graph(), np.random.default_rng(0)
        y = g.input("x", np.float32, [batch, 4])
        for layer in range(2):
            y = ow.tanh(y @ g.variable(f"w{layer}", rng.standard_normal((4, 4), np.float32)))
        session = ow.SessionOptions(replicas=replicas)
        trainer = ow.Trainer(ow.reduce_mean(y * y), ow.Optimizer.adam(0.1), session, **options)
        losses = [trainer.step({"x": rng.standard_normal((8, 4), np.float32)}) for _ in range(3)]
        return losses, trainer.graph["w0"].shape != (4, 4)

    losses, is_sharded = train(2, replicas, **options)
    assert losses == pytest.approx(train(8, 1)[0], rel=1e-4)
    assert is_sharded == (repr(options.get("shard")) == "1")
