"""Decides when the framework's own profiler runs, and keeps what is needed to line its trace up with our clock."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from time import perf_counter_ns
from typing import IO, TYPE_CHECKING, Any, Protocol

from .clock import MODEL, OWN

if TYPE_CHECKING:
    from .recorder import Recorder

CLOCK_MARKER = "whyidle::clock"
_WARM_UP_STEPS, _WARM_UP_NS = 20, 10**9  # whichever comes first
_STEPS, _LENGTH_NS = 20, 10**9
# Without a GPU the window only names slow stages and ops, and saving a trace can take longer than recording it.
_CPU_STEPS, _CPU_LENGTH_NS = 10, 150_000_000
_FEWEST_STEPS = 3
_LONG_NS = 5 * 10**9  # slow steps need no minimum count
_LONGEST_STEP_NS = 60 * 10**9  # a trace of a longer step could exhaust memory
_SHARED_START, _SHARED_STEPS = 10, 6  # ranks must profile the same steps, so they cannot go by time
_MOST_WINDOWS = 3  # a job whose steps turn out to have been set-up gets another
_MOST_FOLDERS = 80  # in one run: every rank of the largest host has one, every job of a sweep does not
_MOST_BYTES = 2 * 2**30
_STALL_STEPS = 5  # a step this many times overdue is something else, such as validation, and may last for hours
_NOISE = re.compile(
    rb"profiler_(start|stop|session)|session_manager|save_profile|cupti_(tracer|collector)|ActivityProfiler"
    rb"|DeviceProperties\.cpp|STAGE:|^USDT:|All log messages before absl|tensorflow\.python\.profiler\.trace",
)


class UnavailableError(Exception):
    """There will be no trace, for a reason that the user can read."""


class Profiler(Protocol):
    def start(self, folder: str) -> bool:
        """False if someone else's profiler is running."""

    def mark(self, name: str) -> Any:
        """A context manager that leaves a span in the trace."""

    def stop(self, folder: str) -> None: ...


