"""The exceptions. Each is also the built-in one that a caller would expect, where there is one."""

__all__ = [
    "Error",
    "ArgumentError",
    "InvalidArgumentError",
    "DataTypeError",
    "GraphError",
    "FileError",
    "UnsupportedError",
    "OutOfMemoryError",
    "LimitError",
    "DeadlineError",
    "CancelledError",
    "InternalError",
]


class Error(Exception):
    """The base of the module's exceptions. The message says where, what, and what to do."""


class ArgumentError(Error):
    """The base of the next two. It is onnxruntime's `InvalidArgument`."""


class InvalidArgumentError(ArgumentError, ValueError):
    """A value, a shape or an attribute that makes no sense where it was given."""


class DataTypeError(ArgumentError, TypeError):
    """A type that is not allowed."""


class GraphError(Error):
    """A graph that is not well formed, an op that is not registered, or a handle to what was erased."""


class FileError(Error, OSError):
    """A file that cannot be read or written, is damaged, or is of another format."""


class UnsupportedError(Error, NotImplementedError):
    """Something valid that the runtime or the device cannot do."""


class OutOfMemoryError(Error, MemoryError):
    """More memory than the device or the host has."""


class LimitError(Error):
    """One of the stated limits was exceeded."""


class DeadlineError(Error, TimeoutError):
    """The deadline passed."""


class CancelledError(Error):
    """`RunOptions.terminate` was set."""


class InternalError(Error):
    """An op's code panicked, or the runtime found a fault in itself."""
