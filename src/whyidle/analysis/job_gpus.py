"""Adds what NVML saw during a live run to that run's report."""

from __future__ import annotations

from whyidle.analysis import telemetry
from whyidle.ledger.run import Process
from whyidle.model.recording import Run
from whyidle.model.telemetry import GpuSeries, TelemetryLog
from whyidle.readers.gpu_recording import log_of
from whyidle.report import Report
from whyidle.report.verdict import NOTHING_TO_FIX
from whyidle.rules import hardware
from whyidle.system import visible

_RESERVE_MEMORY = ("tensorflow", "jax")
_HARDWARE_ONLY = "sampled counters"


def add_counters(report: Report, runs: list[Run], processes: list[Process]) -> None:
    log, used = TelemetryLog(), []
    for run in (run for run in runs if run.gpu_samples):
        own = [process for process in processes if process.recording in run.recordings]
        hosts = {process.recording.host for process in own}
        part = log_of(run.gpu_samples, next(iter(hosts)) if len(runs) > 1 and len(hosts) == 1 else None)
        log.gpus += part.gpus
        if len(hosts) == 1:  # else it is not known which of them was sampled
            used += _used(part.gpus, own)
    if not log.gpus:
        return
    found = telemetry.survey(log, hardware.FOR_A_JOB, used)
    report.telemetry = found.telemetry
    if report.basis != "device" or (report.run and report.run.placement):
        return
    if not used:
        report.not_checked["a way to tell which of the machine's GPUs the job used"] = [
            rule.id for rule in hardware.FOR_A_JOB if _HARDWARE_ONLY in rule.needs
        ]
        return
    for series, entry in zip(log.gpus, found.telemetry.gpus):
        entry.used_by_job = series in used
        entry.lost_s.pop("low-utilization", None)
    _merge(report, found, processes[0].host.framework)


def _used(gpus: list[GpuSeries], processes: list[Process]) -> list[GpuSeries]:
    """CUDA numbers GPUs differently from NVML. Where the two cannot be matched, no GPU is taken for the job's."""
    cards = [visible.Identity(gpu.index, gpu.uuid, gpu.name) for gpu in gpus if gpu.index is not None]
    every = ",".join(map(str, range(len(cards))))
    indices: set[int] = set()
    for process in processes:
        order = visible.cuda_order({visible.VARIABLE: every} | process.recording.facts.machine.variables, cards)
        if order is None:
            indices.update(
                gpu.index
                for gpu in gpus
                if gpu.index is not None and any(each.pid == process.recording.pid for each in gpu.processes)
            )
        else:
            ordinals = [ledger.index for ledger in process.devices if ledger.index is not None]
            indices.update(order[ordinal] for ordinal in ordinals if 0 <= ordinal < len(order))
    return [gpu for gpu in gpus if gpu.index in indices and not gpu.mig]  # an instance is not the whole GPU


def _merge(report: Report, found: telemetry.Survey, framework: str | None) -> None:
    explained = bool(report.findings)
    window_us = max(device.window_us for device in report.devices)
    for entry in (*found.findings, *found.notes):
        entry.lost_us = entry.share and round(entry.share * window_us, 3)
        is_finding = any(entry is finding for finding in found.findings)
        if entry.rule == "low-utilization":
            if is_finding and not explained:
                entry.evidence += " The profiled steps show no fault, so the loss may lie outside them."
                entry.fix = "Look at what the job does between its steps, such as validation, and at the ledger."
                report.notes.append(entry)
        elif is_finding:
            report.findings.append(entry)
        elif entry.rule != "memory-pressure" or framework not in _RESERVE_MEMORY:
            report.notes.append(entry)
    for entries in (report.findings, report.notes):
        entries.sort(key=lambda entry: -(entry.lost_us or 0))
    for want, rules in found.not_checked.items():
        report.not_checked.setdefault(want, []).extend(rule for rule in rules if rule != "slow-interconnect")
    report.not_checked = {want: rules for want, rules in report.not_checked.items() if rules}
    report.warnings += found.warnings
    if report.findings:
        report.verdict = report.verdict.replace(NOTHING_TO_FIX, f"{report.findings[0].title}.")
