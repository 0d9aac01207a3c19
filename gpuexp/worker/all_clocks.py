"""The class of each clock that `Sample` declares."""

from gpuexp.model.settings import Settings
from gpuexp.worker.backends.backend import Backend
from gpuexp.worker.clocks import device, kernel, stretches, wall
from gpuexp.worker.clocks.clock import Clock


def clock_class(name: str, settings: Settings, backend: Backend) -> type[Clock]:
    witnessed = wall.WitnessedWallClock if backend.sync else stretches.StretchClock
    classes: dict[str, type[Clock]] = {
        "wall": witnessed if settings.evidence else wall.WallClock,
        "device": device.DeviceClock,
        "kernel": kernel.KernelClock,
    }
    return classes[name]
