"""Turns a track's samples, in the order of the file, into a series in the order of time."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from whyidle.model.errors import InputError
from whyidle.model.telemetry import Counter, GpuSeries
from whyidle.readers.telemetry import fields
from whyidle.readers.telemetry.capture import Capture, Track
from whyidle.readers.telemetry.times import DAY_S

_HOUR_S = 3600
_CLOCK_STEP_S = 5  # a time server's correction; two machines' logs overlap for longer
_BUNCHED, _ENOUGH_TO_JUDGE = 5, 20  # one logger's pauses differ by less than this factor; and in samples
_MOST_JOINS = 200  # each costs a sort
_SORTED_SHARE = 0.1  # with more steps back than this, someone sorted the rows by another column


def close_all(capture: Capture) -> Capture:
    """For tracks that were gathered under the names of their fields."""
    for track in capture.tracks:
        columns = track.close()
        track.series.mig |= bool((columns.get("mig.mode.current", np.zeros(0)) > 0).any())
        settle(capture, track, columns.get("time"), fields.counters(columns))
    return capture


def settle(capture: Capture, track: Track, time_s: fields.Values | None, columns: Mapping[Any, fields.Values]) -> None:
    series = track.series
    series.columns = {
        cast(Counter, name): column.astype(np.float64 if name == "energy_j" else np.float32, copy=False)
        for name, column in columns.items()
        if not np.isnan(column).all()
    }
    if time_s is None or np.isnan(time_s).all():
        return
    series.time_s = time_s
    if (untimed := np.isnan(time_s)).any():
        capture.warn("some samples have no time, and are left out.")
        keep(series, ~untimed)
    if not (series.time_s >= 2 * DAY_S).all():
        _drop_dates(capture, series)
    elif capture.clock.doubt:
        capture.warn(capture.clock.doubt)
        series.dated = False
    if (np.diff(series.time_s) < 0).any():
        _sort(capture, series, series.time_s)
    if (np.diff(series.time_s) == 0).any():
        _break_ties(capture, series, series.time_s)
    elif series.samples >= _ENOUGH_TO_JUDGE and _is_bunched(series.time_s):
        capture.warn("its samples come in bunches. If they are of several hosts, keep one file for each.")


def keep(series: GpuSeries, rows: NDArray[Any]) -> None:
    assert series.time_s is not None
    series.time_s = series.time_s[rows]
    series.samples = len(series.time_s)
    for name, column in series.columns.items():
        series.columns[name] = column[rows]


def _drop_dates(capture: Capture, series: GpuSeries) -> None:
    assert series.time_s is not None
    if series.time_s.max() >= 2 * DAY_S:
        capture.warn("only some times have a date, so the dates are left out.")
    of_day = series.time_s % DAY_S
    steps = np.diff(of_day, prepend=of_day[0])
    # A rare step back is midnight, or a restart on the next day. Many are rows out of order.
    rare = np.count_nonzero(steps < 0) <= max(1, _SORTED_SHARE * len(steps))
    series.time_s = of_day + DAY_S * np.cumsum(steps < (-2 * _HOUR_S if rare else -DAY_S))
    series.dated = False


def _sort(capture: Capture, series: GpuSeries, time_s: fields.Values) -> None:
    steps = np.diff(time_s)
    if (steps <= 0).all():  # newest first; ties must be turned round too
        keep(series, np.arange(len(time_s))[::-1])
        return
    rows = np.arange(len(time_s))
    back = np.flatnonzero(steps < -_CLOCK_STEP_S) + 1
    joined = len(back) <= min(max(1, _SORTED_SHARE * len(steps)), _MOST_JOINS)
    if joined and not (len(back) > 1 and _is_ranked(series, time_s)):
        for row in back:
            if series.dated and _ends_summer_time(time_s[row - 1], time_s[row]):
                capture.warn("its clock goes back an hour as summer time ends. Later times stay on summer time.")
                time_s[row:] += _HOUR_S
        rows = _without_repeats(capture, series, time_s)
    keep(series, rows[np.argsort(time_s[rows], kind="stable")])


def _is_ranked(series: GpuSeries, time_s: fields.Values) -> bool:
    """Whether these are one logger's evenly spaced rows, in the order of some counter."""
    steps = (np.diff(column[~np.isnan(column)]) for column in series.columns.values())
    return any((step > 0).any() != (step < 0).any() for step in steps) and not _is_bunched(np.sort(time_s))


def _is_bunched(time_s: fields.Values) -> bool:
    short_s, long_s = np.quantile(np.diff(time_s[:10_000]), [0.25, 0.9])
    return bool(_BUNCHED * short_s <= long_s)


