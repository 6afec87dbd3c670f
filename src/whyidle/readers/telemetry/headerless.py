"""Names the columns of `nvidia-smi --format=csv,noheader` from their units and values, or refuses to."""

from __future__ import annotations

import re
from itertools import pairwise
from pathlib import Path

import numpy as np

from whyidle.model.errors import InputError
from whyidle.readers.telemetry import fields, headers, values

_KINDS = {
    "time": r"[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{1,4}[ T][0-9]{1,2}:[0-9]{2}.{0,20}",
    "uuid": r"GPU-[0-9a-f-]{36}",
    "bus": r"[0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.[0-9]",
    "name": r"(NVIDIA|Tesla|GeForce|Quadro|TITAN|GRID) [\w ()-]{1,60}|A100-[\w-]+",
    "%": r"[0-9.,]+ ?%",
    "W": r"[0-9.,]+ ?W",
    "MiB": r"[0-9., ]+MiB",
    "integer": r"[0-9]{1,9}",
}
_QUANTITIES = {"%": fields.PERCENT, "W": fields.POWER, "MiB": fields.MEMORY}
_SMI_TIME = re.compile(r"[0-9]{4}/[0-9]{2}/[0-9]{2} [0-9:]{8}\.[0-9]{3}")
_BARE_ROW = re.compile(r"(?:[0-9.]+|\[[\w/ ]+\])(?:, (?:[0-9.]+|\[[\w/ ]+\]))+")
_COMMAND = re.compile(r"--query-(?:gpu|compute-apps)[= ][\"']?([\w.,]+)")
_OPENING_LINES = 5  # errors and titles may come first
_MOST_GPUS = 64
_ROWS = 2000


def recognizes(head: str) -> bool:
    return bool(_rows(head)[1])


def layout(path: Path, head: str) -> tuple[headers.Layout, str]:
    """The layout, and a warning that says what we took the columns for."""
    separator, rows = _rows(head)
    given = headers.parse(command[1], ",") if (command := _COMMAND.search(head)) else None
    if given and len(given.names) == len(rows[0]):
        return given._replace(separator=separator), "it has no header. Its columns are named by the command in it."
    columns = list(zip(*rows))
    kinds = [_kind(column) for column in columns]
    places = {kind: [place for place, found in enumerate(kinds) if found == kind] for kind in _KINDS}
    names = {places[kind][0]: kind for kind in ("time", "uuid", "bus", "name") if places[kind]}
    gpus = 1
    for place in places["integer"]:
        if count := _cycle(columns[place]):
            names[place], gpus = "index", count
            break
    for kind, naming in (("%", _percentages), ("W", _powers), ("MiB", _memories)):
        numbers = [np.array([values.number(cell, _QUANTITIES[kind]) for cell in columns[at]]) for at in places[kind]]
        named = naming([np.where(column >= 0, column, np.nan) for column in numbers], gpus) if numbers else []
        if named is None:
            listed = " and ".join(str(place + 1) for place in places[kind])
            raise _refusal(path, f"its values do not show which field is in {kind} (column {listed})")
        names |= zip(places[kind], named)
    # Without a name for the GPU or for the process, a list of processes would pass for samples.
    if not {"utilization.gpu", "power.draw"} & set(names.values()):
        raise _refusal(path, "no column has a unit that shows it to be utilisation or power")
    listing = ", ".join(names.get(place, "?") for place in range(len(columns)))
    warning = f"it has no header. By their units and values, its columns were read as: {listing}. Add a header if not."
    named_all = tuple(names.get(place) for place in range(len(columns)))
    return headers.Layout("nvidia-smi --query-gpu", separator, named_all, ("",) * len(columns)), warning


def _refusal(path: Path, reason: str) -> InputError:
    return InputError(
        f"{path} looks like nvidia-smi CSV with no header, and {reason}. Add the fields that you gave to --query-gpu "
        "as its first line, such as: timestamp, index, utilization.gpu, memory.used, power.draw"
    )


