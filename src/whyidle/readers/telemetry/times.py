"""Reads one time, in any common spelling, as seconds since 1970 on the log's own wall clock."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from datetime import date
from pathlib import Path

from whyidle.model.errors import InputError
from whyidle.readers.telemetry import text, values

DAY_S = 86_400
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()
_EPOCH = date(1970, 1, 1).toordinal()
_SPREADSHEET_EPOCH = date(1899, 12, 30).toordinal()
_YEARS = range(2000, 2100)
_TIME_OF_DAY = re.compile(
    r"(?:(?<=[0-9])t|(?<![0-9:]))([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}(?:[.,][0-9]+)?))?(?: ?([ap])\.?m\b\.?)?"
    r"(?: ?(?:z\b|(?:utc|gmt)?([+-])([0-9]{2}):?([0-9]{2})?\b))?"
)
_YEAR_FIRST = re.compile(r"([0-9]{4})([-/.]?)([0-9]{1,2})\2([0-9]{1,2})")
_YEAR_LAST = r"([0-9]{1,2})[-/.]([0-9]{1,2})[-/.]([0-9]{4}|[0-9]{2})"
_MINUTES_AND_SECONDS = re.compile(r"[0-9]{2}:[0-9]{2}[.,][0-9]")
_DAY_FIRST, _MONTH_FIRST, _SHORT_YEAR_FIRST = (2, 1, 0), (2, 0, 1), (0, 1, 2)  # where year, month and day stand
_LONGEST_STAMP = 60


class Clock:
    """The times of one file. They share a zone, and an order of day and month."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.doubt: str | None = None  # why the dates cannot be trusted, though the spacing can
        self._order: tuple[int, int, int] | None = None
        self._first_offset_s: int | None = None

    def read(self, cell: str) -> float:
        """A time of day with no date falls on the first day of 1970."""
        if values.label(cell) is None:
            return math.nan
        cell = cell.strip().removeprefix("'").lower()
        if len(cell) > _LONGEST_STAMP:
            return values.UNREADABLE
        if _MINUTES_AND_SECONDS.fullmatch(cell):
            raise InputError(
                f"{self.path} has times like {cell}: a spreadsheet kept only their minutes and seconds. "
                "Use the original log, or format the column as yyyy-mm-dd hh:mm:ss.000 and save it again."
            )
        if not (match := _TIME_OF_DAY.search(cell)):
            day_s = self._day(cell) if len(cell) >= 8 else values.UNREADABLE
            return day_s if day_s != values.UNREADABLE else _counted(cell)
        hour, minute, second = int(match[1]), int(match[2]), float((match[3] or "0").replace(",", "."))
        if hour > (12 if match[4] else 23) or minute > 59 or second >= 61:
            return values.UNREADABLE
        if match[4]:
            hour = hour % 12 + 12 * (match[4] == "p")
        if match[5]:  # keep to the first zone, so that the end of summer time repeats no hour
            offset_s = int(match[5] + "1") * (3600 * int(match[6]) + 60 * int(match[7] or 0))
            self._first_offset_s = offset_s if self._first_offset_s is None else self._first_offset_s
            second -= offset_s - self._first_offset_s
        day = f"{cell[: match.start()]} {cell[match.end() :]}".strip(" ,_")
        return (self._day(day) if day else 0) + 3600 * hour + 60 * minute + second

    def stamp(self, line: str) -> float | None:
        """The time on a line of its own, as `date` in a shell loop leaves it."""
        line = line.strip("#=-[] \t")
        if ":" not in line and not (line[:10].isdigit() and len(line) >= 10):
            return None
        time_s = math.nan if _MINUTES_AND_SECONDS.fullmatch(line) else self.read(line)
        return time_s if time_s >= 0 else None

    def _day(self, cell: str) -> float:
        if match := _YEAR_FIRST.fullmatch(cell):
            return _midnight(int(match[1]), int(match[3]), int(match[4]))
        if match := re.fullmatch(_YEAR_LAST, cell):
            self._order = self._order or self._find_order(cell)
            return _midnight(*(int(match[place + 1]) for place in self._order))
        words, numbers = re.findall(r"[a-z]{3,}", cell), re.findall(r"[0-9]+", cell)
        months = [_MONTHS.index(word[:3]) + 1 for word in words if word[:3] in _MONTHS]
        if len(months) != 1 or len(numbers) != 2 or len(words) > 3:  # a weekday, a month and a zone
            return values.UNREADABLE
        day, year = numbers[::-1] if len(numbers[0]) == 4 else numbers
        return _midnight(int(year), months[0], int(day))

    def _find_order(self, example: str) -> tuple[int, int, int]:
        """The order in which all the file's dates exist and lie closest together."""
        pattern = re.compile(rf"(?<![0-9./-]){_YEAR_LAST}(?=[ T,;\t\"]+[0-9]{{1,2}}:)".encode())
        dates = {tuple(map(int, re.split(r"[-/.]", example)))}
        for block in text.blocks(self.path):
            dates |= {tuple(map(int, found)) for found in set(pattern.findall(block))}
        orders = [_DAY_FIRST] if "." in example else [_DAY_FIRST, _MONTH_FIRST, _SHORT_YEAR_FIRST]
        spans = {order: _span_s(_midnight(*(parts[place] for place in order)) for parts in dates) for order in orders}
        best = min(orders, key=spans.__getitem__)
        if spans[best] == math.inf:
            raise InputError(
                f"{self.path} has dates like {example} that fit no one order of day and month. "
                "Format the column as yyyy-mm-dd hh:mm:ss and save it again."
            )
        other = spans.get(_MONTH_FIRST if best == _DAY_FIRST else _DAY_FIRST, math.inf)
        if other < math.inf and any(parts[0] != parts[1] for parts in dates):
            if other == spans[best]:
                self.doubt = f"{example} may be day or month first, so the date is left out. Save dates as yyyy-mm-dd."
            elif spans[best] > 2 * DAY_S * len(dates):  # only days that follow one another settle it
                raise InputError(
                    f"{self.path} has dates like {example}, which may be day or month first. "
                    "Format the column as yyyy-mm-dd hh:mm:ss and save it again."
                )
        return best


def _span_s(midnights: Iterable[float]) -> float:
    known = list(midnights)
    return math.inf if values.UNREADABLE in known else max(known) - min(known)


def _midnight(year: int, month: int, day: int) -> float:
    year += 2000 * (year < 100)
    try:
        return (date(year, month, day).toordinal() - _EPOCH) * DAY_S if year in _YEARS else values.UNREADABLE
    except (ValueError, OverflowError):
        return values.UNREADABLE


def _counted(cell: str) -> float:
    """Unix time in seconds or finer, or a spreadsheet's count of days."""
    if not re.fullmatch(r"[0-9]+([.,][0-9]+)?", cell):
        return values.UNREADABLE
    count = float(cell.replace(",", "."))
    readings = (round((count + _SPREADSHEET_EPOCH - _EPOCH) * DAY_S, 3), count, count / 1e3, count / 1e6, count / 1e9)
    first_s, last_s = _midnight(_YEARS[0], 1, 1), _midnight(_YEARS[-1], 12, 31)
    return next((time_s for time_s in readings if first_s <= time_s <= last_s), values.UNREADABLE)
