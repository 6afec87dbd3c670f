"""Splits the training thread's time between states, and marks its steps."""

from __future__ import annotations

from time import perf_counter_ns
from typing import Callable

# A state interrupts only those before it, so a batch that is fetched while saving still counts as saving.
STATES = ("loop", "model", "backward", "input", "first_run", "compile", "checkpoint", "garbage", "whyidle")
LOOP, MODEL, BACKWARD, INPUT, FIRST_RUN, COMPILE, CHECKPOINT, GARBAGE, OWN = range(len(STATES))

# What can mark a step, from the weakest evidence to the strongest.
SOURCES = ("", "batches", "compiled calls", "gradient calls", "optimizer calls", "Keras batches", "whyidle.step()")
FETCH, CALL, GRADIENT, OPTIMIZER, KERAS, EXPLICIT = range(1, len(SOURCES))

_EXACT_ROWS = 1000  # after this many steps, rows thin out, so that the file grows with the run's logarithm
_LISTED_EPOCHS = 200
_MOST_RESTARTS = 32  # a loop that makes a new optimizer for every step would start over for ever
_LEAD_PATIENCE = 32  # steps by others, after which the optimizer or function that led is taken to have retired


class Clock:
    def __init__(self, started_ns: int, on_step: Callable[[], None], on_first_step: Callable[[], None]) -> None:
        self.totals = [0] * len(STATES)
        self.state, self.since_ns = LOOP, started_ns
        self.collecting_since_ns = 0  # while a garbage collection has yet to reach the totals
        self.changes: list[tuple[int, int]] | None = None  # kept while the profiler's window is open

        self.source, self.steps = 0, 0
        self.last: tuple[int, ...] = (0, 0, started_ns, *self.totals)  # steps, the last one's length, time, totals
        self.rows: list[tuple[int, ...]] = []
        self.wake_at_step = 0
        self.new_epoch = False
        self.epochs = 0
        self.epoch_steps: list[int] = []  # the first ones in which an epoch began
        self.validation_ns = [0] * len(STATES)
        self._validated_until = 0
        self._validated_at_step, self._late_validation_ns = 0, 0
        self._lead: object = None
        self._passed_over = self._restarts = 0
        self._next_row = 0
        self._on_step, self._on_first_step = on_step, on_first_step

    def enter(self, state: int) -> int:
        """Returns the state to `switch` back to."""
        previous = self.state
        if state > previous:
            self.switch(state)
        return previous

    def switch(self, state: int) -> None:
        now = perf_counter_ns()
        self.totals[self.state] += now - self.since_ns
        self.state, self.since_ns = state, now
        if self.changes is not None:
            self.changes.append((now, state))

    def reading(self) -> tuple[int, ...]:
        """The time, then the totals up to it."""
        self.switch(self.state)
        return (self.since_ns, *self.totals)

    def validated_since(self, reading: tuple[int, ...]) -> None:
        if self.steps and reading[0] >= self._validated_until:  # two hooks may see the same pass
            now = self.reading()
            self._late_validation_ns = self.late_validation_ns() + now[0] - reading[0]
            self._validated_until, self._validated_at_step = now[0], self.steps
            self.validation_ns = [ns + end - start for ns, start, end in zip(self.validation_ns, reading[1:], now[1:])]

    def late_validation_ns(self) -> int:
        return self._late_validation_ns if self._validated_at_step == self.steps else 0

    def step(self, source: int, marker: object = None) -> None:
        """A step ends whenever the leading marker fires: one of two optimizers, say, and not both."""
        if (source != self.source or marker != self._lead) and not self._takes_lead(source, marker):
            return
        now = perf_counter_ns()
        totals, last = self.totals, self.last
        totals[self.state] += now - self.since_ns
        self.since_ns, self._passed_over = now, 0
        self.steps = steps = self.steps + 1
        self.last = row = (steps, now - last[2], now, *totals)
        if self.new_epoch:
            self._count_epoch()
        if steps >= self._next_row:
            self.rows.append(row)
            self._next_row = steps + (steps // _EXACT_ROWS | 1)  # odd, so as not to beat with every other step
        if steps >= self.wake_at_step:
            self._on_step()

    def _takes_lead(self, source: int, marker: object) -> bool:
        if source < self.source:
            return False
        if source == self.source:
            self._passed_over += 1
            if self._passed_over < (2 if self.steps == 1 else _LEAD_PATIENCE):
                return False
        if source > self.source or (self.steps == 1 and self._restarts < _MOST_RESTARTS):  # the rest was set-up
            self._restarts += 1
            self.steps = self.epochs = self._next_row = self.wake_at_step = 0
            self.epoch_steps, self.validation_ns = [], [0] * len(STATES)
            self.source, self.new_epoch = source, False
            self._on_first_step()
        self._lead = marker
        return True

    def _count_epoch(self) -> None:
        self.new_epoch = False
        self.epochs += 1
        if self.epochs <= _LISTED_EPOCHS:
            self.epoch_steps.append(self.steps)
