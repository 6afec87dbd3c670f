"""The machine's NVIDIA GPUs, through NVML. A counter that is unsupported, forbidden or lost is None."""

from __future__ import annotations

import contextlib
import threading
from pathlib import Path
from typing import Any

from whyidle.model.gpu_sample import GpuSample
from whyidle.system import topology
from whyidle.system.binding import Binding
from whyidle.system.device import Device
from whyidle.system.visible import Identity


class Gpus:
    """All of them, numbered as nvidia-smi does, whatever CUDA_VISIBLE_DEVICES says; none where there is no driver."""

    def __init__(self) -> None:
        nvml = self._nvml = Binding()
        self._devices: list[Device] = []
        self.unreachable: dict[int, str] = {}  # the driver counts these, but gives no handle
        nvml.ask("Init")
        self._started = nvml.error is None
        count = nvml.ask("DeviceGetCount") if self._started else 0
        self.error = nvml.error
        for index in range(count or 0):
            handle = nvml.ask("DeviceGetHandleByIndex", index)
            if nvml.error:
                self.error = self.unreachable[index] = nvml.error
            else:
                self._devices.append(Device(nvml, index, handle))

    def describe(self) -> dict[str, Any]:
        """The driver and its cards, in the doctor's terms."""
        cards = []
        for device in self._devices:
            capability = self._nvml.ask("DeviceGetCudaComputeCapability", device.handle)
            cards.append({"name": device.name, "compute_capability": capability and "{}.{}".format(*capability)})
        version = self.driver_version()
        # A container sees the host's kernel module even when it was given no driver libraries.
        present = version and self.error != "NVML_ERROR_LIBRARY_NOT_FOUND"
        return {"driver": {"version": version} if present else None, "nvml_error": self.error, "gpus": cards}

    def __len__(self) -> int:
        return len(self._devices)

    def driver_version(self) -> str | None:
        return self._nvml.text("SystemGetDriverVersion") if self._started else _kernel_module_version()

    def sample(self) -> list[GpuSample]:
        return [device.sample() for device in self._devices]

    def identities(self) -> list[Identity]:
        return [
            Identity(device.index, device.uuid, device.name, topology.address(self._nvml, device.handle))
            for device in self._devices
        ]

    def links(self) -> list[tuple[int, int, str]]:
        return topology.links(self._nvml, {device.index: device.handle for device in self._devices})

    def close(self) -> None:
        for device in self._devices:
            device.close()
        if self._started:
            self._nvml.ask("Shutdown")


def describe_driver(timeout_s: float) -> dict[str, Any]:
    answer: dict[str, Any] = {}

    def ask() -> None:
        with contextlib.closing(Gpus()) as gpus:
            answer.update(gpus.describe())

    thread = threading.Thread(target=ask, daemon=True)  # a sick driver can hang any call
    thread.start()
    thread.join(timeout_s)
    return dict(answer) or {"nvml_error": "NVML_ERROR_TIMEOUT"}


def _kernel_module_version() -> str | None:
    try:
        return Path("/sys/module/nvidia/version").read_text().strip()
    except OSError:
        return None
