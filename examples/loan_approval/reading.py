"""Applications from a CSV file, as a spreadsheet saves it."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

from .graph import Application

YES = {"yes", "y", "true", "1", "是"}
NO = {"no", "n", "false", "0", "否"}
# Money has at most two decimals, so a mark before three digits groups thousands.
AMOUNT = re.compile(
    r"(?P<whole>\d+|[1-9]\d{0,2}(?P<group>[,.' ])\d{3}(?:(?P=group)\d{3})*)"
    r"(?:(?!(?P=group))[.,](?P<cents>\d{1,2}))?"
)


class InputError(ValueError):
    """Says where the input is wrong, and how to mend it."""


def money(text: str) -> Decimal:
    bare = unicodedata.normalize("NFKC", text).strip("¥$€£元 ")
    if re.fullmatch(r"\d{1,3}\.\d{3}", bare):
        raise InputError("its point may mark decimals or thousands; write it as 1234 or 1.23")
    if re.fullmatch(r"\d(\.\d+)?E[+-]\d+", bare, re.IGNORECASE):
        raise InputError("an exponent can hide digits; format the column as a plain number")
    if not (match := AMOUNT.fullmatch(bare)):
        raise InputError("write a number of 0 or more, such as 1234.50")
    whole = re.sub(r"\D", "", match["whole"])
    return Decimal(f"{whole}.{match['cents'] or 0:0<2}")


def principal(text: str) -> Decimal:
    if not (amount := money(text)):
        raise InputError("a loan must be more than 0")
    return amount


def whole_number(lowest: int, highest: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        match = re.fullmatch(r"(\d{1,9})([.,]00?)?", text)
        if not match or not lowest <= int(match[1]) <= highest:
            raise InputError(f"write a whole number from {lowest} to {highest}")
        return int(match[1])

    return read


def yes_or_no(text: str) -> bool:
    if text.casefold() not in YES | NO:
        raise InputError("write yes or no")
    return text.casefold() in YES


COLUMNS: dict[str, Callable[[str], Any]] = {
    "application_id": str,
    "purpose": str,
    "amount": principal,
    "term_months": whole_number(1, 600),
    "annual_income": money,
    "monthly_debt": money,
    "credit_score": whole_number(300, 950),
    "income_verified": yes_or_no,
}


def read_applications(path: Path, encoding: str = "utf-8-sig") -> list[Application]:
    """Read the whole file first, so that a mistake in it stops the batch before it starts."""
    try:
        text = path.read_text(encoding)
    except (UnicodeError, LookupError):
        raise InputError(
            f'{path} is not {encoding} text. Save it as "CSV UTF-8", or name its encoding, as in '
            "--encoding gb18030."
        ) from None
    found: dict[str, Application] = {}
    for line, cells in _records(text):
        application = Application(**{name: _value(line, name, cells) for name in COLUMNS})
        if found.setdefault(application.application_id, application) != application:
            raise InputError(
                f"Line {line}: the id {application.application_id} is already used by a different "
                "application. Give each its own."
            )
    return list(found.values())


def _value(line: int, name: str, cells: dict[str, str]) -> Any:
    if not (text := cells.get(name)):
        raise InputError(
            f"Line {line}: {name} is empty. Fill it in, or delete the row if it is no application "
            "(a total, a note)."
        )
    try:
        if any(unicodedata.category(character) == "Cc" for character in text):
            raise InputError("it holds a control character, which a terminal would obey; remove it")
        return COLUMNS[name](text)
    except InputError as error:
        raise InputError(f"Line {line}: {name} is {text!r}: {error}.") from None


def _records(text: str) -> Iterator[tuple[int, dict[str, str]]]:
    """The rows under the header. The separator is the one that makes a header appear."""
    missing = list(COLUMNS)
    for separator in ",;\t|":
        rows = _rows(text, separator)
        for _, cells in rows:
            header = [re.sub(r"[\s_-]+", "_", cell.casefold()) for cell in cells]
            missing = min(missing, [name for name in COLUMNS if name not in header], key=len)
            if not missing:
                return _under(header, rows)
    raise InputError(f"The file has no header row with the columns {', '.join(missing)}.")


def _under(
    header: list[str], rows: Iterator[tuple[int, list[str]]]
) -> Iterator[tuple[int, dict[str, str]]]:
    if twice := [name for name in COLUMNS if header.count(name) > 1]:
        raise InputError(f"The header has {twice[0]} twice. Delete or rename one of the two.")
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise InputError(
                f"Line {line} has more cells than the header. Put quotes around any value that "
                "holds the separator."
            )
        yield line, dict(zip(header, cells, strict=False))


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    for row in reader:
        if any(cells := [" ".join(cell.rstrip("\0").split()) for cell in row]):
            yield reader.line_num, cells
