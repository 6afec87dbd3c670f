"""When to sample."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator


def ticks(interval_s: float, duration_s: float, clock: Callable[[], float] = time.monotonic) -> Iterator[float]:
    """Times that do not drift, from now to the very end. Those missed in a stall are skipped, not made up for."""
    began_s, number = clock(), 0
    while number * interval_s < duration_s - interval_s / 100:
        yield began_s + number * interval_s
        number = max(number + 1, int((clock() - began_s) / interval_s + 0.5))
    yield began_s + duration_s
