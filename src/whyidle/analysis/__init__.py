"""From paths to a report: read, book the time, apply the rules."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from whyidle.analysis import logs, rates, runs, telemetry, traces
from whyidle.model.errors import InputError
from whyidle.readers import discovery, run_folder, streams
from whyidle.readers import telemetry as telemetry_logs
from whyidle.report import Report, stored

_AnyPath = str | os.PathLike[str]
_LARGEST_REPORT_BYTES = 256 * 2**20  # a thousand ranks make about 10 MB


def analyze(
    paths: _AnyPath | Iterable[_AnyPath], *, price_per_hour: float | None = None, grid_intensity: float | None = None
) -> Report:
    """Diagnose traces, logs, run folders, a saved report, or folders of them. Raises `InputError` for anything else.

    `price_per_hour` is for one GPU, and `grid_intensity` in grams of CO2 per kWh. They default to `[tool.whyidle]`.
    """
    rates.check(price_per_hour, grid_intensity)
    return rates.priced(analyze_inputs(find(paths)), price_per_hour, grid_intensity)


def find(paths: _AnyPath | Iterable[_AnyPath]) -> discovery.Inputs:
    named = [paths] if isinstance(paths, (str, os.PathLike)) else list(paths)
    if not named:
        raise InputError("There is nothing to analyze. Name a trace, a log, a run folder or a saved report.")
    return discovery.discover([Path(path) for path in named])


def analyze_inputs(inputs: discovery.Inputs, progress: streams.Progress | None = None) -> Report:
    if sum(map(bool, (inputs.traces, inputs.runs, inputs.telemetry))) + len(inputs.reports) + len(inputs.logs) > 1:
        raise InputError("These paths hold several things that are not one job's traces. Analyze them one at a time.")
    try:
        if inputs.reports:
            return _saved_report(inputs.reports[0])
        if inputs.logs:
            return logs.report_on(inputs.logs[0], inputs.warnings)
        if inputs.telemetry:
            log = telemetry_logs.read(inputs.telemetry, progress, optional=inputs.unnamed)
            log.warnings[:0] = inputs.warnings
            return telemetry.report_on(log)
        if inputs.runs:
            return runs.report_on([run_folder.read(folder, progress) for folder in inputs.runs], inputs.warnings)
        return traces.report_on(inputs, progress)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or 'the input'}: {error.strerror}. Check the path.") from None


def _saved_report(path: Path) -> Report:
    content = bytearray()
    for chunk in streams.text_chunks(path):
        content += chunk
        if len(content) > _LARGEST_REPORT_BYTES:
            raise InputError(f"{path} is larger than any report ({_LARGEST_REPORT_BYTES >> 20} MB). Check the path.")
    return stored.decode(bytes(content), str(path))
