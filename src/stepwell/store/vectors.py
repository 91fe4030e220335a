"""Checking vectors, packing them, and comparing them."""

import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal, TypeAlias

Vector: TypeAlias = bytes
"""Little-endian floats, of the precision that the back end keeps."""
Precision: TypeAlias = Literal["f", "d"]

_SIZES = {"f": 4, "d": 8}
_ROWS_AT_ONCE = 256


@lru_cache(maxsize=16)
def _format(length: int, precision: Precision) -> struct.Struct:
    return struct.Struct(f"<{length}{precision}")


def to_vector(numbers: Any, precision: Precision) -> Vector:
    try:
        vector = _format(len(numbers), precision).pack(*numbers)
    except (OverflowError, TypeError, struct.error):
        vector = b""
    # A float's last byte holds its sign and the top of its exponent, which is full in NaN and
    # infinity. Looking there takes a tenth of the time of looking at the numbers.
    tops = vector[_SIZES[precision] - 1 :: _SIZES[precision]]
    if not tops or 0x7F in tops or 0xFF in tops:
        raise ValueError(
            "The embedder returned a vector that is empty, or holds NaN, infinity or something "
            "that is no number. It must return a list of floats for each text."
        )
    return vector


def to_numbers(vector: Vector, precision: Precision) -> tuple[float, ...]:
    return _format(len(vector) // _SIZES[precision], precision).unpack(vector)


def check_length(stored: int, query: int) -> None:
    if stored != query:
        raise ValueError(
            f"A stored vector has {stored} dimensions, but the query's has {query}. Search with "
            "the embedder that wrote the items, or put them again with the new one."
        )


def cosines(query: Vector, vectors: Sequence[Vector], precision: Precision) -> list[float]:
    """The similarity of `query` to each vector. A zero vector scores 0."""
    import numpy

    def unpacked(data: bytes) -> Any:
        return numpy.frombuffer(data, f"<{precision}").astype(float, copy=False)

    wanted = unpacked(query)
    for size in set(map(len, vectors)):
        check_length(size // _SIZES[precision], len(wanted))
    scores: list[float] = []
    for start in range(0, len(vectors), _ROWS_AT_ONCE):
        rows = unpacked(b"".join(vectors[start : start + _ROWS_AT_ONCE])).reshape(-1, len(wanted))
        lengths = numpy.sqrt(numpy.einsum("ij,ij->i", rows, rows) * (wanted @ wanted))
        lengths[lengths == 0] = 1
        # Unlike `@`, einsum rounds every row alike, so that equal vectors tie.
        scores += (numpy.einsum("ij,j->i", rows, wanted) / lengths).tolist()
    return scores
