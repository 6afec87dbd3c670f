"""Takes snapshots: the GPUs, their processes, the host, and the jobs under `whyidle run`."""

from __future__ import annotations

import os
import socket
import time
from collections import deque

from whyidle.model.gpu_sample import GpuProcess, GpuSample
from whyidle.monitor.driver import Driver
from whyidle.monitor.jobs import Jobs
from whyidle.monitor.snapshot import Client, Machine, Snapshot
from whyidle.system import visible
from whyidle.system.host import Host
from whyidle.system.processes import Process, Processes

_HISTORY = 300  # samples: more than the widest terminal shows


class Watcher:
    def __init__(self, with_links: bool = True) -> None:
        self.history: deque[Snapshot] = deque(maxlen=_HISTORY)
        self.jobs = Jobs()
        self._driver = Driver(with_links)
        self._host = Host()
        self._processes = Processes((visible.VARIABLE, visible.ORDER_VARIABLE))
        driver = self._driver
        self.machine = Machine(
            socket.gethostname().encode(errors="replace").decode(),
            driver.version,
            None if driver.identities else driver.error or "the driver lists none",
            driver.links,
            visible.cuda_order(os.environ, driver.identities),
            self._processes.in_container,
        )

    def sample(self) -> Snapshot:
        gpus = [] if self.machine.error else self._driver.sample()
        listed = [(gpu, process) for gpu in gpus for process in gpu.processes or ()]
        known = self._processes.look_up(process.pid for _, process in listed)
        instances = {gpu.index: tuple(each.uuid for each in gpu.instances if each.uuid) for gpu in gpus}
        identities = [gpu._replace(instances=instances.get(gpu.number, ())) for gpu in self._driver.identities]
        clients = {(gpu.index, each.pid): _client(gpu, each, known.get(each.pid), identities) for gpu, each in listed}
        for gpu, process in listed:
            process.name = clients[gpu.index, process.pid].name
        self.history.append(Snapshot(time.monotonic(), gpus, self._host.sample(), clients, self.jobs.latest))
        return self.history[-1]

    def close(self) -> None:
        self.jobs.close()
        self._driver.close()


def _client(gpu: GpuSample, listed: GpuProcess, process: Process | None, identities: list[visible.Identity]) -> Client:
    client = Client(
        gpu.index,
        listed.pid,
        memory_mib=listed.memory_mib,
        utilization_pct=listed.utilization_pct,
        mig_instance=listed.mig_instance,
    )
    if process is None:
        return client
    order = visible.cuda_order(process.environment, identities, same_gpus=process.inner_pid is None) or []
    return client._replace(
        name=process.name,
        user=process.user,
        cpu_pct=process.cpu_pct,
        cuda_index=order.index(gpu.index) if gpu.index in order else None,
        inner_pid=process.inner_pid,
    )
