"""Devices for hardware that CI lacks."""

import fcntl
import os
import random
import time
from dataclasses import replace

from gpuexp.model.machine import Gpu
from gpuexp.system.nvml import Card
from gpuexp.worker import backends
from gpuexp.worker.backends import cuda
from gpuexp.worker.backends.cpu import Cpu

CARDS = {
    "V100": Gpu("Tesla V100-SXM2-16GB", "scripted-v100", (7, 0), 16 * 2**30),
    "3090": Gpu("NVIDIA GeForce RTX 3090", "scripted-3090", (8, 6), 24 * 2**30),
    "L20": Gpu("NVIDIA L20", "scripted-l20", (8, 9), 48 * 2**30),
    "L40": Gpu("NVIDIA L40", "scripted-l40", (8, 9), 48 * 2**30),
}


class ScriptedDevice(Cpu):
    """Keeps its tensors on the CPU, and notes what it is asked to do."""

    is_open = False

    def __init__(self, events=None):
        self.events = events

    def note(self, event):
        if self.events is not None:
            self.events.append(event)

    def start(self):
        if (card := os.environ.get("SCRIPTED_EXCLUSIVE")) and not ScriptedDevice.is_open:
            time.sleep(random.Random().uniform(0, 0.1))
            fcntl.flock(os.open(card, os.O_CREAT), fcntl.LOCK_EX | fcntl.LOCK_NB)
            ScriptedDevice.is_open = True

    def memory(self):
        free = os.environ.get("SCRIPTED_FREE_GIB")
        return replace(super().memory(), device_free_bytes=free and int(free) * 2**30)

    def sync(self):
        self.note("sync")
        if os.environ.get("SCRIPTED_STICKY_ERROR"):
            raise RuntimeError("CUDA error: device-side assert triggered")

    def flush_cache(self):
        self.note("flush")

    def queue_backlog(self, seconds):
        self.note("backlog")
        time.sleep(seconds)

    def queue_spin(self, cycles):
        work(cycles / 1.5)

    def card(self):
        return Card.find("scripted") if os.environ.get("SCRIPTED_NVML") else None

    def gate(self):
        return CoarseGate() if os.environ.get("SCRIPTED_TICK_NS") else super().gate()


def work(time_ns):
    """What a point's code calls to keep a CoarseGate's device busy."""
    CoarseGate.busy_ns += time_ns


class CoarseGate:
    """Events that step by SCRIPTED_TICK_NS, and calls that start at any phase of that."""

    sees_every_stream, overhang_ns, busy_ns = True, 0, 0

    def __init__(self):
        self.tick_ns, self.random = int(os.environ["SCRIPTED_TICK_NS"]), random.Random()

    def stream(self):
        return 0

    def run(self, call, timeout_ns, **options):
        CoarseGate.busy_ns = 0
        value = call()
        stop_ns = (
            self.random.uniform(0, self.tick_ns) + max(1300, CoarseGate.busy_ns) + self.random.gauss(0, 20)
        )
        self.elapsed_ns = int(stop_ns // self.tick_ns * self.tick_ns)
        return value

    def close(self):
        pass


def install():
    """In a worker: the machine has the cards of SCRIPTED_CARDS, and torch the code for SCRIPTED_BUILD."""
    import torch

    from gpuexp.worker import calibration

    # The CPU does a scripted card's copies and products, and would take seconds at a real card's sizes.
    calibration._GPU_COPY_BYTES, calibration._PRODUCT_SIDES = 2**22, (128,) * 4

    def gpus():
        cards, card = (
            [CARDS[name] for name in os.environ["SCRIPTED_CARDS"].split(",")],
            ScriptedDevice().card(),
        )
        return [card.completing(each) if card else each for each in cards], ""

    cuda.gpus = gpus
    torch.cuda.get_arch_list = lambda: os.environ.get("SCRIPTED_BUILD", "sm_70 sm_80").split()
    backends.open_backend = lambda name: Cpu() if name == "cpu" else ScriptedDevice()
