"""Diagnoses run folders."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from whyidle import probe
from whyidle.analysis import job_gpus, unused_machine
from whyidle.analysis.assemble import assemble
from whyidle.ledger.run import Process, ledgers_of
from whyidle.model.causes import Cause
from whyidle.model.errors import InputError
from whyidle.model.recording import Recording, Run
from whyidle.report import Report, build
from whyidle.report.document import RunSummary
from whyidle.rules.base import Subject

_SLOWER_AFTER_WINDOW = 1.1
_FEWEST_STEPS = 5


def report_on(runs: list[Run], warnings: list[str]) -> Report:
    recordings = [recording for run in runs for recording in run.recordings]
    if not recordings:
        raise InputError(_why_nothing(runs[0]))
    training = [recording for recording in recordings if len(recording.rows) > 1]
    if len(runs) > 1 and len({recording.facts.job.rank for recording in training}) < len(training):
        raise InputError(
            f"These are {len(runs)} separate runs, not the hosts of one job. Name one, such as {runs[-1].folder}"
        )
    warnings = [*warnings, *(warning for run in runs for warning in run.warnings)]
    chosen = main_job(training, warnings) or [
        max(recordings, key=lambda each: each.now_ns - each.facts.clock.started_ns)
    ]
    processes = ledgers_of(chosen)
    for process in processes:
        warnings += _caveats(process)

    manifest, samples = runs[0].manifest, runs[0].gpu_samples
    cut_short = manifest.stopped_early or manifest.exit_code != 0
    on_gpu = any(process.devices for process in processes)
    why_no_gpu = None if on_gpu else unused_machine.reason(Path(runs[0].folder))
    subjects = [
        Subject(
            ledger, process.host, process.recording, gpu_samples=samples, cut_short=cut_short, why_no_gpu=why_no_gpu
        )
        for process in processes
        for ledger in (process.devices if on_gpu else [process.host])
    ]
    report = assemble(subjects, warnings)
    report.run = _summary(runs[0], processes[0])
    report.run.placement = chosen[0].facts.placement is not None
    job_gpus.add_counters(report, runs, processes)
    return report


def main_job(training: list[Recording], warnings: list[str]) -> list[Recording]:
    """A script may train several times. Processes that ran one after another are not ranks."""
    if not training:
        return []
    longest = max(training, key=lambda each: int(each.rows[-1, 2] - each.rows[0, 2]))
    together = [
        each
        for each in training
        if each.host != longest.host
        or (each.rows[0, 2] <= longest.rows[-1, 2] and each.rows[-1, 2] >= longest.rows[0, 2])
    ]
    if len(together) < len(training):
        warnings.append(f"{len(training)} processes trained, one after another. This is the one that trained longest.")
    for rank, recording in enumerate(together):
        if recording.facts.job.rank is None:
            named = recording.facts.machine.variables.get("RANK", "")
            recording.facts.job.rank = int(named) if named.isdecimal() else rank
    return sorted(together, key=lambda each: each.facts.job.rank or 0)


def _why_nothing(run: Run) -> str:
    if not Path(run.folder, probe.HELLO_FILE).exists():
        return (
            "No Python in this job loaded the probe. It needs Python 3.9 or later, started without -I, -E or -S, with "
            "PYTHONPATH passed on; in a container, run whyidle inside it. Or use `with whyidle.watch():`."
        )
    if run.manifest.exit_code is None:
        return f"{run.folder} holds no recording yet. If the job is still starting, try again after its first steps."
    return (
        "Nothing was recorded: the job imported no TensorFlow, PyTorch or JAX, or the disk is full. For any other "
        "loop, call whyidle.step() once in each step."
    )


def _caveats(process: Process) -> list[str]:
    recording, facts = process.recording, process.recording.facts
    caveats = []
    if len(recording.rows) < 2:
        caveats.append(
            "Fewer than two steps ran. If the job has a loop that whyidle missed, call whyidle.step() in it."
        )
    if facts.fault:
        caveats.append(f"The probe failed and stood back; the report covers what came before. {facts.fault}")
    elif not recording.finished:
        caveats.append("The job is still running, or was killed; the report covers what it has recorded.")
    if facts.hook_error:
        caveats.append(
            f"Some hooks do not fit this framework's version, so some time may be misnamed. {facts.hook_error}"
        )
    if facts.no_gpu_kernels and facts.job.framework == "tensorflow":
        caveats.append(
            "This TensorFlow build has no GPU kernels, so missing ones cannot be told. Use the Linux "
            "`tensorflow` wheel."
        )
    if facts.placement is not None:
        return caveats
    if facts.window_error:
        caveats.append(f"The profiler failed, so there are only host timings. {facts.window_error}")
    if facts.job.uses_gpu and not process.devices:
        reason = (
            "The job has a profiler of its own: analyze its trace."
            if facts.own_profiler
            else "No device events were recorded."
        )
        caveats.append(f"{reason} These are host timings, and a wait here may be hidden behind work on the device.")
    if facts.input_in_graph and recording.timeline is None:
        caveats.append(
            "Batches are fetched inside the graph, where only the profiler's window sees the wait: it "
            "counts as compute."
        )
    if process.devices and (slower := _slowdown_after_window(recording)) >= _SLOWER_AFTER_WINDOW:
        caveats.append(
            f"Steps were {slower - 1:.0%} slower after the profiler's window than before. --no-window avoids it."
        )
    return caveats


def _slowdown_after_window(recording: Recording) -> float:
    if recording.window is None:
        return 1.0
    steps, durations = recording.rows[1:, 0], recording.rows[1:, 1]
    before = durations[steps <= recording.window.first_step][-2 * _FEWEST_STEPS :]
    after = durations[steps > recording.window.first_step + len(recording.window.step_ends_ns)]
    return float(np.median(after) / np.median(before)) if min(len(before), len(after)) >= _FEWEST_STEPS else 1.0


def _summary(run: Run, process: Process) -> RunSummary:
    host, feed = process.host, process.recording.feed
    phases = host.phases._asdict() if host.phases else {}
    serial = feed is not None and feed.kind == "DataLoader" and not feed.workers  # else the wait is not its cost
    return RunSummary(
        folder=run.folder,
        framework=host.framework,
        exit_code=run.manifest.exit_code,
        stopped_early=run.manifest.stopped_early,
        steps=host.steps.count if host.steps else None,
        phases_us={name.removesuffix("_ns"): build.microseconds(ns) for name, ns in phases.items()},
        host_ledger_us={cause.value: build.microseconds(host[cause]) for cause in Cause if host[cause]},
        input_batches_per_s=round(feed.batches * 1e9 / feed.wait_ns, 2) if feed and serial and feed.wait_ns else None,
    )
