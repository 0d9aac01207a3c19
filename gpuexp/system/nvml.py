"""One card as NVML sees it. Only ever reads."""

import os
from collections.abc import Callable
from typing import Any

import pynvml

from gpuexp.system.host import pci_numa_node


def _ask(query: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None


class Card:
    def __init__(self, handle: Any) -> None:
        self._handle = handle

    @staticmethod
    def find(uuid: str) -> "Card | None":
        """By UUID, because NVML and CUDA number the cards differently."""
        try:
            pynvml.nvmlInit()
            return Card(pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}"))
        except pynvml.NVMLError:
            return None

    def clocks(self) -> tuple[int | None, int | None, int | None, int | None]:
        """The SM clock, the memory clock, the P-state and the throttle reasons."""
        reasons = _ask(pynvml.nvmlDeviceGetCurrentClocksEventReasons, self._handle)
        if reasons is None:  # its name in drivers before 535
            reasons = _ask(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, self._handle)
        return (
            _ask(pynvml.nvmlDeviceGetClockInfo, self._handle, pynvml.NVML_CLOCK_SM),
            _ask(pynvml.nvmlDeviceGetClockInfo, self._handle, pynvml.NVML_CLOCK_MEM),
            _ask(pynvml.nvmlDeviceGetPerformanceState, self._handle),
            reasons,
        )

    def link(self) -> dict[str, int | None]:
        """An idle card lowers its link's generation, so this is true only just after a transfer."""
        return {
            "pcie_generation": _ask(pynvml.nvmlDeviceGetCurrPcieLinkGeneration, self._handle),
            "pcie_width": _ask(pynvml.nvmlDeviceGetCurrPcieLinkWidth, self._handle),
            "pcie_max_generation": _ask(pynvml.nvmlDeviceGetMaxPcieLinkGeneration, self._handle),
            "pcie_max_width": _ask(pynvml.nvmlDeviceGetMaxPcieLinkWidth, self._handle),
        }

    def record(self) -> dict[str, Any]:
        """To be read before this process has a context: in a container its id is not the one NVML lists."""
        users = _ask(pynvml.nvmlDeviceGetComputeRunningProcesses, self._handle)
        pci = _ask(pynvml.nvmlDeviceGetPciInfo, self._handle)
        power_mw = _ask(pynvml.nvmlDeviceGetEnforcedPowerLimit, self._handle)
        return {
            "driver": _ask(pynvml.nvmlSystemGetDriverVersion),
            "other_users": None if users is None else sum(user.pid != os.getpid() for user in users),
            "numa_node": pci and pci_numa_node(pci.busId),
            "max_sm_clock_mhz": _ask(pynvml.nvmlDeviceGetMaxClockInfo, self._handle, pynvml.NVML_CLOCK_SM),
            "power_limit_w": power_mw and power_mw / 1000,
        }
