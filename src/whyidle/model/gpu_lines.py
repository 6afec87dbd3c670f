"""The lines of a `top --record` file. A sample is an array: its time, its GPU's index, then the header's counters."""

from __future__ import annotations

from typing import Annotated

import msgspec

from whyidle.model.gpu_sample import Whole

FORMAT = 1
MAGIC = b'{"type":"whyidle-gpus"'


class Header(msgspec.Struct, tag_field="type", tag="whyidle-gpus"):
    """Begins each session."""

    format: int
    whyidle: str
    counters: list[str]
    host: str | None = None
    utc_offset_s: Annotated[int, msgspec.Meta(ge=-86_400, le=86_400)] = 0
    links: list[tuple[Whole, Whole, str]] = []


class Card(msgspec.Struct, tag_field="type", tag="gpu", omit_defaults=True):
    """Comes before a GPU's first sample, and again when any of it changes."""

    index: Whole
    uuid: str | None = None
    name: str | None = None
    mig: bool = False
    error: str | None = None


class Processes(msgspec.Struct, tag_field="type", tag="processes"):
    rows: list[tuple[Whole, Whole, str | None, float | None, float | None]]  # GPU, pid, name, MiB, utilisation
