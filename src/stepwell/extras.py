"""Importing the libraries that only some back ends need."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import inside the block into an error that gives the install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This part of Stepwell needs the package {error.name!r}. Install it from your "
            f'Stepwell checkout with: pip install ".[{extra}]" (the extra stepwell[{extra}])',
            name=error.name,
        ) from error
