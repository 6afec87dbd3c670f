"""Turns the paths and URLs that are handed to native code, which `open` never sees, into those of the trial."""

from __future__ import annotations

import os
import posix
import sys

from . import changes
from .shadow import Tree, exists

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable


def stand_in(tree: Tree, name: str) -> str | None:
    """The local file that takes a remote URL's writes. None for anything else."""
    scheme, separator, rest = name.partition("://")
    if not separator or not scheme.isalnum() or scheme in ("file", "ram"):
        return None
    return f"{tree.folder}/remote/{scheme}{os.path.normpath('/' + rest.lstrip('/'))}"


class Paths:
    """Each method takes whatever the job passed, and leaves alone what is no path."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree

    def write(self, given: Any) -> Any:
        return self._turn(given, lambda path: self._writable(path, keep=False))

    def update(self, given: Any) -> Any:
        return self._turn(given, lambda path: self._writable(path, keep=True))

    def prefix(self, given: Any) -> Any:
        """For a saver that makes files or folders whose names begin with this."""
        return self._turn(given, self._beside)

    def read(self, given: Any, marker: str = "") -> Any:
        """`marker` is what follows a prefix or folder in the name of a file that a complete save has."""

        def find(path: str) -> str:
            marked = os.path.normpath(path + marker)
            return path if self.tree.where(marked) == marked else self.tree.shadow + path

        return self._turn(given, find, marker)

    def cache(self, given: Any) -> Any:
        """A complete cache is only ever read."""
        is_complete = isinstance(given, (str, os.PathLike)) and os.path.exists(f"{os.fspath(given)}.index")
        return self.read(given, ".index") if is_complete else self.prefix(given)

    def _writable(self, path: str, keep: bool) -> str:
        try:
            return changes.writable(self.tree, path, keep)
        except OSError:  # the saver will fail in its own words
            return self.tree.shadow + path

    def _beside(self, path: str) -> str:
        if self.tree.is_free(path):
            return path
        changes.make_folders(self.tree.shadow + os.path.dirname(path))
        return self.tree.shadow + path

    def _turn(self, given: Any, find: Callable[[str], str], marker: str | None = None) -> Any:
        """With no marker, it is for writing."""
        if isinstance(given, (list, tuple)):
            return [self._turn(each, find, marker) for each in given]
        value = given
        if getattr(getattr(given, "dtype", None), "name", None) == "string":
            if not hasattr(given, "numpy") or hasattr(given, "handle"):
                return given if marker is not None else self._in_graph(given)
            value = given.numpy()
        if not isinstance(value, (str, bytes, os.PathLike)) or not (name := os.fsdecode(value)):
            return given
        end = "/" if name.endswith("/") else ""
        if name.startswith("ram://"):
            return given
        if found := stand_in(self.tree, name):
            if marker is None:
                changes.make_folders(os.path.dirname(found + end))
            elif not exists(found + end + marker):
                return given
        else:
            name = name.removeprefix("file://")
            found = find(self.tree.resolve(name, writing=marker is None) + end).removesuffix(end)
            if found == os.path.normpath(os.path.join(posix.getcwd(), name)):
                return given
        return os.fsencode(found + end) if isinstance(value, bytes) else found + end

    def _in_graph(self, tensor: Any) -> Any:
        """For a name that a TensorFlow graph computes."""
        import re

        replace = sys.modules["tensorflow"].strings.regex_replace
        tensor = replace(tensor, r"^(\w+)://", rf"{self.tree.folder}/remote/\1/")
        if self.tree.is_free(os.getcwd()):
            return tensor
        tensor = replace(tensor, "^([^/])", rf"{os.getcwd()}/\1")
        return replace(tensor, f"^({re.escape(self.tree.shadow)})?/", f"{self.tree.shadow}/")
