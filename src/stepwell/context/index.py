"""A reusable index over documents, and `select` for a single text."""

import sys
import threading
from collections import Counter, OrderedDict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from stepwell.context.dense import Vectors
from stepwell.context.ranking import Floats, Ranker
from stepwell.context.sentences import split
from stepwell.context.terms import question_terms, terms_of

if TYPE_CHECKING:
    from langchain_core.documents import Document
    from langchain_core.embeddings import Embeddings

Documents: TypeAlias = "str | Mapping[Any, str] | Iterable[str | Document | Passage]"

_GAP = "\n…\n"
_MEANING = 0.5  # The weight of the embeddings' best match; that of the words' best match is 1.
_MOST_COPIES = 3
_CACHE_BYTES = 256 * 2**20
_CACHE_ENTRIES = 128


@dataclass(frozen=True, slots=True)
class Passage:
    """Whole sentences, exactly `document[start:end]`, with what a citation needs."""

    text: str
    source: str
    start: int
    end: int
    line: int
    heading: str
    score: float
    metadata: dict[str, Any] = field(default_factory=dict, hash=False)


def read_documents(documents: Documents) -> list[tuple[str, str, dict[str, Any]]]:
    """The source, text and metadata of each document; one with no name is numbered from 1."""
    items: Iterable[tuple[Any, Any]]
    if isinstance(documents, Mapping):
        items = documents.items()
    else:
        items = enumerate([documents] if isinstance(documents, str | bytes) else documents, 1)
    found: list[tuple[str, str, dict[str, Any]]] = []
    for name, item in items:
        if isinstance(item, str):
            found.append((str(name), item, {}))
        elif isinstance(item, Passage):
            place = f"{item.source}:{item.line} {item.heading}".rstrip()
            found.append((place, item.text, item.metadata))
        elif hasattr(item, "page_content"):
            source = item.metadata.get("source") or item.id or name
            found.append((str(source), item.page_content, dict(item.metadata)))
        else:
            raise TypeError(
                f"Document {name!r} is a {type(item).__name__}. Pass its text as a str (for a "
                "file, path.read_text()) or as a LangChain Document."
            )
    return found


