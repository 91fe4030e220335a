"""Refusing tables that a later release wrote."""


def check_format(what: str, found: int, known: int) -> None:
    if found > known:
        raise RuntimeError(
            f"The table {what} has format {found}, but this release of Stepwell reads only up to "
            f"format {known}. Upgrade Stepwell to open it."
        )
