"""Says where a path leads in a trial: to the real file, to its copy in the shadow tree, or nowhere if it was removed.

It calls `posix` because the functions of `os` lead back here.
"""

from __future__ import annotations

import errno
import os
import posix
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_KERNEL = ("/proc/", "/sys/", "/dev/")
_MOST_LINKS = 40
_MOST_FOLDERS = 50_000


def error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


def exists(path: str) -> bool:
    return posix.access(path, os.F_OK, follow_symlinks=False)


def _is_kernels(path: str) -> bool:
    return path.startswith(_KERNEL) and not f"{path}/".startswith("/dev/shm/")


class Tree:
    def __init__(self, folder: str, covered: list[str], temporary: str) -> None:
        self.folder, self.shadow = folder, f"{folder}/shadow"
        self.removed = f"{folder}/removed"  # a file here hides the real path of that name, and all that is in it
        self._free = tuple(f"{each}/" for each in (os.path.dirname(folder), *covered))
        self._private, self._temporary = f"{folder}/tmp", temporary
        self._folders: dict[str, str] = {}

    def is_free(self, path: str) -> bool:
        """Whether a resolved path may really be written."""
        return f"{path}/".startswith(self._free) or _is_kernels(path)

    def unshadowed(self, path: str) -> str:
        return (path[len(self.shadow) :] or "/") if f"{path}/".startswith(f"{self.shadow}/") else path

    def resolve(self, path: Any, follow: bool = True, dir_fd: int | None = None, writing: bool = False) -> str:
        """The absolute path without links, as the trial sees it."""
        name = os.fsdecode(path)
        if not name:
            raise error(errno.ENOENT)
        if name[0] != "/":
            name = f"{posix.getcwd() if dir_fd is None else _path_of(dir_fd)}/{name}"
        if writing or len(self._folders) > _MOST_FOLDERS:  # a write never trusts what was remembered
            self._folders.clear()
        folder, _, last = name.rpartition("/")
        if (start := self._folders.get(folder)) is None:
            start = self._folders[folder] = self._walk("", folder, True)
        return self._walk(start, last, follow) or "/"

    def where(self, path: str) -> str:
        """The file that holds a resolved path's content. For a removed one, a file that is not there."""
        if self.is_free(path):
            return path
        copy = self.shadow + path
        return copy if exists(copy) or self.is_removed(path) else path

    def is_removed(self, path: str) -> bool:
        if not exists(self.removed):
            return False
        try:
            return posix.lstat(self.removed + path).st_mode & 0o170000 != 0o040000
        except OSError as failure:
            return failure.errno == errno.ENOTDIR

    def names(self, folder: str) -> list[str]:
        """In the real folder's order, on which the order of a job's data may depend."""
        if self.is_free(folder):
            return posix.listdir(folder)
        copy = self.shadow + folder
        own = posix.listdir(copy) if self.where(folder) == copy else None
        if own is not None and (self.is_removed(folder) or not exists(folder)):
            return own
        real = posix.listdir(folder)
        if exists(self.removed + folder):
            real = [name for name in real if not self.is_removed(os.path.join(folder, name))]
        return list(dict.fromkeys(real + own)) if own else real

    def is_merged(self, folder: str) -> bool:
        return not self.is_free(folder) and (self.where(folder) != folder or exists(self.removed + folder))

    def _walk(self, at: str, rest: str, follow: bool) -> str:
        parts, links = rest.split("/")[::-1], 0
        while parts:
            part = parts.pop()
            if part in ("", ".", ".."):
                at = at.rpartition("/")[0] if part == ".." else at
                continue
            step = f"{at}/{part}"
            if step == self.shadow:  # a native saver may hand back the path that it was given
                at = ""
            elif at == self._private and not exists(step) and exists(f"{self._temporary}/{part}"):
                at = self._temporary  # a job's data may have been staged in the real TMPDIR
                parts.append(part)
            elif _is_kernels(step) or not (follow or parts) or not (target := _target(self.where(step))):
                at = step
            elif (links := links + 1) > _MOST_LINKS:
                raise error(errno.ELOOP)
            else:
                at = "" if target[0] == "/" else at
                parts += target.split("/")[::-1]
        return at


def _target(path: str) -> str:
    try:
        return posix.readlink(path)
    except OSError:
        return ""


def _path_of(descriptor: int) -> str:
    if sys.platform == "darwin":
        import fcntl

        return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    return posix.readlink(f"/proc/self/fd/{descriptor}")
