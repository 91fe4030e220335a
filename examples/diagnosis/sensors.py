"""A CSV file of readings, reduced to a few figures for each sensor."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from datetime import datetime
from statistics import fmean

from examples.common import InputError

TIME_COLUMNS = ("time", "timestamp", "datetime", "date", "时间", "日期")
MISSING = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none")
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,2})?")
YEAR_FIRST = re.compile(r"(\d{4})[-/.年](\d\d?)[-/.月](\d\d?)日?(?:[ T]+(\d\d?)(:.+))?")


def summarise(text: str, time_format: str | None = None) -> dict[str, str]:
    """For each sensor, its range and how it moved. The size does not depend on the file's."""
    header, rows = _table(text)
    clock = next(name for name in header if name in TIME_COLUMNS)
    series: dict[str, list] = {name: [] for name in header if name and name != clock}
    for line, cells in rows:
        if len(cells) < len(header) - header.count("") or any(cells[len(header) :]):
            raise InputError(f"Line {line} does not have one cell for each column of the header.")
        row = dict(zip(header, cells, strict=False))
        when = _time(line, row[clock], time_format)
        for name, readings in series.items():
            if (cell := row.get(name, "")).casefold() not in MISSING:
                readings.append((when, line, cell))
    if not any(series.values()):
        raise InputError("The file has a header but no readings.")
    marks: set[str] = set()
    return {name: _trend(name, readings, marks) for name, readings in sorted(series.items())}


def _trend(name: str, readings: list[tuple[float, int, str]], marks: set[str]) -> str:
    if not any(NUMBER.match(cell.lstrip("−")) for _, _, cell in readings):
        return "no numbers, so not used"
    values = [_number(line, name, cell, marks) for _, line, cell in sorted(readings)]
    quarter = max(len(values) // 4, 1)
    return (
        f"{len(values)} readings from {min(values):g} to {max(values):g}; mean of the first quarter"
        f" {fmean(values[:quarter]):.4g}, of the last quarter {fmean(values[-quarter:]):.4g}"
    )


def _table(text: str) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
    """The separator is the one that makes a header appear; lines above the header are a title."""
    for separator in ",;\t|":
        rows = _rows(unicodedata.normalize("NFKC", text), separator)
        for _, cells in rows:
            header = [re.sub(r"[\s_-]+", "_", cell.casefold()) for cell in cells]
            names = [name for name in header if name]
            is_title = any(name[0].isdigit() and ":" in name for name in names)
            if len(names) > 1 and not is_title and any(name in TIME_COLUMNS for name in names):
                if len(set(names)) < len(names):
                    raise InputError("Two columns have the same name. Rename one.")
                return header, rows
    raise InputError(f"No header has sensors and a column called {' or '.join(TIME_COLUMNS)}.")


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"Line {reader.line_num}: {error}. Look for an open quote.") from None


def _time(line: int, text: str, time_format: str | None) -> float:
    """Times order the rows, so 01/02 is not guessed at: a wrong guess turns a trend round."""
    try:
        if time_format:
            return datetime.strptime(text, time_format).timestamp()
        if match := YEAR_FIRST.fullmatch(text):
            iso = "{}-{:0>2}-{:0>2} {:0>2}{}".format(*match.groups("")).removesuffix(" 00")
            return datetime.fromisoformat(iso).timestamp()
    except ValueError:
        pass
    raise InputError(
        f"Line {line}: the time is {text!r}. Write it as 2026-03-14 09:00, or give its form, as in "
        "--time-format '%d/%m/%Y %H:%M'. Delete the row if it is no reading (a total, a note)."
    )


def _number(line: int, name: str, cell: str, marks: set[str]) -> float:
    text = cell.casefold().replace("−", "-")
    marks.update(mark for mark in ".," if mark in text)
    if not NUMBER.fullmatch(text) or len(marks) > 1 or re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text):
        raise InputError(
            f"Line {line}: {name} is {cell!r}. Write plain numbers such as 1234.5, with one "
            "decimal mark throughout and no thousands mark or unit."
        )
    return float(text.replace(",", "."))
