"""DataLoader workers are started anew for each epoch."""

from __future__ import annotations

from collections.abc import Iterator

from whyidle.model import units
from whyidle.model.causes import Cause
from whyidle.rules import gain
from whyidle.rules.base import Claim, Rule, Subject
from whyidle.rules.feeds import loaders


def check(subject: Subject) -> Iterator[Claim]:
    ledger = subject.longest
    costs = []
    for feed in subject.facts.feeds:
        if feed.workers and not feed.persistent and feed.passes >= 2:
            usual_ns = (feed.wait_ns - feed.restart_ns) / max(feed.batches - feed.passes, 1)
            # Even a warm worker must load the first batch before it can hand it over.
            costs.append((int(feed.restart_ns - feed.passes * usual_ns * feed.workers), feed))
    if not costs or (lost_ns := min(sum(max(ns, 0) for ns, _ in costs), subject.unclaimed(Cause.INPUT, ledger))) <= 0:
        return
    ns, feed = max(costs, key=lambda cost: cost[0])
    lost = {Cause.INPUT: lost_ns}
    owner, prefix = loaders.settings_of(feed)
    once = "" if feed.maker else ", with the loader made once, outside the epoch loop"
    yield Claim(
        Cause.INPUT,
        "DataLoader workers are restarted for every epoch",
        f"Starting and stopping {units.counted(feed.workers, 'worker')} took {units.duration(ns / feed.passes)} "
        f"in each of {feed.passes} epochs of {units.counted(round(feed.batches / feed.passes), 'batch', 'batches')}.",
        f"Keep them alive: {owner}(..., {prefix}persistent_workers=True){once}.",
        lost,
        gain.removing(ledger, lost, (0.85, 0.98, 1.0)),
        subject.locate(feed.site),
        ledger=ledger,
    )


RULE = Rule(
    "worker-respawn",
    "Input",
    "DataLoader workers are started again for each epoch.",
    """
    Each pass over a DataLoader starts its workers, waits for their first batch, and stops them at the end. The
    time counted is that, less what a first batch costs anyway, for training and validation loaders alike.
    """,
    """
    - Pass `persistent_workers=True`, and create the loader once.
    - Persistent workers keep their own copy of the data set, so changes that the main process makes to it between
      epochs no longer reach them, and `worker_init_fn` runs only once.
    """,
    check,
    ("a live run",),
)
