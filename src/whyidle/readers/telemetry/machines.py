"""Works out which files are of one machine: by host name and UUID where they have them, else by path and time."""

from __future__ import annotations

import os
import re
from collections import Counter
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from whyidle.model.telemetry import GpuSeries
from whyidle.readers.telemetry.capture import Capture, Identity, Track

# What the files of one machine differ by: dates, parts of a rotated log, and words for the tool.
_WHEN = re.compile(
    r"(?:20[0-9]{2}[-_./]?[01][0-9][-_./]?[0-3][0-9]|[0-9]{10,})(?:[t_ -]?[0-9]{2}(?:[-_:.]?[0-9]{2}){0,2})?"
    r"|(?<![a-z])(?:day|part|week)[-_]?[0-9]+|(?<=\.csv|\.log|\.txt)\.[0-9]+"
)
_WHAT = set(
    "nvidia smi gpu gpus query q x compute apps dmon pmon table topo nvlink gpustat dcgm dcgmi exporter metrics "
    "log logs csv tsv txt xml json jsonl prom out gz".split()
)
_MOST_GUESSES = 64  # with more groups in a folder, their names are those of hosts
_CONTINUES_S = 60  # a restarted logger is back within this


@dataclass(eq=False)
class Gpu:
    identity: Identity
    position: int | None
    tracks: list[tuple[Capture, Track]] = field(default_factory=list)


@dataclass(eq=False)
class Machine:
    folder: str
    label: str
    host: str | None = None
    captures: list[Capture] = field(default_factory=list)
    gpus: list[Gpu] = field(default_factory=list)

    def find(self, track: Track) -> Gpu | None:
        for key in track.identity.keys:
            if gpu := next((gpu for gpu in self.gpus if key in gpu.identity.keys), None):
                return gpu
        if (number := _number(track.identity, track.position)) is None:
            return None
        # Two with an index were compared above.
        unsure = (gpu for gpu in self.gpus if None in (gpu.identity.index, track.identity.index))
        return next((gpu for gpu in unsure if _number(gpu.identity, gpu.position) == number), None)

    def add(self, capture: Capture) -> None:
        self.captures.append(capture)
        for track, gpu in [(track, self.find(track)) for track in capture.tracks]:
            if gpu is None:
                self.gpus.append(gpu := Gpu(replace(track.identity), track.position))
            gpu.identity.learn(track.identity)
            gpu.position = track.position if gpu.position is None else gpu.position
            gpu.tracks.append((capture, track))
            self.host = self.host or track.identity.host

    def accepts(self, capture: Capture, by_name: bool) -> bool:
        """`by_name`: the paths already say that it is this machine, so only a contradiction counts."""
        for track in capture.tracks:
            if self.host and track.identity.host not in (None, self.host):
                return False
            if (gpu := self.find(track)) is None:
                continue
            if gpu.identity.contradicts(track.identity):
                return False
            like = (other for earlier, other in reversed(gpu.tracks) if earlier.kind == capture.kind)
            if (last := next(like, None)) and not _may_follow(last.series, track.series, by_name):
                return False
        return True


def group(captures: list[Capture]) -> list[Machine]:
    root = os.path.commonpath([capture.path.absolute().parent for capture in captures])
    machines: list[Machine] = []
    by_key: dict[object, list[Machine]] = {}
    parts = [part for capture in captures for part in _by_host(capture)]
    # Those that name their host or GPUs come first, so that the others find them; then in the order of time.
    for capture in sorted(parts, key=lambda part: (not _sure_keys(part), _start_s(part))):
        place = _place(capture.path.absolute().relative_to(root))
        hosts = {track.identity.host for track in capture.tracks} - {None}
        sure = (other for key in _sure_keys(capture) for other in by_key.get(key, ()))
        machine = next((other for other in sure if not other.host or hosts <= {other.host}), None)
        if machine is None:
            near = (other for other in by_key.get(place, [])[-_MOST_GUESSES:] if not _shares_part(other, capture))
            fitting = [other for other in near if other.accepts(capture, by_name=True)]
            machine = fitting[0] if len(fitting) == 1 else None
        if machine is None:
            machines.append(machine := Machine(*place))
        machine.add(capture)
        for key in (place, *_sure_keys(capture)):
            if machine not in by_key.setdefault(key, [])[-_MOST_GUESSES:]:
                by_key[key].append(machine)
    folders: dict[str, list[Machine]] = {}
    for machine in machines:
        folders.setdefault(machine.folder, []).append(machine)
    machines = [machine for neighbours in folders.values() for machine in _joined(neighbours)]
    if len(machines) > 1:
        _name(machines, root)
    return machines


