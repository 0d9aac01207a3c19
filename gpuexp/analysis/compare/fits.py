"""Along a size axis: time = latency + size / rate."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import numpy as np

from gpuexp.model.result import Result
from gpuexp.model.settings import Settings

# A line needs this many sizes, and is poor if it misses one of them by this much.
_SIZES, _MISS_SHARE = 4, 0.25


@dataclass(frozen=True)
class Fit:
    latency_ns: float
    # Bytes, or operations, in a nanosecond.
    rate: float
    # The largest miss, as a share of that point's time.
    miss: float
    sizes: tuple[float, float]

    @property
    def is_poor(self) -> bool:
        return self.miss > _MISS_SHARE or min(self.latency_ns, self.rate) <= 0

    @property
    def knee(self) -> float:
        """The size at which the two terms are equal."""
        return self.latency_ns * self.rate

    def crossing(self, other: "Fit") -> float | None:
        """The measured size at which the other's line overtakes this one, if both its terms really differ."""
        if self.is_poor or other.is_poor:
            return None
        terms = (self.latency_ns / other.latency_ns, self.rate / other.rate)
        if min(abs(each - 1) for each in terms) < Settings.threshold:
            return None
        size = (other.latency_ns - self.latency_ns) / (1 / self.rate - 1 / other.rate)
        return size if self.sizes[0] < size < self.sizes[1] else None


def is_counted_in_flops(result: Result) -> bool:
    return bool(result.flops) and not (result.bytes and result.path)


def size_of(result: Result) -> float:
    return (result.flops if is_counted_in_flops(result) else result.bytes) or result.point.input_bytes


def ladders(results: Iterable[Result], derived: Iterable[str] = ()) -> dict[Hashable, list[Result]]:
    """The results that differ in size alone, from the smallest. To a copy, the dtype is only a part of the size."""
    results, found = list(results), defaultdict(list)
    # Where the shape follows from arguments, those that change with it are the size.
    sizing = [
        name for name in _arguments(results) if "shape" in derived and _decides_the_shape(name, results)
    ]
    for each in results:
        if each.wall.median_ns and size_of(each) and each.stage in ("", "total") and not each.point.gap_s:
            found[each.point.apart_from("shape", *sizing, *["dtype"] * each.is_copy)].append(each)
    return {key: sorted(own, key=size_of) for key, own in found.items() if len(set(map(size_of, own))) > 1}


def _arguments(results: list[Result]) -> set[str]:
    return {name for each in results for name in each.point.values if name.startswith("args.")}


def _decides_the_shape(name: str, results: list[Result]) -> bool:
    shapes = defaultdict(set)
    for each in results:
        shapes[each.point.apart_from("shape", name)].add(each.point.shape)
    return any(len(own) > 1 for own in shapes.values())


def fitted(ladder: list[Result]) -> Fit | None:
    """Fits by least squares on the relative miss, so that the large sizes do not decide the latency."""
    sizes, times_ns = (np.array([*map(read, ladder)], float) for read in (size_of, lambda each: each.wall_ns))
    if len(set(sizes)) < _SIZES:
        return None
    terms = np.column_stack([np.ones_like(sizes), sizes / sizes[-1]]) / times_ns[:, None]
    solution = np.linalg.lstsq(terms, np.ones_like(sizes), rcond=None)[0]
    miss = float(np.abs(terms @ solution - 1).max())
    return Fit(float(solution[0]), float(sizes[-1] / (solution[1] or np.inf)), miss, (sizes[0], sizes[-1]))
