"""Makes each kind of change in the shadow tree in place of the real one. Every path here is resolved."""

from __future__ import annotations

import _thread
import errno
import os
import posix
import stat
from _io import FileIO

from .shadow import Tree, error, exists

_CHUNK_BYTES = 1 << 20


def writable(tree: Tree, path: str, keep: bool = True) -> str:
    """The file to change for this path. If there is a real one it is copied first, empty unless `keep`."""
    copy = path if tree.is_free(path) else tree.shadow + path
    if copy == path or exists(copy):
        return copy
    parent = os.path.dirname(path)
    if not _is_folder(tree, parent):
        raise error(errno.ENOTDIR)
    make_folders(tree.shadow + parent)
    if tree.is_removed(path) or not exists(path):
        return copy
    real = posix.lstat(path)
    try:
        if stat.S_ISDIR(real.st_mode):
            posix.mkdir(copy)
        elif stat.S_ISLNK(real.st_mode):
            posix.symlink(posix.readlink(path), copy)
        else:
            _copy(tree, path if keep and stat.S_ISREG(real.st_mode) else os.devnull, copy, real)
    except FileExistsError:  # another rank was first
        pass
    return copy


def make_folders(folder: str) -> None:
    if not exists(folder):
        make_folders(os.path.dirname(folder))
        try:
            posix.mkdir(folder)
        except FileExistsError:
            return


def remove(tree: Tree, path: str, folder: bool = False) -> None:
    really = posix.rmdir if folder else posix.unlink
    if tree.is_free(path):
        really(path)
        return
    if _is_folder(tree, path) != folder:
        raise error(errno.ENOTDIR if folder else errno.EISDIR)
    if folder and tree.names(path):
        raise error(errno.ENOTEMPTY)
    _hide(tree, path)
    if exists(tree.shadow + path):
        really(tree.shadow + path)


def rename(tree: Tree, source: str, target: str) -> None:
    folder = _is_folder(tree, source)
    if source == target:
        return
    if folder and not tree.is_free(target) and exists(tree.where(target)):
        remove(tree, target, folder=True)
    old, new = _writable_with_content(tree, source), writable(tree, target, keep=False)
    try:
        posix.rename(old, new)
    except OSError as failure:
        if failure.errno != errno.EXDEV:
            raise
        _move_by_copying(source, target, folder)  # two overlays count as two disks, even over the same one
    _hide(tree, source)


def _writable_with_content(tree: Tree, path: str) -> str:
    if not tree.is_free(path) and _is_folder(tree, path):
        for name in tree.names(path):
            _writable_with_content(tree, os.path.join(path, name))
    return writable(tree, path)


def _move_by_copying(source: str, target: str, folder: bool) -> None:
    import shutil

    if folder:
        shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
        shutil.rmtree(source)
        return
    if os.path.lexists(target):
        os.unlink(target)
    shutil.copy2(source, target, follow_symlinks=False)
    os.unlink(source)


def _hide(tree: Tree, path: str) -> None:
    if tree.is_free(path) or tree.is_removed(path) or not exists(path):
        return
    marker = tree.removed + path
    if exists(marker):  # holds the markers of its content
        import shutil

        shutil.rmtree(marker, ignore_errors=True)
    make_folders(os.path.dirname(marker))
    FileIO(marker, "w").close()


def _is_folder(tree: Tree, path: str) -> bool:
    return stat.S_ISDIR(posix.lstat(tree.where(path)).st_mode)


def _copy(tree: Tree, source: str, copy: str, real: os.stat_result) -> None:
    partial = f"{tree.folder}/copy-{os.getpid()}-{_thread.get_ident()}"  # no other rank may see half of it
    try:
        with FileIO(partial, "w") as writer, FileIO(source) as reader:
            while chunk := reader.read(_CHUNK_BYTES):
                writer.write(chunk)
        posix.chmod(partial, stat.S_IMODE(real.st_mode))
        posix.utime(partial, ns=(real.st_atime_ns, real.st_mtime_ns))
        if exists(copy):
            raise error(errno.EEXIST)
        posix.rename(partial, copy)
    finally:
        if exists(partial):
            posix.unlink(partial)
