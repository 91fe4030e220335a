"""Turning text into search terms, each a 37-bit number, with no vocabulary to keep.

Chinese, Japanese, Korean and Thai give each character and each pair of neighbours, which needs no
dictionary and finds names that a word segmenter would miss. Other scripts give each word's stem
and its first letters; the latter join "Scotland" to "Scottish" and forgive many misspellings.
"""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray
from opencc import OpenCC
from snowballstemmer import stemmer as stemmer_of  # type: ignore[import-untyped]

Ints = NDArray[np.int64]

_CHARACTER_BITS = 18
_WORD = 1 << 36
_PREFIX = _WORD | 1 << 32
_PREFIX_LETTERS = 4
_UNSPACED = (
    (0x0E00, 0x0EFF),
    (0x3041, 0x30FA),
    (0x3400, 0x9FFF),
    (0xAC00, 0xD7A3),
    (0x20000, 0x323AF),
)
_UNSPACED_CLASS = "".join(f"{chr(low)}-{chr(high)}" for low, high in _UNSPACED)
_WORD_OR_BREAK = re.compile(rf"\n|\d+|[^\W\d_{_UNSPACED_CLASS}]+")
_CAMEL_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ACCENT = re.compile("[\u0300-\u036f]")
# These are rare in documents, so rarity alone would take them for the question's key words.
_ASKING = re.compile(
    r"\b(?:what|which|whom?|whose|when|where|why|how(?: many| much)?|do|does|did)\b"
    r"|[为為]?[什甚][么麼](?:时候|時候)?|哪[一个個些里裡儿位种種]*|[谁誰吗嗎呢]|多少|如何"
    r"|怎[么麼样樣]+|[请請][问問]",
    re.IGNORECASE | re.ASCII,
)


def terms_of(texts: Sequence[str]) -> tuple[Ints, Ints]:
    """Every occurrence of a term: the term, and the number of the text that it is in."""
    lines = "\n".join(" ".join(unicodedata.normalize("NFKC", text).split()) for text in texts)
    found = [*_word_terms(lines), *_character_terms(lines)]
    return np.concatenate([terms for terms, _ in found]), np.concatenate([at for _, at in found])


def question_terms(question: str) -> Ints:
    """The distinct terms of a question, without the words that only make it a question."""
    terms = terms_of([_ASKING.sub(",", unicodedata.normalize("NFKC", question))])[0]
    return np.unique(terms if terms.size else terms_of([question])[0])


def _word_terms(lines: str) -> list[tuple[Ints, Ints]]:
    # Each distinct word is analysed once; numpy spreads the result over its occurrences.
    numbers = {"\n": 0}
    words = np.array(
        [numbers.setdefault(word, len(numbers)) for word in _WORD_OR_BREAK.findall(lines)], np.int64
    )
    stemmer = stemmer_of("english")
    analysed = [[], *(_analyse(word, stemmer) for word in list(numbers)[1:])]
    table = np.array([term for terms in analysed for term in terms], np.int64)
    sizes = np.array([len(terms) for terms in analysed])
    counts = sizes[words]
    shifts = np.repeat(np.cumsum(sizes)[words] - np.cumsum(counts), counts)
    return [(table[np.arange(shifts.size) + shifts], np.repeat(np.cumsum(words == 0), counts))]


def _analyse(word: str, stemmer: Any) -> list[int]:
    if word.isdigit():
        return [_WORD | crc32(word.encode())]
    if not word.isascii():
        word = _ACCENT.sub("", unicodedata.normalize("NFD", word))
    parts = _CAMEL_PART.findall(word) if word.isascii() else []
    terms = []
    for part in [word, *parts] if len(parts) > 1 else [word]:
        stem = stemmer.stemWord(part.casefold())
        terms += [_WORD | crc32(stem.encode()), _PREFIX | crc32(stem[:_PREFIX_LETTERS].encode())]
    return terms


def _character_terms(lines: str) -> list[tuple[Ints, Ints]]:
    if lines.isascii():
        return []
    # A space between two Chinese characters is a line wrap or padding, not a word's end.
    points = np.frombuffer(lines.replace(" ", "").encode("utf-32-le", "surrogatepass"), "<u4")
    line = np.cumsum(points == ord("\n"))
    folded = _folding().take(points, mode="clip").astype(np.int64)
    single = folded > 0
    pair = single[:-1] & single[1:]
    pairs = folded[:-1][pair] << _CHARACTER_BITS | folded[1:][pair]
    return [(folded[single], line[single]), (pairs, line[1:][pair])]


@cache
def _folding() -> NDArray[np.int32]:
    """For each code point, its simplified form; 0 for scripts that have spaces between words."""
    table = np.zeros(1 << _CHARACTER_BITS, np.int32)
    for low, high in _UNSPACED:
        table[low : high + 1] = np.arange(low, high + 1)
    han = range(0x4E00, 0xA000)
    simplified = OpenCC("tw2s").convert("\n".join(map(chr, han))).split("\n")
    table[han.start : han.stop] = [ord(character) for character in simplified]
    return table
