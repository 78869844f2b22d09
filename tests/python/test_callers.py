"""The parts of onnxruntime's API beyond `run`, and programs that import it with no edit."""

import json
import os
import queue
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import opweave
import pytest

import onnx
from examples import dense
from test_drop_in import DENSE, X, agree


def test_values() -> None:
    def script(runtime: Any) -> Any:
        value = runtime.OrtValue.ortvalue_from_numpy(X.copy())
        value.update_inplace(X + 1)
        session = runtime.InferenceSession(DENSE)
        y, _ = session.run_with_ort_values(None, {"x": value})
        facts = [y.shape(), y.data_type(), y.element_type(), y.device_name(), y.is_tensor(), y.tensor_size_in_bytes()]
        made = runtime.OrtValue.ortvalue_from_shape_and_type([2, 1], np.int32)
        return [*facts, made.data_type(), y.numpy().tolist(), *session.run(["z"], {"x": value})]

    agree(script)


def test_bindings() -> None:
    def script(runtime: Any) -> Any:
        session = runtime.InferenceSession(DENSE)
        binding, x, z = session.io_binding(), X.copy(), np.zeros_like(session.run(["z"], {"x": X})[0])
        binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
        binding.bind_output("z", "cpu", 0, onnx.TensorProto.FLOAT, z.shape, z.ctypes.data)
        binding.bind_output("y")
        x += 1
        session.run_with_iobinding(binding)
        return [z, binding.get_outputs()[1].numpy().tolist(), *binding.copy_outputs_to_cpu()]

    agree(script)


def test_a_binding_of_the_wrong_shape_is_left_alone() -> None:
    session, place = opweave.InferenceSession(DENSE), np.ones(3, np.float32)
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_ortvalue_output("y", opweave.OrtValue.ortvalue_from_numpy(place))
    with pytest.raises(opweave.InvalidArgumentError, match=r"`y`: it is float32\[2, 2\], but is bound to float32\[3\]"):
        session.run_with_iobinding(binding)
    assert place.tolist() == [1, 1, 1]
    with pytest.raises(opweave.InvalidArgumentError, match="there is no output `q`"):
        binding.bind_output("q")
    with pytest.raises(opweave.UnsupportedError, match="cuda"):
        binding.bind_output("y", "cuda")


def test_a_run_in_the_background_calls_back() -> None:
    session, calls = opweave.InferenceSession(DENSE), queue.Queue[Any]()
    session.run_async(["y"], {"x": X}, lambda *arguments: calls.put(arguments), "first")
    session.run_async(None, {"x": X.T}, lambda *arguments: calls.put(arguments), "second")
    (y,), name, error = calls.get(timeout=60)
    assert (y.tolist(), name, error) == (session.run(["y"], {"x": X})[0].tolist(), "first", "")
    outputs, name, error = calls.get(timeout=60)
    assert (outputs, name) == ([], "second") and "input `x`" in error


def test_options_that_callers_set(tmp_path: Path) -> None:
    proto = dense()
    onnx.save(proto, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0, location="weights")

    def script(runtime: Any) -> Any:
        runtime.disable_telemetry_events()
        options, run_options = runtime.SessionOptions(), runtime.RunOptions()
        options.intra_op_num_threads, options.use_deterministic_compute = -1, True
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(tmp_path))
        run_options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
        session = runtime.InferenceSession(proto.SerializeToString(), options, disabled_optimizers=["ConstantFolding"])
        paths = [session._model_path, runtime.InferenceSession(tmp_path / "model.onnx")._model_path]
        entry = run_options.get_run_config_entry("memory.enable_memory_arena_shrinkage")
        return [*paths, entry, *session.run({"y": 0}.keys(), {"x": X}, run_options)]

    agree(script)


def test_a_profile_has_each_run_and_step(tmp_path: Path) -> None:
    options = opweave.SessionOptions(enable_profiling=True, profile_file_prefix=str(tmp_path / "times"))
    session = opweave.InferenceSession(DENSE, options)
    results = [session.run(None, {"x": X})[0].tolist() for _ in range(2)]
    events = json.loads(Path(session.end_profiling()).read_text())
    steps = [step.op for step in session.plan({"x": X}).steps]
    assert [event["args"].get("op_name", event["name"]) for event in events] == ["model_run", *steps] * 2
    assert results == [session.run(None, {"x": X})[0].tolist()] * 2 and session.end_profiling() == ""


def test_the_exceptions_have_onnxruntimes_names() -> None:
    from opweave.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, NoSuchFile

    for wrong in X.T, X.astype(int):
        with pytest.raises(InvalidArgument):
            opweave.InferenceSession(DENSE).run(None, {"x": wrong})
    with pytest.raises(NoSuchFile) as caught:
        opweave.InferenceSession("missing.onnx")
    assert isinstance(caught.value, Fail)


APP = """
    import importlib.metadata, multiprocessing, sys
    import onnxruntime
    from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

    def describe(path):
        session = onnxruntime.InferenceSession(path)
        return session.run(["y"], {"x": [[0, 1, 2]]})[0].shape, session.get_session_options().memory

    if __name__ == "__main__":
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            assert pool.map(describe, sys.argv[1:2]) == [describe(sys.argv[1])]
        assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
        print(*describe(sys.argv[1]), sys.argv[2:])
        sys.exit(3)
"""


def run_python(*arguments: Any, **options: Any) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options
    )


@pytest.mark.parametrize("program", [["app.py"], ["-m", "app"]], ids=" ".join)
@pytest.mark.parametrize("is_installed", [True, False])
def test_a_program_runs_with_no_edit(tmp_path: Path, program: list[str], is_installed: bool) -> None:
    (tmp_path / "app.py").write_text(textwrap.dedent(APP))
    (tmp_path / "dense.onnx").write_bytes(DENSE)
    # With no `site`, these are the only packages.
    for package in [] if is_installed else Path(np.__file__).parents[1].glob("numpy*"):
        (tmp_path / package.name).symlink_to(package)
    if not is_installed:
        (tmp_path / "opweave").symlink_to(Path(opweave.__file__).parent)
    flags = [] if is_installed else ["-S"]
    done = run_python(
        *flags, "-m", "opweave", "--memory", "1MiB", *program, "dense.onnx", "--memory", "-m", cwd=tmp_path
    )
    assert (done.stdout, done.returncode) == ("(1, 2) 1MiB ['--memory', '-m']\n", 3), done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "needs a script"),
        (["missing.py"], "no file 'missing.py'"),
        (["--memory", "lots", "-m", "json"], "`memory`"),
    ],
)
def test_a_wrong_command_is_explained(arguments: list[str], message: str) -> None:
    done = run_python("-m", "opweave", *arguments)
    assert done.returncode == 2 and message in done.stderr and "Traceback" not in done.stderr


def test_it_is_too_late_once_onnxruntime_is_imported() -> None:
    with pytest.raises(opweave.InvalidArgumentError, match="imported already"):
        opweave.replace_onnxruntime()


def test_magika_names_files_as_it_does_on_onnxruntime() -> None:
    script = Path(__file__).with_name("replaced.py").read_text()
    ours, theirs = run_python("-c", script), run_python("-c", script.replace("opweave.replace", "# "))
    assert ours.stdout == theirs.stdout and ours.stdout.startswith("rust"), ours.stderr
