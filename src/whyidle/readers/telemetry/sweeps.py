"""Tells GPUs apart in rows that name none. nvidia-smi lists them in turn, in one quick sweep for each sample."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from whyidle.model.errors import InputError
from whyidle.readers.telemetry.capture import Capture
from whyidle.readers.telemetry.fields import Values

_MOST_GPUS = 64
_PAUSES_S = (0.5, 0.25, 0.1, 0.05, 0.02, 0.005)  # tried in turn as what parts one sweep from the next
_ONE_SWEEP_STEP_S = 0.05
_REGULAR_SHARE = 0.8
_REMEDY = "Add index to --query-gpu."


def rows_by_gpu(capture: Capture, columns: dict[str, Values], count: int) -> list[NDArray[np.intp]]:
    starts = _starts(capture, columns, count)
    sizes = np.diff(starts, append=count)
    gpus = _usual(sizes)
    if gpus > 1:
        capture.warn(f"its rows name no GPU. They come {gpus} at a time, and were read as {gpus} GPUs. {_REMEDY}")
    whole = sizes == gpus
    whole[-1] |= sizes[-1] < gpus  # cut off, but it starts with the first GPU
    if not whole.all():
        capture.warn(f"{sizes[~whole].sum():,} rows could belong to any GPU, and are left out. {_REMEDY}")
    rows = (starts[whole] + position for position in range(gpus))
    return [some[some < count] for some in rows]


def _starts(capture: Capture, columns: dict[str, Values], count: int) -> NDArray[np.intp]:
    each = np.arange(count)
    if count == 1 or ("count" in columns and (columns["count"] == 1).all()):
        return each
    # A shell loop prints the header before each sweep. Restarts of `-l` also repeat it, but seconds lie between rows.
    by_header = np.flatnonzero(np.diff(columns["sweep"], prepend=-1))
    steps = np.abs(np.diff(columns["time"])) if "time" in columns and not np.isnan(columns["time"]).any() else None
    if len(by_header) > 1 and _regular(by_header, count):
        inner = np.zeros(0) if steps is None else np.delete(steps, by_header[1:] - 1)
        if not len(inner) or np.median(inner) < _PAUSES_S[0]:
            return by_header
    if steps is None:
        for gpus in range(2, min(count, _MOST_GPUS) + 1):
            if _repeats(columns, gpus):
                return each[::gpus]
        capture.warn(f"its rows name no GPU and no time, and were read as samples of one GPU. {_REMEDY}")
        return each
    if steps.all() or (columns["time"] % 60).any():  # times to the minute cannot show sweeps
        if count <= _MOST_GPUS and steps.max() < _ONE_SWEEP_STEP_S:
            return each[:1]
        for pause_s in _PAUSES_S:
            starts = np.flatnonzero(np.append(True, steps > pause_s))
            if len(starts) > 1 and _regular(starts, count):
                return starts
    elif count <= _MOST_GPUS and not steps.any():
        return each[:1]
    elif len(starts := np.flatnonzero(np.append(True, steps > 0))) > 1 and steps[steps > 0].min() > 60:
        return starts
    raise InputError(
        f"{capture.path} has no index column, and its times do not show which row belongs to which GPU. "
        f"{_REMEDY} If it is the log of one GPU, add a column named index that holds 0."
    )


def _usual(sizes: NDArray[np.intp]) -> int:
    return int(np.bincount(sizes[:-1] if len(sizes) > 1 else sizes).argmax())


def _regular(starts: NDArray[np.intp], count: int) -> bool:
    sizes = np.diff(starts, append=count)
    usual = _usual(sizes)
    fitting = sizes[sizes == usual].sum() + sizes[-1] * (sizes[-1] < usual)
    return bool(usual <= _MOST_GPUS and fitting >= _REGULAR_SHARE * count)


def _repeats(columns: dict[str, Values], gpus: int) -> bool:
    """Whether what is fixed for a GPU says that there are this many."""
    if "count" in columns and (columns["count"] == gpus).all():
        return True
    fixed = [np.nan_to_num(columns[name]) for name in ("name", "memory_total_mib") if name in columns]
    mixed = any((column != column[0]).any() for column in fixed)
    return mixed and all((column[gpus:] == column[:-gpus]).all() for column in fixed)
