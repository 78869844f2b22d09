"""A model's file changes while a graph or a session is in use."""

import os
import sys
from pathlib import Path

import numpy as np
import opweave as ow
import pytest

import onnx
from onnx import TensorProto, helper, numpy_helper

linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
# The weights of the first are read at once, and those of the second are too many for that.
widths = pytest.mark.parametrize("width", [512, 2560])


def model(width: int, scale: float) -> bytes:
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", width]) for name in "xy")
    w = numpy_helper.from_array(np.full((width, width), scale, np.float32), "w")
    graph = helper.make_graph([helper.make_node("MatMul", ["x", "w"], ["y"])], "g", [x], [y], [w])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()


def written(folder: Path, width: int) -> Path:
    (path := folder / "m.onnx").write_bytes(model(width, 1))
    return path


def check(session: ow.Session, width: int, rows: int = 1) -> None:
    (y,) = session.run(None, {"x": np.ones((rows, width), np.float32)})
    assert y.shape == (rows, width) and (y == width).all()


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@widths
def test_a_graph_can_be_written_over_its_own_file(tmp_path: Path, width: int) -> None:
    path = written(tmp_path, width)
    graph = ow.Graph.load(path)
    with open(path, "wb") as file:
        file.write(graph.to_bytes())
    check(ow.InferenceSession(path), width)
    ow.Graph.load(path).save(path)
    assert (numpy_helper.to_array(onnx.load(path).graph.initializer[0]) == 1).all()


@widths
@pytest.mark.parametrize("is_emptied", [False, True])
def test_graphs_and_sessions_with_no_budget_keep_what_they_loaded(tmp_path: Path, width: int, is_emptied: bool) -> None:
    path = written(tmp_path, width)
    graph = ow.Graph.load(path)
    session = ow.InferenceSession(path)
    path.write_bytes(b"" if is_emptied else model(width, 2))
    check(session, width, rows=3)
    check(ow.InferenceSession(graph, threads=1, memory=width * width * 3), width)
    check(ow.InferenceSession(graph), width)


def test_under_a_budget_a_changed_file_is_an_error(tmp_path: Path) -> None:
    path = written(tmp_path, 512)
    session = ow.InferenceSession(path, threads=1, memory="768KiB")
    check(session, 512)
    path.write_bytes(model(512, 2))
    with pytest.raises(ow.FileError, match="the file was changed after it was opened"):
        check(session, 512)


@linux
@widths
def test_no_descriptor_is_held(tmp_path: Path, width: int) -> None:
    path = written(tmp_path, width)
    before = len(os.listdir("/proc/self/fd"))
    held = [ow.Graph.load(path), ow.InferenceSession(path)]
    assert len(os.listdir("/proc/self/fd")) == before, held


@linux
@pytest.mark.parametrize("as_graph", [False, True])
def test_a_budget_keeps_the_weights_out_of_memory(tmp_path: Path, as_graph: bool) -> None:
    path = written(tmp_path, 4096)
    before = resident_bytes()
    session = ow.InferenceSession(ow.Graph.load(path) if as_graph else path, threads=1, memory="4MiB")
    check(session, 4096)
    assert resident_bytes() - before < path.stat().st_size / 2
