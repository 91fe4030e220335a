"""Scoring sentences against a question: BM25 in which a sentence borrows from its surroundings.

A question's words are often spread out: the subject is in the heading or an earlier sentence,
and the sentence with the answer says "it". So a term also counts for the sentences near it,
less with distance. Distance is measured in terms, which works with or without paragraphs.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from stepwell.context.sentences import Sentence
from stepwell.context.terms import Ints, question_terms, terms_of

Floats = NDArray[np.float64]

_SENTENCE_BITS = 26
_BATCH = 20_000  # Sentences analysed at a time, which bounds the temporary arrays.
_MOST_TERMS = 128  # A pasted page as the question is searched by its rarest terms.
_NEIGHBOURS = np.array([-6, -5, -4, -3, -2, -1, 1, 2, 3, 4, 5, 6])
_HEADING_DEPTH = 3

_K1, _B = 0.9, 0.4
_BORROWED = 0.4  # What a term is worth to the next sentence, or to those under its heading.
_REACH = 250.0  # Terms of text in between over which that falls to 1/e.
_PARAGRAPH = 100.0  # The distance that a paragraph break adds.


class Ranker:
    """The postings of all sentences, as one sorted array of (term, sentence) numbers."""

    def __init__(self, texts: Sequence[str], sentences: Sequence[Sentence], owners: Ints) -> None:
        self._size = len(sentences)
        keys, lengths = [], []
        wordings: list[int] = []
        for first in range(0, self._size, _BATCH):
            batch = slice(first, first + _BATCH)
            spans = zip(owners[batch].tolist(), sentences[batch], strict=True)
            bodies = [texts[owner][span.start : span.end] for owner, span in spans]
            wordings += map(hash, bodies)
            terms, at = terms_of(bodies)
            keys.append(terms << _SENTENCE_BITS | at + first)
            lengths.append(np.bincount(at, minlength=len(bodies)))
        self._keys, counts = np.unique(np.concatenate(keys), return_counts=True)
        self._counts = counts.astype(np.uint16)
        length = np.concatenate(lengths)
        self._norm = 1 - _B + _B * length / max(length.mean(), 1)
        gaps = _PARAGRAPH * np.array([span.opens_paragraph for span in sentences])
        gaps += 1000 * _REACH * np.diff(owners, prepend=0)
        self._ends = np.cumsum(length + gaps)
        self._starts = self._ends - length
        self.headings = _headings(sentences, owners)
        # Copies of a sentence share a number.
        self.wordings = _first_copies(wordings)

    @property
    def nbytes(self) -> int:
        return self._keys.nbytes + self._counts.nbytes + 40 * self._size

    def score(self, question: str, wanted: int) -> Floats:
        """A score for each sentence; 0 but for the best `wanted` and their neighbours."""
        terms = question_terms(question) << _SENTENCE_BITS
        lows = np.searchsorted(self._keys, terms)
        sizes = np.searchsorted(self._keys, terms + self._size) - lows
        rarest = [term for term in np.argsort(sizes, kind="stable") if sizes[term]][:_MOST_TERMS]
        postings = [self._postings(lows[term], sizes[term]) for term in rarest]

        # Borrowing term by term is too slow for every sentence, so plain BM25 makes a shortlist.
        plain = np.zeros(self._size + 1)
        for rarity, at, weight in postings:
            plain[at] += rarity * weight / (weight + _K1)
        rough = plain[:-1] + _BORROWED * plain[self.headings]
        rough += _BORROWED / 2 * np.convolve(plain, np.ones(5))[2:-3]
        best = self.best(rough, wanted)
        shortlist = np.union1d(best, np.clip(best[:, None] + _NEIGHBOURS, 0, self._size - 1))

        lenders, shares = self._lenders(shortlist)
        scores, spread = np.zeros(self._size), np.zeros(self._size + 1)
        for rarity, at, weight in postings:
            spread[at] = weight
            total = spread[shortlist] + (spread[lenders] * shares).max(axis=1)
            scores[shortlist] += rarity * total / (total + _K1)
            spread[at] = 0
        return scores

    def best(self, scores: Floats, wanted: int) -> Ints:
        """The top sentences and the top distinct ones, best first: boilerplate hides nothing."""
        peaks = np.zeros(self._size)
        scored = np.flatnonzero(scores > 0)
        np.maximum.at(peaks, self.wordings[scored], scores[scored])
        leading = scored[scores[scored] == peaks[self.wordings[scored]]]
        first = np.full(self._size, self._size)
        np.minimum.at(first, self.wordings[leading], leading)
        places = np.union1d(_top(scores, wanted), first[_top(peaks, wanted)])
        return places[np.argsort(-scores[places], kind="stable")]

    def _postings(self, low: int, size: int) -> tuple[float, Ints, Floats]:
        at = self._keys[low : low + size] & (1 << _SENTENCE_BITS) - 1
        rarity = np.log(1 + (self._size - size + 0.5) / (size + 0.5))
        return rarity, at, self._counts[low : low + size] / self._norm[at]

    def _lenders(self, shortlist: Ints) -> tuple[Ints, Floats]:
        """For each sentence, the sentences that it borrows from, and what share of each."""
        own = shortlist[:, None]
        near = np.clip(own + _NEIGHBOURS, 0, self._size - 1)
        gap = np.maximum(self._starts[near] - self._ends[own], self._starts[own] - self._ends[near])
        shares = _BORROWED * np.exp(-np.abs(gap) / _REACH) * (near != own)
        above = [self.headings[own]]
        while len(above) < _HEADING_DEPTH:
            above.append(np.where(above[-1] < 0, -1, self.headings[above[-1]]))
        from_headings = np.full((shortlist.size, _HEADING_DEPTH), _BORROWED)
        return np.hstack([near, *above]), np.hstack([shares, from_headings])


def _top(scores: Floats, wanted: int) -> Ints:
    """The places of the highest scores above 0, best first, the earlier of equals first."""
    places = np.flatnonzero(scores > 0)
    if places.size > wanted:
        places = places[scores[places] >= np.partition(scores[places], -wanted)[-wanted]]
    return places[np.argsort(-scores[places], kind="stable")[:wanted]]


def _first_copies(values: list[int]) -> Ints:
    _, first, group = np.unique(values, return_index=True, return_inverse=True)
    return first[group]


def _headings(sentences: Sequence[Sentence], owners: Ints) -> Ints:
    """For each sentence the heading that it stands under, or -1."""
    found: list[int] = []
    open_: list[int] = []
    previous = 0
    for number, (sentence, owner) in enumerate(zip(sentences, owners.tolist(), strict=True)):
        if owner != previous:
            open_, previous = [], owner
        level = sentence.heading_level
        while level and open_ and sentences[open_[-1]].heading_level >= level:
            open_.pop()
        found.append(open_[-1] if open_ else -1)
        if level:
            open_.append(number)
    return np.array(found, np.int64)
