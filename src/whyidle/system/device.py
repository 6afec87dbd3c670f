"""Samples one GPU."""

from __future__ import annotations

import time
from typing import Any

from whyidle.model.gpu_sample import GpuSample, MigInstance
from whyidle.system import clients
from whyidle.system.binding import Binding, percentage
from whyidle.system.rates import Rates

_GPU_SENSOR, _SLOWDOWN_THRESHOLD, _SM_CLOCK = 0, 1, 1  # NVML's enumerations
_TEMPERATURE = ("DeviceGetTemperatureV", "DeviceGetTemperature")
_THROTTLE = ("DeviceGetCurrentClocksEventReasons", "DeviceGetCurrentClocksThrottleReasons")
_GONE = ("NVML_ERROR_GPU_IS_LOST", "NVML_ERROR_RESET_REQUIRED", "NVML_ERROR_GPU_NOT_FOUND")
_NO_READING = 2**32 - 1


class Device:
    def __init__(self, nvml: Binding, index: int, handle: Any) -> None:
        self._nvml, self.index, self.handle = nvml, index, handle
        self.name = nvml.text("DeviceGetName", handle)
        self.uuid = nvml.text("DeviceGetUUID", handle)
        self._fixed: dict[str, Any] | None = None
        self._rates = Rates(nvml, handle)
        self._sampled_s = 0.0

    def sample(self) -> GpuSample:
        nvml, handle = self._nvml, self.handle
        rates = nvml.ask("DeviceGetUtilizationRates", handle)
        error = nvml.error
        sample = GpuSample(round(time.time(), 3), self.index, self.name, uuid=self.uuid)
        if error in _GONE:
            sample.error = error
            return sample
        sample.utilization_pct = percentage(getattr(rates, "gpu", None))
        sample.memory_bandwidth_pct = percentage(getattr(rates, "memory", None))
        sample.power_w = _thousandths(self._number("DeviceGetPowerUsage"))
        sample.energy_j = _thousandths(nvml.ask("DeviceGetTotalEnergyConsumption", handle))
        sample.power_limit_w = _thousandths(self._number("DeviceGetEnforcedPowerLimit"))
        sample.memory_mib, sample.memory_total_mib = nvml.memory_mib(handle)
        sample.temperature_c = _reading(nvml.first(_TEMPERATURE, handle, _GPU_SENSOR))
        sample.sm_clock_mhz = self._number("DeviceGetClockInfo", _SM_CLOCK)
        sample.throttle = nvml.first(_THROTTLE, handle)
        sample.pcie_generation = self._number("DeviceGetCurrPcieLinkGeneration") or None
        sample.pcie_width = self._number("DeviceGetCurrPcieLinkWidth") or None
        for name, value in (self._limits() | self._rates.read()).items():
            setattr(sample, name, value)
        sample.mig = bool((nvml.ask("DeviceGetMigMode", handle) or [0])[0])  # the current mode, not the pending one
        if sample.mig:
            self._add_instances(sample)
        else:
            sample.processes = clients.running(nvml, handle)
            clients.add_utilization(nvml, handle, sample, self._sampled_s)
        self._sampled_s = sample.time_s
        if error and not sample.mig and sample.memory_mib is sample.power_w is sample.temperature_c is None:
            sample.error = error
        return sample

    def close(self) -> None:
        self._rates.close()

    def _number(self, function: str, *arguments: int) -> int | None:
        return _reading(self._nvml.ask(function, self.handle, *arguments))

    def _limits(self) -> dict[str, Any]:
        if self._fixed is None:
            self._fixed = {
                "slowdown_temperature_c": self._number("DeviceGetTemperatureThreshold", _SLOWDOWN_THRESHOLD) or None,
                "max_sm_clock_mhz": self._number("DeviceGetMaxClockInfo", _SM_CLOCK) or None,
                # The best that this card can do in this slot.
                "max_pcie_generation": self._number("DeviceGetMaxPcieLinkGeneration") or None,
                "max_pcie_width": self._number("DeviceGetMaxPcieLinkWidth") or None,
            }
        return self._fixed

    def _add_instances(self, sample: GpuSample) -> None:
        """Only a privileged user may ask the whole card. Re-partitioning makes handles stale, so none is kept."""
        nvml = self._nvml
        sample.instances, sample.processes = [], clients.running(nvml, self.handle)
        ask_each = sample.processes is None
        for slot in range(nvml.ask("DeviceGetMaxMigDeviceCount", self.handle) or 0):
            if (handle := nvml.ask("DeviceGetMigDeviceHandleByIndex", self.handle, slot)) is None:
                continue
            number = nvml.ask("DeviceGetGpuInstanceId", handle)
            names = nvml.text("DeviceGetUUID", handle), nvml.text("DeviceGetName", handle)
            sample.instances.append(MigInstance(number, *names, *nvml.memory_mib(handle)))
            if ask_each and (own := clients.running(nvml, handle)) is not None:
                for process in own:
                    process.mig_instance = number
                sample.processes = list({each.pid: each for each in (*(sample.processes or ()), *own)}.values())


def _reading(value: int | None) -> int | None:
    return None if value == _NO_READING else value


def _thousandths(value: int | None) -> float | None:
    return None if value is None or value >= 2**63 else value / 1000
