"""Brings what is remote or in an archive within reach, and then finds what can be read."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from whyidle.model.errors import InputError
from whyidle.readers import archives, discovery, remote
from whyidle.readers.trace_file import TraceFile


@dataclass(eq=False)
class Staged:
    inputs: discovery.Inputs = field(default_factory=discovery.Inputs)
    traces: list[TraceFile] = field(default_factory=list)
    scratch: tempfile.TemporaryDirectory[str] | None = None  # removed when the last user of it has gone
    origins: dict[str, str] = field(default_factory=dict)  # what each place in it stands for

    @property
    def size_bytes(self) -> int:
        return sum(each.size_bytes for each in self.traces) or self.inputs.size_bytes

    def named(self, text: str) -> str:
        """With the user's names for our copies."""
        for place, origin in self.origins.items():
            text = text.replace(place, origin)
        return text

    def new_folder(self) -> Path:
        self.scratch = self.scratch or tempfile.TemporaryDirectory(prefix="whyidle-")
        return Path(tempfile.mkdtemp(dir=self.scratch.name))


def stage(names: Sequence[str]) -> Staged:
    staged = Staged()
    heads: dict[Path, remote.Entry] = {}
    warnings: list[str] = []
    try:
        paths = [_reachable(staged, name, heads, warnings) for name in names]
        staged.inputs = inputs = discovery.discover(paths)
        # A trace is fetched by whichever process reads it; anything else is needed here.
        others = {*inputs.reports, *inputs.logs, *inputs.telemetry, *inputs.runs}
        for copy, entry in heads.items():
            if others & {copy, *copy.parents}:
                remote.download(entry.url, copy)
    except InputError as error:
        raise InputError(staged.named(str(error))) from None
    inputs.warnings += warnings
    for path, reader in inputs.traces:
        if path in heads:
            trace = TraceFile(staged.named(str(path)), reader.__name__, heads[path].size_bytes, url=heads[path].url)
        else:
            unpacked = bool(staged.scratch and path.is_relative_to(staged.scratch.name))
            trace = TraceFile(
                staged.named(str(path)), reader.__name__, path.stat().st_size, path.absolute(), unpacked=unpacked
            )
        staged.traces.append(trace)
    return staged


def _reachable(staged: Staged, name: str, heads: dict[Path, remote.Entry], warnings: list[str]) -> Path:
    path, shown = Path(name), name
    if remote.is_url(name):
        path, entries = remote.mirror_heads(name, staged.new_folder(), discovery.MOST_FILES)
        shown = staged.origins[str(path)] = remote.without_secrets(name).rstrip("/")
        heads |= entries
    try:
        if not (path.is_file() and archives.recognizes(path)):
            return path
    except OSError:  # discovery says what is wrong
        return path
    if path in heads:
        remote.download(heads.pop(path).url, path)
    folder = staged.new_folder()
    staged.origins[str(folder)] = shown
    warnings += archives.unpack(path, folder, discovery.MOST_FILES)
    return folder
