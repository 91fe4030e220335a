"""Scoring sentences by meaning, with any LangChain `Embeddings`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from stepwell.context.ranking import Floats
from stepwell.context.sentences import Sentence
from stepwell.context.terms import Ints

if TYPE_CHECKING:
    from langchain_core.embeddings import Embeddings

_CHUNK_BYTES = 600  # About 150 tokens in English or Chinese: within every model's input limit.


class Vectors:
    """One vector for each run of a few sentences within a paragraph."""

    def __init__(
        self,
        embeddings: "Embeddings",
        texts: Sequence[str],
        sentences: Sequence[Sentence],
        owners: Ints,
    ) -> None:
        chunks: list[list[str]] = []
        chunk_of = []
        room = 0
        after_heading = False
        for sentence, owner in zip(sentences, owners.tolist(), strict=True):
            body = texts[owner][sentence.start : sentence.end]
            size = len(body.encode(errors="replace"))
            if size > room or (sentence.opens_paragraph and not after_heading):
                chunks.append([])
                room = _CHUNK_BYTES
            chunks[-1].append(body)
            chunk_of.append(len(chunks) - 1)
            room -= size
            after_heading = sentence.heading_level > 0
        vectors = np.array(embeddings.embed_documents([" ".join(c) for c in chunks]), np.float32)
        if vectors.ndim != 2 or len(vectors) != len(chunks):
            raise ValueError(
                f"{type(embeddings).__name__}.embed_documents must return one vector for each "
                f"text, but gave shape {vectors.shape} for {len(chunks)} texts."
            )
        self._vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
        self._chunk_of = np.array(chunk_of)
        self._embeddings = embeddings

    @property
    def nbytes(self) -> int:
        return int(self._vectors.nbytes + self._chunk_of.nbytes)

    def score(self, question: str) -> Floats:
        """From 0 for an average chunk to 1 for the nearest: models differ in their raw range."""
        likeness = self._vectors @ np.array(self._embeddings.embed_query(question), np.float32)
        above = (likeness - likeness.mean()).clip(0).astype(np.float64)
        scores: Floats = (above / max(above.max(), 1e-12))[self._chunk_of]
        return scores
