"""Every setting, declared once. A setting takes one value and is no part of a point's identity."""

import dataclasses
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gpuexp.plan import units

CLOCKS = ("wall", "device", "kernel")
MAX_SAMPLES = 10**7


def _clocks(text: str) -> tuple[str, ...]:
    names = {units.choice(*CLOCKS)(name) for name in re.split(r",", text.strip("[] "))}
    return tuple(clock for clock in CLOCKS if clock in names)


def _auto_or(parse: Callable[[str], Any]) -> Callable[[str], Any]:
    return lambda text: None if text.strip().lower() == "auto" else parse(text)


def _setting(default: Any, parse: Callable[[str], Any], doc: str) -> Any:
    return dataclasses.field(default=default, metadata={"parse": parse, "doc": doc})


@dataclass(frozen=True)
class Settings:
    processes: int = _setting(5, units.count(1, 1000), "Worker processes for each point.")
    rounds: int = _setting(
        10,
        units.count(1, 10**4),
        "Shuffled rounds in each process. Fewer by default with a warmup count and under 100 samples.",
    )
    warmup: int | None = _setting(
        None, _auto_or(units.count(0, MAX_SAMPLES)), "Calls between the first and the steady ones."
    )
    samples: int | None = _setting(
        None, _auto_or(units.count(0, MAX_SAMPLES)), "Steady wall calls per point per process."
    )
    budget: float | None = _setting(
        None,
        _auto_or(units.positive_duration),
        "Time for those calls where samples is auto. auto shares 2 s among the points, 2 to 250 ms each.",
    )
    isolation: str = _setting(
        "shared", units.choice("shared", "point"), "shared, or point for fresh processes for each point."
    )
    clocks: tuple[str, ...] = _setting(("wall", "device"), _clocks, "Any of wall, device and kernel.")
    quickest_stream: bool = _setting(
        True,
        units.boolean,
        "Take a short call's device_ns on the stream with the shortest gaps between kernels.",
    )
    evidence: bool = _setting(True, units.boolean, "Read the counters that explain a sample.")
    seed: int = _setting(0, units.count(0, 2**32 - 1), "Seeds the inputs and the order of rounds.")
    timeout: float = _setting(300.0, units.positive_duration, "The longest that a call or a setup may take.")
    parallel: bool = _setting(False, units.boolean, "Measure several GPUs at once. Copies share the host.")
    shards: int | None = _setting(
        None, _auto_or(units.count(1, 10**4)), "Jobs that a launcher splits the sweep into."
    )
    label: str | None = _setting(None, str, "The run's name in comparisons and reports.")
    out: str | None = _setting(
        None, str, "The run's folder. The default is outputs/SWEEP/TIMESTAMP_HARDWARE."
    )
    dry_run: bool = _setting(False, units.boolean, "Print the points and a time estimate, and run nothing.")

    def budget_s(self, points: int) -> float:
        return self.budget or min(0.25, max(0.002, 2 / points))


SETTINGS = {field.name: field for field in dataclasses.fields(Settings)}


def text(name: str, value: Any) -> str:
    """A setting's value as it would be typed."""
    if value is None:
        return "" if name in ("label", "out") else "auto"
    if isinstance(value, float):
        return units.duration_text(value)
    if isinstance(value, tuple):
        return f"[{','.join(value)}]"
    return str(value).lower() if isinstance(value, bool) else str(value)