def _ends_summer_time(before_s: float, after_s: float) -> bool:
    moment = time.gmtime(after_s)
    season = moment.tm_mon in (3, 4, 10, 11) and moment.tm_wday >= 3 and moment.tm_hour in (23, 0, 1, 2, 3)
    return season and before_s // _HOUR_S == after_s // _HOUR_S and before_s - after_s >= _HOUR_S / 2


def _without_repeats(capture: Capture, series: GpuSeries, time_s: fields.Values) -> NDArray[np.intp]:
    """Logs joined end to end may come in any order, or twice. They cannot give one GPU two values at one time."""
    runs = np.split(np.arange(len(time_s)), np.flatnonzero(np.diff(time_s) < -_CLOCK_STEP_S) + 1)
    kept = runs[0][np.argsort(time_s[runs[0]], kind="stable")]
    for run in runs[1:]:
        known_s = time_s[kept]
        after = np.searchsorted(known_s, time_s[run])
        at = np.minimum(after, len(kept) - 1)
        again = known_s[at] == time_s[run]
        if len(run) > 1 and (again.sum() > 1 or len(np.unique(after)) > 3):  # it weaves through what we have
            copies = np.minimum(at + _turns(time_s[run]), len(kept) - 1)[again]
            if len(np.unique(after[~again])) > 3 or not _equal(series, run[again], kept[copies]).all():
                moment = time.strftime("%H:%M:%S", time.gmtime(time_s[run[0]]))
                raise InputError(
                    f"{capture.path} goes back to {moment} and gives the same GPU other values, as the joined logs "
                    "of several hosts do. Keep one file for each host, or add a hostname column. "
                    "If it is of one host, sort it by time."
                )
            capture.warn("some samples are there twice, and count once.")
            run = run[~again]
        kept = np.concatenate([kept, run])
        kept = kept[np.argsort(time_s[kept], kind="stable")]
    return kept


def _equal(series: GpuSeries, first: NDArray[np.intp], second: NDArray[np.intp]) -> NDArray[np.bool_]:
    same = np.ones(len(first), bool)
    for column in series.columns.values():
        same &= (column[first] == column[second]) | (np.isnan(column[first]) & np.isnan(column[second]))
    return same


def _turns(time_s: fields.Values) -> NDArray[np.intp]:
    """For each sample, how many just before it have the same time."""
    rows = np.arange(len(time_s))
    turns: NDArray[np.intp] = rows - np.maximum.accumulate(np.where(np.diff(time_s, prepend=-1) != 0, rows, 0))
    return turns


def _break_ties(capture: Capture, series: GpuSeries, time_s: fields.Values) -> None:
    tick_s = next((tick for tick in (DAY_S, 60, 1) if not (time_s % tick).any()), 0)
    turns = _turns(time_s)
    tied = np.flatnonzero(turns)
    ticks, counts = np.unique(time_s, return_counts=True)
    usual = float(np.median(counts[1:-1])) if len(counts) > 2 else 0
    copies = _equal(series, tied, tied - 1)
    coarse = usual > 1 or (tick_s > 1 and not usual)
    too_fast = coarse and tick_s == 1 and capture.kind == "nvidia-smi dmon"  # it samples once a second at most
    if not tick_s or too_fast or (copies.all() and (not coarse or usual == 2)):
        if np.count_nonzero(~copies) > max(1, _SORTED_SHARE * len(ticks)):
            raise InputError(
                f"{capture.path} gives one GPU several values at one time, as the mixed logs of several hosts do. "
                "Keep one file for each host, or add a hostname column."
            )
        capture.warn("some samples are there twice, and count once.")
        keep(series, turns == 0)
    elif tick_s == DAY_S or not usual:
        capture.warn("its times are too coarse to tell its samples apart, and are left out. Use the original log.")
        series.time_s = None
    else:
        # A short tick after a pause is where logging began, so its samples lie at its end.
        step_s = tick_s / np.maximum(counts, usual)
        begins = (np.diff(ticks, prepend=-np.inf) > tick_s) | (np.append(usual, counts[:-1]) < usual)
        first_s = ticks + begins * (tick_s - counts * step_s)
        series.time_s = np.repeat(first_s, counts) + turns * np.repeat(step_s, counts)
        if coarse:
            unit = "minute" if tick_s == 60 else "second"
            capture.warn(
                f"its times give only the {unit}, so the samples of each are spread evenly over it."
                + " If they are of several hosts, keep one file for each." * (tick_s == 1)
            )
