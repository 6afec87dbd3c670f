"""The system calls that confine a process, which the standard library lacks."""

from __future__ import annotations

import contextlib
import ctypes
import os
import struct
import sys
from collections.abc import Iterable
from pathlib import Path

SET_PARENT_DEATH_SIGNAL, SET_CHILD_SUBREAPER, _SET_NO_NEW_PRIVILEGES = 1, 36, 38
BIND, _RECURSIVE, _PRIVATE = 1 << 12, 1 << 14, 1 << 18
_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE_FILE, _REMOVE_FILE, _MAKE_FILE, _REFER, _TRUNCATE = 1 << 1, 1 << 5, 1 << 8, 1 << 13, 1 << 14
_REMOVE_AND_MAKE = 0x1FF0  # of every kind of file
_SCOPE_SIGNALS = 1 << 1

_libc = ctypes.CDLL(None, use_errno=True)


def _call(name: str, *arguments: int | bytes | None) -> int:
    result: int = getattr(_libc, name)(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def prctl(option: int, value: int) -> None:
    with contextlib.suppress(OSError):
        _call("prctl", option, value, 0, 0, 0)


def mount(source: str, target: Path, kind: str = "", flags: int = 0, options: str = "") -> None:
    _call("mount", os.fsencode(source), bytes(target), kind.encode() or None, flags, options.encode() or None)


def own_mounts() -> None:
    """From here on, only this process and its children see what it mounts."""
    user, group = os.geteuid(), os.getegid()
    _call("unshare", _NEW_MOUNTS | (_NEW_USERS if user else 0))
    if user:
        for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
            Path("/proc/self", name).write_text(text)
    mount("none", Path("/"), flags=_RECURSIVE | _PRIVATE)


def landlock_version() -> int:
    """0 where there is no Landlock."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            return _call("syscall", _CREATE_RULESET, None, 0, 1)
    return 0


def write_only_in(folders: Iterable[Path]) -> None:
    """Denies this process and its children every other write, except to devices and shared memory."""
    version = landlock_version()
    handled = _WRITE_FILE | _REMOVE_AND_MAKE | (_REFER if version >= 2 else 0) | (_TRUNCATE if version >= 3 else 0)
    # A launch script's `pkill python` must not reach the user's other jobs, or us.
    attributes = struct.pack("QQQ", handled, 0, _SCOPE_SIGNALS if version >= 6 else 0)
    ruleset = _call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)
    rights = dict.fromkeys((Path("/dev"), Path("/proc")), _WRITE_FILE | _TRUNCATE)  # CUDA names its threads in /proc
    rights[Path("/dev/shm")] = _MAKE_FILE | _REMOVE_FILE
    for folder, allowed in (rights | dict.fromkeys(folders, handled)).items():
        with contextlib.suppress(FileNotFoundError):
            opened = os.open(folder, os.O_PATH)
            _call("syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed & handled, opened), 0)
            os.close(opened)
    prctl(_SET_NO_NEW_PRIVILEGES, 1)
    _call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
