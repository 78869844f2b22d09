"""Makes PyTorch's ops of the registered ones, through `torch.library`. PyTorch is imported only then."""

import ast
import functools
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from opweave import DataTypeError, TensorInfo, UnsupportedError

    # The native module and the other sources define these.
    _EagerOp: Any = ...
    _use_threads_of: Any = ...
    _onnx_type: Any = ...
    _FUNCTIONS: list[Any] = []
    _ShapeFit: Any = ...
    _examples: Any = ...
    _shapes_by_contract: Any = ...

__all__ = ["register_torch"]

_SCHEMA_TYPES = {
    "Bool": "bool",
    "Int": "int",
    "Ints": "int[]",
    "Float": "float",
    "Floats": "float[]",
    "String": "str",
    "Enum": "str",
    "Strings": "str[]",
    "DataType": "ScalarType",
}
# Bounds the sets of attributes that are remembered for an op, since a float may differ at each call.
_MOST_VARIANTS = 256

_TORCH_OPS: dict[str, "_TorchOp"] = {}


def register_torch() -> dict[str, str]:
    """Makes each op a PyTorch op, `torch.ops.<module>.<function>`, whose attributes are keywords.

    It returns the functions that cannot go, each with the reason. A second call changes nothing.
    """
    return dict(_register_once())


@functools.cache
def _register_once() -> dict[str, str]:
    try:
        import torch
    except ImportError as error:
        raise ImportError("register_torch() needs PyTorch\nhelp: pip install torch") from error

    _use_threads_of(torch._C.__file__)
    # PyTorch drops a library's ops with the library, and each of ours keeps it.
    library = torch.library.Library(__name__.replace(".", "_"), "FRAGMENT")
    _define_gradients(torch, library)
    refused = {}
    for function in sorted(_FUNCTIONS, key=lambda function: function.entry.inplace):
        if reason := _obstacle(function):
            refused[function.name] = reason
        else:
            _TORCH_OPS[function.name] = (_TorchInplaceOp if function.entry.inplace else _TorchOp)(
                torch, library, function
            )
    return dict(sorted(refused.items()))


