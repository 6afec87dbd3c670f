"""Reads the folder that `whyidle run` writes, whether the job has ended, is still going, or was killed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from whyidle.model.errors import InputError
from whyidle.model.recording import Facts, GpuSample, Manifest, Recording, Run, Sample, Stack, Window
from whyidle.readers import kineto, limits, streams, xplane
from whyidle.readers.gpu_series import LATEST_S

FORMAT = 1
MANIFEST = "run.json"
GPU_SAMPLES = "gpus.jsonl"
_LONGEST_LINE = 64 * 2**20
_LARGEST = 2**64
_MOST_STEPS = 10**12
_STATES = ("loop", "model", "backward", "input", "garbage")  # those that every format has, and the ledger needs
_Count = Annotated[int, msgspec.Meta(ge=0, le=10**18)]  # also of nanoseconds: 31 years, and a few add up in 64 bits


class _Record(msgspec.Struct, tag_field="type"):
    pass


class _Process(_Record, tag="process"):
    format: int
    role: str
    pid: int
    parent: int
    host: str


class _Fact(_Record, tag="fact"):
    key: str
    value: Any


class _Source(_Record, tag="source"):
    file: str
    text: str


class _Training(_Record, tag="training"):
    source: str


class _Progress(_Record, tag="progress"):
    now_ns: _Count
    rows: list[list[Annotated[int, msgspec.Meta(ge=-(10**18), le=10**18)]]]
    stacks: list[Stack]
    samples: list[tuple[str, int, _Count, _Count]]
    last: bool


class _Window(Window, tag_field="type", tag="window"):
    pass


_RECORDS = msgspec.json.Decoder(_Process | _Fact | _Source | _Training | _Progress | _Window)


def recognizes(folder: Path) -> bool:
    manifest = folder / MANIFEST
    return manifest.is_file() and b'"whyidle"' in next(streams.text_chunks(manifest), b"")


def read(folder: Path, progress: streams.Progress | None = None, windows: bool = True) -> Run:
    try:
        manifest = msgspec.json.decode(next(streams.text_chunks(folder / MANIFEST)), type=Manifest)
        limits.check_values(manifest.exit_code, _LARGEST, "exit_code")
    except streams.DECODING_ERRORS as error:
        raise InputError(f"{folder / MANIFEST} is damaged ({error}). Copy the run folder again.") from None
    if manifest.format > FORMAT:
        raise InputError(f"{folder} was written by a newer whyidle ({manifest.whyidle}). Upgrade whyidle to read it.")
    warnings: list[str] = []
    everyone = [_read_process(path, warnings) for path in sorted(folder.glob("*-*.jsonl")) if path.is_file()]
    processes = [recording for recording in everyone if not recording.is_worker and recording.facts.clock.states]
    for recording in processes:
        own = recording.host, recording.pid
        recording.workers = [each for each in everyone if each.is_worker and (each.host, each.parent) == own]
        if len(processes) == 1:  # a fork server is the parent of the workers that it starts
            recording.workers = [each for each in everyone if each.is_worker]
        if windows:
            _read_window(folder, recording, warnings, progress)
    return Run(str(folder), manifest, processes, _read_gpu_samples(folder / GPU_SAMPLES), warnings)


def _lines(path: Path) -> Iterator[tuple[bytes, bool]]:
    return ((line, ended) for line, ended in streams.lines(path, _LONGEST_LINE) if line.strip())


def _read_process(path: Path, warnings: list[str]) -> Recording:
    recording = Recording()
    facts: dict[str, Any] = {}
    rows: dict[int, list[int]] = {}
    hits: Counter[tuple[str, int]] = Counter()
    weights: Counter[tuple[str, int]] = Counter()

    def samples() -> list[Sample]:
        known = [key for key in hits if 0 <= key[1] < len(recording.stacks)]
        return [Sample(key[0], recording.stacks[key[1]], hits[key], weights[key]) for key in known]

    for line, ended in _lines(path):
        try:
            record = _RECORDS.decode(line)
        except streams.DECODING_ERRORS:
            if ended:  # else the job was writing it
                warnings.append(f"{path} is damaged; the report covers the part before the damage.")
            break
        if isinstance(record, _Process):
            recording.host, recording.pid, recording.parent = record.host, record.pid, record.parent
            recording.is_worker = record.role == "worker"
        elif isinstance(record, _Fact):
            facts[record.key] = record.value
        elif isinstance(record, _Source):
            recording.sources[record.file] = record.text
        elif isinstance(record, _Window):
            recording.window = record
        elif isinstance(record, _Training):  # whatever came before it was set-up
            recording.set_up_samples += samples()
            recording.step_source, recording.window = record.source, None
            for collected in (rows, hits, weights):
                collected.clear()
        else:
            recording.now_ns, recording.finished = record.now_ns, record.last
            recording.stacks += record.stacks
            rows |= {row[0]: row for row in record.rows if row}
            for state, stack, count, ns in record.samples:
                hits[state, stack] += count
                weights[state, stack] += ns
    recording.samples = samples()
    try:
        limits.check_values([facts, recording.window and msgspec.structs.asdict(recording.window)], _LARGEST)
        recording.facts = msgspec.convert(facts, Facts)
        width = 3 + len(recording.facts.clock.states)
        whole = [row for _, row in sorted(rows.items()) if len(row) == width]
        recording.rows = np.array(whole, np.int64).reshape(-1, width)
        _check_clock(recording)
    except streams.DECODING_ERRORS as error:
        warnings.append(f"{path} is damaged ({error}) and was left out.")
        return Recording()
    if recording.window:
        window = recording.window
        window.samples = [(time, stack) for time, stack in window.samples if 0 <= stack < len(recording.stacks)]
    return recording


def _check_clock(recording: Recording) -> None:
    clock, rows = recording.facts.clock, recording.rows
    if clock.states and (not set(_STATES) <= set(clock.states) or len(set(clock.states)) < len(clock.states)):
        raise ValueError("its clock lacks a state")
    if not len(rows):
        return
    if not 0 <= rows[0, 0] <= rows[-1, 0] <= _MOST_STEPS or rows[0, 2] <= clock.started_ns:
        raise ValueError("its steps or its clock run backwards")
    # Two threads can race for the clock, and leave a stale row, or a total a little short.
    recording.rows = rows = rows[rows[:, 2] >= np.maximum.accumulate(rows[:, 2])]
    rows[:, 3:] = np.maximum.accumulate(np.maximum(rows[:, 3:], 0))
    if rows[-1, 3:].sum(dtype=float) > 10**18 or (len(rows) > 1 and (rows[0, 3:] == rows[-1, 3:]).all()):
        raise ValueError("its steps take an impossible time")


def _read_window(folder: Path, recording: Recording, warnings: list[str], progress: streams.Progress | None) -> None:
    if recording.window is None:
        return
    home = folder / Path(recording.window.folder).name
    traces = [(kineto, path) for path in home.glob("trace.json*")] + [(xplane, p) for p in home.rglob("*.xplane.pb")]
    try:
        if not traces:
            raise InputError(f"{home} holds no trace.")
        recording.timeline = traces[0][0].read(traces[0][1], progress)[0]
    except (InputError, OSError, limits.ExceededError) as error:
        why = error.of(home) if isinstance(error, limits.ExceededError) else error
        warnings.append(f"The profiler's window could not be read, so only host timings are shown. {why}")


def _read_gpu_samples(path: Path) -> list[GpuSample]:
    samples = []
    for line, _ in _lines(path) if path.is_file() else ():
        try:
            samples.append(msgspec.json.decode(line, type=GpuSample))
        except streams.DECODING_ERRORS:
            break
    return [sample for sample in samples if 0 <= sample.time_s < LATEST_S]
