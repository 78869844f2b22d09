"""The session and the functions that scripts written for onnxruntime use."""

import concurrent.futures
import dataclasses
import datetime
import os
import time
import traceback
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opweave import (
        DataTypeError,
        Error,
        Graph,
        IOBinding,
        Ir,
        ModelMetadata,
        OrtValue,
        RunOptions,
        Session,
        SessionOptions,
    )

__all__ = [
    "InferenceSession",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]

_PROVIDER = "CPUExecutionProvider"


class InferenceSession(Session):
    """A session with the constructor of onnxruntime's, for an ONNX model or a graph.

    `threads`, `device`, `memory` and `replicas` take the place of those in `sess_options`. Any provider but the CPU's
    gets a warning. `disabled_optimizers` names passes of onnxruntime's, and so has no effect.

    With no memory size, the session reads the whole model and needs its files no more. With one, it reads weights
    as it runs, and a run raises an error if a file has been written to.
    """

    _default_memory: int | str | None = None

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str] | Graph | Ir,
        sess_options: SessionOptions | None = None,
        providers: Sequence[str | tuple[str, dict[Any, Any]]] | None = None,
        provider_options: Sequence[dict[Any, Any]] | None = None,
        *,
        threads: int | None = None,
        device: str | os.PathLike[str] | None = None,
        memory: int | str | None = None,
        replicas: int | None = None,
        disabled_optimizers: Iterable[str] | None = None,
        enable_fallback: bool | int = True,
        read_config_from_model: bool | int = False,
    ) -> None:
        self.set_providers(providers, provider_options)
        given: dict[str, Any] = dict(intra_op_num_threads=threads, device=device, memory=memory, replicas=replicas)
        if not isinstance(base := sess_options or SessionOptions(), SessionOptions):
            raise DataTypeError(f"expected the SessionOptions of {__name__}, but was given {base!r}")
        options: Any = dataclasses.replace(base, **{name: one for name, one in given.items() if one is not None})
        model = path_or_bytes.main_graph if isinstance(path_or_bytes, Ir) else path_or_bytes
        if options.memory is None:
            options.memory = self._default_memory
        folder = options._entries.get("session.model_external_initializers_file_folder_path")
        graph = model if isinstance(model, Graph) else Graph._open(model, options.limits, folder)
        if options.optimized_model_filepath:
            graph.save(options.optimized_model_filepath)
        super().__init__(graph, options)
        self._options = options
        self._model_path = os.fspath(model) if isinstance(model, str | os.PathLike) else None
        self._background = concurrent.futures.ThreadPoolExecutor(1)
        self._profile_start = time.time_ns() if options.enable_profiling else 0
        if options.enable_profiling:
            self._start_profile()
        self._metadata = graph.metadata or ModelMetadata("", graph.id, "", "", 0, {})

    def run_async(
        self,
        output_names: Iterable[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on another thread, which then calls `callback(outputs, user_data, error)`. With no error, that is "".

        Such runs take turns, in the order of the calls.
        """
        names = output_names if output_names is None or isinstance(output_names, str) else list(output_names)
        feeds = dict(input_feed)

        def work() -> None:
            try:
                outputs, message = Session.run(self, names, feeds, run_options), ""
            except Error as error:
                outputs, message = [], str(error)
            try:
                callback(outputs, user_data, message)
            except Exception:
                # Nobody waits for this thread, so it would otherwise pass unseen.
                traceback.print_exc()

        self._background.submit(work)

    def run_with_ort_values(
        self,
        output_names: Iterable[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """As `run`, with `OrtValue`s."""
        feeds = {name: value._value for name, value in input_dict_ort_values.items()}
        return [OrtValue(output) for output in Session.run(self, output_names, feeds, run_options)]

    def io_binding(self) -> IOBinding:
        """An empty binding."""
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        """Runs on the inputs of a binding, and leaves the outputs in it."""
        iobinding._run(self, run_options)

    def end_profiling(self) -> str:
        """Writes the times of the runs so far as a JSON trace, and returns its path. With no profile, that is ""."""
        trace = self._end_profile()
        if trace is None:
            return ""
        start = datetime.datetime.fromtimestamp(self._profile_start / 1e9)
        path = f"{self._options.profile_file_prefix}_{start:%Y-%m-%d_%H-%M-%S_%f}.json"
        with open(path, "w", encoding="utf-8") as file:
            file.write(trace)
        return path

    def get_profiling_start_time_ns(self) -> int:
        """When the profile began, since 1970."""
        return self._profile_start

    def disable_fallback(self) -> None:
        """Has no effect: there is no other provider to fall back to."""

    def enable_fallback(self) -> None:
        """Has no effect either."""

    def get_modelmeta(self) -> ModelMetadata:
        """What the model says about itself."""
        return self._metadata

    def get_session_options(self) -> SessionOptions:
        """A copy of the options that it was made with."""
        return dataclasses.replace(self._options)

    def get_providers(self) -> list[str]:
        """The CPU's, which is the only one."""
        return [_PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """The CPU's provider has none."""
        return {_PROVIDER: {}}

    def set_providers(
        self,
        providers: Sequence[str | tuple[str, dict[Any, Any]]] | None = None,
        provider_options: Sequence[dict[Any, Any]] | None = None,
    ) -> None:
        """Warns of any provider but the CPU's."""
        for provider in [providers] if isinstance(providers, str) else providers or ():
            name = provider if isinstance(provider, str) else provider[0]
            if name != _PROVIDER:
                warnings.warn(f"there is no provider {name!r}, so the model runs on the CPU", stacklevel=3)


def get_available_providers() -> list[str]:
    """The CPU's, which is the only one."""
    return [_PROVIDER]


def get_all_providers() -> list[str]:
    """The same."""
    return [_PROVIDER]


def get_device() -> str:
    """Always "CPU"."""
    return "CPU"


def set_default_logger_severity(severity: int) -> None:
    """Has no effect: nothing is logged."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Has no effect: nothing is logged."""


def disable_telemetry_events() -> None:
    """Has no effect: nothing is ever reported."""


def enable_telemetry_events() -> None:
    """Has no effect: nothing is ever reported."""


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None) -> None:
    """Has nothing to load."""
