"""Following a program's names back to the imports that bound them."""

import ast
from collections.abc import Iterator

from stepwell.cli.migrate import surface
from stepwell.cli.migrate.source import Source
from stepwell.cli.migrate.surface import Dotted

OLD, NEW = "langgraph", "stepwell"


def chain(node: ast.expr) -> tuple[ast.Name, Dotted] | None:
    """`a.b.c` as the name `a` and the attributes after it."""
    attributes: list[str] = []
    while isinstance(node, ast.Attribute):
        attributes.append(node.attr)
        node = node.value
    return (node, tuple(reversed(attributes))) if isinstance(node, ast.Name) else None


def imported_from(node: ast.ImportFrom) -> Dotted:
    """The module that a statement imports from; empty for a relative import."""
    return tuple(node.module.split(".")) if node.module and not node.level else ()


class Names:
    """The names that sources which share a namespace took from LangGraph or Stepwell.

    Scopes are not told apart: a name imported anywhere counts everywhere.
    """

    def __init__(self, sources: list[Source]) -> None:
        self.origins = {
            name: origin
            for source in sources
            for node in source.nodes
            for name, origin in _bindings(node)
            if origin[0] in (OLD, NEW)
        }

    def origin(self, node: ast.expr) -> Dotted:
        """The full dotted path that an expression stands for; empty if it is not one of ours."""
        found = chain(node.value if isinstance(node, ast.Subscript) else node)
        if found is None or found[0].id not in self.origins:
            return ()
        return self.origins[found[0].id] + found[1]

    def uses(self, source: Source) -> Iterator[tuple[ast.Name, Dotted]]:
        """Each use of an imported name, with the full path of the whole dotted expression."""
        inner = {node.value for node in source.nodes if isinstance(node, ast.Attribute)}
        for node in source.nodes:
            if isinstance(node, ast.Name | ast.Attribute) and node not in inner:
                found = chain(node)
                if found and (origin := self.origin(node)):
                    yield found[0], origin


def _bindings(node: ast.AST) -> Iterator[tuple[str, Dotted]]:
    if isinstance(node, ast.Import):
        for alias in node.names:
            path = tuple(alias.name.split("."))
            yield (alias.asname, path) if alias.asname else (path[0], path[:1])
    elif isinstance(node, ast.ImportFrom) and (module := imported_from(node)):
        for alias in node.names:
            if alias.name == "*":
                yield from ((name, (*module, name)) for name in surface.names_in(module[1:]))
                continue
            home = surface.home_of(module[1:], alias.name) if module[0] == OLD else None
            path = module if home is None else (OLD, *home)
            yield alias.asname or alias.name, (*path, alias.name)
