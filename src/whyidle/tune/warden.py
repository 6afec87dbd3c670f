"""The process that starts, watches and kills trials. It outlives a killed `tune` for long enough to clean up.

It reads one JSON value a line: a trial to run, "stop" to end that trial, or null to leave.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import select
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from whyidle.model.errors import InputError
from whyidle.tune import confine, scratch
from whyidle.tune.family import Family, adopt_orphans
from whyidle.tune.headroom import Headroom, kernel_kills

_POLL_S = 0.05
_OUTPUT_BYTES = 8192  # a traceback, under torchrun's own


class _Inbox:
    def __init__(self) -> None:
        self.closed = False
        self._parent, self._pending = os.getppid(), b""
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: setattr(self, "closed", True))

    def next(self, wait_s: float) -> Any:
        """None if nothing came."""
        if b"\n" not in self._pending and select.select([0], [], [], wait_s)[0]:
            more = os.read(0, 1 << 20)
            self._pending += more
            self.closed |= not more
        self.closed |= os.getppid() != self._parent  # a fork of the parent may be holding the pipe open
        if b"\n" not in self._pending:
            return None
        line, _, self._pending = self._pending.partition(b"\n")
        message = json.loads(line)
        self.closed |= message is None
        return message


def _reply(message: dict[str, Any]) -> None:
    with contextlib.suppress(BrokenPipeError), open(1, "w", closefd=False) as pipe:
        print(json.dumps(message), file=pipe)


def _try(trial: confine.Trial, timeout_s: float, inbox: _Inbox) -> dict[str, Any]:
    headroom, kills, family = Headroom(trial.folder), kernel_kills(), Family()
    how, returncode, shortage = "", None, None
    try:
        job = confine.start(trial)
        started = time.monotonic()
        while not how:
            if inbox.next(_POLL_S) or inbox.closed:
                how = "stopped"
            elif (returncode := family.reap(job)) is not None:
                how = "out-of-memory" if returncode and kernel_kills() > kills else "exited"
            elif time.monotonic() - started > timeout_s:
                how = "timeout"
            elif shortage := headroom.shortage(family.peak_bytes):
                how = "out-of-memory"
            family.measure(last=bool(how))
        wall_s = time.monotonic() - started
    finally:
        family.kill()
    output = _tail(trial.output) + (f"\nwhyidle ended the trial: {shortage}\n" if shortage else "")
    ended = {"how": how, "returncode": returncode, "wall_s": wall_s, "output": output}
    return ended | {"peak_memory_bytes": family.peak_bytes}


def _tail(path: Path) -> str:
    with contextlib.suppress(OSError), path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _OUTPUT_BYTES))
        return file.read().decode(errors="replace")
    return ""


def _serve(root: Path, inbox: _Inbox) -> None:
    _reply({"root": str(root), "levels": confine.levels(root)})
    numbers = itertools.count(1)
    while not inbox.closed:
        request = inbox.next(wait_s=0.5)
        if not isinstance(request, dict):  # also a "stop" that came after its trial had ended
            continue
        timeout_s = request.pop("timeout_s")
        trial = confine.Trial(folder=root / str(next(numbers)), **request)
        try:
            trial.folder.mkdir()
            reply = _try(trial, timeout_s, inbox)
        except InputError as error:
            reply = {"error": str(error)}
        except OSError as error:
            reply = {"error": f"Cannot set up a trial in {root}: {error.strerror}. Set TMPDIR to another folder."}
        scratch.remove(trial.folder)  # before the reply, so that it does not slow the next trial
        _reply(reply)


def main() -> None:
    inbox = _Inbox()
    adopt_orphans()
    root = Path(tempfile.mkdtemp(prefix="whyidle-", dir=sys.argv[1])).resolve()
    try:
        _serve(root, inbox)
    finally:
        scratch.remove(root)


if __name__ == "__main__":
    main()
