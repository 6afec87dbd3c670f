"""Starts a trial's command under the strongest protection that the machine has."""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import shutil
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from whyidle import probe
from whyidle.model.errors import InputError
from whyidle.tune import linux, overlays, scratch

LEVEL_VARIABLE = "WHYIDLE_TUNE_PROTECTION"  # for tests: the strongest level to use
_LEVELS = ("overlay", "landlock", "python")
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh")
_FILE_COMMANDS = ("rm", "rmdir", "mkdir", "touch", "cp", "mv", "ln", "tee")
# Its first statement keeps the user's modules from hiding the standard library's. Without the shield, it fails.
_STAND_IN = (
    "import sys; sys.path[:] = filter(None, sys.path); "
    "from _whyidle_probe.shield import commands, tree; commands.main(tree)"
)


class Trial(NamedTuple):
    folder: Path
    level: str
    command: list[str]
    environment: dict[str, str]
    cwd: str
    replaced: dict[str, str]  # bytes as Latin-1

    @property
    def shadow(self) -> Path:
        return self.folder / "shadow"

    @property
    def output(self) -> Path:
        return self.folder / "output"


def levels(root: Path) -> list[str]:
    """Those that work here, strongest first."""
    allowed = _LEVELS[_LEVELS.index(os.environ.get(LEVEL_VARIABLE) or "overlay") :]
    works = {"overlay": False, "landlock": linux.landlock_version() > 0, "python": True}
    if "overlay" in allowed and sys.platform == "linux":
        child, error = _fork(lambda: overlays.check(root / "check"))
        works["overlay"] = os.waitpid(child, 0)[1] == 0 and not error
    return [level for level in allowed if works[level]]


def start(trial: Trial) -> int:
    scratch.mirror(trial.shadow, Path("/"))
    for path, content in trial.replaced.items():
        scratch.place(trial.shadow, Path(path), content.encode("latin-1"))
    child, error = _fork(lambda: _become(trial))
    if error:
        raise InputError(f"Cannot start {trial.command[0]}: {error}. Check that it runs on its own.")
    return child


def _fork(action: Callable[[], None]) -> tuple[int, str]:
    """Returns when the child has ended or become another program, with what went wrong before that."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            action()
        except BaseException as error:
            os.write(writing, (getattr(error, "strerror", None) or repr(error)).encode())
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        return child, pipe.read()


def _become(trial: Trial) -> None:
    os.setsid()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(os.open(trial.output, os.O_WRONLY | os.O_CREAT | os.O_APPEND), 1)
    os.dup2(1, 2)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # if the kernel must kill, then the trial
    root = trial.folder.parent
    covered = overlays.cover(trial.shadow, root, _wanted(trial)) if trial.level == "overlay" else []
    os.chdir(trial.cwd)  # after mounting, or relative paths would reach the real folder
    environment, command = _environment(trial, covered), _command(trial, covered)
    if trial.level != "python" and linux.landlock_version():
        linux.write_only_in([root, *covered])
    if sys.platform == "linux":
        linux.prctl(linux.SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    os.execvpe(command[0], command, environment)


def _wanted(trial: Trial) -> list[Path]:
    """The folders that the job is most likely to write in."""
    named = [word.rpartition("=")[2] for word in trial.command[1:]]
    usual = [trial.environment.get(name, "") for name in ("HOME", "TMPDIR")]
    paths = {Path(os.path.realpath(os.path.join(trial.cwd, each))) for each in (".", *trial.replaced, *named, *usual)}
    return [next(each for each in (path, *path.parents) if os.path.isdir(each)) for path in paths]


def _environment(trial: Trial, covered: list[Path]) -> dict[str, str]:
    root = trial.folder.parent
    environment = trial.environment | {
        "TORCHINDUCTOR_CACHE_DIR": str(root / "inductor"),
        "TRITON_CACHE_DIR": str(root / "triton"),
    }
    temporary = os.path.realpath(environment.get("TMPDIR") or "/tmp")
    if not _is_covered(temporary, covered):
        (trial.folder / "tmp").mkdir()
        environment["TMPDIR"] = str(trial.folder / "tmp")
    if not _is_covered(trial.cwd, covered):
        environment["PATH"] = _with_stand_ins(trial.folder / "bin", environment.get("PATH", os.defpath))
    if trial.level == "python":
        environment["SHELLOPTS"] = "noclobber"  # nothing else would stop bash's `> train.log`
    settings = {
        "folder": str(trial.folder),
        "covered": list(map(str, covered)),
        "replaced": list(trial.replaced),
        "temporary": temporary,
    }
    return environment | {probe.SHIELD_VARIABLE: json.dumps(settings)}


def _with_stand_ins(folder: Path, search_path: str) -> str:
    folder.mkdir()
    for name in _FILE_COMMANDS:
        if real := shutil.which(name, path=search_path):
            (folder / name).write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-c", _STAND_IN, real])} "$@"\n')
            (folder / name).chmod(0o755)
    return f"{folder}{os.pathsep}{search_path}"


def _command(trial: Trial, covered: list[Path]) -> list[str]:
    """A shell reads the real file where there is no overlay, so a replaced script is handed to it as text."""
    first, *rest = trial.command
    program = shutil.which(first, path=trial.environment.get("PATH")) or first
    text = trial.replaced.get(os.path.realpath(program), "")
    words = [*shlex.split(text[2:].partition("\n")[0]), program, *rest] if text.startswith("#!") else trial.command
    shell = next((index for index, word in enumerate(words) if os.path.basename(word) in _SHELLS), len(words))
    for index, word in enumerate(words):
        if index > shell and (path := os.path.realpath(word)) in trial.replaced and not _is_covered(path, covered):
            return [*words[:index], "-c", os.fsdecode(trial.replaced[path].encode("latin-1")), *words[index:]]
        if index > shell and not word.startswith("-"):
            break
    return trial.command


def _is_covered(path: str, covered: list[Path]) -> bool:
    return any(Path(path).is_relative_to(folder) for folder in covered)
