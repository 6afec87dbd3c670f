"""Sends `open` and the functions of `os` through the shadow tree. `shutil`, `pathlib` and `glob` are built on them."""

from __future__ import annotations

import builtins
import errno
import io
import os
import posix
import stat
import sys

from .. import configs
from . import changes
from .listing import Listing
from .shadow import Tree, error, exists

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_READERS = "stat lstat access readlink getxattr listxattr statvfs".split()
_CHANGERS = "chmod lchmod chown lchown chflags lchflags utime truncate setxattr removexattr".split()
_MAKERS = "mkdir mkfifo mknod".split()  # given the copy of what is there, they fail as they should
_ON_THE_LINK = {"lstat", "readlink", "lchmod", "lchown", "lchflags", *_MAKERS}
_open = io.open


class _Builtin:
    """Not a function, which would become a method where a class holds it, as one in `pathlib` does."""

    autograph_info__ = None  # tells TensorFlow not to rewrite it

    def __init__(self, original: Any, call: Callable[..., Any], module: str) -> None:
        self.__wrapped__, self._call, self.__module__ = original, call, module
        self.__name__ = self.__qualname__ = original.__name__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._call(*args, **kwargs)
        except OSError as failure:
            if args and isinstance(args[0], (str, bytes, os.PathLike)):
                failure.filename = os.fspath(args[0])
            raise

    def __reduce__(self) -> str:
        return str(self.__name__)


class _Calls:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree

    def on_one_path(self, name: str) -> Callable[..., Any]:
        original, tree, writing = getattr(posix, name), self._tree, name not in _READERS

        def call(path: Any, *args: Any, dir_fd: int | None = None, **kwargs: Any) -> Any:
            if isinstance(path, int) or path in ("", b""):
                return original(path, *args, **kwargs)
            follow = name not in _ON_THE_LINK and kwargs.get("follow_symlinks", True)
            found = tree.resolve(path, follow, dir_fd, writing)
            found = changes.writable(tree, found) if writing else tree.where(found)
            return original(os.fsencode(found) if isinstance(path, bytes) else found, *args, **kwargs)

        return call

    def open(self, path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> int:
        tree, exclusive = self._tree, bool(flags & os.O_EXCL and flags & os.O_CREAT)
        found = tree.resolve(path, not (flags & os.O_NOFOLLOW or exclusive), dir_fd, bool(flags & _WRITING))
        held = tree.where(found)
        if not flags & _WRITING:
            configs.note(found)
        elif not tree.is_free(found):
            if exclusive and exists(held):
                raise error(errno.EEXIST)
            if not (exists(held) and stat.S_ISFIFO(posix.lstat(held).st_mode)):
                held = changes.writable(tree, found, keep=not flags & os.O_TRUNC)
        return posix.open(held, flags, mode)

    def open_file(self, file: Any, *args: Any, **kwargs: Any) -> Any:
        if len(args) < 7 and kwargs.get("opener") is None:  # an opener of the job's own comes here through `os.open`
            kwargs["opener"] = lambda path, flags: self.open(path, flags, 0o666)
        return _open(file, *args, **kwargs)

    def open_code(self, path: str) -> Any:
        return self.open_file(path, "rb")

    def unlink(self, path: Any, *, dir_fd: int | None = None) -> None:
        changes.remove(self._tree, self._entry(path, dir_fd))

    def rmdir(self, path: Any, *, dir_fd: int | None = None) -> None:
        changes.remove(self._tree, self._entry(path, dir_fd), folder=True)

    def rename(self, src: Any, dst: Any, *, src_dir_fd: int | None = None, dst_dir_fd: int | None = None) -> None:
        changes.rename(self._tree, self._entry(src, src_dir_fd), self._entry(dst, dst_dir_fd))

    remove, replace = unlink, rename

    def symlink(self, src: Any, dst: Any, target_is_directory: bool = False, *, dir_fd: int | None = None) -> None:
        posix.symlink(src, changes.writable(self._tree, self._entry(dst, dir_fd)))

    def link(self, src: Any, dst: Any, *, src_dir_fd: Any = None, dst_dir_fd: Any = None, **kwargs: Any) -> None:
        # To the copy: a write through a link to the real file would change it.
        source = self._tree.resolve(src, kwargs.get("follow_symlinks", True), src_dir_fd, writing=True)
        posix.link(changes.writable(self._tree, source), changes.writable(self._tree, self._entry(dst, dst_dir_fd)))

    def listdir(self, path: Any = None) -> list[Any]:
        names = self._tree.names(self._folder(path))
        is_bytes = isinstance(path, (bytes, os.PathLike)) and isinstance(os.fspath(path), bytes)
        return [os.fsencode(name) for name in names] if is_bytes else names

    def scandir(self, path: Any = None) -> Any:
        given, folder = "." if path is None else path, self._folder(path)
        if not self._tree.is_merged(folder) and (isinstance(given, int) or _is_same(given, folder)):
            return posix.scandir(path)
        return Listing(given, folder, self.listdir(path))

    def chdir(self, path: Any) -> None:
        folder = self._folder(path)  # the real one if there is one, for the sake of native readers
        posix.chdir(folder if exists(folder) and not self._tree.is_removed(folder) else self._tree.where(folder))

    def getcwd(self) -> str:
        return self._tree.unshadowed(posix.getcwd())

    def getcwdb(self) -> bytes:
        return os.fsencode(self.getcwd())

    def _entry(self, path: Any, dir_fd: int | None) -> str:
        name = os.fsdecode(path)
        return self._tree.resolve(name.rstrip("/") or name, False, dir_fd, writing=True)

    def _folder(self, path: Any) -> str:
        if isinstance(path, int):
            return self._tree.resolve(".", dir_fd=path)
        return self._tree.resolve("." if path is None else path)


def _is_same(one: Any, other: str) -> bool:
    return exists(one) and os.path.samestat(posix.stat(one), posix.stat(other))


def install(tree: Tree) -> None:
    calls = _Calls(tree)
    ours = {name: calls.on_one_path(name) for name in (*_READERS, *_CHANGERS, *_MAKERS) if hasattr(posix, name)}
    for name in "open unlink remove rmdir rename replace symlink link listdir scandir chdir getcwd getcwdb".split():
        ours[name] = getattr(calls, name)
    swaps = {id(getattr(posix, name)): _Builtin(getattr(posix, name), call, "os") for name, call in ours.items()}
    swaps[id(_open)] = _Builtin(_open, calls.open_file, builtins.__name__)
    swaps[id(io.open_code)] = _Builtin(io.open_code, calls.open_code, "io")
    for able in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks, os.supports_effective_ids):
        able.update([swaps[id(each)] for each in able if id(each) in swaps])
    # Modules that a .pth file has already imported hold the originals under names of their own.
    owners = [module for name, module in sys.modules.items() if name not in ("posix", "_io", __name__)]
    for owner in (*owners, getattr(sys.modules.get("pathlib"), "_NormalAccessor", None)):
        for name, value in list(getattr(owner, "__dict__", {}).items()):
            if id(value) in swaps:
                setattr(owner, name, swaps[id(value)])
