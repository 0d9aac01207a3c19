"""A machine's record, which machine.json holds, and the part of it that each stored point repeats."""

from dataclasses import dataclass, field
from typing import Any

from gpuexp.model.column import column
from gpuexp.model.point import gpu_index
from gpuexp.model.records import per_clock


@dataclass(frozen=True)
class Host:
    cpu_name: str
    # The number of CPUs that this process may use.
    cpus: int
    cpu_quota_cores: float | None
    numa_nodes: list[int]
    memory_bytes: int
    system: str


@dataclass(frozen=True)
class Gpu:
    name: str
    uuid: str
    capability: tuple[int, int]
    memory_bytes: int
    l2_bytes: int | None = None
    multiprocessors: int | None = None
    # Whether NVML knows the card. The rest comes from there.
    nvml: bool = False
    driver: str | None = None
    # Processes that compute on it or draw with it.
    other_users: int | None = None
    numa_node: int | None = None
    max_sm_clock_mhz: int | None = None
    power_limit_w: float | None = None


@dataclass(frozen=True)
class Software:
    gpuexp: str
    python: str
    torch: str
    numpy: str
    # None for a CPU build.
    cuda: str | None
    cudnn: str | None
    # The cards that torch has code for, such as sm_86.
    architectures: list[str]
    # The latest CUDA that the driver supports.
    driver_cuda: tuple[int, int] | None = None


@dataclass(frozen=True)
class Calibration:
    """What was measured of one device ahead of a run. It is stored and shown, and never subtracted."""

    host_dispatch_ns: float | None = None
    page_fault_ns: float | None = None
    floor_ns: dict[str, float] = per_clock()
    tick_ns: dict[str, float] = per_clock()
    # By path: h2d, d2h, copy or memory.
    ceilings_gbps: dict[str, float] = field(default_factory=dict)
    # The last-level cache. Data that fits it is not bound by those ceilings.
    cache_bytes: int | None = None
    pcie_generation: int | None = None
    pcie_width: int | None = None
    pcie_max_generation: int | None = None
    pcie_max_width: int | None = None
    # The rate of a large square matmul, by precision: a dtype's name, or tf32.
    ceilings_tflops: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Hardware:
    """What a point was measured on. On a cluster that can differ within a run."""

    gpu_name: str | None = column("string", "Null for a point that ran on the CPU.")
    gpu_uuid: str | None = column("string", "Tells two cards of one model apart.")
    cpu_name: str | None = column("string", "The host's processor.")
    driver_version: str | None = column("string", "NVIDIA's driver.")
    cuda_version: str | None = column("string", "The CUDA that torch was built with.")
    cudnn_version: str | None = column("string", "The cuDNN that torch was built with.")
    torch_version: str | None = column("string", "With its build's suffix.")
    python_version: str | None = column("string", "The worker's Python.")
    gpuexp_version: str | None = column("string", "The release that measured the point.")
    pcie_link: str | None = column("string", "Generation and width, read just after a transfer.")
    floor_ns: dict[str, float] = per_clock()
    tick_ns: dict[str, float] = per_clock()
    host_dispatch_ns: float | None = column(
        "double", "A one-element add on the CPU: the host's speed at torch's overhead."
    )
    page_fault_ns: float | None = column("double", "Mapping, touching and freeing one fresh page.")

    def changes_to(self, now: "Hardware") -> list[str]:
        """The differences that forbid pooling a point's samples from the two."""
        pairs = (
            (name, getattr(self, name), getattr(now, name))
            for name in ("gpu_name", "cpu_name", "driver_version", "torch_version")
        )
        return [f"{name} was {then} and is {later}" for name, then, later in pairs if then != later]


@dataclass(frozen=True)
class Python:
    """What another interpreter finds on the same machine."""

    software: Software
    gpus: list[Gpu]
    gpu_problem: str | None = None


@dataclass(frozen=True)
class Machine:
    """The hardware and software as a worker found them, and what has been measured of them."""

    host: Host
    gpus: list[Gpu]
    software: Software
    # torch's switches and the collector's, in a process that has only imported torch.
    flags: dict[str, Any]
    environment: dict[str, str] = field(default_factory=dict)
    devices: dict[str, Calibration] = field(default_factory=dict)
    # Digests of the user's files that the run reads.
    sources: dict[str, str] = field(default_factory=dict)
    # Where there is a card and torch cannot use it: why, and what to install.
    gpu_problem: str | None = None
    # For each value of the `python` axis.
    pythons: dict[str, Python] = field(default_factory=dict)

    def gpu(self, device: str) -> Gpu | None:
        index = gpu_index(device)
        return self.gpus[index] if index is not None and index < len(self.gpus) else None

    def hardware(self, device: str) -> Hardware:
        gpu, software, measured = self.gpu(device), self.software, self.devices.get(device, Calibration())
        generation, width = measured.pcie_generation, measured.pcie_width
        return Hardware(
            gpu_name=gpu.name if gpu else None,
            gpu_uuid=gpu.uuid if gpu else None,
            cpu_name=self.host.cpu_name,
            driver_version=gpu.driver if gpu else None,
            cuda_version=software.cuda,
            cudnn_version=software.cudnn,
            torch_version=software.torch,
            python_version=software.python,
            gpuexp_version=software.gpuexp,
            pcie_link=f"PCIe {generation} x{width}" if generation and width else None,
            floor_ns=measured.floor_ns,
            tick_ns=measured.tick_ns,
            host_dispatch_ns=measured.host_dispatch_ns,
            page_fault_ns=measured.page_fault_ns,
        )
