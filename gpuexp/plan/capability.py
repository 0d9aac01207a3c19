"""What a machine cannot run, decided from its record and before any allocation."""

import re
from collections.abc import Iterable
from typing import Any

from gpuexp.errors import BadInput
from gpuexp.plan.point import Point, gpu_index
from gpuexp.plan.units import bytes_text

Record = dict[str, Any]
_LEAST_DIMENSIONS = {"transposed": "2 or more", "channels_last": "4 or 5"}


def gpu_of(machine: Record, device: str) -> Record | None:
    index = gpu_index(device)
    return machine["gpus"][index] if index is not None and index < len(machine["gpus"]) else None


def build_lacks(gpu: Record, architectures: list[str]) -> bool:
    """Machine code runs on later cards of its major version, and PTX on any later card."""
    major, minor = gpu["capability"]
    for name in architectures:
        if match := re.fullmatch(r"(sm|compute)_([0-9]+)([0-9])[a-z]?", name):
            built = int(match[2]), int(match[3])
            if built <= (major, minor) and (match[1] == "compute" or built[0] == major):
                return False
    return any(name.startswith("sm_") for name in architectures)


def missing_build_advice(gpu: Record, machine: Record) -> str:
    major, minor = gpu["capability"]
    fix = "Install torch's CUDA 12.6 build." if major <= 7 else "Install a newer build of torch."
    return (
        f"torch {machine['software']['torch']} has no code for the {gpu['name']} (sm_{major}{minor}). {fix}"
    )


def check_devices(devices: Iterable[str], machine: Record) -> None:
    for device in devices:
        gpu = gpu_of(machine, device)
        if gpu is None and device.startswith("cuda"):
            count = len(machine["gpus"])
            if count:
                raise BadInput(
                    f"device={device}: this machine has {count} GPU(s), so the last is cuda:{count - 1}."
                )
            why = "finds none" if machine["software"]["cuda"] else "is a CPU build"
            raise BadInput(
                f"device={device} needs a CUDA GPU, and torch {machine['software']['torch']} {why}. "
                "Use device=cpu, or device=auto."
            )
        if gpu and build_lacks(gpu, machine["software"]["architectures"]):
            raise BadInput(f"device={device}: {missing_build_advice(gpu, machine)}")


def skip_reason(point: Point, machine: Record) -> str | None:
    gpu = gpu_of(machine, point["device"])
    if point["pinned"] and not machine["gpus"]:
        return "pinned memory needs a CUDA GPU, and this machine has none"
    if gpu is None and point["backlog"]:
        return "backlog needs a GPU: the CPU has no queue"
    if gpu is None and point["flags.cuda_graph"]:
        return "flags.cuda_graph needs a GPU"
    rank = len(point.dimensions or ())
    if rank and {"transposed": rank < 2, "channels_last": rank not in (4, 5)}.get(point["layout"]):
        return f"layout={point['layout']} needs {_LEAST_DIMENSIONS[point['layout']]} dimensions"
    return _memory_reason(point, machine, gpu) or (_card_reason(point, gpu) if gpu else None)


def _memory_reason(point: Point, machine: Record, gpu: Record | None) -> str | None:
    if point["op"] == "snippet" and not point.names & {"x", "host", "shape"}:
        return None
    # A copy has a source and a destination, which are in one memory unless it crosses the link.
    crosses = point["op"] in ("h2d", "d2h", "from_numpy")
    within = point["op"] == "d2d" or (crosses and gpu is None)
    needed = point.input_bytes * (2 if within else 1)
    memories = [(f"the {gpu['name']}", gpu["memory_bytes"])] if gpu else []
    if gpu is None or crosses or "host" in point.names:
        memories.append(("the host", machine["host"]["memory_bytes"]))
    for owner, size in memories:
        if needed > size:
            return f"shape {point['shape']} needs {bytes_text(needed)}, and {owner} has {bytes_text(size)}"
    return None


def _card_reason(point: Point, gpu: Record) -> str | None:
    dtype = point["dtype"] if point.computes else None
    needs = (
        (dtype == "bfloat16" or point["flags.autocast"] == "bfloat16", "bfloat16", (8, 0)),
        (point["flags.tf32"] is True, "TF32", (8, 0)),
        (str(dtype).startswith("float8"), "float8", (8, 9)),
    )
    for wanted, feature, least in needs:
        if wanted and tuple(gpu["capability"]) < least:
            return f"the {gpu['name']} has no native {feature}: it needs compute capability {least[0]}.{least[1]}"
    return None
