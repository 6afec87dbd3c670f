"""Workers that consult the sampler when the original loader would have, so that random streams stay in step.

Torch's own start the sampler twice, and before the first batch is asked for. That would deal the seeds of
`zip(first, second)` in another order. They also reach the sampler's end early, which moves its generator.
"""

from __future__ import annotations

import math
from typing import Any

from torch.utils.data.dataloader import _MultiProcessingDataLoaderIter


def start(loader: Any, lead: int, draws_at_end: bool) -> Any:
    """Stands in for `DataLoader._get_iterator`."""
    return _Iterator(loader, lead, draws_at_end) if loader.num_workers else loader.__class__._get_iterator(loader)


class _Iterator(_MultiProcessingDataLoaderIter):  # type: ignore[misc]
    """The original drew `lead` batches ahead. The first draw keeps that timing and, if `draws_at_end`, the last."""

    def __init__(self, loader: Any, lead: int, draws_at_end: bool) -> None:
        self._lead, self._draws_at_end = lead, draws_at_end
        super().__init__(loader)

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        self._asked = self._drawn = self._owed = 0
        sampler = self._index_sampler  # type: ignore[has-type]
        self._last = len(sampler) - 1 if self._draws_at_end else math.inf
        if not self._lead:
            self._index_sampler = self._sampler_iter  # already started
        super()._reset(loader, first_iter)
        self._index_sampler = sampler

    def _try_put_index(self) -> None:
        self._owed += 1
        self._draw()

    def _next_data(self) -> Any:
        self._asked += 1
        self._draw()
        return super()._next_data()

    def _draw(self) -> None:
        due = self._asked + self._lead
        while self._owed and due and self._drawn < max(due, self._last):
            self._owed -= 1
            self._drawn += 1
            super()._try_put_index()