class Index:
    """Documents indexed once to serve many questions. Threads may share one.

    `documents` is a text, a mapping from source name to text, or a list of texts or LangChain
    `Document`s. With `embeddings`, passages are found by meaning as well as by their words.
    """

    def __init__(self, documents: Documents, *, embeddings: "Embeddings | None" = None) -> None:
        self._documents = read_documents(documents)
        self._texts = texts = [text for _, text, _ in self._documents]
        each = [list(split(text, source)) for source, text, _ in self._documents]
        sentences = [sentence for found in each for sentence in found]
        self._owners = owners = np.repeat(np.arange(len(each)), [len(found) for found in each])
        self._starts = np.array([sentence.start for sentence in sentences], np.int64)
        self._ends = np.array([sentence.end for sentence in sentences], np.int64)
        lines = []
        for text, found in zip(texts, each, strict=True):
            line, counted = 1, 0
            for sentence in found:
                line += text.count("\n", counted, sentence.start)
                counted = sentence.start
                lines.append(line)
        self._lines = np.array(lines, np.int64)
        self._ranker = Ranker(texts, sentences, owners) if sentences else None
        self._vectors = None
        if sentences and embeddings is not None:
            self._vectors = Vectors(embeddings, texts, sentences, owners)

    @property
    def nbytes(self) -> int:
        """About how much memory the index holds, its texts included."""
        parts = sum(part.nbytes for part in (self._ranker, self._vectors) if part)
        return parts + 4 * self._starts.nbytes + sum(map(sys.getsizeof, self._texts))

    def search(self, question: str, max_chars: int = 2000) -> list[Passage]:
        """The best passages first, at most `max_chars` of text in all; none if nothing matches."""
        _check(question, max_chars)
        passages = self._passages(question, self._scores(question, max_chars), max_chars, 0)
        return sorted(passages, key=lambda passage: -passage.score)

    def _excerpt(self, question: str, max_chars: int) -> str:
        """The best passages of the only document in their own order, with each cut marked."""
        scores = self._scores(question, max_chars)
        if not scores.any():
            scores = 1 / np.arange(1.0, scores.size + 1)
        passages = self._passages(question, scores, max_chars - 1, len(_GAP))
        if not passages:
            return "…"[:max_chars] if scores.size else ""
        before = _GAP[1:] if passages[0].start > self._starts[0] else ""
        after = _GAP[:-1] if passages[-1].end < self._ends[-1] else ""
        return before + _GAP.join(passage.text for passage in passages) + after

    def _scores(self, question: str, max_chars: int) -> Floats:
        if self._ranker is None:
            return np.zeros(0)
        scores = self._ranker.score(question, 50 + max_chars // 50)
        scores /= scores.max() or 1
        if self._vectors and question.strip():
            scores += _MEANING * self._vectors.score(question)
        return scores

    def _passages(self, question: str, scores: Floats, room: int, gap: int) -> list[Passage]:
        """Fill `room` with the best sentences, each run of them costing `gap` more."""
        if self._ranker is None or room <= gap or not scores.any():
            return []
        order = self._ranker.best(scores, 100 + room // 5).tolist()
        best = order[0]
        if self._ends[best] - self._starts[best] > room - gap:
            start = self._best_window(question, best, room - gap)
            return [self._passage(best, start, start + room - gap, scores[best])]
        # In an excerpt, a gap mark where nothing was cut would mislead.
        joins = (lambda _: True) if gap else self._joins
        chosen: set[int] = set()
        copies: Counter[int] = Counter()
        wordings = self._ranker.wordings
        for at in order:
            cost = self._ends[at] - self._starts[at] + gap
            neighbours = [n for n in (at - 1, at + 1) if n in chosen and joins(min(n, at))]
            for first in (min(n, at) for n in neighbours):
                cost += self._starts[first + 1] - self._ends[first] - gap
            if cost > room:
                continue
            # Repeated boilerplate would crowd out everything else.
            beside_original = any(copies[wordings[n]] == 1 for n in neighbours)
            if copies[wordings[at]] < _MOST_COPIES or beside_original:
                chosen.add(at)
                copies[wordings[at]] += 1
                room -= cost
        runs: list[list[int]] = []
        for at in sorted(chosen):
            if at - 1 in chosen and joins(at - 1):
                runs[-1].append(at)
            else:
                runs.append([at])
        return [
            self._passage(run[0], self._starts[run[0]], self._ends[run[-1]], scores[run].max())
            for run in runs
        ]

    def _joins(self, at: int) -> bool:
        """Whether a sentence and the next can be one passage, under one citation."""
        assert self._ranker
        headings = self._ranker.headings
        opens_section = at + 2 < headings.size and headings[at + 2] == at + 1
        return bool(self._owners[at] == self._owners[at + 1] and not opens_section)

    def _best_window(self, question: str, at: int, width: int) -> int:
        """Where the part of a sentence starts that has most of the question's terms."""
        body = self._body(at)
        starts = [*range(0, len(body) - width, max(width // 8, 1)), len(body) - width]
        terms, window = terms_of([body[start : start + width] for start in starts])
        hits = np.zeros(len(starts))
        for term in np.intersect1d(question_terms(question), terms):
            having = np.unique(window[terms == term])
            hits[having] += 1 / having.size
        equals = np.flatnonzero(hits == hits.max())
        return int(self._starts[at]) + starts[equals[equals.size // 2] if hits.any() else 0]

    def _body(self, at: int) -> str:
        text: str = self._texts[self._owners[at]]
        return text[self._starts[at] : self._ends[at]]

    def _heading(self, at: int) -> str:
        assert self._ranker
        headings = self._ranker.headings
        if at + 1 < headings.size and headings[at + 1] == at:
            at += 1
        path: list[str] = []
        while (at := headings[at]) >= 0:
            path.insert(0, self._body(at).strip("# \t"))
        return " > ".join(path)

    def _passage(self, at: int, start: int, end: int, score: float) -> Passage:
        source, text, metadata = self._documents[self._owners[at]]
        line = int(self._lines[at]) + text.count("\n", self._starts[at], start)
        place = int(start), int(end), line, self._heading(at)
        return Passage(text[start:end], source, *place, float(score), dict(metadata))


def select(
    question: str, text: str, max_chars: int = 2000, *, embeddings: "Embeddings | None" = None
) -> str:
    """The passages of `text` that matter for `question`, in at most `max_chars` characters.

    A text that fits comes back whole. Otherwise a line with "…" stands wherever something was
    left out. If nothing matches the question, the start of the text is kept.
    """
    _check(question, max_chars)
    if not isinstance(text, str):
        raise TypeError(
            f"text must be a str, not {type(text).__name__}. For several documents, use Index."
        )
    if len(text) <= max_chars:
        return text
    return _cached_index(text, embeddings)._excerpt(question, max_chars)


def _check(question: str, max_chars: int) -> None:
    if not isinstance(question, str):
        raise TypeError(
            f"question must be a str, not {type(question).__name__}. For a message, pass its .text."
        )
    if not isinstance(max_chars, int) or max_chars < 0:
        raise ValueError(f"max_chars must be a whole number, 0 or more, not {max_chars!r}.")


# An index keeps its embeddings alive, so their id is not reused while it is here.
_recent: OrderedDict[tuple[str, int], Index] = OrderedDict()
_recent_lock = threading.Lock()


def _cached_index(text: str, embeddings: "Embeddings | None") -> Index:
    key = text, id(embeddings)
    with _recent_lock:
        if key in _recent:
            _recent.move_to_end(key)
            return _recent[key]
    index = Index(text, embeddings=embeddings)
    with _recent_lock:
        _recent[key] = index
        size = sum(kept.nbytes for kept in _recent.values())
        while len(_recent) > _CACHE_ENTRIES or (size > _CACHE_BYTES and len(_recent) > 1):
            size -= _recent.popitem(last=False)[1].nbytes
    return index
