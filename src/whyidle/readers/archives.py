"""Unpacks zip and tar archives, as people send traces, within limits."""

from __future__ import annotations

import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from whyidle.model.errors import InputError
from whyidle.readers import streams

_DAMAGE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    EOFError,
    RuntimeError,
    NotImplementedError,
    ValueError,
    OSError,
)


def recognizes(path: Path) -> bool:
    head = next(streams.chunks(path), b"")
    return head.startswith(b"PK\x03\x04") or head[257:262] == b"ustar"


def unpack(path: Path, folder: Path, most_files: int) -> list[str]:
    """Only plain files, and only inside `folder`. Returns warnings."""
    allowance = streams.expansion_limit(path.stat().st_size)
    written = 0
    try:
        for count, (name, member) in enumerate(_members(path)):
            if count >= most_files:
                raise InputError(f"{path} holds more than {most_files:,} files. Unpack the traces that you want.")
            parts = [part for part in PurePosixPath(name.replace("\\", "/")).parts if part.strip("./")]
            target = folder.joinpath(*parts or ["unnamed"])
            target.parent.mkdir(parents=True, exist_ok=True)
            with member, target.open("wb") as file:
                while chunk := member.read(streams.CHUNK_BYTES):
                    if (written := written + file.write(chunk)) > allowance:
                        raise streams.expands_too_much(path)
    except _DAMAGE as error:
        if not written:
            raise InputError(f"{path} is a damaged or locked archive ({error}). Unpack it yourself.") from None
        return [f"{path} could be unpacked only in part ({error})."]
    return []


def _members(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    with path.open("rb") as file:
        zipped = file.read(2) == b"PK"
    if zipped:
        with zipfile.ZipFile(path) as archive:
            for entry in archive.infolist():
                if not entry.is_dir():
                    yield entry.filename, archive.open(entry)
        return
    with tarfile.open(path, "r|*") as tar:
        for info in tar:
            if info.isfile() and (member := tar.extractfile(info)):
                yield info.name, member
