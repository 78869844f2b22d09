"""onnxruntime's wrappers of values, and its binding of them to a session's inputs and outputs."""

import ctypes
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from opweave import DataTypeError, InvalidArgumentError, RunOptions, Session, UnsupportedError

    # The native module defines these.
    _onnx_type: Any = ...
    _dtype_of_onnx_code: Any = ...
    _retype_capsule: Any = ...

__all__ = ["IOBinding", "OrtValue"]


def _check_device(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise UnsupportedError(f"there is no device {device_type!r}\nhelp: keep the value on 'cpu'")


def _dtype(element_type: Any) -> np.dtype[Any]:
    """From a type of NumPy's, or from ONNX's number for one."""
    return _dtype_of_onnx_code(element_type) if isinstance(element_type, int) else np.dtype(element_type)


def _array_at(address: int, shape: Sequence[int], element_type: Any) -> np.ndarray[Any, Any]:
    """Memory that the caller owns, and must keep alive."""
    dtype = _dtype(element_type)
    size = math.prod(shape) * dtype.itemsize
    if dtype.hasobject or min(shape, default=0) < 0 or (size and not address):
        raise InvalidArgumentError(f"there can be no array of {dtype}{list(shape)} at the address {address}")
    memory: Any = (ctypes.c_char * size).from_address(address) if size else bytearray()
    return np.frombuffer(memory, dtype).reshape(shape)


class _Unsigned:
    """Another library's tensor, with unsigned integers in place of a type that NumPy does not know."""

    def __init__(self, tensor: Any) -> None:
        self.tensor, self.dtype = tensor, None

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.tensor.__dlpack__(**options)
        self.dtype = _retype_capsule(capsule)
        return capsule

    def __dlpack_device__(self) -> Any:
        return self.tensor.__dlpack_device__()


class OrtValue:
    """An input or an output: an array, whose memory it shares, or what else a run gives."""

    _value: Any

    def __init__(self, value: Any) -> None:
        self._value = value

    @classmethod
    def ortvalue_from_numpy(cls, numpy_obj: Any, /, device_type: str = "cpu", device_id: int = 0) -> "OrtValue":
        """A value in the array's memory."""
        _check_device(device_type)
        return cls(np.asarray(numpy_obj))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Any, /, onnx_element_type: int) -> "OrtValue":
        """A value that reads the array's memory as another type of the same size."""
        return cls(np.asarray(data).view(_dtype(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        """A value of zeros."""
        _check_device(device_type)
        return cls(np.zeros(shape, _dtype(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":
        """A value in the memory of another library's tensor."""
        unsigned = _Unsigned(data)
        return cls(np.from_dlpack(unsigned).view(_dtype_of_onnx_code(_onnx_type(unsigned.dtype)[1])))

    def numpy(self) -> np.ndarray[Any, Any]:
        """The array itself."""
        if not self.is_tensor():
            raise DataTypeError(f"the value is no tensor, but {type(self._value).__name__}")
        return self._value

    def update_inplace(self, data: Any) -> None:
        """Copies an array of the same type and size into it."""
        own, data = self.numpy(), np.asarray(data)
        if (own.dtype, own.size) != (data.dtype, data.size):
            raise InvalidArgumentError(f"{data.dtype}{list(data.shape)} does not fit {own.dtype}{list(own.shape)}")
        if own.flags.writeable:
            own[...] = data.reshape(own.shape)
        else:
            self._value = data.reshape(own.shape).copy()

    def shape(self) -> list[int]:
        """The sizes of its axes."""
        return list(self.numpy().shape)

    def data_type(self) -> str:
        """Such as `tensor(float)`."""
        if isinstance(self._value, list):
            return f"seq({OrtValue(self._value[0]).data_type() if self._value else 'tensor(float)'})"
        if isinstance(self._value, dict):
            return f"map({'string' if any(isinstance(key, str) for key in self._value) else 'int64'},tensor(float))"
        return f"tensor({_onnx_type(self.numpy().dtype)[0]})"

    def element_type(self) -> int:
        """ONNX's number for its type."""
        return _onnx_type(self.numpy().dtype)[1]

    def data_ptr(self) -> int:
        """The address of its first element, in row-major memory."""
        self._value = np.asarray(self.numpy(), order="C")
        return self._value.ctypes.data

    def tensor_size_in_bytes(self) -> int:
        """The size of its elements."""
        return self.numpy().nbytes

    def device_name(self) -> str:
        """Always "cpu"."""
        return "cpu"

    def has_value(self) -> bool:
        """Whether it is anything but an absent optional."""
        return self._value is not None

    def is_tensor(self) -> bool:
        """Whether it is an array."""
        return isinstance(self._value, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        """Whether it is a list of arrays."""
        return isinstance(self._value, list) and all(isinstance(item, np.ndarray) for item in self._value)

    def is_sparse_tensor(self) -> bool:
        """Never."""
        return False

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        array = self.numpy()
        if array.dtype.isbuiltin != 2:
            return array.__dlpack__(**options)
        # NumPy does not export the types of `ml_dtypes`.
        capsule = array.view(f"u{array.itemsize}").__dlpack__(**options)
        _retype_capsule(capsule, array.dtype)
        return capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()


class IOBinding:
    """Inputs and outputs for `run_with_iobinding`. An input is read when the run starts, and not when it is bound."""

    def __init__(self, session: Session) -> None:
        self._input_names = [one.name for one in session.get_inputs() + session.get_overridable_initializers()]
        self._output_names = [one.name for one in session.get_outputs()]
        self._inputs: dict[str, OrtValue] = {}
        # Where each output is to be copied. One with no place gets new memory at each run.
        self._places: dict[str, OrtValue | None] = {}
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        """Binds an array."""
        self.bind_ortvalue_input(name, OrtValue(arr_on_cpu))

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        """Binds row-major memory by its address. It must outlive the binding."""
        _check_device(device_type)
        self.bind_cpu_input(name, _array_at(buffer_ptr, shape, element_type))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        """Binds a value."""
        _check_name("input", name, self._input_names)
        self._inputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Asks for an output. With `buffer_ptr` it is copied to that memory, which must outlive the binding."""
        _check_device(device_type)
        _check_name("output", name, self._output_names)
        if buffer_ptr is None:
            self._places[name] = None
        elif element_type is None or shape is None:
            raise InvalidArgumentError(f"output `{name}`: a `buffer_ptr` needs an `element_type` and a `shape`")
        else:
            self.bind_ortvalue_output(name, OrtValue(_array_at(buffer_ptr, shape, element_type)))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Asks for an output, which is copied into a value of its type and shape."""
        _check_name("output", name, self._output_names)
        self._places[name] = self._results[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        """The outputs of the last run, in the order in which they were bound."""
        return [self._results.get(name, OrtValue(None)) for name in self._places]

    def copy_outputs_to_cpu(self) -> list[Any]:
        """Copies of those outputs."""
        return [value._value.copy() if value.has_value() else None for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        """Forgets the inputs."""
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        """Forgets the outputs."""
        self._places.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """Has nothing to wait for."""

    def synchronize_outputs(self) -> None:
        """Has nothing to wait for."""

    def _run(self, session: Session, run_options: RunOptions | None) -> None:
        if not self._places:
            raise InvalidArgumentError("no output is bound\nhelp: call `bind_output` for each that is wanted")
        feeds = {name: value._value for name, value in self._inputs.items()}
        results = list(zip(self._places.items(), Session.run(session, self._places, feeds, run_options), strict=True))
        # All are checked first, so that an error leaves every place as it was.
        for (name, place), result in results:
            if place is not None and _describe(place._value) != _describe(result):
                raise InvalidArgumentError(
                    f"output `{name}`: it is {_describe(result)}, but is bound to {_describe(place._value)}"
                )
        for (name, place), result in results:
            if place is None:
                self._results[name] = OrtValue(result)
            else:
                place.update_inplace(result)


def _check_name(kind: str, name: str, names: list[str]) -> None:
    if name not in names:
        raise InvalidArgumentError(f"there is no {kind} `{name}`\nhelp: the {kind}s are {names[:20]}")


def _describe(value: Any) -> str:
    return f"{value.dtype}{list(value.shape)}" if isinstance(value, np.ndarray) else type(value).__name__
