"""Devices for hardware that CI lacks."""

import os
import time

from gpuexp.timing import devices, probe
from gpuexp.timing.gate import GateUnavailable

CARDS = {
    "V100": {"name": "Tesla V100-SXM2-16GB", "capability": [7, 0], "memory_bytes": 16 * 2**30},
    "3090": {"name": "NVIDIA GeForce RTX 3090", "capability": [8, 6], "memory_bytes": 24 * 2**30},
    "L20": {"name": "NVIDIA L20", "capability": [8, 9], "memory_bytes": 48 * 2**30},
    "L40": {"name": "NVIDIA L40", "capability": [8, 9], "memory_bytes": 48 * 2**30},
}


class ScriptedDevice(devices.Cpu):
    """Keeps its tensors on the CPU, and notes what it is asked to do."""

    def __init__(self, events=None):
        self.events = events

    def note(self, event):
        if self.events is not None:
            self.events.append(event)

    def sync(self):
        self.note("sync")
        if os.environ.get("SCRIPTED_STICKY_ERROR"):
            raise RuntimeError("CUDA error: device-side assert triggered")

    def flush_cache(self):
        self.note("flush")

    def queue_backlog(self, seconds):
        self.note("backlog")
        time.sleep(seconds)

    def gate(self):
        raise GateUnavailable("a scripted device has no stream")


def install():
    """In a worker: the machine has the cards of SCRIPTED_CARDS, and torch the code for SCRIPTED_BUILD."""
    import torch

    names = os.environ["SCRIPTED_CARDS"].split(",")
    cards = [CARDS[name] | {"uuid": f"scripted-{at}", "nvml": False} for at, name in enumerate(names)]
    probe.gpus = lambda: cards
    torch.cuda.get_arch_list = lambda: os.environ.get("SCRIPTED_BUILD", "sm_70 sm_80").split()
    devices.open_device = lambda name: devices.Cpu() if name == "cpu" else ScriptedDevice()
