"""Lists the savers and loaders that open files in native code, and where each takes its path."""

from __future__ import annotations

import os
import sys

from .hooks import around, changing
from .native import Paths

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from ..imports import Watcher
    from .shadow import Tree

_TF = "tensorflow.python."
_ORBAX = "orbax.checkpoint._src.checkpointers."
# Place, the argument's position and name, and a method of `Paths`; or for a loader, its marker.
_SAVERS = (
    ("torch.serialization:_open_zipfile_writer_file.__init__", 1, "name", "write"),
    ("torch.jit._script:ScriptModule.save", 1, "f", "write"),
    ("torch.jit._script:RecursiveScriptModule.save", 1, "f", "write"),
    ("torch.jit._serialization:save", 1, "f", "write"),
    ("torch.autograd.profiler:profile.export_chrome_trace", 1, "path", "write"),
    ("safetensors:serialize_file", 1, "filename", "write"),
    ("pyarrow.parquet.core:ParquetWriter.__init__", 1, "where", "write"),
    ("cv2:imwrite", 0, "filename", "write"),
    (_TF + "training.saver:Saver.save", 2, "save_path", "prefix"),
    (_TF + "saved_model.save:save_and_return_nodes", 1, "export_dir", "prefix"),
    (_TF + "lib.io.tf_record:TFRecordWriter.__init__", 1, "path", "write"),
    (_TF + "ops.gen_io_ops:write_file", 0, "filename", "prefix"),
    (_TF + "ops.summary_ops_v2:create_file_writer_v2", 0, "logdir", "prefix"),
    (_TF + "ops.summary_ops_v2:create_file_writer", 0, "logdir", "prefix"),
    (_TF + "summary.writer.event_file_writer:EventFileWriter.__init__", 1, "logdir", "prefix"),
    (_TF + "profiler.profiler_v2:start", 0, "logdir", "prefix"),
    (_TF + "data.ops.cache_op:CacheDataset.__init__", 2, "filename", "cache"),
    (_TF + "data.ops.save_op:_save", 1, "path", "prefix"),
    (_TF + "data.ops.snapshot_op:_snapshot", 1, "path", "prefix"),
    ("jax._src.profiler:start_trace", 0, "log_dir", "prefix"),
    (_ORBAX + "checkpointer:Checkpointer.save", 1, "directory", "prefix"),
    (_ORBAX + "async_checkpointer:AsyncCheckpointer.save", 1, "directory", "prefix"),
)
_LOADERS = (
    ("torch.jit._serialization:load", 0, "f", ""),
    ("torch.serialization:load", 0, "f", ""),  # it maps the file by name
    ("safetensors:safe_open", 0, "filename", ""),
    (_TF + "checkpoint.checkpoint:TrackableSaver.restore", 1, "save_path", ".index"),
    (_TF + "training.py_checkpoint_reader:NewCheckpointReader", 0, "filepattern", ".index"),
    (_TF + "training.saver:Saver.restore", 2, "save_path", ".index"),
    (_TF + "saved_model.load:load_partial", 0, "export_dir", "/saved_model.pb"),
    (_TF + "ops.io_ops:read_file", 0, "filename", ""),
    (_TF + "data.ops.readers:_create_or_validate_filenames_dataset", 0, "filenames", ""),
    (_TF + "data.ops.load_op:_load", 0, "path", "/dataset_spec.pb"),
    (_ORBAX + "checkpointer:Checkpointer.restore", 1, "directory", "/_CHECKPOINT_METADATA"),
)


def install(tree: Tree, watcher: Watcher) -> None:
    paths = Paths(tree)

    def reading(marker: str) -> Callable[[Any], Any]:
        return lambda given: paths.read(given, marker)

    for place, position, keyword, method in _SAVERS:
        around(watcher, place, changing(position, keyword, getattr(paths, method)))
    for place, position, keyword, marker in _LOADERS:
        around(watcher, place, changing(position, keyword, reading(marker)))

    def checkpoint(save: Any, saver: Any, file_prefix: Any, *args: Any, **kwargs: Any) -> Any:
        ours = paths.prefix(file_prefix)
        saved = save(saver, ours, *args, **kwargs)
        if ours is file_prefix or not hasattr(saved, "numpy"):
            return saved
        # Under the job's name for it, or a CheckpointManager would count it twice, and delete it as the older one.
        theirs = file_prefix.numpy() if hasattr(file_prefix, "numpy") else os.fsencode(file_prefix)
        return sys.modules["tensorflow"].constant(saved.numpy().replace(os.fsencode(ours), theirs, 1))

    def hdf5(start: Any, file: Any, name: Any, mode: Any = "r", *args: Any, **kwargs: Any) -> Any:
        turn = paths.read if mode in ("r", None) else paths.write if mode == "w" else paths.update
        return start(file, turn(name), mode, *args, **kwargs)

    def database(given: Any) -> Any:
        name = os.fsdecode(given)
        scheme = "file:" if name.startswith("file:") else ""
        path, mark, query = name[len(scheme) :].partition("?") if scheme else (name, "", "")
        if path in ("", ":memory:") or "mode=memory" in query:
            return given
        if scheme:
            from urllib.parse import unquote

            path = unquote(path)
        if "mode=ro" in query:
            return f"{scheme}{paths.read(path)}{mark}{query}"
        for journal in ("-wal", "-journal"):
            paths.update(path + journal)
        return given if (found := paths.update(path)) is path else f"{scheme}{found}{mark}{query}"

    around(watcher, _TF + "checkpoint.checkpoint:TrackableSaver.save", checkpoint)
    around(watcher, "h5py._hl.files:File.__init__", hdf5)
    around(watcher, "sqlite3.dbapi2:connect", changing(0, "database", database))
