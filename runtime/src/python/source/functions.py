"""A function for each registered op, written out as source so that it has a real signature."""

import keyword
import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    # The native module defines these.
    _Entry: Any = ...
    _SOURCE_FILE = ""

__all__ = ["op"]

# The lower-case names that the stubs use in annotations, which a function must not hide.
_RESERVED = frozenset(
    "bool bytes complex dict float int list object property staticmethod str tuple type "
    "builtins dataclasses enum final np npt os overload".split()
)

_ANNOTATIONS = {
    "Bool": "bool | int",
    "Int": "int",
    "Ints": "Sequence[int]",
    "Float": "float",
    "Floats": "Sequence[float]",
    "String": "str",
    "Strings": "Sequence[str]",
    "Tensor": "npt.ArrayLike",
    "DataType": "_DType",
    "Group": "CommGroup",
    "Graph": "Graph",
    "Graphs": "Sequence[Graph]",
    "Type": "TensorInfo | _DType",
}

# Words that the capitals alone would split wrongly.
_WORDS = {"NaN": "Nan", "MatMul": "Matmul", "GLU": "glu", "PRelu": "Prelu", "QLinear": "Qlinear", "2Im": "2im"}

_Method = TypeVar("_Method", bound=Callable[..., Any])


def _method_of(owner: type) -> Callable[[_Method], _Method]:
    """Adds a function to a native class."""

    def add(function: _Method) -> _Method:
        function.__qualname__ = f"{owner.__name__}.{function.__name__}"
        setattr(owner, function.__name__, function)
        return function

    return add


def _identifier(name: str, taken: set[str]) -> str:
    """The name in snake case, with underscores after it until it is free. It is then taken."""
    for word, plain in _WORDS.items():
        name = name.replace(word, plain)
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name)
    name = re.sub(r"\W", "_", name, flags=re.ASCII).lower().strip("_")
    name = name if name[:1].isalpha() else f"op_{name}"
    while name in taken or keyword.iskeyword(name):
        name += "_"
    taken.add(name)
    return name


class _OpFunction:
    """The parameters and the results of an op's function."""

    def __init__(self, entry: Any, name: str) -> None:
        self.entry, self.name = entry, name
        arities = [arity for _, arity in entry.outputs]
        # Optional outputs after the last required one are left out, unless all are optional.
        self.count = max((n + 1 for n, arity in enumerate(arities) if arity != "optional"), default=len(arities))
        self.is_variadic = "variadic" in arities
        self.takes_count = self.is_variadic or "optional" in arities
        taken = {"name", "outputs"}
        self.inputs = [(_identifier(own, taken), arity) for own, arity in entry.inputs]
        self.attributes = [(_identifier(attribute[0], taken), *attribute) for attribute in entry.attributes]

    def parameters(self, first: str | None = None, *, count: bool = True) -> str:
        """With `first`, the annotation of the first input, they are written as in a stub."""

        def parameter(name: str, annotation: str, default: str | None) -> str:
            annotation += " | None" if default == "None" and not annotation.endswith("None") else ""
            return name + (f": {annotation}" if first else "") + (f"={default}" if default else "")

        written = []
        for index, (name, arity) in enumerate(self.inputs):
            operand = first if first and index == 0 else "_Operand"
            annotation = {"optional": f"{operand} | None", "variadic": f"Sequence[{operand}]"}.get(arity, operand)
            is_last = all(later == "optional" for _, later in self.inputs[index:])
            written.append(parameter(name, annotation, "None" if is_last else None))
        keywords = []
        for index, (name, _, kind, choices, required, default) in enumerate(self.attributes):
            annotation = f"Literal{list(choices)}" if choices else _ANNOTATIONS[kind]
            shown = repr(default) if re.fullmatch(r"[-+.,e\d() ]*|True|False|'.*'", repr(default)) else "..."
            value = "None" if default is None else shown if first else f"_defaults[{index}]"
            keywords.append(parameter(name, annotation, None if required else value))
        if self.takes_count and count:
            keywords.append(parameter("outputs", "int", None if self.is_variadic else "None"))
        if self.count:
            keywords.append(parameter("name", "str", "None"))
        return ", ".join(written + ["*"] * bool(keywords) + keywords)

    def summary(self) -> str:
        if self.entry.inplace:
            return f"As {self.entry.name}, but it changes its input for certain or, as a view, aliases it."
        return self.entry.doc

    def compile(self) -> Callable[..., Any]:
        inputs = ", ".join(name for name, _ in self.inputs)
        attributes = ", ".join(f"{own!r}: {name}" for name, own, *_ in self.attributes)
        count, name = "outputs" if self.takes_count else "None", "name" if self.count else "None"
        source = f"def {self.name}({self.parameters()}): return _call([{inputs}], {{{attributes}}}, {count}, {name})"
        names = {"__name__": __name__, "_call": self.call, "_defaults": [one[-1] for one in self.attributes]}
        exec(compile(source, _SOURCE_FILE, "exec"), names)
        function: Any = names[self.name]
        function.__doc__ = f"{self.summary()}\n\n{self.entry.domain}.{self.entry.name}\n{self.entry.table}"
        return function

    def call(self, inputs: list[Any], attributes: dict[str, Any], outputs: int | None, name: str | None) -> Any:
        results = self.entry(inputs, attributes, self.count if outputs is None else outputs, name)
        if outputs is not None or len(results) > 1:
            return tuple(results)
        return results[0] if results else None

    def stub(self) -> str:
        """Given a tensor, it returns tensors. Anything else may give arrays, so it is `Any`."""
        doc = f"\n    {self.summary()!r}\n" if self.summary() else " ...\n"
        general = f"def {self.name}({self.parameters('_Operand')})"
        if not self.count or self.is_variadic or not self.inputs or self.inputs[0][1] == "optional":
            return f"{general} -> {'Any' if self.count else 'None'}:{doc}"
        result = "Tensor" if self.count == 1 else f"tuple[{', '.join(['Tensor'] * self.count)}]"
        particular = f"def {self.name}({self.parameters('Tensor', count=False)})"
        return f"@overload\n{particular} -> {result}:{doc}@overload\n{general} -> Any: ...\n"


_FUNCTIONS: list[_OpFunction] = []
_FOUND: dict[tuple[str, str, int | None], Callable[..., Any]] = {}


def _op_functions(own_crate: str, exported: Iterable[str]) -> dict[str, Callable[..., Any]]:
    """Of ops that share a name, the crate's own keeps it, or else the standard one. The others get their domain."""
    entries = sorted(_Entry.newest(), key=lambda entry: (entry.declared_in != own_crate, entry.domain != "ai.onnx"))
    taken, domains = {*_RESERVED, *exported}, dict[str, str]()
    for entry in entries:
        is_first = domains.setdefault(_identifier(entry.name, set()), entry.domain) == entry.domain
        name = ("" if is_first else f"{entry.domain}_") + entry.name + "Inplace" * entry.inplace
        _FUNCTIONS.append(_OpFunction(entry, _identifier(name, taken)))
    _FUNCTIONS.sort(key=lambda function: function.name)
    return {function.name: function.compile() for function in _FUNCTIONS}


def op(name: str, domain: str = "ai.onnx", opset: int | None = None) -> Callable[..., Any]:
    """The function of a registered op, such as "Softmax", as it was in an opset; by default the newest."""
    if (name, domain, opset) not in _FOUND:
        entry = _Entry.find(domain, name, opset)
        _FOUND[name, domain, opset] = _OpFunction(entry, _identifier(name, set())).compile()
    return _FOUND[name, domain, opset]
