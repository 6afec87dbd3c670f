"""A GPU's likely cause of lost time, from its last few samples. Counters cannot prove one, so these are only hints."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from whyidle.model.gpu_sample import GpuSample
from whyidle.monitor.snapshot import Client, Snapshot, slowdowns

SAMPLES = 10
_FEWEST_FOR_A_TREND = 4
_IDLE_PCT = 2
_BUSY_PCT = 80  # above it, the gaps between kernels are not the largest loss
_SWING_PCT = 50  # between the lowest and the highest sample of a saw-tooth
_FEW_SMS_PCT = 30
_HELD_MIB = 1024  # more than a CUDA context or a desktop takes
_FULL_MEMORY = 0.95
_SATURATED_CPU_PCT = 90
_ONE_CORE_PCT = (90, 130)  # a Python main thread, with its helpers
_DISK_WAIT_CORES = 0.5
_LEDGER_SHARE = 0.1
_CAPPED_CLOCK = 0.8  # of the maximum; any card at full load gives up a little to its power cap
_SLOWDOWNS = {
    "thermal": "too hot, so its clocks are cut. Check the cooling.",
    "power_brake": "the power supply is cutting its clocks.",
    "hardware": "heat or the power supply is cutting its clocks.",
}
_CAUSES = {
    "input": "waiting for data",
    "launch": "waiting for kernel launches",
    "sync": "waiting after synchronisations",
    "host": "waiting for other host work",
    "compile": "waiting for the compiler",
    "checkpoint": "waiting for checkpoints",
    "allocator": "waiting for the allocator",
    "copy": "copying",
    "communication": "communicating",
    "straggler": "waiting for a late rank",
}


class Hint(NamedTuple):
    urgency: int  # 0 is the most urgent
    text: str


def hints(history: Sequence[Snapshot]) -> dict[Hint, list[int]]:
    """The GPUs that each hint is about, the most urgent first."""
    recent = list(history)[-SAMPLES:]
    found: dict[Hint, list[int]] = {}
    for gpu in recent[-1].gpus:
        samples = [each for snapshot in recent for each in snapshot.gpus if each.index == gpu.index]
        if hint := _hint(samples, recent):
            found.setdefault(hint, []).append(gpu.index)
    return dict(sorted(found.items(), key=lambda entry: entry[0].urgency))


def _hint(samples: list[GpuSample], recent: list[Snapshot]) -> Hint | None:
    gpu = samples[-1]
    if gpu.error:
        return Hint(0, f"no answer ({gpu.error}). Run: whyidle doctor")
    for reason, text in _SLOWDOWNS.items():
        if _mostly(reason in slowdowns(each) for each in samples):
            return Hint(1, text)
    rates = [each.utilization_pct for each in samples if each.utilization_pct is not None]
    if gpu.utilization_pct is None:
        return Hint(5, "under MIG, the driver gives no utilisation.") if gpu.mig else _memory(gpu)
    if sum(rates) / len(rates) >= _BUSY_PCT:
        return _while_busy(samples)
    clients = [client for client in recent[-1].clients.values() if client.gpu == gpu.index]
    if hint := _from_ledger(recent[-1], clients, idle=max(rates) < _IDLE_PCT):
        return hint
    if max(rates) >= _IDLE_PCT:
        return Hint(2, _why_low(rates, recent, clients))
    if (gpu.memory_mib or 0) >= _HELD_MIB:
        return Hint(3, f"holds memory, but ran no kernel {'lately' if len(rates) > 1 else 'in this sample'}.")
    return Hint(5, "idle.")


def _from_ledger(now: Snapshot, clients: list[Client], idle: bool) -> Hint | None:
    for job in (job for job in now.jobs if any(client.pid in job.pids for client in clients)):
        if job.stalled_s:
            return Hint(2, "its job has stopped taking steps.")
        # On the host, only these say that the GPU waits. Other work may hide behind its queue.
        shares = job.device_shares or {
            cause: share
            for cause, share in (job.host_shares or {}).items()
            if cause in ("input", "checkpoint", "compile")
        }
        cause = max((cause for cause in shares if cause in _CAUSES), key=lambda cause: shares[cause], default=None)
        if cause and shares[cause] >= _LEDGER_SHARE and not idle:
            return Hint(2, f"likely {_CAUSES[cause]}, by its job's ledger.")
    return None


def _why_low(rates: list[float], recent: list[Snapshot], clients: list[Client]) -> str:
    if _mostly((each.host.cpu_pct or 0) >= _SATURATED_CPU_PCT for each in recent):
        return "often idle while every CPU is busy: likely short of CPU for data."
    if _mostly((each.host.disk_wait_cores or 0) >= _DISK_WAIT_CORES for each in recent):
        return "often idle while the host waits on a disk: likely slow storage."
    middle = (max(rates) + min(rates)) / 2
    crossings = sum((before < middle) != (after < middle) for before, after in zip(rates, rates[1:]))  # noqa: RUF007
    if len(rates) >= _FEWEST_FOR_A_TREND and max(rates) - min(rates) >= _SWING_PCT and crossings >= 3:
        return "works in bursts: likely waiting for data in between."
    for client in clients:
        loads = [each.clients.get((client.gpu, client.pid), client).cpu_pct or 0 for each in recent]
        if _mostly(_ONE_CORE_PCT[0] <= load <= _ONE_CORE_PCT[1] for load in loads):
            return "often idle while its process fills one core: likely Python."
    return "partly idle, for no cause seen here. Try: whyidle run"


def _while_busy(samples: list[GpuSample]) -> Hint | None:
    gpu = samples[-1]
    slowed = gpu.sm_clock_mhz and gpu.max_sm_clock_mhz and gpu.sm_clock_mhz < _CAPPED_CLOCK * gpu.max_sm_clock_mhz
    if slowed and _mostly("power_cap" in slowdowns(each) for each in samples):
        return Hint(3, "its power limit holds its clocks well down.")
    if _mostly(each.sm_active_pct is not None and each.sm_active_pct < _FEW_SMS_PCT for each in samples):
        return Hint(3, "few SMs are active: likely small kernels, or collectives.")
    # Only under load, since a link narrows by itself to save power.
    if gpu.pcie_width and gpu.max_pcie_width and gpu.pcie_width < gpu.max_pcie_width:
        return Hint(3, f"its PCIe link has {gpu.pcie_width} of {gpu.max_pcie_width} lanes. Check the slot.")
    return _memory(gpu)


def _memory(gpu: GpuSample) -> Hint | None:
    if gpu.memory_mib and gpu.memory_total_mib and gpu.memory_mib >= _FULL_MEMORY * gpu.memory_total_mib:
        return Hint(4, "memory is nearly full, or reserved by the framework.")
    return None


def _mostly(answers: Iterable[bool]) -> bool:
    listed = list(answers)
    return 2 * sum(listed) > len(listed)
