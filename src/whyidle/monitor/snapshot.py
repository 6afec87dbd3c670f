"""Everything that `top` knows at one moment."""

from __future__ import annotations

from typing import NamedTuple

from whyidle.model.gpu_sample import GpuSample
from whyidle.system.host import HostSample

# The clock event reasons that hold a busy GPU back, with their bits in `telemetry.Throttle`.
SLOWDOWNS = {"thermal": 0x20 | 0x40, "power_brake": 0x80, "hardware": 0x8, "power_cap": 0x4}


class Client(NamedTuple):
    """A process on one GPU."""

    gpu: int
    pid: int
    name: str | None = None
    user: str | None = None
    memory_mib: float | None = None
    utilization_pct: float | None = None
    cpu_pct: float | None = None  # of one core
    cuda_index: int | None = None  # what it calls this GPU
    mig_instance: int | None = None
    inner_pid: int | None = None


class Job(NamedTuple):
    """One under `whyidle run`. The shares of each ledger sum to 1."""

    folder: str
    pids: frozenset[int]
    name: str | None = None
    steps: int | None = None
    step_s: float | None = None
    host_shares: dict[str, float] | None = None  # of the latest steps
    device_shares: dict[str, float] | None = None  # of the profiled window
    stalled_s: float | None = None  # since the last step, if that is far longer than a step takes
    status: str = "reading its run folder"  # why there is no ledger


class Snapshot(NamedTuple):
    at_s: float  # on the monotonic clock
    gpus: list[GpuSample]
    host: HostSample
    clients: dict[tuple[int, int], Client]  # by GPU and pid
    jobs: list[Job]


class Machine(NamedTuple):
    """What does not change."""

    host: str
    driver: str | None
    error: str | None  # why there are no GPUs
    links: list[tuple[int, int, str]]
    cuda_order: list[int] | None  # under our own CUDA_VISIBLE_DEVICES
    in_container: bool


def slowdowns(gpu: GpuSample) -> list[str]:
    """The most specific first."""
    return [reason for reason, bits in SLOWDOWNS.items() if (gpu.throttle or 0) & bits]
