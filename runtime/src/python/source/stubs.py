"""Writes the module's type stubs, out of its source, its classes and the registry."""

import ast
import enum
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    # The native module and functions.py define these.
    _MODULE: Any = ...
    _SOURCES: list[str] = []
    _NATIVE_STUBS: list[str] = []
    _FUNCTIONS: list[Any] = []

__all__ = ["write_stubs"]


def write_stubs(path: str | os.PathLike[str]) -> None:
    """Writes the module's type stubs. A wheel holds them if they are `NAME.pyi`, beside its `pyproject.toml`."""
    native = [node for stubs in _NATIVE_STUBS for node in ast.parse(stubs).body]
    written = [node for source in _SOURCES for node in ast.parse(source).body]
    kept: list[ast.stmt] = [node for node in native if isinstance(node, ast.ClassDef | ast.AnnAssign)]
    classes = {node.name: node for node in kept if isinstance(node, ast.ClassDef)}
    for name, node in classes.items():
        _document(node, getattr(_MODULE, name))
    for definition in written:
        if isinstance(definition, ast.FunctionDef) and (owner := _owner(definition)):
            classes[owner].body.append(_without_bodies(definition))
        elif isinstance(definition, ast.ClassDef | ast.FunctionDef) and definition.name in _MODULE.__all__:
            kept.append(_without_bodies(definition))
    declared = {getattr(node, "name", None) for node in kept}
    members = [(name, getattr(_MODULE, name)) for name in _MODULE.__all__ if name not in declared]
    enums = [_enum_stub(name, member) for name, member in members if isinstance(member, enum.EnumMeta)]
    body = ast.parse("".join(enums)).body + kept + ast.parse("".join(one.stub() for one in _FUNCTIONS)).body
    exported = ", ".join(map(repr, sorted(_MODULE.__all__)))
    with open(path, "w", encoding="utf-8", newline="\n") as file:
        file.write(f"# Written by {__name__}.write_stubs().\n{_imports(native + written, body)}\n")
        file.write(f"__all__ = [{exported}]\n{ast.unparse(ast.Module(body, []))}\n")


def _owner(function: ast.FunctionDef) -> str | None:
    """The class that `_method_of` adds a function to. It takes that mark off."""
    match function.decorator_list:
        case [ast.Call(func=ast.Name(id="_method_of"), args=[ast.Name(id=owner)]), *others]:
            function.decorator_list, (function.args.posonlyargs + function.args.args)[0].annotation = others, None
            return owner
    return None


def _without_bodies(node: ast.ClassDef | ast.FunctionDef) -> ast.stmt:
    if isinstance(node, ast.FunctionDef):
        node.body = node.body[:1] if ast.get_docstring(node) else [ast.Expr(ast.Constant(...))]
        for argument in node.args.posonlyargs + node.args.args:
            if isinstance(argument.annotation, ast.Constant) and isinstance(argument.annotation.value, str):
                argument.annotation = ast.parse(argument.annotation.value, mode="eval").body
    else:
        node.body = [_without_bodies(one) if isinstance(one, ast.FunctionDef) else one for one in node.body]
    return node


def _document(stub: ast.ClassDef, owner: type) -> None:
    """Gives the stubs of a native class its docstrings."""
    for node in stub.body:
        if isinstance(node, ast.FunctionDef) and not node.name.startswith("__"):
            is_setter = any(isinstance(mark, ast.Attribute) for mark in node.decorator_list)
            if not is_setter and (doc := getattr(owner, node.name).__doc__):
                node.body = [ast.Expr(ast.Constant(doc))]
    stub.body.insert(0, ast.Expr(ast.Constant(owner.__doc__)))


def _enum_stub(name: str, members: Any) -> str:
    lines = [repr(members.__doc__), *(f"{member.name} = {member.value}" for member in members)]
    return f"class {name}(enum.Enum):\n" + "".join(f"    {line}\n" for line in lines)


def _imports(sources: list[ast.stmt], body: list[ast.stmt]) -> str:
    """Those of the sources' imports that the stubs use."""
    used = {node.id for statement in body for node in ast.walk(statement) if isinstance(node, ast.Name)}
    lines = {"from typing import Literal", "from typing import overload"}
    for node in sources:
        if isinstance(node, ast.Import | ast.ImportFrom) and getattr(node, "module", None) != "opweave":
            start = f"from {node.module} import" if isinstance(node, ast.ImportFrom) else "import"
            lines |= {f"{start} {ast.unparse(one)}" for one in node.names if (one.asname or one.name) in used}
    return "\n".join(sorted(lines))
