"""This process's cgroup limits, in versions 1 and 2. A limit on any ancestor binds too."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

_PERIODS = re.compile(rb"nr_throttled ([0-9]+)")
_THROTTLED = re.compile(rb"throttled_(usec|time) ([0-9]+)")


@contextlib.contextmanager
def failed_system_call() -> Iterator[None]:
    """Suppresses its error. A TimeoutError from the program's signal handler is an OSError too, and has no number."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise


def read_text(path: Path) -> str:
    """A kernel file's content, or '' where there is no such file."""
    with failed_system_call():
        return path.read_text(errors="replace").strip()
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


@dataclass(frozen=True)
class Level:
    """A group's cpu.stat, and the CPU time that it may use in each period, if that is limited."""

    stat_file: Path
    quota_ns: int | None = None
    period_ns: int | None = None


def _level(folder: Path) -> Level:
    words = read_text(folder / "cpu.max").split()
    words = words or [read_text(folder / "cpu.cfs_quota_us"), read_text(folder / "cpu.cfs_period_us")]
    is_limited = len(words) == 2 and all(map(str.isdigit, words))
    return Level(folder / "cpu.stat", *(1000 * int(word) for word in words if is_limited))


@dataclass(frozen=True)
class CpuLimits:
    quota_cores: float | None
    # Each level that has a quota, or the own level if none has.
    levels: list[Level]


def cpu_limits(proc: Path = Path("/proc/self")) -> CpuLimits:
    levels = [_level(folder) for folder in folders("cpu", proc)]
    quotas = {each: each.quota_ns / each.period_ns for each in levels if each.quota_ns and each.period_ns}
    counted = [each for each in quotas or levels if "throttled_" in read_text(each.stat_file)]
    return CpuLimits(min(quotas.values(), default=None), counted if quotas else counted[:1])


def throttling(cpu_stat: bytes) -> tuple[int, int]:
    """The periods in which the group was stopped, and the nanoseconds of that, summed over CPUs."""
    periods, time = _PERIODS.search(cpu_stat), _THROTTLED.search(cpu_stat)
    return int(periods[1]) if periods else 0, int(time[2]) * (
        1000 if time[1] == b"usec" else 1
    ) if time else 0


def stopped_ns(level: Level, periods: int, summed_ns: int, busy_cpus: float) -> int:
    """How long the group was stopped by the clock on the wall, given how many CPUs are known to have been busy.

    The group's other processes may have had more. N busy CPUs fill a period with the quota and their stops, so
    that sum shows N too, or less if they were busy for only a part of the period.
    """
    if periods and level.quota_ns and level.period_ns:
        busy_cpus = max(busy_cpus, (summed_ns / periods + level.quota_ns) / level.period_ns)
    return round(summed_ns / max(1, busy_cpus))


def memory_limit(proc: Path = Path("/proc/self")) -> int | None:
    names = ("memory.max", "memory.limit_in_bytes")
    limits = (read_text(folder / name) for folder in folders("memory", proc) for name in names)
    return min((int(limit) for limit in limits if limit.isdigit()), default=None)
