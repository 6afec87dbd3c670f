"""Sets of time, as sorted disjoint intervals in integer nanoseconds."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
_TRUE, _EARLIEST, _LATEST = np.array([True]), np.array([-(2**63)]), np.array([2**63 - 1])


@dataclass(frozen=True, eq=False)
class Intervals:
    """Build one with `of`, which merges overlaps. `|`, `&` and `-` are exact, so ledgers sum exactly."""

    start: Ints
    end: Ints

    @staticmethod
    def of(start: ArrayLike = (), end: ArrayLike = ()) -> Intervals:
        starts, ends = np.asarray(start, np.int64).ravel(), np.asarray(end, np.int64).ravel()
        keep = ends > starts
        if not keep.all():
            starts, ends = starts[keep], ends[keep]
        if (starts[1:] < starts[:-1]).any():
            order = np.argsort(starts, kind="stable")
            starts, ends = starts[order], ends[order]
        return Intervals(starts, np.maximum.accumulate(ends)).bridged(0)

    def bridged(self, pause_ns: int) -> Intervals:
        """Join neighbours that are at most `pause_ns` apart."""
        if not len(self):
            return self
        apart = self.start[1:] - self.end[:-1] > pause_ns
        return Intervals(self.start[np.concatenate((_TRUE, apart))], self.end[np.concatenate((apart, _TRUE))])

    def __len__(self) -> int:
        return len(self.start)

    @property
    def lengths(self) -> Ints:
        return self.end - self.start

    @property
    def total(self) -> int:
        return int(self.lengths.sum())

    def where(self, keep: Mask) -> Intervals:
        return Intervals(self.start[keep], self.end[keep])

    def __or__(self, other: Intervals) -> Intervals:
        if not len(other):
            return self
        return Intervals.of(np.concatenate((self.start, other.start)), np.concatenate((self.end, other.end)))

    def __and__(self, other: Intervals) -> Intervals:
        if len(self) > len(other):  # the work grows with the first operand
            return other & self
        if not len(self):
            return self
        first = np.searchsorted(other.end, self.start, "right")
        counts = np.maximum(np.searchsorted(other.start, self.end, "left") - first, 0)
        mine = np.repeat(np.arange(len(self)), counts)
        theirs = np.arange(counts.sum()) + np.repeat(first - (np.cumsum(counts) - counts), counts)
        return Intervals(
            np.maximum(self.start[mine], other.start[theirs]), np.minimum(self.end[mine], other.end[theirs])
        )

    def __sub__(self, other: Intervals) -> Intervals:
        if not len(self) or not len(other):
            return self
        return self & Intervals(np.concatenate((_EARLIEST, other.end)), np.concatenate((other.start, _LATEST)))

    def before(self, times: ArrayLike) -> Ints:
        """How much of the set lies before each of `times`."""
        moments = np.asarray(times, np.int64)
        if not len(self):
            return np.zeros_like(moments)
        begun = np.searchsorted(self.start, moments, "right")
        still_to_run = np.where(begun > 0, np.maximum(self.end[begun - 1] - moments, 0), 0)
        elapsed: Ints = np.concatenate(([0], np.cumsum(self.lengths)))[begun] - still_to_run
        return elapsed

    def within(self, start: ArrayLike, end: ArrayLike) -> Ints:
        """How much of the set lies in each of the given spans."""
        return self.before(end) - self.before(start)

    def moment_after(self, amounts: Ints) -> Ints:
        """The inverse of `before`: when each amount of a non-empty set has gone by."""
        elapsed = np.cumsum(self.lengths)
        index = np.minimum(np.searchsorted(elapsed, amounts, "left"), len(self) - 1)
        moments: Ints = self.end[index] - np.maximum(elapsed[index] - amounts, 0)
        return moments


NEVER = Intervals.of()
