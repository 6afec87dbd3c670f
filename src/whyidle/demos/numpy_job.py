"""A network in plain NumPy, fed one record at a time from slow storage."""

import time
from typing import Any

import numpy as np

import whyidle

rng = np.random.default_rng(0)
records = rng.normal(size=(3200, 256)).astype("float32")
first, second = (rng.normal(size=shape).astype("float32") / 32 for shape in ((256, 4096), (4096, 256)))


def download(index: int) -> Any:
    time.sleep(0.001)  # stands in for a bucket's latency
    return records[index]


def load_batch(start: int) -> Any:
    return np.stack([download(index) for index in range(start, start + 32)])


def train_step(batch: Any, first: Any, second: Any) -> None:
    hidden = np.maximum(batch @ first, 0)
    error = (hidden @ second - batch) / batch.size
    first -= 0.1 * batch.T @ (error @ second.T * (hidden > 0))
    second -= 0.1 * hidden.T @ error


for start in range(0, len(records), 32):
    train_step(load_batch(start), first, second)
    whyidle.step()  # only a loop with no framework needs this
