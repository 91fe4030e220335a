"""Rewriting imports. What Stepwell does not offer stays imported from LangGraph."""

import ast
import re

from stepwell.cli.migrate import surface
from stepwell.cli.migrate.names import NEW, OLD, Names, imported_from
from stepwell.cli.migrate.source import Source


def rewrite(sources: list[Source], names: Names) -> None:
    for source in sources:
        for node in source.nodes:
            if isinstance(node, ast.ImportFrom) and imported_from(node)[:1] == (OLD,):
                _rewrite_from(source, node)
    _rewrite_plain(sources, names)


def _rewrite_from(source: Source, node: ast.ImportFrom) -> None:
    module = imported_from(node)[1:]
    groups: dict[str, list[ast.alias]] = {}
    for alias in node.names:
        if alias.name == "*":
            home = module if surface.is_module(module) else None
        else:
            home = surface.home_of(module, alias.name)
        target = (OLD, *module) if home is None else (NEW, *home)
        groups.setdefault(".".join(target), []).append(alias)
    if len(groups) > 1:
        source.replace(node, _split(source, node, groups))
    elif (only := next(iter(groups))) != node.module:
        pattern = rf"{OLD}(?:[\s\\]*\.[\s\\]*\w+)*"
        source.replace(node, re.sub(pattern, only, source.text_of(node), count=1))


def _split(source: Source, node: ast.ImportFrom, groups: dict[str, list[ast.alias]]) -> str:
    """One statement for each module. A comment stays with the name that it follows."""
    comments: dict[ast.alias | None, list[str]] = {}
    # An import holds no strings, so every "#" in it opens a comment.
    for number, line in enumerate(re.split(r"\r\n?|\n", source.text_of(node)), node.lineno):
        if "#" in line:
            owner = next((alias for alias in reversed(node.names) if alias.lineno <= number), None)
            comments.setdefault(owner, []).append(line[line.index("#") :])
    line_break = source.line_break(node)
    newline = line_break or "\n"

    def noted(code: str, owner: ast.alias | None) -> str:
        notes = f"{newline}    ".join(comments.get(owner, ()))
        return f"{code}  {notes}" if notes else code

    statements = []
    for module, aliases in groups.items():
        if node.end_lineno == node.lineno:
            statements.append(f"from {module} import {', '.join(map(ast.unparse, aliases))}")
        else:
            lines = [noted(f"    {ast.unparse(alias)},", alias) for alias in aliases]
            statements.append(newline.join([noted(f"from {module} import (", None), *lines, ")"]))
    return (line_break or "; ").join(statements)


def _rewrite_plain(sources: list[Source], names: Names) -> None:
    """`import langgraph.graph`, which binds the name `langgraph`, and that name's uses."""
    clash = any(_rebinds_package(node) for source in sources for node in source.nodes)
    imports = [
        (source, alias)
        for source in sources
        for node in source.nodes
        if isinstance(node, ast.Import)
        for alias in node.names
        if alias.name.partition(".")[0] == OLD
    ]
    needed, keep_old = (set(), True) if clash else _rewrite_dotted_uses(sources, names)
    # LangGraph's modules load one another, so a program may use some that it never imports.
    unimported = sorted(
        module
        for module in needed
        if not any(
            not alias.asname and f"{alias.name}.".startswith(f"{OLD}{module}.")
            for _, alias in imports
        )
    )
    for source, alias in imports:
        path = tuple(alias.name.split(".")[1:])
        modules = [alias.name.removeprefix(OLD)] if surface.is_module(path) else []
        if alias.asname:
            if modules:
                source.replace(alias, f"{NEW}{modules[0]} as {alias.asname}")
        elif clash:
            source.report(alias, f"not rewritten, as `{OLD}` or `{NEW}` also names a variable here")
        elif not keep_old or needed:
            old = [alias.name] if keep_old or not modules else []
            source.replace(alias, ", ".join(old + [NEW + each for each in modules + unimported]))


def _rewrite_dotted_uses(sources: list[Source], names: Names) -> tuple[set[str], bool]:
    """Returns the modules now used, as ".graph", and whether any use stays with LangGraph."""
    needed, keep_old = set(), False
    for source in sources:
        for name, path in names.uses(source):
            if name.id != OLD:
                continue
            if not surface.offers(path[1:]):
                keep_old = True
            elif source.text_of(name) != OLD:
                # Python 3.11 misplaces expressions inside some f-strings.
                keep_old = True
                source.report(name, f"change `{OLD}` to `{NEW}` in this f-string")
            else:
                source.replace(name, NEW)
                needed.add("".join(f".{part}" for part in surface.split(path[1:])[0]))
    return needed, keep_old


def _rebinds_package(node: ast.AST) -> bool:
    match node:
        case (
            ast.Name(id=name, ctx=ast.Store())
            | ast.arg(arg=name)
            | ast.FunctionDef(name=name)
            | ast.alias(asname=name)
        ):
            return name in (OLD, NEW)
    return False
