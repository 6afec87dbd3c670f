"""Keeps NVML on a thread of its own, because a sick driver can hang any call."""

from __future__ import annotations

import queue
import threading
import time

from whyidle.model.gpu_sample import GpuSample
from whyidle.system.nvml import Gpus
from whyidle.system.visible import Identity

TIMEOUT = "NVML_ERROR_TIMEOUT"
_START_PATIENCE_S = 60.0  # without persistence mode, each GPU takes seconds to wake
_PATIENCE_S = 10.0


class Driver:
    def __init__(self, with_links: bool) -> None:
        self.version: str | None = None
        self.error: str | None = TIMEOUT
        self.identities: list[Identity] = []
        self.links: list[tuple[int, int, str]] = []
        self._requests: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[list[GpuSample]] = queue.SimpleQueue()
        self._hung = False
        self._thread = threading.Thread(target=self._serve, args=(with_links,), daemon=True)
        self._thread.start()
        self._await(_START_PATIENCE_S)

    def sample(self) -> list[GpuSample]:
        if self._hung:
            self._await(0)  # an answer that comes late is out of date
        if not self._hung:
            self._requests.put(True)
            if (samples := self._await(_PATIENCE_S)) is not None:
                return samples
        now_s = round(time.time(), 3)
        return [GpuSample(now_s, gpu.number, gpu.name, uuid=gpu.uuid, error=TIMEOUT) for gpu in self.identities]

    def close(self) -> None:
        self._requests.put(False)
        self._thread.join(0 if self._hung else 1)

    def _await(self, patience_s: float) -> list[GpuSample] | None:
        try:
            answer = self._answers.get(timeout=patience_s)
        except queue.Empty:
            answer = None
        self._hung = answer is None
        return answer

    def _serve(self, with_links: bool) -> None:
        gpus = Gpus()
        self.version, self.links = gpus.driver_version(), gpus.links() if with_links else []
        self.identities, self.error = gpus.identities(), gpus.error
        self._answers.put([])
        while self._requests.get():
            now_s = round(time.time(), 3)
            missing = [GpuSample(now_s, index, error=error) for index, error in gpus.unreachable.items()]
            self._answers.put(sorted(gpus.sample() + missing, key=lambda sample: sample.index))
        gpus.close()
