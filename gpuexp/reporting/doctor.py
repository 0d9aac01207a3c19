"""What on a machine would spoil a measurement, from its record."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from gpuexp.model.machine import Calibration, Gpu, Machine
from gpuexp.model.point import gpu_index
from gpuexp.reporting.words import counted
from gpuexp.system.builds import build_lacks, missing_build_advice


@dataclass(frozen=True)
class Check:
    name: str
    # unknown where the machine does not say.
    status: Literal["ok", "warning", "unknown"]
    detail: str


def _check(name: str, problem: object, warning: str, fine: str) -> Check:
    return Check(name, "warning", warning) if problem else Check(name, "ok", fine)


def examine(machine: Machine, threads: int | None = None) -> list[Check]:
    """`threads` is the most that a run's points used, where that is not torch's default."""
    checks = [_threads(machine, threads or machine.flags["threads"])]
    if machine.gpu_problem:
        checks.append(Check("gpu", "warning", machine.gpu_problem))
    elif not machine.gpus:
        build = "finds no GPU" if machine.software.cuda else "is a CPU build"
        checks.append(
            Check(
                "gpu", "unknown", f"torch {machine.software.torch} {build}, so only the CPU can be measured."
            )
        )
    for index, gpu in enumerate(machine.gpus):
        link = next(
            (each for name, each in machine.devices.items() if gpu_index(name) == index), Calibration()
        )
        checks += [
            Check(f"cuda:{index} {each.name}", each.status, each.detail) for each in _card(gpu, link, machine)
        ]
    return checks


def _threads(machine: Machine, threads: int) -> Check:
    quota, cpus = machine.host.cpu_quota_cores, machine.host.cpus
    usable = min(cpus, quota or cpus)
    limit = f"a quota of {quota:g} cores" if quota and quota < cpus else counted(cpus, "CPU")
    have = f"torch uses {counted(threads, 'thread')} on {limit}."
    return _check(
        "threads",
        threads > max(1, usable),
        f"{have} Expect stalls; set threads={max(1, math.floor(usable))}.",
        have,
    )


def _card(gpu: Gpu, link: Calibration, machine: Machine) -> Iterator[Check]:
    lacks = build_lacks(gpu, machine.software.architectures)
    yield _check(
        "build", lacks, missing_build_advice(gpu, machine.software), f"torch has code for the {gpu.name}."
    )
    missing = "NVML is not available: clocks, throttle reasons, other users and the link will be null."
    yield _check("nvml", not gpu.nvml, missing, f"NVML works, with driver {gpu.driver}.")

    if (users := gpu.other_users) is None:
        yield Check("users", "unknown", "The driver does not list the card's processes.")
    else:
        shared = f"{counted(users, 'other process', 'es')} on this card, to compute or to draw: their work will be in your times."
        yield _check("users", users, shared, "No other process uses this card.")

    now, best = (link.pcie_generation, link.pcie_width), (link.pcie_max_generation, link.pcie_max_width)
    if not all(now + best):
        yield Check("pcie", "unknown", "The link was not read.")
    else:
        state = f"The link runs at PCIe {now[0]} x{now[1]} under load"
        degraded = (
            f"{state}, and could at PCIe {best[0]} x{best[1]}. Copies will be slow; check the slot or riser."
        )
        yield _check("pcie", now != best, degraded, f"{state}, its maximum.")

    node, nodes = gpu.numa_node, machine.host.numa_nodes
    if node is None or not nodes:
        yield Check("numa", "unknown", "The system does not say which NUMA node the card is on.")
    else:
        distant = f"The card is on NUMA node {node}, and this process may run on {nodes}. Use numactl -N {node} -m {node}."
        yield _check("numa", nodes != [node], distant, f"The card and this process are both on node {node}.")
