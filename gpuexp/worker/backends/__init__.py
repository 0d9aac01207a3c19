"""One class for each kind of device, so that nothing else has to ask which kind it is."""

from gpuexp.model.point import gpu_index
from gpuexp.worker.backends.backend import Backend
from gpuexp.worker.backends.cpu import Cpu
from gpuexp.worker.backends.cuda import Cuda


def open_backend(device: str) -> Backend:
    if (index := gpu_index(device)) is None:
        return Cpu()
    backend = Cuda(index)
    backend.make_current()
    return backend
