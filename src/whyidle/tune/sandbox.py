"""Runs trials of a job, with some of its files replaced, so that they leave nothing behind."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import select
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple

from whyidle.model.errors import InputError
from whyidle.tune import scratch

_POLL_S = 0.05
# How an overlay refuses what the real folder allows: copying a file of another user or group, and some renames.
_OVERLAY_REFUSALS = (os.strerror(errno.EOVERFLOW), os.strerror(errno.EXDEV))


class Ended(NamedTuple):
    how: Literal["exited", "stopped", "timeout", "out-of-memory"]  # the last also for a full scratch disk
    returncode: int | None  # negative for a signal; None if we ended it
    peak_memory_bytes: int
    wall_s: float
    output: str  # the end of stdout and stderr


class Sandbox:
    """A context manager. Its warden, a process of its own, cleans up even if this one is killed."""

    protection: Literal["overlay", "landlock", "python"]

    def __enter__(self) -> Sandbox:
        self._warden = subprocess.Popen(
            [sys.executable, "-m", "whyidle.tune.warden", tempfile.gettempdir()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            cwd="/",  # `-m` would import the user's modules from here
            env=os.environ | {"PYTHONPATH": os.pathsep.join(os.path.abspath(each) for each in sys.path if each)},
            start_new_session=True,
        )
        try:
            hello = self._receive()
        except BaseException:
            self.__exit__()
            raise
        self._root, self.protection, self._fallback = Path(hello["root"]), hello["levels"][0], hello["levels"][1:]
        self._folders: list[Path] = []
        return self

    def __exit__(self, *error: object) -> None:
        with self._warden:  # closes its input, and waits
            self._send(None)
        if self._warden.returncode and hasattr(self, "_root"):
            scratch.remove(self._root)

    def new_folder(self) -> Path:
        """A folder that trials really write to. It lasts as long as the sandbox."""
        self._folders.append(Path(tempfile.mkdtemp(prefix="run-", dir=self._root)))
        return self._folders[-1]

    def run(
        self,
        command: list[str],
        environment: dict[str, str],
        replaced: dict[Path, bytes],
        timeout_s: float,
        done: Callable[[], bool],
    ) -> Ended:
        """Runs the command in the current folder until it exits, `done()` is true, or a limit is reached."""
        unused = [folder for folder in self._folders if folder.is_dir() and not any(folder.iterdir())]
        request = {
            "command": command,
            "environment": environment,
            "cwd": os.getcwd(),
            "replaced": {os.path.realpath(path): content.decode("latin-1") for path, content in replaced.items()},
            "timeout_s": timeout_s,
        }
        ended = self._run(request, done)
        if self.protection == "overlay" and ended.returncode and any(s in ended.output for s in _OVERLAY_REFUSALS):
            if self._fallback[0] != "landlock":  # never give up the kernel's protection unasked
                return ended
            self.protection = "landlock"
            for folder in unused:
                scratch.remove(folder)
                folder.mkdir()
            return self._run(request, done)
        return ended

    def _run(self, request: dict[str, Any], done: Callable[[], bool]) -> Ended:
        assert self._warden.stdout
        self._send(request | {"level": self.protection})
        finished = False
        try:
            while not (finished := bool(select.select([self._warden.stdout], [], [], _POLL_S)[0])) and not done():
                pass
        finally:  # also on Ctrl-C, or a fault in `done`
            if not finished:
                self._send("stop")
            reply = self._receive()
        return Ended(**reply)

    def _send(self, message: object) -> None:
        assert self._warden.stdin
        line = memoryview(json.dumps(message).encode() + b"\n")
        with contextlib.suppress(BrokenPipeError):  # `_receive` reports it
            while line:
                line = line[self._warden.stdin.write(line) :]

    def _receive(self) -> dict[str, Any]:
        assert self._warden.stdout
        line = b""
        while not line.endswith(b"\n"):
            if not (more := self._warden.stdout.read(1 << 16)):
                raise InputError("The process that guards the trials has ended, perhaps killed. Run tune again.")
            line += more
        reply: dict[str, Any] = json.loads(line)
        if "error" in reply:
            raise InputError(reply["error"])
        return reply
