"""The processes that the driver lists on a GPU."""

from __future__ import annotations

from typing import Any

from whyidle.model.gpu_sample import GpuProcess, GpuSample
from whyidle.system.binding import MIB, Binding, percentage

_LISTS = tuple(
    (f"DeviceGet{kind}RunningProcesses", f"DeviceGet{kind}RunningProcesses_v2")
    for kind in ("Compute", "Graphics", "MPSCompute")
)
_NO_INSTANCE = 2**32 - 1
_LONGEST_SAMPLE_PERIOD_S = 1.0  # the driver's own; a shorter look back may find nothing


def running(nvml: Binding, handle: Any) -> list[GpuProcess] | None:
    """None if the driver does not say. A process that both computes and draws is in two lists, with the same memory."""
    compute, *others = (nvml.first(functions, handle) for functions in _LISTS)
    found: dict[int, GpuProcess] = {}
    for entry in (entry for listed in (compute, *others) for entry in listed or ()):
        instance = getattr(entry, "gpuInstanceId", _NO_INSTANCE)
        memory_mib = None if entry.usedGpuMemory is None else entry.usedGpuMemory / MIB  # never known under WDDM
        process = GpuProcess(entry.pid, None, memory_mib, None, None if instance == _NO_INSTANCE else instance)
        found.setdefault(entry.pid, process)
    return list(found.values()) if found or compute is not None else None


def add_utilization(nvml: Binding, handle: Any, sample: GpuSample, since_s: float) -> None:
    if not sample.processes:
        return
    look_back_s = max(sample.time_s - since_s if since_s else 0, _LONGEST_SAMPLE_PERIOD_S)
    entries = nvml.ask("DeviceGetProcessUtilization", handle, int((sample.time_s - look_back_s) * 1e6))
    if entries is None and nvml.error != "NVML_ERROR_NOT_FOUND":
        return
    by_pid: dict[int, list[float]] = {}
    for entry in entries or ():
        if entry.pid:
            by_pid.setdefault(entry.pid, []).append(entry.smUtil)
    # The driver leaves out processes that did nothing. But in a container this list may hold the host's pids while the
    # other holds ours, so absence means 0 only if the GPU's work is accounted for.
    accounted = by_pid.keys() <= {each.pid for each in sample.processes} if by_pid else sample.utilization_pct == 0
    for process in sample.processes:
        if process.pid not in by_pid:
            process.utilization_pct = 0 if accounted else None
        elif known := [value for value in by_pid[process.pid] if percentage(value) is not None]:
            process.utilization_pct = round(sum(known) / len(known), 1)
