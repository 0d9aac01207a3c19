"""Whether a build of torch fits a card."""

import re
import sys
from dataclasses import dataclass

from gpuexp.model.machine import Gpu, Software
from gpuexp.system.driver import Survey


@dataclass(frozen=True)
class Build:
    """A release of torch that gpuexp can recommend."""

    version: str
    cuda: tuple[int, int]
    architectures: str

    @property
    def requirement(self) -> str:
        """A pip requirement with ===, since pip takes an installed 2.13.0+cpu for a match of ==2.13.0 and does nothing."""
        return f"torch==={self.version}"

    @property
    def text(self) -> str:
        return f"torch {self.version} (CUDA {self.cuda[0]}.{self.cuda[1]})"

    @property
    def is_on_pypi(self) -> bool:
        """PyPI has one build of each release, which for Windows is a CPU build."""
        return "+" not in self.version and sys.platform != "win32"

    @property
    def command(self) -> str:
        """uv knows PyTorch's own package index for each CUDA."""
        if self.is_on_pypi:
            return f"pip install {self.requirement}"
        backend = f"cu{self.cuda[0]}{self.cuda[1]}"
        exact = f"torch=={self.version.partition('+')[0]}+{backend}"
        return f"pip install uv; python -m uv pip install --torch-backend={backend} {exact}"


# The first that fits is the one to install.
_BUILDS = (
    Build("2.13.0", (13, 0), "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120"),
    Build("2.10.0", (12, 8), "sm_70 sm_75 sm_80 sm_86 sm_90 sm_100 sm_120"),
    Build("2.7.1", (12, 6), "sm_50 sm_60 sm_70 sm_75 sm_80 sm_86 sm_90"),
    Build("2.7.1+cu118", (11, 8), "sm_50 sm_60 sm_70 sm_75 sm_80 sm_86 sm_90"),
)


def build_lacks(gpu: Gpu, architectures: list[str]) -> bool:
    """Machine code runs on later cards of its major version, and PTX on any later card."""
    for name in architectures:
        if match := re.fullmatch(r"(sm|compute)_([0-9]+)([0-9])[a-z]?", name):
            built = int(match[2]), int(match[3])
            if built <= gpu.capability and (match[1] == "compute" or built[0] == gpu.capability[0]):
                return False
    return any(name.startswith("sm_") for name in architectures)


def fitting(cards: list[Gpu], driver_cuda: tuple[int, int] | None) -> Build | None:
    """A build runs on any driver of its CUDA's major version or a later one."""
    usable = (build for build in _BUILDS if driver_cuda is None or build.cuda[0] <= driver_cuda[0])
    return next(
        (each for each in usable if not any(build_lacks(card, each.architectures.split()) for card in cards)),
        None,
    )


def _advice(cards: list[Gpu], driver_cuda: tuple[int, int] | None) -> str:
    build = fitting(cards, driver_cuda)
    if build is None:
        return "Upgrade the driver, and install a build of torch that has code for the card."
    return f"To get a build that fits, run: {build.command}"


def missing_build_advice(gpu: Gpu, software: Software) -> str:
    major, minor = gpu.capability
    # The CUDA 12.6 builds keep the older cards' code in releases whose default build has dropped it.
    same_release = "Install torch's CUDA 12.6 build, or another with its code. " * (gpu.capability < (7, 5))
    lacks = f"torch {software.torch} has no code for the {gpu.name} (sm_{major}{minor})."
    return f"{lacks} {same_release}{_advice([gpu], software.driver_cuda)}"


def why_unusable(software: Software, found: Survey, torchs_warning: str) -> str | None:
    """For a torch that sees no GPU: why, and what to do. None if the machine has none."""
    if not found.cards:
        return found.problem and f"torch cannot use the GPU: {found.problem}."
    advice = _advice(found.cards, found.cuda_version)
    if software.cuda is None:
        why = f"it is a CPU build. {advice}"
    elif found.cuda_version and int(software.cuda.partition(".")[0]) > found.cuda_version[0]:
        why = f"it is built for CUDA {software.cuda}, which needs a newer driver. {advice}"
    else:
        why = f"it says: {torchs_warning.rstrip('.') or 'CUDA is not available'}. {advice}"
    return f"torch {software.torch} cannot use {found.text}: {why}"
