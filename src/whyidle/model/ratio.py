"""How many times faster one thing is than another, with a 95% interval."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import fmean

from whyidle.model.finding import Speedup

_STUDENT_T = (12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23)  # by degrees of freedom, from 1
_LEAST_SPREAD = 0.01  # a few runs can agree by chance more closely than runs ever do


def student_t(freedom: float) -> float:
    whole = max(int(freedom), 1)
    return _STUDENT_T[whole - 1] if whole <= len(_STUDENT_T) else 1.96 + 2.7 / whole


def around(log_ratio: float, margin: float) -> Speedup:
    return Speedup(*(round(math.exp(log_ratio + side * min(margin, 20)), 3) for side in (-1, 0, 1)))


def of_rates(before: Sequence[float], after: Sequence[float]) -> Speedup:
    """From independent runs, three or more in all. Noise is taken to be a factor, and the same for both."""
    logs = [[math.log(rate) for rate in rates] for rates in (before, after)]
    freedom = len(before) + len(after) - 2
    variance = sum((each - fmean(group)) ** 2 for group in logs for each in group) / freedom
    error = max(math.sqrt(variance), _LEAST_SPREAD) * math.sqrt(1 / len(before) + 1 / len(after))
    return around(fmean(logs[1]) - fmean(logs[0]), student_t(freedom) * error)
