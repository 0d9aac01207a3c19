"""This process's cgroup limits, in versions 1 and 2. A limit on any ancestor binds too."""

import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

_THROTTLED = re.compile(rb"throttled_(usec|time) ([0-9]+)")


def read_text(path: Path) -> str:
    """A kernel file's content, or '' where there is no such file."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def folders(controller: str, proc: Path = Path("/proc/self")) -> list[Path]:
    """The process's own group for a controller, then each ancestor that is visible."""
    groups: dict[str, PurePosixPath] = {}
    for line in read_text(proc / "cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        groups |= dict.fromkeys(controllers.split(","), PurePosixPath(group))
    version_1 = controller in groups
    own = groups.get(controller if version_1 else "")
    for line in read_text(proc / "mountinfo").splitlines():
        mount, _, filesystem = (part.split() for part in line.partition(" - "))
        matches = filesystem[0] == "cgroup2"
        if version_1:
            matches = filesystem[0] == "cgroup" and controller in filesystem[-1].split(",")
        if own is not None and matches:
            # A container mounts its own group as the root.
            inside = own.relative_to(mount[3]) if own.is_relative_to(mount[3]) else PurePosixPath()
            return [Path(mount[4], level) for level in (inside, *inside.parents)]
    return []


def _quota(folder: Path) -> float | None:
    words = read_text(folder / "cpu.max").split()
    words = words or [read_text(folder / "cpu.cfs_quota_us"), read_text(folder / "cpu.cfs_period_us")]
    return int(words[0]) / int(words[1]) if len(words) == 2 and all(map(str.isdigit, words)) else None


@dataclass(frozen=True)
class CpuLimits:
    quota_cores: float | None
    # The cpu.stat of each level that has a quota, or of the own level if none has.
    stat_files: list[Path]


def cpu_limits(proc: Path = Path("/proc/self")) -> CpuLimits:
    levels = folders("cpu", proc)
    quotas = {folder: quota for folder in levels if (quota := _quota(folder))}
    files = [folder / "cpu.stat" for folder in quotas or levels]
    files = [file for file in files if "throttled_" in read_text(file)]
    return CpuLimits(min(quotas.values(), default=None), files if quotas else files[:1])


def throttled_ns(cpu_stat: bytes) -> int:
    match = _THROTTLED.search(cpu_stat)
    return int(match[2]) * (1000 if match[1] == b"usec" else 1) if match else 0


def memory_limit(proc: Path = Path("/proc/self")) -> int | None:
    names = ("memory.max", "memory.limit_in_bytes")
    limits = (read_text(folder / name) for folder in folders("memory", proc) for name in names)
    return min((int(limit) for limit in limits if limit.isdigit()), default=None)
