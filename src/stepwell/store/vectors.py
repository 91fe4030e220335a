"""Checking vectors and comparing them. numpy, if installed, makes comparing much faster."""

import math
import operator
from array import array
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any, Literal, TypeAlias

Vector: TypeAlias = "array[float]"
Precision: TypeAlias = Literal["f", "d"]

_HAS_NUMPY = find_spec("numpy") is not None
_ROWS_AT_ONCE = 256


def to_vector(numbers: Any, precision: Precision) -> Vector:
    vector = array(precision, numbers)
    if not vector or not math.isfinite(sum(vector)):
        raise ValueError("The embedder returned a vector that is empty or holds NaN or infinity.")
    return vector


def check_length(stored: int, query: int) -> None:
    if stored != query:
        raise ValueError(
            f"A stored vector has {stored} dimensions, but the query's has {query}. Search with "
            "the embedder that wrote the items, or put them again with the new one."
        )


def cosines(query: Vector, packed: Sequence[bytes]) -> list[float]:
    """The similarity of `query` to each vector, given as bytes. A zero vector scores 0."""
    for size in set(map(len, packed)):
        check_length(size // query.itemsize, len(query))
    if not _HAS_NUMPY:
        length = math.hypot(*query)
        vectors = (array(query.typecode, data) for data in packed)
        return [sum(map(operator.mul, query, v)) / (length * math.hypot(*v) or 1) for v in vectors]
    scores: list[float] = []
    for start in range(0, len(packed), _ROWS_AT_ONCE):
        scores += _numpy_cosines(query, b"".join(packed[start : start + _ROWS_AT_ONCE]))
    return scores


def _numpy_cosines(query: Vector, data: bytes) -> list[float]:
    import numpy

    rows = numpy.frombuffer(data, query.typecode).reshape(-1, len(query)).astype(float, copy=False)
    lengths = numpy.sqrt(numpy.einsum("ij,ij->i", rows, rows)) * math.hypot(*query)
    lengths[lengths == 0] = 1
    # Unlike `@`, einsum rounds every row alike, so that equal vectors tie.
    scores: list[float] = (
        numpy.einsum("ij,j->i", rows, numpy.array(query, float)) / lengths
    ).tolist()
    return scores
