"""Building, reading and editing graphs."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
import opweave as ow
import pytest

from examples import run

ONES = np.ones(4, np.float32)


def producer(tensor: ow.Tensor) -> ow.Op:
    assert tensor.producer is not None
    return tensor.producer


def test_infos_and_enums() -> None:
    info = ow.TensorInfo("bfloat16", [2, 3])
    assert (info.data_type, info.shape, info.rank, info.nelms, info.nbytes) == (ow.DataType.BFLOAT16, (2, 3), 2, 6, 12)
    assert info == ow.TensorInfo(ow.DataType.BFLOAT16, [2, 1]).broadcast(ow.TensorInfo(info.dtype, [3]))
    assert ow.TensorInfo(bool, [3], [2, 3]).meta_shape == (2, 3)
    assert [kind.name for kind in ow.TensorType] == ["ACT_GRAD", "CONST", "STREAM", "UNKNOWN", "VARIABLE"]
    assert pickle.loads(pickle.dumps(ow.TileSet.IO)) is ow.TileSet.IO
    with pytest.raises(ow.InvalidArgumentError, match="-1"):
        ow.TensorInfo(bool, [-1])


def test_tensors_and_their_neighbours() -> None:
    g = (ir := ow.Ir()).main_graph
    x, w = g.input("x", np.float32, ["batch", 4]), g.variable("w", ONES)
    with g.scope("layer"), g.scope("inner"):
        y = ow.add(x, x, name="y")
    z = ow.gemm(y, g.constant([[1]] * 4, np.float32, name="c"), alpha=0.1)
    assert (x.shape, x.info, w.info) == (("batch", 4), None, ow.TensorInfo(np.float32, [4]))
    assert g["layer/inner/y"] == y and "y" not in g and (y.graph, y.ir) == (g, ir)
    assert [tensor.id for tensor in g.get_tensors()] == ["c", "layer/inner/y", "w", "x", None]
    assert g.get_tensors(ow.TensorType.VARIABLE) == [w] and w.is_weight_tensor and not y.is_unmodifiable
    assert (x.producer, x.consumers, y.associated_ops) == (None, [producer(y)], [producer(z), producer(y)])
    assert (producer(z).op_type, producer(z).attributes["alpha"], producer(y).inputs) == ("Gemm", 0.1, [x, x])
    assert g.get_op(producer(z).id) == g.ops[-1] and str(z.debug_info).startswith(__file__)
    assert (repr(x), repr(g), repr(g.subgraph("f"))) == (
        "<Tensor x f32[batch, 4]>",
        "<the main graph>",
        "<subgraph 'f'>",
    )
    with pytest.raises(KeyError):
        g["y"]


def test_the_lists_of_inputs_and_outputs() -> None:
    g = ow.Graph()
    a, b = g.input("a", np.float32), g.input("b", np.float32, index=0, default=2)
    g.mark_as_output(a)
    g.mark_as_output(b, 0)
    assert (g.inputs, g.outputs) == ([b, a], [b, a])
    g.mark_as_output(b, 1, overwrite=True)
    assert (g.remove_output("b"), g.remove_input("a"), g.inputs, g.outputs) == (b, a, [b], [b])
    assert ow.Session(g).run(None, {}) == [2]
    for refused in (lambda: g.remove_input(1), lambda: g.remove_output("a"), lambda: g.input("c", index=2)):
        with pytest.raises(ow.GraphError):
            refused()
    assert "c" not in g


def test_a_handle_to_what_was_erased_raises() -> None:
    g = ow.Graph()
    y = -g.input("x", np.float32, [4])
    op, other = producer(y), ow.Graph()
    with pytest.raises(ow.GraphError, match="another graph"):
        other.erase_op(op)
    g.erase_op(op)
    assert y.producer is None and g.remove_isolated_tensors() == 1
    ow.relu(g["x"])
    for handle, spared in [(op, {"id", "graph"}), (y, {"graph", "ir"})]:
        members = {name: getattr(type(handle), name) for name in dir(handle) if name[0] != "_" and name not in spared}
        for name in (name for name, member in members.items() if not callable(member)):
            with pytest.raises(ow.GraphError):
                getattr(handle, name)
    for refused in (lambda: g.erase_op(op), lambda: g.get_op(op.id), lambda: g.get_op(2**32 - 1), lambda: y + 1):
        with pytest.raises(ow.GraphError):
            refused()
    assert (repr(op), repr(y)) == ("<Op 0 erased>", "<Tensor %1 removed>")


def test_data_and_evaluation() -> None:
    g, array = ow.Graph(), ONES.copy()
    c, v = g.constant(array, name="c"), g.variable("v", array)
    total = c + array
    array[:] = 0
    assert total.evaluate().tolist() == [2] * 4 and total.data is None
    v.write_data([1, 2, 3, 4])
    assert run(v * c).tolist() == [1, 2, 3, 4]
    c.tensor_type = ow.TensorType.STREAM
    assert run(v * c, c=-ONES).tolist() == [-1, -2, -3, -4]
    for refused in (v.evaluate, lambda: v.write_data([1]), lambda: v.write_data(np.ones(4))):
        with pytest.raises(ow.Error):
            refused()


def test_aliases_and_regions() -> None:
    v = ow.Graph().variable("v", ONES)
    part = ow.slice_inplace(v, [1], [3])
    written = ow.assign_inplace(part, [5, 6])
    assert v.is_aliased and part.is_modified and not v.is_modified and set(v.aliases) == {v, part, written}
    assert v.modified_regions_by_ops([producer(written)]) == [ow.Region((1,), (3,), ow.AccessType.WRITE)]
    assert producer(part).aliases(0, 0)[0][:2] == ((1,), (3,))
    assert run(v).tolist() == [1, 5, 6, 1]


def test_settings_and_order() -> None:
    g = ow.Graph()
    x = g.input("x", np.float32, [4])
    with g.settings(virtual_graph=1, recompute=ow.RecomputeType.RECOMPUTE):
        y = -x
    first, second = producer(y), producer(abs(x))
    assert (y.virtual_graph_id_and_tile_set, g.virtual_graph_ids) == ((1, ow.TileSet.COMPUTE), [None, 1])
    assert y.is_implicit_recompute_tensor and x.is_checkpoint_tensor
    second.configure(**first.settings)
    assert second.settings == first.settings
    g.run_before(second, first)
    assert g.topo_cons == [(second, first)] and g.get_op_schedule() == [second, first]
    assert g.remove_constraint(second, first) and g.get_op_schedule(optimal=False) == [first, second]
    misspelt: Any = {"virtual_grap": 1}
    with pytest.raises(ow.InvalidArgumentError, match="did you mean `virtual_graph`"):
        first.configure(**misspelt)


def test_replacing_and_copying() -> None:
    g, other = ow.Graph(), ow.Graph()
    g.output("y", abs(x := g.input("x", np.float32, [4])))
    g.replace_tensor(x, x - 3)
    shared = other.input("x", np.float32, [4])
    assert other.copy_from(g)[x] == shared
    other.verify()
    assert ow.Session(other).run(["y"], {"x": ONES})[0].tolist() == [2] * 4


def test_subgraphs_capture_through_each_level() -> None:
    g = ow.Graph()
    x, flag = g.input("x", np.float32, []), g.input("flag", bool, [])
    outer = g.subgraph("outer")
    inner = outer.subgraph("inner")
    inner.mark_as_output(inner.input("a", np.float32) * x)
    outer.mark_as_output(outer.call(inner, outer.input("b", np.float32))[0])
    (cube,) = g.repeat(outer, 2, x)
    with g.subgraph() as negated:
        negated.mark_as_output(-cube)
    (same := g.subgraph()).mark_as_output(cube)
    for (y,) in (g.if_else(flag, negated, same), ow.if_(flag, [], then_branch=negated, else_branch=same, outputs=1)):
        assert [run(y, x=3, flag=choice) for choice in (True, False)] == [-27, 27]
    assert [called.id for called in outer.called_graphs] == ["inner"] and inner.ir == g.ir
    with pytest.raises(ow.LimitError):
        while True:
            inner = inner.subgraph()


def test_anchors_and_batches() -> None:
    g = ow.Graph()
    doubled = ow.mul(g.input("x", np.float32, []), 2, name="doubled")
    g.ir.set_batches_per_step(4)
    g.ir.anchor(doubled, ow.AnchorReturnType.SUM)
    g.ir.anchor(g["x"], ow.AnchorReturnType.EVERY_N, 2)
    total, some = ow.Session(g.ir).run(None, {"x": [1, 2, 3, 4]})
    assert doubled.is_anchored and (total, some.tolist()) == (20, [2, 4])


def test_remote_variables_streams_and_copies(tmp_path: Path) -> None:
    g, info = ow.Graph(), ow.TensorInfo(np.float32, [4])
    g.ir.add_remote_buffer(0, info, 2, file=tmp_path / "rows")
    v, near = g.variable("v", ONES), g.variable("near", ONES)
    v.remote_buffer_info = (0, 1)
    ow.host_store(ow.add_inplace(v, ow.host_load(g.constant(ONES), stream="in")), stream="out")
    session = ow.Session(g)
    session.push_stream("in", ONES)
    session.run(None, {})
    assert (v.location.storage, near.location) == (ow.TensorStorage.OFF_CHIP, ow.TensorLocation())
    assert g.ir.remote_buffer(0) == (info, 2) and session.sync_state("v") is ow.SyncState.DEVICE_NEWER
    for result in (*session.take_stream("out"), session.read_remote(0, 1), session.read_variable("v")):
        assert result.tolist() == [2] * 4
    session.set_host_copy("near", [3] * 4)
    assert session.sync_state("near") is ow.SyncState.HOST_NEWER


def test_a_memory_limit_streams_or_refuses() -> None:
    g = ow.Graph()
    y = g.input("x", np.float32, [1, 64])
    for layer in range(8):
        y = ow.tanh(y @ np.full((64, 64), 0.01 * layer + 0.01, np.float32))
    g.output("y", y)
    feeds, tight = {"x": np.ones((1, 64), np.float32)}, ow.InferenceSession(g.to_bytes(), memory="64KiB", threads=1)
    np.testing.assert_allclose(tight.run(None, feeds), ow.Session(g).run(None, feeds), rtol=1e-5)
    assert tight.plan_shapes().memory.peak_bytes <= 64 << 10 < ow.Session(g).plan(feeds).memory.peak_bytes
    assert all(step.seconds is not None for step in tight.run_timed(feeds).steps)
    with pytest.raises(MemoryError):
        ow.Session(g, ow.SessionOptions(memory=64 << 10, offload=False)).run(None, feeds)


def test_the_text_of_a_graph_parses_back() -> None:
    graph = ow.Graph.parse("graph(%x: f32[2]) { %y = Relu(%x) return %y }")
    assert str(graph) == "graph(%x: f32[2]) {\n  %y: f32[2] = Relu(%x)\n  return %y\n}\n"
    with pytest.raises(Exception, match="line 1, column 26.*Rellu"):
        ow.Graph.parse("graph(%x: f32[2]) { %y = Rellu(%x) return %y }")


def test_elements_that_a_text_leaves_out_are_made_up_only_on_request() -> None:
    text = "graph() {\n  const %w: f32[9]\n  return %w\n}\n"
    with pytest.raises(ow.Error, match="leaves out the elements"):
        ow.Graph.parse(text)
    assert str(ow.Graph.parse(text, stand_ins=True)) == text


def test_no_op_takes_a_comparison_of_handles() -> None:
    graph = ow.Graph.parse("graph(%x: f32[2], %y: f32[2]) { return %x }")
    x, y = graph.inputs
    assert x == graph.inputs[0] and x != y and not x == y and x not in [y, 0, None]
    assert {0: "number", x: "x", y: "y"}[graph.inputs[0]] == "x"
    for mask in [x == 0, x == y, x != x, np.zeros(2, np.float32) == x]:
        with pytest.raises(ow.DataTypeError, match="use `equal"):
            ow.where(mask, x, y)
        with pytest.raises(ow.DataTypeError, match="use `equal"):
            x * mask


def test_a_plan_shows_its_tensors_and_streams(tmp_path: Path) -> None:
    (tmp_path / "device.toml").write_text("version = 1\ntiles = 8\nio_tiles = 2")
    ir = ow.Ir()
    g = ir.main_graph
    x = g.input("x", np.float32, [2, 3])
    g.output("y", ow.transpose(x, name="turned") + g.constant(np.ones([3, 2], np.float32), name="ones"))
    x.exchange_strategy = ow.ExchangeStrategy.OVERLAP_LOOPS
    plan = ow.Session(ir, ow.SessionOptions(device=tmp_path / "device.toml")).plan_shapes()

    assert [(one.name, one.is_input, one.bytes) for one in plan.overlapped_streams] == [("x", True, 24)]
    assert (plan.memory.io_bytes, plan.exchanges) == (48, [])
    tensors = plan.tensors
    turned = tensors["turned"]
    assert (tensors["x"].tile_set, tensors["x"].residence, turned.residence) == (ow.TileSet.IO, "input", "arena")
    assert turned.view == turned.stored == turned.view_on(0) == ow.Layout((3, 2), (1, 3), 0)
    assert (turned.aliases, turned.view_changers) == (["Duplicate"], [])
    assert turned.can_alias() and tensors["ones"].can_alias(False) and not tensors["ones"].can_alias()
    turned.verify()
