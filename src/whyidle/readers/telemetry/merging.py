"""Makes one series of all that a machine's files say about one GPU. No moment counts twice."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from whyidle.model.telemetry import Counter, GpuSeries, ProcessUse
from whyidle.readers.telemetry.fields import Values
from whyidle.readers.telemetry.machines import Gpu, Machine
from whyidle.readers.telemetry.times import DAY_S

# These hold for every sample, whenever they were read.
_FIXED: set[Counter] = {
    "memory_total_mib",
    "power_limit_w",
    "slowdown_temperature_c",
    "max_sm_clock_mhz",
    "max_pcie_generation",
    "max_pcie_width",
}
_SAME_MOMENT_S = 10  # a script runs its commands in turn
_GAP_PERIODS = 3  # samples further apart than this leave room for another log's


def gpus_of(machine: Machine, warnings: list[str]) -> list[GpuSeries]:
    placed = [gpu for gpu in machine.gpus if gpu.identity.keys or gpu.position is not None]
    for gpu in machine.gpus:
        if gpu not in placed:  # a list of processes that names no GPU
            if len(placed) > 1:
                warnings.append(f"{gpu.tracks[0][0].path}: its processes name no GPU, and are left out. Add gpu_uuid.")
            elif placed:
                placed[0].tracks += gpu.tracks
            else:
                placed.append(gpu)
    merged = [_merged(gpu, machine.host, warnings) for gpu in placed]
    return sorted(merged, key=lambda series: math.inf if series.index is None else series.index)


def _merged(gpu: Gpu, host: str | None, warnings: list[str]) -> GpuSeries:
    # Snapshots by one tool make a series. Snapshots by several are one moment seen in several ways.
    key: object
    kinds: dict[object, list[GpuSeries]] = {}
    files: dict[object, str] = {}
    for capture, track in gpu.tracks:
        series = track.series
        if series.samples:
            key = (
                "series"
                if series.samples > 1 and _dated(series)
                else (capture.kind, series.time_s is None, series.dated)
            )
            kinds.setdefault(key, []).append(series)
            files.setdefault(key, str(capture.path))
    chains = {key: _chained(logs) for key, logs in kinds.items()}
    ranked = sorted(chains, key=lambda key: _worth(chains[key]), reverse=True)
    main = replace(chains[ranked[0]]) if ranked else GpuSeries()
    main.columns = dict(main.columns)
    for key in ranked[1:]:
        _fill(main, chains[key])
        warning = f"{files[key]}: its samples are left out, as they may repeat those of {files[ranked[0]]}."
        if chains[key].samples > 1 and warning not in warnings:
            warnings.append(warning)
    identity = gpu.identity
    main.index = gpu.position if identity.index is None else identity.index
    main.host, main.uuid, main.name = host, identity.uuid, identity.name
    main.mig = any(track.series.mig for _, track in gpu.tracks)
    main.processes = _processes([process for _, track in gpu.tracks for process in track.series.processes])
    return main


def _dated(series: GpuSeries) -> bool:
    return series.time_s is not None and series.dated


def _worth(series: GpuSeries) -> tuple[bool, int, int]:
    return series.samples > 1 and series.time_s is not None, series.samples, len(series.columns)


def _chained(logs: list[GpuSeries]) -> GpuSeries:
    if len(logs) == 1:
        return logs[0]
    if not _dated(logs[0]):
        return _joined(_in_turn(logs))
    kept: list[GpuSeries] = []
    end_s = -math.inf
    for series in sorted(logs, key=lambda series: (_times(series)[0], -series.samples)):
        if _times(series)[0] <= end_s:
            series = _overlaid(kept.pop(), series)
        kept.append(series)
        end_s = _times(series)[-1]
    return _joined(kept)


def _times(series: GpuSeries) -> Values:
    assert series.time_s is not None
    return series.time_s


def _in_turn(logs: list[GpuSeries]) -> list[GpuSeries]:
    """Logs with no dates follow one another in the order of their files."""
    kept: list[GpuSeries] = []
    for series in logs:
        last = kept[-1] if kept else None
        if last and last.samples == series.samples:
            shared = last.columns.keys() & series.columns.keys()
            if all(np.array_equal(last.columns[name], series.columns[name], equal_nan=True) for name in shared):
                kept[-1] = replace(last, columns=series.columns | last.columns)  # a copy, or other fields of the same
                continue
        if last and series.time_s is not None:
            days = (_times(last)[-1] - series.time_s[0]) // DAY_S + 1
            series = replace(series, time_s=series.time_s + days * DAY_S)
        kept.append(series)
    return kept


def _overlaid(first: GpuSeries, second: GpuSeries) -> GpuSeries:
    """Two loggers ran at once. The fuller log stands, and the other adds its fields and the time that it alone has."""
    main, other = sorted((first, second), key=_worth, reverse=True)
    main = replace(main, columns=dict(main.columns))
    _fill(main, other)
    ours, theirs = _times(main), _times(other)
    after = np.searchsorted(ours, theirs)
    before_s, after_s = np.append(-np.inf, ours)[after], np.append(ours, np.inf)[after]
    period_s = _period_s(main)
    alone = (after_s - before_s > _GAP_PERIODS * period_s) & (
        np.minimum(theirs - before_s, after_s - theirs) > period_s / 2
    )
    columns = {name: column[alone] for name, column in other.columns.items()}
    joined = _joined([main, replace(other, samples=int(alone.sum()), time_s=theirs[alone], columns=columns)])
    order = np.argsort(_times(joined), kind="stable")
    return replace(
        joined, time_s=_times(joined)[order], columns={name: column[order] for name, column in joined.columns.items()}
    )


def _joined(logs: list[GpuSeries]) -> GpuSeries:
    columns = {}
    for name in dict.fromkeys(name for series in logs for name in series.columns):
        parts = [
            series.columns[name] if name in series.columns else np.full(series.samples, np.nan, np.float32)
            for series in logs
        ]
        columns[name] = np.concatenate(parts)
    time_s = None if logs[0].time_s is None else np.concatenate([_times(series) for series in logs])
    for series in logs:  # so that a month in daily files is not in memory twice
        series.columns = {}
    return replace(logs[0], samples=sum(series.samples for series in logs), time_s=time_s, columns=columns)


def _period_s(series: GpuSeries) -> float:
    return float(np.median(np.diff(_times(series)))) if series.samples > 1 else 0.0


def _fill(main: GpuSeries, other: GpuSeries) -> None:
    """Adds the counters that only `other` has, at the samples for which it speaks."""
    source = np.full(main.samples, -1)
    if _dated(main) and _dated(other):
        ours, theirs = _times(main), _times(other)
        nearest = np.searchsorted((theirs[1:] + theirs[:-1]) / 2, ours)
        away_s = np.abs(theirs[nearest] - ours)
        if other.samples > 1:
            source = np.where(away_s <= _period_s(other), nearest, -1)
        elif away_s.min() <= max(_SAME_MOMENT_S, _period_s(main)):
            source[away_s.argmin()] = 0
    elif other.samples == 1:
        source[0] = 0  # it was true once, which is enough for a peak
    for name, column in other.columns.items():
        if name in main.columns:
            continue
        if name in _FIXED and np.nanmin(column) == np.nanmax(column):
            main.columns[name] = np.full(main.samples, np.nanmax(column), column.dtype)
        elif (source >= 0).any():
            main.columns[name] = np.where(source >= 0, column[source], np.nan).astype(column.dtype)


def _processes(sightings: list[ProcessUse]) -> list[ProcessUse]:
    by_pid: dict[int, list[ProcessUse]] = {}
    for process in sightings:
        by_pid.setdefault(process.pid, []).append(process)
    merged = []
    for seen in by_pid.values():
        names = [process.name for process in seen if process.name]  # the table and pmon cut them short
        peaks = [process.peak_memory_mib for process in seen if process.peak_memory_mib is not None]
        uses = [(use, process.samples) for process in seen if (use := process.mean_utilization_pct) is not None]
        merged.append(
            seen[0]._replace(
                name=max(names, key=lambda name: (not name.startswith("..."), len(name)), default=None),
                peak_memory_mib=max(peaks, default=None),
                mean_utilization_pct=sum(use * count for use, count in uses) / sum(count for _, count in uses)
                if uses
                else None,
                samples=max(process.samples for process in seen),
            )
        )
    return merged
