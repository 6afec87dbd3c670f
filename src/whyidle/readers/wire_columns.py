"""Protobuf's wire format for many small messages at once: each round reads one more field of all of them."""

from __future__ import annotations

from array import array
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from whyidle.model.intervals import Ints
from whyidle.readers import wire

_BATCH = 100_000
_MOST_FIELDS = 1000  # of one message; an event has a few dozen
_FIXED_BYTES = np.array([0, 8, 0, -1, -1, 4, -1, -1])  # by wire type; -1 where there is no such type
_LENGTH = 2


class Fields(NamedTuple):
    message: Ints  # which one each field belongs to
    number: Ints
    value: Ints  # an integer, or the start of some bytes
    end: Ints  # of those bytes; -1 for an integer

    def where(self, keep: NDArray[np.bool_]) -> Fields:
        rows = np.flatnonzero(keep)
        return Fields(*(column[rows] for column in self))

    def integers(self, number: int, messages: int) -> Ints:
        """The field's value in each message, or protobuf's default of 0."""
        values, own = np.zeros(messages, np.int64), self.where((self.number == number) & (self.end < 0))
        values[own.message] = own.value
        return values


def repeated(data: wire.Buffer, position: int, end: int, number: int) -> Iterator[tuple[Ints, Ints]]:
    """The starts and ends of a message's repeated field, in batches. Each length leads to the next, so this loops."""
    tag, size, edges = number << 3 | _LENGTH, len(data), array("q")
    end = min(end, size)
    while position < end - 2:
        if data[position] == tag and (length := data[position + 1]) < 128:
            start = position + 2
        elif data[position] == tag:
            length, start = wire.varint(data, position + 1)
        else:
            position = wire.skipped(data, position)
            continue
        position = start + length
        if position <= size:
            edges.extend((start, position))
        if len(edges) == 2 * _BATCH:
            yield np.array(edges[::2]), np.array(edges[1::2])
            del edges[:]
    if edges:
        yield np.array(edges[::2]), np.array(edges[1::2])


def fields(data: NDArray[np.uint8], start: Ints, end: Ints) -> Fields:
    """Raises `wire.MalformedError`."""
    rounds = [Fields(*(np.empty(0, np.int64),) * 4)]
    message, position = np.arange(len(start)), start
    while len(going := np.flatnonzero(position < end)):
        if len(going) < len(position):
            message, position, end = message[going], position[going], end[going]
        tag, position = _varints(data, position)
        fixed = _FIXED_BYTES[tag & 7]
        value, after = _varints(data, position)
        is_integer = tag & 7 == 0
        first = np.where(fixed > 0, position, after)
        length = np.where(is_integer, 0, np.where(fixed > 0, fixed, value))
        if (fixed < 0).any() or (length < 0).any() or (length > end - first).any() or len(rounds) > _MOST_FIELDS:
            raise wire.MalformedError("a field runs past its message")
        position = first + length
        rounds.append(Fields(message, tag >> 3, np.where(is_integer, value, first), np.where(is_integer, -1, position)))
    return Fields(*map(np.concatenate, zip(*rounds)))


def _varints(data: NDArray[np.uint8], position: Ints) -> tuple[Ints, Ints]:
    """Values wrap to signed 64 bits, as protobuf's own do."""
    byte = data.take(position, mode="clip")
    value, after = (byte & 127).astype(np.int64), position + 1
    rows = np.flatnonzero(byte > 127)
    for shift in range(7, 70, 7):
        if not len(rows):
            break
        byte = data.take(after[rows], mode="clip")
        value[rows] |= (byte & 127).astype(np.int64) << shift
        after[rows] += 1
        rows = rows[byte > 127]
    return value, after
