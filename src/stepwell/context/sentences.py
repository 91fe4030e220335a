"""Cutting a text into sentences: the units that are scored, and kept or left out."""

import re
from collections.abc import Iterator
from typing import NamedTuple

LONGEST = 500
"""A longer run is a table, code or a run-on sentence, and is cut into pieces."""

_NUMERAL = r"[\d一二三四五六七八九十百千零〇]{1,8}"
_HEADING = re.compile(
    rf"(?:(?P<hashes>#{{1,6}})[ \t]|第{_NUMERAL}(?P<division>[编編篇章节節]))[^\n。]{{0,150}}"
)
_DIVISION_LEVELS = {"编": 1, "編": 1, "篇": 1, "章": 2, "节": 3, "節": 3}
_ITEM = rf"[-*+•>]\s|\||\d{{1,3}}[.)]\s|[(（]?{_NUMERAL}[、)）]|第{_NUMERAL}[条條]\s|```"
_OPENS_ITEM = re.compile(_ITEM)
_STOP = re.compile(
    r"""[。！？｡]+[”’」』）)"']*\s*"""
    r"""|[.!?．](?:[”’"')\]]{0,3}\s+(?![\sa-zａ-ｚ])|(?<=[!?])(?=[\u4e00-\u9fff]))"""
)
_ABBREVIATION = re.compile(
    r"\b(?:[A-Za-z]|Mrs?|Ms|Dr|Prof|St|Mt|Jr|Sr|Rev|Gen|Inc|Ltd|Co|No|Fig|Vol|vs|ca|al|approx)\Z"
)
# In these files a line that starts with "#" is a comment, not a heading.
_HASH_COMMENTS = (".py", ".pyi", ".rb", ".sh", ".r", ".pl", ".yaml", ".yml", ".toml", ".ini")
_CUTS = ("\n", "；", "; ", ". ", "，", ", ", "、", " ", ",")


class Sentence(NamedTuple):
    """A span of the text, without the white space around it."""

    start: int
    end: int
    opens_paragraph: bool
    heading_level: int


def split(text: str, source: str) -> Iterator[Sentence]:
    """Yield spans that between them hold everything in `text` but white space."""
    for block in _blocks(text, is_code=source.lower().endswith(_HASH_COMMENTS)):
        if block.heading_level:
            yield block
            continue
        opens = block.opens_paragraph
        for sentence in _stops(text, block.start, block.end):
            for start, end in _pieces(text, *sentence):
                piece = text[start:end]
                if stripped := piece.strip():
                    first = end - len(piece.lstrip())
                    yield Sentence(first, first + len(stripped), opens, 0)
                    opens = False


def _blocks(text: str, *, is_code: bool) -> Iterator[Sentence]:
    """Headings, list items and paragraphs. Any other line break may be a wrap in mid-sentence."""
    start = position = 0
    opens, fenced = True, False
    for line in text.splitlines(keepends=True):
        words = line.strip()
        fenced ^= words.startswith("```")
        level = 0 if fenced or is_code else _heading_level(words, indented=line[0] in " \t")
        if level or not words or _OPENS_ITEM.match(words):
            if start < position:
                yield Sentence(start, position, opens, 0)
                opens = False
            start = position
        if level:
            first = position + line.index(words)
            yield Sentence(first, first + len(words), True, level)
        position += len(line)
        if level or not words:
            start, opens = position, True
    yield Sentence(start, position, opens, 0)


def _heading_level(line: str, *, indented: bool) -> int:
    heading = _HEADING.fullmatch(line)
    if not heading:
        return 0
    if heading["hashes"]:
        return 0 if indented else len(heading["hashes"])
    return _DIVISION_LEVELS[heading["division"]]


def _stops(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    for stop in _STOP.finditer(text, start, end):
        at = stop.start()
        # A full stop just after the start belongs to a list number such as "12."
        if text[at] == "." and (at - start < 4 or _ABBREVIATION.search(text, max(at - 6, 0), at)):
            continue
        yield start, stop.end()
        start = stop.end()
    yield start, end


def _pieces(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    while end - start > LONGEST:
        low, high = start + LONGEST // 8, start + LONGEST // 2
        cut = next((at + 1 for mark in _CUTS if (at := text.rfind(mark, low, high)) >= 0), high)
        yield start, cut
        start = cut
    yield start, end
