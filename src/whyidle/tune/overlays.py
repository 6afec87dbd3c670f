"""Mounts copy-on-write overlays over the real folders, in a mount namespace of the trial's own."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from whyidle.tune import linux, scratch

_SYSTEM = {Path("/proc"), Path("/sys"), Path("/dev"), Path("/run")}
_SHARED_MEMORY = Path("/dev/shm")
_MANY_FOLDERS = 64  # each mount takes a millisecond or so, and /home can hold thousands
# Best first. Without `volatile`, the end of each overlay syncs the whole disk.
_AS_ROOT = (",redirect_dir=on,volatile", ",redirect_dir=on")
_AS_ANYONE = (",userxattr,volatile", "")


def check(folder: Path) -> None:
    """Raises OSError where overlays do not work. Like `cover`, it is for a child process."""
    linux.own_mounts()
    (folder / "real" / "inner").mkdir(parents=True)
    _overlay(folder / "real", scratch.mirror(folder / "shadow", Path("/")), folder)
    (folder / "real" / "inner").rmdir()
    (folder / "real" / "inner").mkdir()  # needs extended attributes on the scratch disk


def cover(shadow: Path, root: Path, wanted: list[Path]) -> list[Path]:
    """Gives the folders whose writes now go to `shadow`. The scratch folder, `root`, stays as it is."""
    linux.own_mounts()
    real_root, covered = os.open(root, os.O_PATH), []
    for folder in wanted:  # in a user namespace, an overlay cannot itself copy a parent that root owns
        scratch.mirror(shadow, folder)
    for folder in list(_coverable(Path("/"), _mounts(), wanted)):
        try:
            _overlay(folder, scratch.mirror(shadow, folder), shadow.parent)
        except OSError:
            continue
        covered.append(folder)
        if root.is_relative_to(folder):
            linux.mount(f"/proc/self/fd/{real_root}", root, flags=linux.BIND)
    if not root.is_relative_to(_SHARED_MEMORY):
        with contextlib.suppress(OSError):
            covered.append(_cover_shared_memory(shadow))
    return covered


def _cover_shared_memory(shadow: Path) -> Path:
    """As fast and as small as the real one, so that workers which would not fit there fail here."""
    memory = shadow.with_name("memory")
    memory.mkdir()
    linux.mount("tmpfs", memory, "tmpfs", options=f"size={max(shutil.disk_usage(_SHARED_MEMORY).free, 1)}")
    if (shadow / "dev/shm").is_dir():
        shutil.copytree(shadow / "dev/shm", scratch.mirror(memory, _SHARED_MEMORY), dirs_exist_ok=True)
    _overlay(_SHARED_MEMORY, scratch.mirror(memory, _SHARED_MEMORY), memory)
    return _SHARED_MEMORY


def _coverable(folder: Path, mounts: dict[Path, bool], wanted: list[Path]) -> Iterator[Path]:
    """An overlay would hide the mounts below it, so a folder that has some is covered child by child."""
    if folder in _SYSTEM or not (mounts.get(folder, True) or _holds(folder, wanted) or folder == folder.parent):
        return
    if not _holds(folder, [mount for mount in mounts if mount != folder]):
        yield folder
        return
    with contextlib.suppress(OSError):
        children = [Path(entry) for entry in os.scandir(folder) if entry.is_dir(follow_symlinks=False)]
        for child in children:
            if len(children) <= _MANY_FOLDERS or _holds(child, wanted):
                yield from _coverable(child, mounts, wanted)


def _holds(folder: Path, paths: list[Path]) -> bool:
    return any(f"{path}/".startswith(f"{folder}/".replace("//", "/")) for path in paths)


def _mounts() -> dict[Path, bool]:
    """Each mount point, and whether it is worth covering: writable, and not one that mounts more when read."""
    mounts = {}
    for line in Path("/proc/self/mounts").read_bytes().splitlines():
        _, point, kind, options, *_ = line.split(b" ")
        point = re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), point)
        mounts[Path(os.fsdecode(point))] = options.startswith(b"rw") and kind != b"autofs"
    return mounts


def _overlay(folder: Path, upper: Path, work_parent: Path) -> None:
    for extra in (*(() if os.geteuid() else _AS_ROOT), *_AS_ANYONE):
        # By descriptor, because a name may have a comma or a colon in it.
        layers = [os.open(each, os.O_PATH) for each in (folder, upper, tempfile.mkdtemp(dir=work_parent))]
        options = "lowerdir=/proc/self/fd/{},upperdir=/proc/self/fd/{},workdir=/proc/self/fd/{}".format(*layers)
        try:
            return linux.mount("overlay", folder, "overlay", options=options + extra)
        except OSError:
            if not extra:
                raise
        finally:
            for layer in layers:
                os.close(layer)
    return None
