"""Runs inside the user's job: standard library only, Python 3.9 and later, relative imports.

Every Python that the job starts loads this file, so it does next to nothing until a framework is imported.
"""

from __future__ import annotations

import os

from . import imports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .recorder import Recorder

FOLDER_VARIABLE = "WHYIDLE_RUN_FOLDER"
OPTIONS_VARIABLE = "WHYIDLE_RUN_OPTIONS"
SHIELD_VARIABLE = "WHYIDLE_TRIAL"
HELLO_FILE = "hello"
FRAMEWORKS = ("torch", "tensorflow", "keras", "tf_keras", "jax")

_recorder: Recorder | None = None
_watcher = imports.Watcher()


def arm() -> None:
    with open(os.path.join(os.environ[FOLDER_VARIABLE], HELLO_FILE), "a"):
        pass
    for framework in FRAMEWORKS:
        _watcher.after(framework, lambda module: current_recorder())


def current_recorder() -> Recorder:
    """The recorder of this process under `whyidle run`."""
    global _recorder
    if _recorder is None:
        from .recorder import Options, Recorder

        _recorder = Recorder(_FOLDER, Options.parse(_OPTIONS), _watcher, _watcher.created_ns)
        _recorder.install()
    return _recorder


# Read now: the job may clear its environment before it imports a framework.
_FOLDER, _OPTIONS = os.environ.get(FOLDER_VARIABLE, ""), os.environ.get(OPTIONS_VARIABLE, "{}")
