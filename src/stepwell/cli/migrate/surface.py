"""What Stepwell offers, read from its own source.

Importing the modules instead would need every optional library to be installed.
"""

import ast
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import stepwell

_ROOT = Path(stepwell.__file__).parent

# A dotted path below the top-level package: ("graph", "StateGraph").
Dotted = tuple[str, ...]


@cache
def _source(module: Dotted) -> Path | None:
    if not module:
        return _ROOT / "__init__.py"
    folder = _ROOT.joinpath(*module[:-1])
    # Listing the folder keeps letter case significant on file systems that ignore it.
    entries = {entry.name for entry in folder.glob("*")}
    if module[-1] + ".py" in entries:
        return folder / (module[-1] + ".py")
    package = folder / module[-1] / "__init__.py"
    return package if module[-1] in entries and package.is_file() else None


def is_module(path: Dotted) -> bool:
    return _source(path) is not None


@cache
def names_in(module: Dotted) -> frozenset[str]:
    """The names that can be imported from a module; none if there is no such module."""
    source = _source(module)
    if source is None:
        return frozenset()
    body = ast.parse(source.read_bytes()).body
    lazy = any(isinstance(node, ast.FunctionDef) and node.name == "__getattr__" for node in body)
    return frozenset(_bound(body, lazy))


def _bound(body: list[ast.stmt], lazy: bool) -> Iterator[str]:
    for node in body:
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                yield node.name
            case ast.Import() | ast.ImportFrom():
                yield from (alias.asname or alias.name for alias in node.names)
            case ast.Assign(
                targets=[ast.Name("__all__")], value=ast.List(items) | ast.Tuple(items)
            ):
                yield from (str(item.value) for item in items if isinstance(item, ast.Constant))
            case ast.Assign(targets):
                names = (name for target in targets for name in ast.walk(target))
                yield from (name.id for name in names if isinstance(name, ast.Name))
            case ast.AnnAssign(target=ast.Name(name)):
                yield name
            case ast.If(test=ast.Name("TYPE_CHECKING")) if not lazy:
                yield from _bound(node.orelse, lazy)
            case ast.If() | ast.Try():
                yield from _bound(node.body + node.orelse, lazy)
            case ast.With():
                yield from _bound(node.body, lazy)


def split(path: Dotted) -> tuple[Dotted, Dotted]:
    """A path's longest start that is a module, and the rest."""
    end = next(end for end in range(len(path), -1, -1) if is_module(path[:end]))
    return path[:end], path[end:]


def offers(path: Dotted) -> bool:
    """Whether a path is a module, a name in one, or an attribute of such a name."""
    module, rest = split(path)
    return not rest or rest[0] in names_in(module)


def home_of(module: Dotted, name: str) -> Dotted | None:
    """The module to import `name` from, for a program that took it from LangGraph's `module`.

    LangGraph lets a name be imported from the file that defines it, and keeps some of `types`
    importable from their former places.
    """
    if is_module((*module, name)):
        return module
    packages = (module[:end] for end in range(len(module), 0, -1))
    return next((home for home in (*packages, ("types",)) if name in names_in(home)), None)
