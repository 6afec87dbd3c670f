"""Sends `tf.io.gfile` through the shadow tree. Keras, TensorBoard and Orbax also do their file work with it."""

from __future__ import annotations

import errno
import os
import sys

from . import changes
from .hooks import around, changing
from .native import Paths, stand_in

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from ..imports import Watcher
    from .shadow import Tree

_NATIVE = "tensorflow.python.lib.io._pywrap_file_io:"
_ERRORS = {errno.ENOENT: "NotFoundError", errno.EEXIST: "AlreadyExistsError"}


def install(tree: Tree, watcher: Watcher) -> None:
    paths = Paths(tree)

    def local(given: Any) -> str:
        name = os.fsdecode(given)
        return stand_in(tree, name) or name.removeprefix("file://")

    def is_remote(given: Any) -> bool:
        return stand_in(tree, os.fsdecode(given)) is not None

    def in_python(action: Callable[..., Any]) -> Callable[..., Any]:
        def call(original: Any, path: Any, *rest: Any) -> Any:
            if os.fsdecode(path).startswith("ram://"):
                return original(path, *rest)
            try:
                return action(original, path, *rest)
            except OSError as failure:
                if is_remote(path):  # only the real one is there, and it stays
                    return None
                kind = _ERRORS.get(failure.errno or 0, "FailedPreconditionError")
                raise getattr(sys.modules["tensorflow"].errors, kind)(None, None, str(failure)) from None

        return call

    def make_folder(_: Any, path: Any) -> None:
        try:
            (os.makedirs if is_remote(path) else os.mkdir)(local(path))
        except FileExistsError:
            return

    def remove_all(_: Any, path: Any) -> None:
        import shutil

        name = local(path)
        (shutil.rmtree if os.path.isdir(name) and not os.path.islink(name) else os.remove)(name)

    def rename(_: Any, source: Any, target: Any, overwrite: bool) -> None:
        if not overwrite and os.path.exists(local(target)):
            raise FileExistsError(errno.EEXIST, "file already exists")
        if is_remote(target):
            changes.make_folders(os.path.dirname(local(target)))
        os.replace(local(source), local(target))

    def children(original: Any, path: Any) -> Any:
        is_ours = not is_remote(path) or os.path.isdir(local(path))
        return os.listdir(local(path)) if is_ours else original(path)

    def matching(original: Any, pattern: Any) -> Any:
        import glob

        name = os.fsdecode(pattern)
        if is_remote(name):
            scheme = name.partition("://")[0]
            ours = [each.replace(f"{tree.folder}/remote/{scheme}", f"{scheme}:/", 1) for each in glob.glob(local(name))]
            return ours or original(pattern)
        real = [each for each in map(os.fsdecode, original(pattern)) if os.path.lexists(local(each))]
        known = {os.path.normpath(local(each)) for each in real}
        return real + sorted(each for each in glob.glob(local(name)) if os.path.normpath(each) not in known)

    def open_for_writing(original: Any, path: Any, mode: bytes) -> Any:
        return original((paths.update if b"a" in mode else paths.write)(path), mode)

    def copy(original: Any, source: Any, target: Any, overwrite: bool) -> Any:
        return original(paths.read(source), paths.update(target), overwrite)

    calls: dict[str, Callable[..., Any]] = {
        "CreateDir": in_python(make_folder),
        "RecursivelyCreateDir": in_python(lambda _, path: os.makedirs(local(path) or ".", exist_ok=True)),
        "DeleteFile": in_python(lambda _, path: os.remove(local(path))),
        "DeleteRecursively": in_python(remove_all),
        "RenameFile": in_python(rename),
        "GetChildren": in_python(children),
        "GetMatchingFiles": in_python(matching),
        "WritableFile": open_for_writing,
        "CopyFile": copy,
        "WriteStringToFile": changing(0, "filename", paths.write),
    }
    for name in ("FileExists", "IsDirectory", "Stat", "ReadFileToString", "BufferedInputStream"):
        calls[name] = changing(0, "filename", paths.read)
    for name, call in calls.items():
        around(watcher, _NATIVE + name, call)
