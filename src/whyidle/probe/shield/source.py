"""Has Python run the trial's versions of the main script and of modules, under their real names."""

from __future__ import annotations

import importlib.machinery
import os
import posix
import sys

from . import changes
from .shadow import Tree

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any

_Loader = importlib.machinery.SourceFileLoader


def install(tree: Tree, replaced: set[str]) -> None:
    # Shared by all trials. Where packages were installed without bytecode, each would compile the framework anew.
    bytecode = f"{os.path.dirname(tree.folder)}/bytecode"
    get_code, get_data, set_data = _Loader.get_code, _Loader.get_data, _Loader.set_data

    def code(loader: Any, name: str) -> Any:
        path = loader.get_filename(name)
        if tree.resolve(path) in replaced:
            return loader.source_to_code(loader.get_data(path), path)
        return get_code(loader, name)

    def read(loader: Any, path: str) -> bytes:
        found = tree.resolve(path)
        if found.endswith(".pyc") and posix.access(bytecode + found, os.R_OK):
            return get_data(loader, bytecode + found)
        return get_data(loader, tree.where(found))

    def write(loader: Any, path: str, data: bytes, **options: Any) -> None:
        kept = bytecode + tree.resolve(path)
        try:
            changes.make_folders(os.path.dirname(kept))
        except OSError:
            return
        set_data(loader, kept, data, **options)

    for name, method in (("get_code", code), ("get_data", read), ("set_data", write)):
        setattr(_Loader, name, method)
    seen = type(sys)("posix")  # the import system's own view, so that it finds modules that the trial wrote
    vars(seen).update(vars(posix), stat=os.stat, listdir=os.listdir, getcwd=os.getcwd)
    vars(sys.modules["_frozen_importlib_external"])["_os"] = seen

    script = getattr(sys, "argv", [""])[0]
    if script and script not in ("-c", "-m", "-") and os.path.isfile(script):
        found = tree.resolve(script)
        if tree.where(found) != found:
            sys.path_hooks.insert(0, _Main(found).claim)


class _Main:
    """Python opens its script in C, but first asks the path hooks whether it is an archive with a `__main__`."""

    def __init__(self, resolved: str) -> None:
        self._resolved = self._path = resolved

    def claim(self, path: str) -> Any:
        if os.path.abspath(path) != os.path.abspath(sys.argv[0]):
            raise ImportError
        sys.path_hooks.remove(self.claim)
        self._path = path
        return self

    def find_spec(self, name: str, target: object = None) -> importlib.machinery.ModuleSpec | None:
        loader: Any = self
        return importlib.machinery.ModuleSpec(name, loader, origin=self._path) if name == "__main__" else None

    def get_code(self, name: str) -> CodeType:
        return compile("__loader__.run(globals())", __file__, "exec")

    def run(self, names: dict[str, Any]) -> None:
        """Undoes the signs of an archive: with a `__spec__`, spawned workers would not load the script."""
        del sys.path_importer_cache[self._path]
        sys.path[:1] = [] if getattr(sys.flags, "safe_path", False) else [os.path.dirname(self._resolved)]
        loader = _Loader("__main__", self._path)
        names.update(__spec__=None, __package__=None, __cached__=None, __file__=self._path, __loader__=loader)
        exec(loader.source_to_code(loader.get_data(self._path), self._path), names)