def _rows(head: str) -> tuple[str, list[list[str]]]:
    lines = [line for line in head.split("\n", _ROWS)[:_ROWS] if line.strip(" ,;\t") and len(line) < 10_000]
    for line in lines[:_OPENING_LINES]:
        separator = max(";\t,", key=line.count)
        cells = [cell.strip() for cell in headers.split(line, separator)]
        kinds = [_kind((cell,)) for cell in cells]
        signs = sum(kind in ("uuid", "bus", "name", "W", "MiB") for kind in kinds) + any(" %" in c for c in cells)
        stamped = any(map(_SMI_TIME.fullmatch, cells)) and ", " in line
        numeric = sum(bool(re.match(r"[0-9\[]", cell)) for cell in cells)
        if len(cells) > 1 and ((2 * numeric >= len(cells) and (signs or stamped)) or _BARE_ROW.fullmatch(line)):
            rows = ([cell.strip() for cell in headers.split(other, separator)] for other in lines)
            fitting = [row for row in rows if len(row) == len(cells)]
            if 2 * len(fitting) >= len(lines):
                return separator, fitting[:-1] if len(fitting) > 2 and not head.endswith("\n") else fitting
    return ",", []


def _kind(column: tuple[str, ...]) -> str | None:
    known = [cell for cell in column if values.label(cell)]
    for kind, pattern in _KINDS.items():
        if known and sum(bool(re.fullmatch(pattern, cell)) for cell in known) >= 0.9 * len(known):
            return kind
    return None


def _cycle(column: tuple[str, ...]) -> int:
    """How many GPUs the column counts through, if it is an index."""
    numbers = [int(cell) for cell in column if re.fullmatch(_KINDS["integer"], cell)]
    distinct = sorted(set(numbers))
    following = dict(zip(distinct, [*distinct[1:], distinct[0]]))
    in_turn = sum(following[number] == after for number, after in pairwise(numbers))
    plausible = distinct[-1] < (_MOST_GPUS if distinct[0] == 0 else 16) and len(distinct) > 1
    return len(distinct) if plausible and in_turn >= 0.9 * (len(numbers) - 1) else 0


def _varies(column: fields.Values, gpus: int) -> bool:
    return len(np.unique(column[~np.isnan(column)])) > gpus


def _percentages(columns: list[fields.Values], gpus: int) -> list[str] | None:
    if len(columns) == 1:
        return ["utilization.gpu"]
    # Memory is busy only while a kernel runs. A fan may be faster too, but it does not swing as widely.
    busy, memory = (np.nan_to_num(column) for column in columns[:2])
    if len(columns) == 2 and (busy >= memory).mean() >= 0.9 and busy.std() > memory.std():
        return ["utilization.gpu", "utilization.memory"]
    return None


def _powers(columns: list[fields.Values], gpus: int) -> list[str] | None:
    drawn = [_varies(column, gpus) or bool((column % 1 > 0).any()) for column in columns]  # limits are whole watts
    if drawn.count(True) != 1 or len(columns) > 2:
        return None
    return ["power.draw" if draw else "power.limit" for draw in drawn]


def _memories(columns: list[fields.Values], gpus: int) -> list[str]:
    """Used and free memory look alike, so where both may be there we take neither."""
    if len(columns) == 1:
        return ["memory.used"] if _varies(columns[0], gpus) else []
    if len(columns) == 2:
        for total, used, names in ((1, 0, ["memory.used", "memory.total"]), (0, 1, ["memory.total", "memory.used"])):
            if not _varies(columns[total], gpus) and not (columns[used] > columns[total]).any():
                both = columns[total] + columns[used]
                used_and_free = _varies(columns[used], 1) and np.fmax.reduce(both) - np.fmin.reduce(both) <= 2
                return [] if used_and_free else names
    return []
