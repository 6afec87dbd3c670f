"""Stands in for `rm`, `mkdir` and the like in a trial's shell commands, where no overlay covers the job's folder."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Callable

from .shadow import Tree


def main(tree: Tree) -> None:
    """The arguments are the real program and its own."""
    program, *words = sys.argv[1:]
    name, paths = os.path.basename(program), [word for word in words if not word.startswith("-")]
    flags = "".join(word[2:3] if word.startswith("--") else word[1:] for word in words if word.startswith("-"))
    named = [*paths, *(word.partition("=")[2] for word in words if "=" in word)]
    if all(tree.is_free(tree.resolve(path or ".", follow)) for path in named for follow in (False, True)):
        os.execv(program, [program, *words])
    try:
        if name == "tee":
            _tee(paths, os.O_APPEND if "a" in flags else os.O_TRUNC)
        elif name in _TO_TARGET:
            *sources, target = paths
            for source in sources:
                inside = os.path.isdir(target) and not set(flags) & set("nT")
                new = os.path.join(target, os.path.basename(source.rstrip("/"))) if inside else target
                _TO_TARGET[name](source, new)
        else:
            for path in paths:
                _ON_EACH[name](path, flags)
    except OSError as failure:
        sys.exit(f"{name}: {failure}")


def _remove(path: str, flags: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path) and "r" in flags.lower():
        shutil.rmtree(path)
    elif os.path.lexists(path) or "f" not in flags:
        os.remove(path)


def _copy(source: str, target: str) -> None:
    if os.path.isdir(source):
        shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
    else:
        shutil.copy(source, target)


def _link(source: str, target: str) -> None:
    _remove(target, "f")
    os.symlink(source, target)


def _tee(paths: list[str], flag: int) -> None:
    outputs = [1, *(os.open(path, os.O_WRONLY | os.O_CREAT | flag, 0o666) for path in paths)]
    while chunk := os.read(0, 1 << 16):
        for output in outputs:
            os.write(output, chunk)


_ON_EACH: dict[str, Callable[[str, str], object]] = {
    "rm": _remove,
    "rmdir": lambda path, flags: os.rmdir(path),
    "mkdir": lambda path, flags: os.makedirs(path, exist_ok="p" in flags),
    "touch": lambda path, flags: open(path, "a").close(),
}
_TO_TARGET: dict[str, Callable[[str, str], object]] = {"cp": _copy, "mv": shutil.move, "ln": _link}
