"""Stands in for the package onnxruntime, so that a program which imports that runs here with no edit."""

import atexit
import importlib.abc
import importlib.machinery
import importlib.util
import os
import sys
import types
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from opweave import (
        ArgumentError,
        Error,
        FileError,
        Graph,
        GraphError,
        InferenceSession,
        InvalidArgumentError,
        Session,
        SessionOptions,
        UnsupportedError,
    )

    # The native module defines these.
    _dtype_of_onnx_name: Any = ...

__all__ = ["replace_onnxruntime"]

# Packages check it, and it is the one that we are tested against.
_ONNXRUNTIME_VERSION = "1.32.0"
_ONNXRUNTIME_NAMES = """
    ExecutionMode ExecutionOrder GraphOptimizationLevel InferenceSession IOBinding ModelMetadata NodeArg OrtValue
    RunOptions SessionOptions disable_telemetry_events enable_telemetry_events get_all_providers get_available_providers
    get_device preload_dlls set_default_logger_severity set_default_logger_verbosity
""".split()
_EXCEPTIONS: dict[str, type] = {
    "Fail": Error,
    "RuntimeException": Error,
    "InvalidArgument": ArgumentError,
    "InvalidGraph": GraphError,
    "InvalidProtobuf": FileError,
    "NoSuchFile": FileError,
    "NotImplemented": UnsupportedError,
    # These are never raised.
    **{name: type(name, (Error,), {}) for name in ("EPFail", "EngineError", "ModelLoaded", "NoModel", "NotFound")},
}


def replace_onnxruntime(*, memory: int | str | None = None) -> None:
    """Makes `import onnxruntime` give this module's sessions, here and in the workers of `multiprocessing`.

    Call it before anything imports onnxruntime, which need not be installed. `memory` is the budget of each session
    that has none of its own.
    """
    import shutil
    import tempfile

    present = sys.modules.get("onnxruntime")
    if present is not None and not issubclass(getattr(present, "InferenceSession", object), InferenceSession):
        raise InvalidArgumentError("onnxruntime is imported already\nhelp: call this before importing what uses it")
    if memory is not None:
        # A mistake is reported now, and not by the program's first session.
        Session(Graph(), SessionOptions(memory=memory))
    if present is not None:
        present.InferenceSession._default_memory = memory
        Path(present.__file__ or "").write_text(_stand_in_source(memory, list(present.__path__)), encoding="utf-8")
        return

    # It is a package on the path because workers that start afresh inherit the path, and nothing else.
    installed = importlib.util.find_spec("onnxruntime")
    tools = list(installed.submodule_search_locations or ()) if installed else []
    folder = Path(tempfile.mkdtemp(prefix=f"{__name__}-"))
    owner = os.getpid()

    @atexit.register
    def remove_folder() -> None:
        # A forked worker runs this too, and its parent still needs the folder.
        if os.getpid() == owner:
            shutil.rmtree(folder, ignore_errors=True)

    (folder / "onnxruntime.py").write_text(_stand_in_source(memory, tools), encoding="utf-8")
    about = folder / f"onnxruntime-{_ONNXRUNTIME_VERSION}.dist-info"
    about.mkdir()
    (about / "METADATA").write_text(f"Metadata-Version: 2.1\nName: onnxruntime\nVersion: {_ONNXRUNTIME_VERSION}\n")
    sys.path.insert(0, str(folder))
    importlib.import_module("onnxruntime")


def _stand_in_source(memory: int | str | None, tools: list[str]) -> str:
    memory = memory if memory is None or isinstance(memory, str) else int(memory)
    return (
        f"import {__name__}\n{__name__}.replace_onnxruntime.__globals__['_stand_in'](__name__, {memory!r}, {tools!r})\n"
    )


def _stand_in(name: str, memory: int | str | None, tools: list[str]) -> None:
    """Fills a module with onnxruntime's names. Its quantisers and other tools are Python, and are found in `tools`."""
    names = {one: globals()[one] for one in _ONNXRUNTIME_NAMES}
    names["InferenceSession"] = type(
        "InferenceSession", (InferenceSession,), {"_default_memory": memory, "__module__": name}
    )
    names["get_version_string"] = lambda: _ONNXRUNTIME_VERSION
    vars(sys.modules[name]).update(names, __version__=_ONNXRUNTIME_VERSION, __path__=tools)
    vars(sys.modules[name])["capi"] = _add_capi(name, names)
    if not tools:
        _add_module(f"{name}.transformers", {"__path__": []})
        _add_module(f"{name}.transformers.io_binding_helper", {"TypeHelper": _TypeHelper})


def _add_module(name: str, members: dict[str, Any]) -> types.ModuleType:
    module = sys.modules[name] = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None))
    vars(module).update(members)
    return module


def _add_capi(package: str, names: dict[str, Any]) -> types.ModuleType:
    """The modules from which programs import onnxruntime's exceptions."""
    parts = ("onnxruntime_pybind11_state", "_pybind_state", "onnxruntime_inference_collection")
    members: dict[str, Any] = {part: _add_module(f"{package}.capi.{part}", names | _EXCEPTIONS) for part in parts}
    return _add_module(f"{package}.capi", members | {"__path__": []})


class _TypeHelper:
    """What optimum needs of onnxruntime's tools."""

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> type:
        return _dtype_of_onnx_name(ort_type.removeprefix("tensor(").removesuffix(")")).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return getattr(importlib.import_module("torch"), np.dtype(_TypeHelper.ort_type_to_numpy_type(ort_type)).name)


def _main() -> None:
    import argparse
    import runpy

    parser = argparse.ArgumentParser(
        f"python -m {__name__}",
        usage="%(prog)s [--memory SIZE] (SCRIPT | -m MODULE) [ARGUMENT ...]",
        description=f"Runs a program that imports onnxruntime on {__name__}.",
        allow_abbrev=False,
    )
    parser.add_argument("--memory", metavar="SIZE", help="the budget of each session, such as 64MiB")
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="a module to run, and its arguments")
    parser.add_argument("script", nargs=argparse.REMAINDER, help="a file to run, and its arguments")
    given = parser.parse_args()
    # argparse hands whatever follows `--` to the positional argument.
    command = (given.module or []) + given.script
    if not command:
        parser.error("it needs a script or a module")
    if not given.module:
        if not os.path.exists(command[0]):
            parser.error(f"there is no file {command[0]!r}")
        # Python puts a script's folder on the path, where `-m` has put the working one.
        if not sys.flags.safe_path:
            sys.path[0] = os.path.dirname(os.path.realpath(command[0]))
    try:
        replace_onnxruntime(memory=given.memory)
    except Error as error:
        parser.error(str(error))
    sys.argv = command
    if given.module:
        runpy.run_module(command[0], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(command[0], run_name="__main__")


class _MainFinder(importlib.abc.MetaPathFinder):
    """Gives the package its `__main__`, for which a native module has no file."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        return importlib.machinery.ModuleSpec(name, self) if name == f"{__name__}.__main__" else None  # type: ignore[arg-type]

    def get_code(self, name: str) -> types.CodeType:
        source = f"import {__name__}\n{__name__}.replace_onnxruntime.__globals__['_main']()"
        return compile(source, f"<{name}>", "exec")


sys.meta_path.append(_MainFinder())
_add_capi(__name__, {one: globals()[one] for one in _ONNXRUNTIME_NAMES})
