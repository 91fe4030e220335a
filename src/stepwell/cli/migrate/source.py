"""Parsed source text, edited in place so that every other byte stays as it was."""

import ast
import warnings
from itertools import accumulate

Located = ast.stmt | ast.expr | ast.alias | ast.keyword


class Source:
    """A Python file or one notebook cell, with the edits and findings gathered for it."""

    def __init__(self, text: str, parse_as: str | None = None) -> None:
        """`parse_as` is `text` with whole lines replaced, where some are not Python."""
        # The parser counts columns in UTF-8 bytes.
        self._data = text.encode()
        self._lines = self._data.splitlines(keepends=True)
        self._starts = [0, *accumulate(map(len, self._lines))]
        self._edits: list[tuple[int, int, str]] = []
        self.findings: set[tuple[int, str]] = set()
        code = b"\n".join((parse_as or text).encode().splitlines()).decode()
        with warnings.catch_warnings(action="ignore"):
            self.nodes = list(ast.walk(ast.parse(code + "\n")))

    def _span(self, node: Located) -> tuple[int, int]:
        assert node.end_lineno is not None and node.end_col_offset is not None
        return (
            self._starts[node.lineno - 1] + node.col_offset,
            self._starts[node.end_lineno - 1] + node.end_col_offset,
        )

    def text_of(self, node: Located) -> str:
        start, end = self._span(node)
        return self._data[start:end].decode(errors="replace")

    def line_break(self, node: Located) -> str | None:
        """What starts a new line at the indentation of `node`; None if it shares its line."""
        before = self._lines[node.lineno - 1][: node.col_offset]
        if before.strip():
            return None
        first = self._lines[0]
        return (first[len(first.rstrip(b"\r\n")) :] or b"\n").decode() + before.decode()

    def replace(self, node: Located, text: str) -> None:
        self._edits.append((*self._span(node), text))

    def report(self, node: Located, message: str) -> None:
        self.findings.add((node.lineno, message))

    def edited(self) -> str:
        pieces, done = [], 0
        for start, end, text in sorted(self._edits):
            pieces += [self._data[done:start].decode(), text]
            done = end
        return "".join(pieces) + self._data[done:].decode()
