"""Checking vectors, packing them, and comparing them."""

import struct
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import lru_cache
from typing import Any, Literal, TypeAlias, TypeVar

Vector: TypeAlias = bytes
"""Little-endian floats, of the precision that the back end keeps."""
Precision: TypeAlias = Literal["f", "d"]

_SIZES = {"f": 4, "d": 8}
_TOPS = {precision: slice(size - 1, None, size) for precision, size in _SIZES.items()}
# The allocator gives larger blocks back to the system, and faulting their pages in again took
# longer than the arithmetic.
_NUMBERS_AT_ONCE = 12_000
# Asking for the native order by name would pack each number through a slower, portable routine.
_LITTLE_ENDIAN = "" if sys.byteorder == "little" else "<"
_Owner = TypeVar("_Owner")


@lru_cache(maxsize=16)
def _format(length: int, precision: Precision) -> struct.Struct:
    return struct.Struct(f"{_LITTLE_ENDIAN}{length}{precision}")


def to_vector(numbers: Any, precision: Precision) -> Vector:
    try:
        vector = _format(len(numbers), precision).pack(*numbers)
    except (OverflowError, TypeError, struct.error):
        vector = b""
    # A float's last byte holds its sign and the top of its exponent, which is full in NaN and
    # infinity. Looking there takes a tenth of the time of looking at the numbers.
    tops = vector[_TOPS[precision]]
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


def cosines(query: Vector, vectors: Sequence[Vector], precision: Precision) -> Any:
    """An array of the similarity of `query` to each vector. A zero vector scores 0."""
    import numpy

    def unpacked(data: bytes) -> Any:
        return numpy.frombuffer(data, f"<{precision}").astype(float, copy=False)

    wanted = unpacked(query)
    for size in set(map(len, vectors)):
        check_length(size // _SIZES[precision], len(wanted))
    products, squares = numpy.empty((2, len(vectors), 1, 1))
    step = _NUMBERS_AT_ONCE // len(wanted) or 1
    for start in range(0, len(vectors), step):
        block = slice(start, start + step)
        # As a stack of one-row matrices every row is rounded alike, so that equal vectors tie.
        rows = unpacked(b"".join(vectors[block])).reshape(-1, 1, len(wanted))
        numpy.matmul(rows, wanted[:, None], products[block])
        numpy.matmul(rows, rows.transpose(0, 2, 1), squares[block])
    lengths = numpy.sqrt(squares * (wanted @ wanted))
    lengths[lengths == 0] = 1
    return (products / lengths).ravel()


def ranked(
    owners: Sequence[_Owner], scores: Sequence[Any], identity: Callable[[_Owner], Hashable]
) -> Iterator[tuple[_Owner, float]]:
    """Each owner once with its best score, the best first. `scores` are arrays from `cosines`."""
    import numpy

    joined, seen = numpy.concatenate([*scores, ()]), set()
    for place in (-joined).argsort(kind="stable"):
        if (name := identity(owners[place])) not in seen:
            seen.add(name)
            yield owners[place], float(joined[place])
