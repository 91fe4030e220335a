"""Reading a notebook's code cells, and putting changed ones back without reformatting the file."""

import json
import re
from dataclasses import dataclass
from typing import Literal

import msgspec

from stepwell.cli.migrate.source import Source

# IPython's own lines: %magic, !shell, x = !shell, and help?.
_MAGIC = re.compile(
    r"^([ \t]*)(?:(?:[\w, ]+= *)?(?:%{1,2}[A-Za-z]|!(?!=))(?:.*\\\r?\n)*.*|\?.*|[\w.]+\?+\s*?$)",
    re.MULTILINE,
)


class _Cell(msgspec.Struct):
    cell_type: Literal["code", "markdown", "raw"]
    source: list[str] | str


class _Notebook(msgspec.Struct):
    cells: list[_Cell]


@dataclass(frozen=True)
class CodeCell:
    number: int  # from 1, counting every kind of cell
    code: str
    start: int  # where its JSON value stands in the file
    raw: str

    def parse(self) -> Source:
        try:
            return Source(self.code)
        except SyntaxError:
            source = Source(self.code, parse_as=_MAGIC.sub(_blank, self.code))
        for magic in _MAGIC.finditer(self.code):
            if re.search(r"\b(from|import) langgraph\b|\blanggraph\.[a-z]", magic[0]):
                line = self.code.count("\n", 0, magic.start()) + 1
                source.findings.add((line, "LangGraph is used in an IPython command, left as is"))
        return source

    def encode(self, code: str) -> str:
        """`code` as JSON, laid out as this cell's was."""
        escape = self.raw.isascii()
        layout = re.fullmatch(r'\[(\s*)".*"(\s*)\]', self.raw, re.DOTALL)
        if layout is None:
            return json.dumps(code, ensure_ascii=escape)
        lines = (json.dumps(line, ensure_ascii=escape) for line in re.findall(r".*\n|.+", code))
        return f"[{layout[1]}{f',{layout[1]}'.join(lines)}{layout[2]}]"


def _blank(magic: re.Match[str]) -> str:
    return magic[1] + "pass" + "\n" * magic[0].count("\n")


def code_cells(text: str) -> list[CodeCell]:
    try:
        # The standard parser, since Python writes NaN into the outputs of some cells.
        notebook = msgspec.convert(json.loads(text), _Notebook)
    except (json.JSONDecodeError, msgspec.ValidationError) as error:
        raise ValueError(f"not a notebook of format 4: {error}") from error
    decoder = json.JSONDecoder()
    # Outputs and metadata may have keys of this name too.
    values = (
        (key.end(), *decoder.raw_decode(text, key.end()))
        for key in re.finditer(r'[{,]\s*"source"\s*:\s*', text)
    )
    cells = []
    for number, cell in enumerate(notebook.cells, 1):
        start, end = next((start, end) for start, value, end in values if value == cell.source)
        if cell.cell_type == "code":
            cells.append(CodeCell(number, "".join(cell.source), start, text[start:end]))
    return cells


def with_code(text: str, changed: dict[CodeCell, str]) -> str:
    pieces, done = [], 0
    for cell, code in changed.items():
        pieces += [text[done : cell.start], cell.encode(code)]
        done = cell.start + len(cell.raw)
    return "".join(pieces) + text[done:]
