"""What `os.scandir` gives for a folder that a trial has changed."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Entry:
    def __init__(self, name: Any, path: Any, resolved: str) -> None:
        self.name, self.path, self._resolved = name, path, resolved

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self._resolved, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return os.lstat(self._resolved).st_ino

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return (follow_symlinks or not self.is_symlink()) and os.path.isdir(self._resolved)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return (follow_symlinks or not self.is_symlink()) and os.path.isfile(self._resolved)

    def is_symlink(self) -> bool:
        return os.path.islink(self._resolved)

    def is_junction(self) -> bool:
        return False


class Listing:
    def __init__(self, given: Any, folder: str, names: list[Any]) -> None:
        prefix = "" if isinstance(given, int) else given
        self._entries = (
            Entry(name, os.path.join(prefix, name), os.path.join(folder, os.fsdecode(name))) for name in names
        )

    def __iter__(self) -> Listing:
        return self

    def __next__(self) -> Entry:
        return next(self._entries)

    def __enter__(self) -> Listing:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries.close()
