"""The ops of custom_ops.rs through each front end of their crate. Run by check.py."""

import importlib
import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
import pytest

from models import built, floats, model, node, session


@dataclass
class Case:
    op: str
    inputs: list[np.ndarray]
    outputs: list[np.ndarray]
    attributes: dict[str, Any] = field(default_factory=dict)

    @property
    def feeds(self) -> dict[str, Any]:
        return {f"x{n}": array for n, array in enumerate(self.inputs)}

    @property
    def model(self) -> bytes:
        outputs = " ".join(f"y{n}" for n in range(len(self.outputs)))
        one = node(f"com.example.{self.op}", " ".join(self.feeds), outputs, **self.attributes)
        return model([one], self.feeds, outputs)

    def check(self, got: list[np.ndarray]) -> None:
        for array, want in zip(got, self.outputs, strict=True):
            np.testing.assert_allclose(array, want, rtol=4e-3 if want.dtype == "f2" else 2e-6, strict=True)


def rms_norm(x: np.ndarray, scale: np.ndarray) -> np.ndarray:
    wide = x.astype("f8")
    return (wide / np.sqrt((wide * wide).mean(axis=-1, keepdims=True) + 1e-5) * scale).astype(x.dtype)


X, SCALE, BIAS, ROW = floats([[3, -4], [1, 1]]), floats([1, 2]), floats([10, 20]), floats([2, -1, 7, 0, 3])
LARGE = np.random.default_rng(0).standard_normal((3, 5000, 8), dtype=np.float32)
EXPORTED = [
    Case("Leaky", [ROW], [floats([2, -0.01, 7, 0, 3])]),
    *(Case("Leaky", [x], [np.where(x < 0, x / 2, x)], {"alpha": 0.5}) for x in map(LARGE.astype, ["f2", "f4", "f8"])),
    Case("RmsNorm", [X, SCALE], [rms_norm(X, SCALE)]),
    Case("RmsNorm", [X, SCALE, BIAS], [rms_norm(X, SCALE) + BIAS]),
    Case("RmsNorm", [X.astype("f2"), SCALE.astype("f2")], [rms_norm(X.astype("f2"), SCALE)]),
    Case("RmsNorm", [LARGE, LARGE[0, 0]], [rms_norm(LARGE, LARGE[0, 0])]),
    Case("Extremes", [ROW], [floats([7, 3]), np.array([2, 4])], {"k": 2}),
    Case("Extremes", [ROW.astype("f8")], [np.array([-1.0]), np.array([1])], {"k": 1, "end": "smallest"}),
    Case("Positives", [ROW], [floats([2, 7, 3])]),
    Case("Positives", [np.array([-1, 0], np.int8)], [np.array([], np.int8)]),
    Case("Blend", [SCALE, BIAS, SCALE], [floats([4, 8])], {"weights": [1.0, 0.5, -2.0]}),
    Case("Silu", [ROW], [ROW / (1 + np.exp(-ROW))]),
]
INPLACE = Case("LeakyInplace", [ROW], [floats([2, -0.5, 7, 0, 3])], {"alpha": 0.5})


def cases(*chosen: Case) -> Any:
    return pytest.mark.parametrize("case", chosen, ids=[case.op for case in chosen])


def on_the_command_line(case: Case, folder: Path) -> list[np.ndarray]:
    (folder / "m.onnx").write_bytes(case.model)
    np.savez(folder / "in.npz", **case.feeds)
    command = "run m.onnx --inputs in.npz --output out.npz".split()
    subprocess.run([str(built("my-ops")), *command], cwd=folder, check=True)
    with np.load(folder / "out.npz") as got:
        return [got[f"y{n}"] for n in range(len(case.outputs))]


@cases(*EXPORTED, INPLACE)
def test_the_command_line(case: Case, tmp_path: Path) -> None:
    case.check(on_the_command_line(case, tmp_path))


def test_the_self_test() -> None:
    assert subprocess.run([built("my-ops"), "check", "--strict", "com.example"]).returncode == 0


@cases(*EXPORTED)
def test_onnxruntime_gives_the_same_bits(case: Case, tmp_path: Path) -> None:
    for theirs, ours in zip(
        session(case.model).run(None, case.feeds), on_the_command_line(case, tmp_path), strict=True
    ):
        np.testing.assert_array_equal(theirs, ours, strict=True)


@cases(INPLACE)
def test_onnxruntime_refuses_the_rest(case: Case) -> None:
    with pytest.raises(Exception, match="not a registered"):
        session(case.model)


@cases(*EXPORTED, INPLACE)
def test_the_wheel_runs_models(case: Case) -> None:
    case.check(importlib.import_module("my_ops").InferenceSession(case.model).run(None, case.feeds))


@cases(*EXPORTED)
def test_the_wheel_has_a_function_for_each_op(case: Case) -> None:
    my_ops = importlib.import_module("my_ops")
    function, g = getattr(my_ops, {"RmsNorm": "rms_norm"}.get(case.op, case.op.lower())), my_ops.Graph()

    def results(inputs: list[Any]) -> list[Any]:
        result = function(*([inputs] if case.op == "Blend" else inputs), **case.attributes)
        return list(result) if isinstance(result, tuple) else [result]

    case.check(results(case.inputs))
    for output in results([g.input(name, array.dtype) * 1 for name, array in case.feeds.items()]):
        g.mark_as_output(output)
    case.check(my_ops.Session(g).run(None, case.feeds))


def test_the_wheel_writes_stubs_that_describe_it(tmp_path: Path) -> None:
    importlib.import_module("my_ops").write_stubs(tmp_path / "my_ops.pyi")
    assert "end: Literal['largest', 'smallest']='largest'" in (tmp_path / "my_ops.pyi").read_text()
    # maturin puts the native module inside a package of the same name.
    (tmp_path / "allowed").write_text("my_ops.my_ops")
    subprocess.run(
        [sys.executable, "-m", "mypy.stubtest", "my_ops", "--allowlist", "allowed"], cwd=tmp_path, check=True
    )


def test_the_wheel_builds_graphs_of_its_own_ops_and_the_standard_ones() -> None:
    my_ops = importlib.import_module("my_ops")
    g = my_ops.Graph()
    g.output("y", my_ops.leaky_inplace(my_ops.softcap(g.input("x", np.float32, [2]), cap=2.0) - 1, alpha=0.5))
    assert my_ops.Session(g).run(None, {"x": floats([0, 1000])})[0].tolist() == [-0.5, 1]
    assert "root mean square" in my_ops.rms_norm.__doc__


def test_the_wheel_is_also_a_library_of_the_domains_that_it_names() -> None:
    [module] = (path for path in built("wheel").rglob("my_ops*") if path.suffix in [".so", ".pyd"])
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(str(module))
    for case in EXPORTED:
        case.check(onnxruntime.InferenceSession(case.model, options).run(None, case.feeds))

    feeds = {"x": ROW, "y": -ROW}
    assign, total = (model([node(op, "x y", "z")], feeds, "z") for op in ["ai.opweave.Assign", "org.probe.Total"])
    np.testing.assert_array_equal(onnxruntime.InferenceSession(assign, options).run(None, feeds), [-ROW])
    with pytest.raises(Exception, match="not a registered"):
        onnxruntime.InferenceSession(total, options)
    with pytest.raises(Exception, match="not a registered"):
        session(assign)