def _obstacle(function: Any) -> str | None:
    ports = [*function.entry.input_ports, *function.entry.output_ports]
    kinds, attributes = {kind for kind, _, _ in ports}, {kind for _, _, kind, *_ in function.attributes}
    tensors = [kind for kind, _, _ in function.entry.input_ports if kind != "Known"]
    is_list = any(
        kind == "Known" and arity == "variadic" for (kind, *_), (_, arity) in zip(ports, function.inputs, strict=False)
    )
    reasons = {
        "it uses remote buffers, host streams or replicas": function.entry.needs_device,
        "it draws random numbers, which PyTorch's generator would not control": function.entry.is_random,
        "it takes or gives strings, sequences or maps": kinds & {"Host", "HostOut"},
        "the shape of an output depends on the data": "DynOut" in kinds or is_list,
        "an attribute is a graph, a tensor or a type": attributes - _SCHEMA_TYPES.keys(),
        "it takes no tensor, from which PyTorch would choose a device": not tensors,
        "the number of its outputs varies": function.is_variadic or not function.count,
        "its output would be a view of its input": function.entry.inplace and function.entry.form == "View",
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def _define_gradients(torch: Any, library: Any) -> None:
    """One op gives the gradients of all the others, so that a backward pass can be traced and compiled too."""

    def compute(op: str, variant: str, tensors: list[Any], wanted: list[int]) -> list[Any]:
        own = _TORCH_OPS[op]
        capsules = own.variant_from_text(variant).gradients(own.capsules(tensors), wanted, torch.get_num_threads())
        return list(map(own.from_capsule, capsules))

    def fake(op: str, variant: str, tensors: list[Any], wanted: list[int]) -> list[Any]:
        return [tensors[index].new_empty(tensors[index].shape) for index in wanted]

    def refuse(context: Any, gradients: Any) -> None:
        raise UnsupportedError(f"the ops of {__name__} have no second derivative in PyTorch")

    library.define("_gradients(str op, str variant, Tensor?[] tensors, int[] wanted) -> Tensor[]")
    library.impl("_gradients", compute, "CompositeExplicitAutograd")
    torch.library.register_fake(f"{library.ns}::_gradients", fake, lib=library)
    torch.library.register_autograd(f"{library.ns}::_gradients", refuse, lib=library)


class _TorchOp:
    """An op's kernels for PyTorch's dispatcher. Its tensors are positional, and all else is a keyword.

    A *variant* is the op with one set of keywords. Its methods take the tensors as one flat list.
    """

    def __init__(self, torch: Any, library: Any, function: Any) -> None:
        self.torch, self.library, self.function, self.entry = torch, library, function, function.entry
        ports = list(zip(function.inputs, self.entry.input_ports, strict=True))
        self.tensors = [(name, arity, ty, contract) for (name, arity), (kind, ty, contract) in ports if kind != "Known"]
        self.known = [(at, name, arity, port) for at, ((name, arity), port) in enumerate(ports) if port[0] == "Known"]
        self.has_list = any(arity == "variadic" for _, arity, _, _ in self.tensors)
        self.to_capsule, self.from_capsule = torch._C._to_dlpack, torch._C._from_dlpack
        self.variant = functools.lru_cache(_MOST_VARIANTS)(self.make_variant)
        self.is_plain: dict[int, bool] = {}
        self.differentiable = _autograd_function(torch, self)

        library.define(self.schema(), tags=torch.Tag.pt2_compliant_tag)
        self.op = getattr(getattr(torch.ops, library.ns), function.name).default
        library.impl(function.name, self.compute, "CompositeExplicitAutograd")
        library.impl(function.name, self.with_shortcut(), "Autograd", with_keyset=True)
        library.impl(function.name, self.autocast, "AutocastCPU")
        torch.library.register_fake(self.op, self.fake, lib=library)

    def schema(self, written: Sequence[int] = ()) -> str:
        positional, keywords = [], []
        for index, (name, arity, _, _) in enumerate(self.tensors):
            tensor = f"Tensor(a{index}!)" if index in written else "Tensor"
            is_last = all(later == "optional" for _, later, _, _ in self.tensors[index:])
            suffix = {"optional": "?", "variadic": "[]"}.get(arity, "")
            positional.append(f"{tensor}{suffix} {name}" + "=None" * is_last)
        for _, name, arity, port in self.known:
            kind = ("float" if self.known_type(port).kind == "f" else "int") + "[]" * (port[2] != [])
            keywords.append(f"{kind}? {name}=None" if arity == "optional" else f"{kind} {name}")
        for name, _, kind, _, required, default in self.function.attributes:
            # Any other default is left to the op.
            is_simple = re.fullmatch(r"-?\d{1,9}(\.\d+)?(e-\d\d)?|True|False|'\w+'", repr(default))
            ending = f" {name}" if required else f" {name}={default!r}" if is_simple else f"? {name}=None"
            keywords.append(_SCHEMA_TYPES[kind] + ending)
        results = ", ".join(["Tensor"] * (self.function.count - len(written)))
        return f"{self.function.name}({', '.join(positional + ['*'] * bool(keywords) + keywords)}) -> ({results})"

    def allowed(self, ty: Any) -> list[str]:
        """The names of the types that a port of a fixed type, or of a type parameter, takes."""
        return [ty] if isinstance(ty, str) else self.entry.types[ty] if isinstance(ty, int) else []

    def known_type(self, port: Any) -> np.dtype[Any]:
        names = self.allowed(port[1]) or ["int64"]
        return np.dtype("int64" if "int64" in names else names[0])

    def key(self, keywords: dict[str, Any]) -> tuple[tuple[str, Any], ...]:
        """The keywords in a form that can be hashed, and read back from its text. A float's sign of zero counts."""

        def plain(value: Any) -> Any:
            if isinstance(value, float):
                return value.hex().encode()
            if isinstance(value, list | tuple):
                return tuple(map(plain, value))
            return _type_name(value) if isinstance(value, self.torch.dtype) else value

        return tuple([(name, plain(value)) for name, value in keywords.items()])

    def make_variant(self, key: tuple[tuple[str, Any], ...]) -> Any:
        def value_of(plain: Any) -> Any:
            if isinstance(plain, tuple):
                return list(map(value_of, plain))
            return float.fromhex(plain.decode()) if isinstance(plain, bytes) else plain

        given = {name: value_of(plain) for name, plain in key if plain is not None}
        attributes = {own: given[name] for name, own, *_ in self.function.attributes if name in given}
        known = [
            (at, np.array(given[name], self.known_type(port))) for at, name, _, port in self.known if name in given
        ]
        absent = [at for at, name, _, _ in self.known if name not in given]
        return _EagerOp(self.entry, attributes, sorted([*known, *((at, None) for at in absent)]), self.function.count)

    def variant_from_text(self, text: str) -> Any:
        return self.variant(_read_key(text))

    def flat(self, arguments: Sequence[Any]) -> list[Any]:
        return [*arguments[:-1], *arguments[-1]] if self.has_list else list(arguments)

    def nested(self, tensors: Sequence[Any]) -> Sequence[Any]:
        first = len(self.tensors) - 1
        return [*tensors[:first], list(tensors[first:])] if self.has_list else tensors

    def capsules(self, tensors: Sequence[Any]) -> list[Any]:
        return [None if tensor is None else self.to_capsule(tensor) for tensor in tensors]

    def compute(self, *arguments: Any, **keywords: Any) -> Any:
        variant = self.variant(self.key(keywords) if keywords else ())
        capsules = variant(self.capsules(self.flat(arguments)), self.torch.get_num_threads())
        return self.from_capsule(capsules[0]) if len(capsules) == 1 else tuple(map(self.from_capsule, capsules))

    def below_autograd(self, keyset: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        dispatcher = self.torch._C
        keys = keyset.raw_repr()
        if keys not in self.is_plain:
            next_key = (keyset & dispatcher._after_autograd_keyset).highestPriorityTypeId()
            self.is_plain[keys] = next_key == dispatcher.DispatchKey.CPU
        # A second turn through the dispatcher would take as long as a small op does.
        if self.is_plain[keys]:
            return self.compute(*arguments, **keywords)
        with dispatcher._AutoDispatchBelowAutograd():
            return self.op.redispatch(keyset & dispatcher._after_autograd_keyset, *arguments, **keywords)

    def is_exporting(self, tensors: Sequence[Any]) -> bool:
        return type(tensors[0]) is not self.torch.Tensor and self.torch.onnx.is_in_onnx_export()

    def needs_gradients(self, tensors: Sequence[Any]) -> bool:
        return self.torch.is_grad_enabled() and self.torch._C._any_requires_grad(*tensors)

    def with_shortcut(self) -> Any:
        """`autograd`, after a test for the commonest call. For a small tensor, each call in Python counts."""
        torch, autograd, is_plain = self.torch, self.autograd, self.is_plain
        if any(arity != "required" for _, arity, _, _ in self.tensors) or self.written or self.function.count > 1:
            return autograd
        records, any_requires_grad, threads = torch.is_grad_enabled, torch._C._any_requires_grad, torch.get_num_threads
        variant, key, to_capsule, from_capsule = self.variant, self.key, self.to_capsule, self.from_capsule

        def kernel(keyset: Any, *tensors: Any, **keywords: Any) -> Any:
            if not is_plain.get(keyset.raw_repr()) or (records() and any_requires_grad(*tensors)):
                return autograd(keyset, *tensors, **keywords)
            capsules = [*map(to_capsule, tensors)]
            return from_capsule(variant(key(keywords) if keywords else ())(capsules, threads())[0])

        return kernel

    def autograd(self, keyset: Any, *arguments: Any, **keywords: Any) -> Any:
        tensors = self.flat(arguments)
        if tensors and self.is_exporting(tensors):
            return self.onnx_node(arguments, keywords)
        if self.needs_gradients(tensors):
            return self.differentiable.apply((keyset, keywords), *tensors)
        return self.below_autograd(keyset, arguments, keywords)

    def ports_of(self, tensors: Sequence[Any]) -> list[Any]:
        return [self.tensors[min(index, len(self.tensors) - 1)] for index in range(len(tensors))]

    def autocast(self, *arguments: Any, **keywords: Any) -> Any:
        """Floats that must agree get the widest type among them, as in PyTorch's own ops, if the op has that."""
        torch, tensors = self.torch, self.flat(arguments)
        types = [ty for _, _, ty, _ in self.ports_of(tensors)]
        floats = [index for index, one in enumerate(tensors) if one is not None and one.is_floating_point()]
        for ty in {types[index] for index in floats}:
            group = [index for index in floats if types[index] == ty and tensors[index].element_size() > 1]
            written = [index for index in group if index in self.written]
            dtypes = [tensors[index].dtype for index in written or group]
            allowed = self.allowed(ty) if not isinstance(ty, tuple) else ["float32", "float64"]
            widest = functools.reduce(torch.promote_types, dtypes) if dtypes and allowed else None
            if widest is not None and _type_name(widest) not in allowed:
                widest = torch.float32 if "float32" in allowed else None
            for index in group if widest is not None else ():
                tensors[index] = tensors[index] if index in written else tensors[index].to(widest)
        with torch.autocast("cpu", enabled=False):
            return self.op(*self.nested(tensors), **keywords)

    written: Sequence[int] = ()

    def fake(self, *arguments: Any, **keywords: Any) -> Any:
        tensors, variant = self.flat(arguments), self.variant(self.key(keywords))
        shapes = [None if tensor is None else list(tensor.shape) for tensor in tensors]

        def infos(shapes: Sequence[Any]) -> list[Any]:
            pairs = zip(tensors, shapes, strict=True)
            return variant.infer(
                [None if one is None else TensorInfo(_type_name(one.dtype), own) for one, own in pairs]
            )

        def infer(shapes: Sequence[Any]) -> list[list[int]]:
            return [list(info.shape) for info in infos(shapes)]

        present = infos(_examples(shapes))
        if self.entry.form == "Elementwise":
            found = [list(self.torch.broadcast_shapes(*(shape for shape in shapes if shape is not None)))]
        else:
            attributes = {own: keywords.get(name, default) for name, own, *_, default in self.function.attributes}
            outputs = [contract for _, _, contract in self.entry.output_ports[: len(present)]]
            found = _shapes_by_contract([port[3] for port in self.ports_of(tensors)], outputs, shapes, attributes)
        if found is None or _examples(found) != [list(info.shape) for info in present]:
            found = _ShapeFit(shapes, infer).shapes_of_outputs()
        like = next(tensor for tensor in tensors if tensor is not None)
        results = [
            like.new_empty(shape, dtype=self.torch_type(info)) for shape, info in zip(found, present, strict=True)
        ]
        return results[0] if len(results) == 1 else tuple(results)

    def torch_type(self, info: Any) -> Any:
        if not isinstance(dtype := getattr(self.torch, info.dtype.name, None), self.torch.dtype):
            raise DataTypeError(f"{self.function.name} would give {info.dtype}, which PyTorch lacks")
        return dtype

    def onnx_node(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        torch, inputs = self.torch, self.flat(arguments)
        with torch.no_grad(), torch.fx.experimental.proxy_tensor.disable_proxy_modes_tracing():
            fakes = _TorchOp.fake(self, *arguments, **keywords)
        fakes = fakes if isinstance(fakes, tuple) else (fakes,)

        def constant(value: Any, dtype: Any) -> Any:
            """The exporter loses a `torch.tensor` that is made this late, but folds this."""
            if not isinstance(value, Sequence):
                return torch.full((), value, dtype=dtype)
            return torch.stack([constant(one, dtype) for one in value]) if value else torch.zeros(0, dtype=dtype)

        for index, name, _, port in self.known:
            value, dtype = keywords.get(name), getattr(torch, self.known_type(port).name)
            inputs += [None] * (index - len(inputs))
            inputs.insert(index, None if value is None else constant(value, dtype))
        attributes = {}
        for name, own, kind, *_ in self.function.attributes:
            if (value := keywords.get(name)) is not None:
                attributes[own] = _onnx_type(_type_name(value))[1] if kind == "DataType" else value
        domain = "" if self.entry.domain == "ai.onnx" else self.entry.domain
        results = torch.onnx.ops.symbolic_multi_out(
            f"{domain}::{self.entry.name}",
            inputs,
            attributes,
            dtypes=[fake.dtype for fake in fakes],
            shapes=[fake.shape for fake in fakes],
            # The exporter chooses the standard domain's.
            version=self.entry.since if domain else None,
        )
        return results[0] if len(results) == 1 else tuple(results)


class _TorchInplaceOp(_TorchOp):
    """It writes to some inputs, and gives only its other outputs, since `torch.library` allows no alias."""

    def __init__(self, torch: Any, library: Any, function: Any) -> None:
        kinds = [kind for kind, _, _ in function.entry.input_ports]
        pairs = [(at - kinds[:at].count("Known"), output) for at, output in function.entry.inplace_pairs]
        self.pairs = [(at, output) for at, output in pairs if output < function.count]
        self.written = [at for at, _ in self.pairs]
        name = function.entry.domain, function.entry.name
        self.plain = next(op for op in _TORCH_OPS.values() if (op.entry.domain, op.entry.name) == name)
        super().__init__(torch, library, function)

    def schema(self, written: Sequence[int] = ()) -> str:
        return super().schema(self.written)

    def others(self, results: Any) -> Any:
        outputs = results if isinstance(results, tuple) else (results,)
        rest = [one for index, one in enumerate(outputs) if all(index != output for _, output in self.pairs)]
        return None if not rest else rest[0] if len(rest) == 1 else tuple(rest)

    def copy_back(self, tensors: Sequence[Any], results: Any) -> Any:
        for at, output in self.pairs:
            result = results[output] if isinstance(results, tuple) else results
            if result.shape != tensors[at].shape:
                raise UnsupportedError(f"{self.function.name} cannot write {result.shape} over {tensors[at].shape}")
            tensors[at].copy_(result)
        return self.others(results)

    def compute(self, *arguments: Any, **keywords: Any) -> Any:
        tensors = self.flat(arguments)
        rest = self.variant(self.key(keywords)).in_place(self.capsules(tensors), self.torch.get_num_threads())
        if rest is None:
            with self.torch.no_grad():
                return self.copy_back(tensors, self.plain.compute(*arguments, **keywords))
        results = tuple(map(self.from_capsule, rest))
        return results[0] if len(results) == 1 else results or None

    def autograd(self, keyset: Any, *arguments: Any, **keywords: Any) -> Any:
        tensors = self.flat(arguments)
        if self.is_exporting(tensors) or self.needs_gradients(tensors):
            # The gradient needs the inputs as they were.
            written = [tensors[at] for at in self.written]
            shares = [
                one is not None and any(self.torch._C._is_alias_of(one, own) for own in written) for one in tensors
            ]
            kept = [one.clone() if is_shared else one for one, is_shared in zip(tensors, shares, strict=True)]
            return self.copy_back(tensors, self.plain.op(*self.nested(kept), **keywords))
        for at in self.written:
            self.torch.autograd.graph.increment_version(tensors[at])
        return self.below_autograd(keyset, arguments, keywords)

    def fake(self, *arguments: Any, **keywords: Any) -> Any:
        return self.others(self.plain.fake(*arguments, **keywords))


def _autograd_function(torch: Any, op: _TorchOp) -> Any:
    def forward(context: Any, call: Any, *tensors: Any) -> Any:
        keyset, keywords = call
        context.variant = repr(op.key(keywords))
        context.save_for_backward(*tensors)
        context.set_materialize_grads(False)
        return op.below_autograd(keyset, op.nested(tensors), keywords)

    def backward(context: Any, *gradients: Any) -> Any:
        inputs = context.saved_tensors
        wanted = [index for index, is_wanted in enumerate(context.needs_input_grad[1:]) if is_wanted]
        found = {}
        if any(gradient is not None for gradient in gradients):
            compute = getattr(torch.ops, op.library.ns)._gradients.default
            found = dict(
                zip(wanted, compute(op.function.name, context.variant, [*inputs, *gradients], wanted), strict=True)
            )
        return None, *map(found.get, range(len(inputs)))

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type(op.entry.name, (torch.autograd.Function,), methods)


@functools.lru_cache(_MOST_VARIANTS)
def _read_key(text: str) -> Any:
    return ast.literal_eval(text)


def _type_name(dtype: Any) -> str:
    """PyTorch names its types as NumPy and `ml_dtypes` do."""
    return str(dtype).removeprefix("torch.")
