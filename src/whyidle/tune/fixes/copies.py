"""Pinned batches, and uploads that the host does not wait for."""

from __future__ import annotations

import re
from collections.abc import Iterator

from whyidle.ledger.source import root_name
from whyidle.tune import edits
from whyidle.tune.case import Case
from whyidle.tune.change import Change, Fix
from whyidle.tune.fixes.loaders import loader_calls
from whyidle.tune.project import Place

_GPU = re.compile(r"device|cuda|gpu|rank", re.IGNORECASE)
_MODELS = re.compile(r"model|net|criterion|loss|module|encoder|decoder|self$", re.IGNORECASE)


def propose(case: Case) -> Iterator[Fix]:
    feed = case.recording.feed
    if case.framework != "torch" or not feed or feed.kind != "DataLoader":
        return  # an upload from a buffer that the job refills must block
    calls, prefix = loader_calls(case, feed)
    pinning = [case.setting("pinning", call, f"{prefix}pin_memory", False, True) for call in calls if not feed.pinned]
    uploads = [
        Change("non-blocking", "Upload with non_blocking=True", call, [edits.keyword(call, "non_blocking", "True")])
        for call in filter(_is_upload, case.project.calls("to", "cuda"))
    ]
    yield [[pinning + uploads], [pinning]]


def _is_upload(call: Place) -> bool:
    """Never a download: reading its result early would give garbage."""
    target = call.argument("device", 0)
    to_gpu = getattr(call.node.func, "attr", "") == "cuda" or bool(
        target and _GPU.search(target.code) and "cpu" not in target.code
    )
    repeated = call.loops or (call.function and getattr(call.function.node, "name", "") not in ("main", "__init__"))
    is_tensor = not _MODELS.search(root_name(call.node) if not call.code.startswith(("nn.", "torch.nn.")) else "net")
    return bool(to_gpu and repeated and is_tensor and not call.argument("non_blocking"))
