"""Advice for a DataLoader, a Keras `PyDataset`, and batches made by plain Python."""

from __future__ import annotations

from whyidle.model import units
from whyidle.model.causes import Cause
from whyidle.model.recording import Feed, PyDataset
from whyidle.rules.feeds.supply import Advice, Supply

_MADE_CHEAPER = 0.03  # of loading, what is left when its repeated work is done once
_THREAD_HANDOVER_NS = 200_000


def settings_of(feed: Feed) -> tuple[str, str]:
    """The call that takes this loader's settings, and the prefix of their names there."""
    return ("TrainingArguments", "dataloader_") if feed.maker == "transformers" else ("DataLoader", "")


def for_data_loader(supply: Supply) -> Advice:
    feed, subject = supply.feed, supply.subject
    location = subject.locate(feed.site) if feed else None
    if feed is None:  # a trace tells only whether there are workers
        if "MultiProcessing" in subject.ledger.blamed(Cause.INPUT)[0].what:
            fix = "Raise num_workers if cores are free; else make the data set's __getitem__ cheaper."
            return Advice("The DataLoader", "Its workers fall behind.", fix, None, True, left_ns=supply.wait_ns * 0.1)
        fix = "Load in worker processes: DataLoader(..., num_workers=4), and more if it still waits."
        return Advice("The DataLoader", "The main process loads each batch itself.", fix, left_ns=supply.handover_ns)

    now = feed.workers
    load_ns = supply.step_ns * now if now else supply.wait_ns
    evidence = (
        f"Its {units.counted(now, 'worker')} cannot keep up" if now else "The main process loads each batch itself"
    )
    evidence += ", mostly waiting, not computing." if supply.mostly_waits else "."
    workers = supply.workers_for(load_ns, now)
    owner, prefix = settings_of(feed)
    if workers <= now or supply.short_of_cores(load_ns):
        left_ns = supply.wait_ns * _MADE_CHEAPER
        fix = _cheaper(supply, load_ns, "" if workers <= now else f"{prefix}num_workers={workers}")
        return Advice("The DataLoader", evidence, fix, location, bool(now), left_ns=left_ns)
    fix = f"Load in {'more ' if now else ''}worker processes: {owner}(..., {prefix}num_workers={workers})."
    if feed.iterable:
        fix += " An IterableDataset must split its data by get_worker_info(), or each worker repeats it."
    floor_ns = supply.floor_ns(load_ns, workers)
    return Advice("The DataLoader", evidence, fix, location, bool(now), floor_ns, 0 if now else supply.handover_ns)


def for_py_dataset(supply: Supply, dataset: PyDataset) -> Advice:
    now = dataset.workers if dataset.workers > 1 else 0
    load_ns = supply.step_ns * max(now, 1)  # Keras prefetches even with no workers
    workers = supply.workers_for(load_ns, now)
    evidence = f"Its {now} workers cannot keep up." if now else "One thread makes every batch."
    settings = f"workers={workers}" + ("" if supply.mostly_waits else ", use_multiprocessing=True")
    if workers <= now or supply.short_of_cores(load_ns):
        fix = _cheaper(supply, load_ns, "" if workers <= now else settings)
        return Advice(dataset.name, evidence, fix, None, True, left_ns=supply.wait_ns * _MADE_CHEAPER)
    how = "fit(..., " if dataset.set_in_fit else f"in {dataset.name}.__init__, call super().__init__("
    fix = f"Make batches in parallel: {how}{settings})."
    return Advice(dataset.name, evidence, fix, None, True, supply.floor_ns(load_ns, workers), _THREAD_HANDOVER_NS)


def for_plain_code(supply: Supply) -> Advice:
    subject = supply.subject
    if subject.recording is None:
        fix = "Prepare the next batch while this one trains, in worker processes or a prefetching thread."
        return Advice("Loading data", "", fix, left_ns=supply.handover_ns)
    workers = supply.workers_for(supply.wait_ns)
    threads = f"a pool of {workers} threads that runs ahead of the loop"
    loader = {
        "torch": f"a Dataset behind DataLoader(num_workers={workers})",
        "tensorflow": f"tf.data with map(num_parallel_calls={workers}) and prefetch",
    }.get(subject.ledger.framework or "", threads)
    evidence = "Batches are made on the training thread, between steps."
    if supply.mostly_waits:
        fix = f"Fetch batches ahead of time and several at once, with {loader}."
        return Advice(
            "Loading data", evidence, fix, None, False, supply.floor_ns(supply.wait_ns, workers), supply.handover_ns
        )
    fix = (
        "If this line repeats the same work, do it once, before the loop or under functools.cache. Else move "
        f"it to {loader}."
    )
    return Advice("Loading data", evidence, fix, left_ns=supply.wait_ns * _MADE_CHEAPER / 3)


def _cheaper(supply: Supply, load_ns: float, setting: str) -> str:
    fix = "Make loading cheaper: do the slow line's work once and cache it, or do it for a whole batch at a time."
    cores = units.counted(supply.cores or 1, "core")
    if not setting:
        return f"{fix} More workers will not help on {cores}."
    most = supply.step_ns / max(supply.floor_ns(load_ns, int(supply.cores or 1)), supply.rest_ns)
    return f"{fix} On {cores}, {setting} alone gives at most {most:.1f}×."
