"""Lists every thread's current frame, without the deadlock that Python's own call risks before 3.12.

There, a collection can start inside `sys._current_frames()`, which holds the interpreter's list of threads locked.
Freeing a `threading.local`, as each TensorFlow graph has, wants that lock too, and the job hangs for good.
"""

from __future__ import annotations

import gc
import sys
from itertools import chain
from operator import methodcaller
from types import FrameType
from typing import Any, Callable

_call = methodcaller("__call__")
_CALLS_IF_COLLECTING: dict[bool, tuple[Callable[[], Any], ...]] = {
    True: (gc.disable, sys._current_frames, gc.enable),
    False: (sys._current_frames,),
}


def current_frames() -> dict[int, FrameType]:
    if sys.version_info >= (3, 12):
        return sys._current_frames()
    # No bytecode runs between these calls, so no other thread can see the collector off, or switch it meanwhile.
    calls = chain.from_iterable(map(_CALLS_IF_COLLECTING.__getitem__, map(_call, (gc.isenabled,))))
    try:
        frames: list[dict[int, FrameType]] = list(filter(None, map(_call, calls)))
    finally:  # an audit hook may refuse the listing
        list(map(_call, calls))
    return frames[0]