def _joined(neighbours: list[Machine]) -> list[Machine]:
    """Files in one folder whose names say nothing are of one machine, if just one fits."""
    if len(neighbours) > _MOST_GUESSES:
        return neighbours
    kept = list(neighbours)
    for machine in sorted(neighbours, key=lambda machine: (not machine.host, _start_s(machine.captures[0])))[1:]:
        fitting = [other for other in kept if other is not machine and _fits(other, machine)]
        if len(fitting) == 1 or (fitting and all(_fits(fitting[0], other) for other in fitting[1:])):
            for capture in machine.captures:
                fitting[0].add(capture)
            kept.remove(machine)
    return kept


def _fits(machine: Machine, other: Machine) -> bool:
    if any(_shares_part(machine, capture) or not machine.accepts(capture, by_name=False) for capture in other.captures):
        return False
    if (
        machine.label != other.label
        and len({re.sub("[0-9]+", "#", label) for label in (machine.label, other.label)}) == 1
    ):
        # As in node1 and node2. Only one log that goes on from the other, or is of other GPUs, outweighs that.
        for capture in other.captures:
            for track in capture.tracks:
                gpu = machine.find(track)
                if gpu and not any(_continues(known.series, track.series) for _, known in gpu.tracks):
                    return False
    return True


def _may_follow(first: GpuSeries, second: GpuSeries, by_name: bool) -> bool:
    """Whether two logs by one tool can be of one GPU."""
    if not first.columns.keys() & second.columns.keys() or _continues(first, second):
        return True
    if first.time_s is None or second.time_s is None or not (first.dated and second.dated):
        return by_name
    if first.time_s[-1] < second.time_s[0] or second.time_s[-1] < first.time_s[0]:
        return by_name
    ours = (first.time_s >= second.time_s[0]) & (first.time_s <= second.time_s[-1])
    theirs = (second.time_s >= first.time_s[0]) & (second.time_s <= first.time_s[-1])
    shared = first.columns.keys() & second.columns.keys()
    pairs = [(first.time_s, second.time_s), *((first.columns[name], second.columns[name]) for name in shared)]
    copied = all(np.array_equal(one[ours], other[theirs], equal_nan=True) for one, other in pairs)
    return copied and (by_name or first.samples > 1)


def _continues(first: GpuSeries, second: GpuSeries) -> bool:
    if first.time_s is None or second.time_s is None or min(first.samples, second.samples) < 2:
        return False
    pause_s = max(second.time_s[0] - first.time_s[-1], first.time_s[0] - second.time_s[-1])
    return bool(0 < pause_s <= max(_CONTINUES_S, 2 * np.median(np.diff(first.time_s[-100:]))))


def _by_host(capture: Capture) -> list[Capture]:
    """One file may hold several hosts. With no names for them, each further GPU 0 begins another."""
    parts: dict[object, Capture] = {}
    seen: Counter[object] = Counter()
    for track in capture.tracks:
        host, number = track.identity.host, _number(track.identity, track.position)
        key = host, 0 if host or number is None else seen[number]
        seen[number] += not host
        if key not in parts:
            parts[key] = copy(capture)
            parts[key].tracks = []
        parts[key].tracks.append(track)
    return list(parts.values())


def _shares_part(machine: Machine, capture: Capture) -> bool:
    return any(other.path == capture.path and other.kind == capture.kind for other in machine.captures[-_MOST_GUESSES:])


def _number(identity: Identity, position: int | None) -> int | None:
    return position if identity.index is None else identity.index


def _sure_keys(capture: Capture) -> list[object]:
    named = [(("host", track.identity.host), ("uuid", track.identity.uuid)) for track in capture.tracks]
    return list({(key,): None for keys in named for key in keys if key[1]})


def _start_s(capture: Capture) -> float:
    series = (track.series for track in capture.tracks)
    return min((one.time_s[0] for one in series if one.time_s is not None and one.dated), default=np.inf)


def _place(path: Path) -> tuple[str, str]:
    """The folder and the file's name, less all that does not name a host."""
    folder, name = (
        re.findall(r"[^\W_]+", _WHEN.sub(" ", part.lower())) for part in (path.parent.as_posix(), path.name)
    )
    return "-".join(word for word in folder if word not in _WHAT), "-".join(word for word in name if word not in _WHAT)


def _name(machines: list[Machine], root: str) -> None:
    """Hosts with no name go by their folder if they are alone in it, else by their file."""
    crowd = Counter(machine.captures[0].path.parent for machine in machines)
    taken = Counter(machine.host for machine in machines)
    for machine in machines:
        if machine.host is None:
            path = machine.captures[0].path
            relative = path.absolute().relative_to(root)
            alone = crowd[path.parent] == 1 and machine.folder
            name = (
                relative.parent if alone else relative.with_name(re.sub(r"(\.[a-z]+)+$", "", path.name) or path.name)
            ).as_posix()
            taken[name] += 1
            machine.host = name if taken[name] == 1 else f"{name} ({taken[name]})"
