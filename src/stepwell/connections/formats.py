"""Refusing tables that a later release wrote."""

from stepwell.errors import FormatVersionError


def check_format(what: str, found: int, known: int) -> None:
    if found > known:
        raise FormatVersionError(
            f"The table {what} has format {found}, but this release of Stepwell reads only up to "
            f"format {known}. Upgrade Stepwell to open it."
        )