class Window:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._profiler: Profiler | None = None
        self._opened = 0
        self._record: dict[str, Any] = {}
        self.wanted = recorder.options.window
        if any(name.startswith(("NSYS_", "NV_NSIGHT_", "ROCPROF")) for name in os.environ):
            self.give_way()

    @property
    def is_open(self) -> bool:
        return self._profiler is not None

    def begin_training(self) -> None:
        self.close()
        if self._record:  # it showed set-up, and no report reads it
            shutil.rmtree(self._folder(), ignore_errors=True)
        self.wanted = self._recorder.options.window and self._opened < _MOST_WINDOWS

    def give_way(self, *_: Any) -> None:
        """The job has a profiler of its own. Two at once can crash it."""
        if self._recorder.clock.state != OWN or not self._recorder.owns_thread():
            self.close()
            self.wanted, self._opened = False, _MOST_WINDOWS
            self._recorder.facts["own_profiler"] = True

    def on_step(self, training_ns: int) -> None:
        clock, limit = self._recorder.clock, self._recorder.options.steps
        shared = self._recorder.is_distributed()
        if self.is_open:
            ends = self._record["step_ends_ns"]
            ends.append(clock.last[2])
            steps, elapsed = len(ends) - 1, ends[-1] - ends[0]
            on_gpu = self._recorder.facts.get("job", {}).get("uses_gpu")
            limits = (_STEPS, _LENGTH_NS) if on_gpu else (_CPU_STEPS, _CPU_LENGTH_NS)
            if steps >= _SHARED_STEPS if shared else _enough(steps, elapsed, *limits):
                self.close()
            return
        start = min(_SHARED_START if shared else _WARM_UP_STEPS, max(limit // 3, 1) if limit else _WARM_UP_STEPS)
        seconds = self._recorder.options.seconds
        warm_up_ns = min(_WARM_UP_NS, int(seconds * 1e9 / 3)) if seconds else _WARM_UP_NS
        if clock.steps >= start if shared else _enough(clock.steps, training_ns, start, warm_up_ns):
            self.wanted = False
            if clock.steps == 1 or clock.last[1] < _LONGEST_STEP_NS:
                self._open()

    def close_if_stalled(self) -> None:
        """A profiler keeps its events in memory, so it must not wait for a step that is far off."""
        clock = self._recorder.clock
        if self.is_open and clock.state <= MODEL and self._recorder.owns_thread():
            waited_ns = perf_counter_ns() - self._record["step_ends_ns"][-1]
            if waited_ns > max(_LONG_NS, min(_STALL_STEPS * clock.last[1], 2 * _LONGEST_STEP_NS)):
                self.close()

    def _open(self) -> None:
        recorder = self._recorder
        profiler = recorder.profiler()
        if profiler is None or recorder.journal.broken:
            return
        self._opened += 1
        self._record = {"folder": f"window-{recorder.journal.name}-{self._opened}", "first_step": recorder.clock.steps}
        with self._own_time():
            if recorder.journal.count("window") >= _MOST_FOLDERS:
                raise UnavailableError(f"A run folder keeps the traces of {_MOST_FOLDERS} processes only.")
            os.mkdir(self._folder(), 0o700)
            if not profiler.start(self._folder()):
                recorder.facts["own_profiler"] = True
                return
            self._profiler = profiler
            for _ in range(2):  # the first marker pays for the profiler's lazy set-up
                with profiler.mark(CLOCK_MARKER):
                    self._record["clock_ns"] = perf_counter_ns()
        self._record["step_ends_ns"] = [perf_counter_ns()]
        recorder.clock.changes, recorder.sampler.timed = [], []
        recorder.sampler.hurry()

    def close(self) -> None:
        profiler, self._profiler = self._profiler, None
        if profiler is None:
            return
        clock, sampler = self._recorder.clock, self._recorder.sampler
        self._record.update(changes=clock.changes or [], samples=sampler.timed or [])
        clock.changes = sampler.timed = None
        with self._own_time():
            profiler.stop(self._folder())
            if _make_private(self._folder()) > _MOST_BYTES:
                shutil.rmtree(self._folder())
                raise UnavailableError(f"Its trace was over {_MOST_BYTES >> 30} GiB, and was deleted.")
            self._recorder.journal.add("window", **self._record)
        self._record = {"folder": self._record["folder"]}

    def _folder(self) -> str:
        return os.path.join(self._recorder.journal.folder, self._record["folder"])

    @contextlib.contextmanager
    def _own_time(self) -> Iterator[None]:
        clock = self._recorder.clock
        previous = clock.enter(OWN)
        try:
            with _without_profiler_noise():
                yield
        except Exception as error:  # no trace, but the host timings still stand
            kind = "" if isinstance(error, UnavailableError) else f"{type(error).__name__}: "
            self._recorder.facts["window_error"] = f"{kind}{error}"[:300]
        finally:
            clock.switch(previous)


def _enough(steps: int, elapsed_ns: int, most_steps: int, most_ns: int) -> bool:
    return steps >= most_steps or (steps >= _FEWEST_STEPS and elapsed_ns >= most_ns) or elapsed_ns >= _LONG_NS


def _make_private(folder: str) -> int:
    """Returns the size of its files."""
    size = 0
    for parent, _, names in os.walk(folder):
        for path in (parent, *(os.path.join(parent, name) for name in names)):
            status = os.stat(path)
            size += status.st_size
            with contextlib.suppress(OSError):  # some file systems have no modes
                os.chmod(path, status.st_mode & 0o700)
    return size


def _scratch_file() -> IO[bytes]:
    """In memory where that is possible, since the disk may be full."""
    return open(os.memfd_create("stderr"), "w+b") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()


@contextlib.contextmanager
def _without_profiler_noise() -> Iterator[None]:
    """Profilers announce themselves on standard error, from C++. Whatever else is written meanwhile is passed on."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            held = stack.enter_context(_scratch_file())
            real = stack.enter_context(open(os.dup(2), "wb"))

            def restore() -> None:
                os.dup2(real.fileno(), 2)
                held.seek(0)
                real.writelines(line for line in held if not _NOISE.search(line))

            stack.callback(restore)
            os.dup2(held.fileno(), 2)
        yield
