"""Sums up the comparisons of two machines: for each kind of work, whether GPU, link or CPU differs, and by how much."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import geometric_mean
from typing import Literal

from gpuexp.analysis.compare.pairs import Pair
from gpuexp.analysis.noise import Estimate, Ratio, Verdict
from gpuexp.model import labels
from gpuexp.model.result import Result

# `whole` is a wall time that cannot be divided: on the CPU, or where the GPU's own time is not known.
Part = Literal["card", "link", "host", "whole"]
_COPIES = {"h2d": "uploads", "d2h": "downloads"}
# A copy of this size is long beside the cost of a call.
_LARGE_BYTES = 2**20
# A GPU or link is judged by the points that get this near to the share of its ceiling that the best one has.
_LOADING_SHARE = 0.8


@dataclass(frozen=True)
class Topic:
    sweep: str
    part: Part
    name: str
    baseline: str
    candidate: str
    # The geometric means of its points' ratios, and of the ends of their intervals.
    ratio: float
    low: float | None
    high: float | None
    verdict: Verdict
    # The lowest and the highest of those ratios.
    extent: tuple[float, float]
    points: int


def topics_of(names: dict[Pair, tuple[str, str]], on_device: dict[Pair, tuple[str, Ratio]]) -> list[Topic]:
    """`names` has the two machines of each pair."""
    members: dict[tuple[str, Part, str, str, str], list[tuple[Result, Ratio]]] = defaultdict(list)
    dtypes: dict[str, set[str | None]] = defaultdict(set)
    for pair in names:
        dtypes[_subject(pair.candidate)].add(pair.candidate.point.dtype)
    for pair, machines in names.items():
        base, other = pair.baseline, pair.candidate
        if other.is_whole and not base.fault(other) and not other.fault(base):
            name = _subject(other)
            name += f" {other.point.dtype}" * (len(dtypes[name]) > 1 and not other.is_copy)
            parts = list(_parts(pair, on_device[pair][1] if pair in on_device else None, name))
            name += " on the CPU" * (not other.point.on_gpu and bool(other.hardware.cuda_version))
            for part, topic, ratio in parts or [("whole", name, pair.ratio)]:
                members[(pair.runs[0].header.sweep, part, topic, *machines)].append((other, ratio))
    topics = [_topic(*key, own) for key, own in members.items()]
    # A wall time that is neither divided nor decided adds nothing to what else is known of the same work.
    is_divided = any(each.part != "whole" for each in topics)
    return [
        each for each in topics if each.part != "whole" or each.verdict != "inconclusive" or not is_divided
    ]


def _subject(result: Result) -> str:
    point = result.point
    if point.variant or point.op not in _COPIES:
        return labels.value_text(
            "stages" if point.stages and not point.variant else labels.subject_axis(point), point
        )
    return _COPIES[point.op]


def _parts(pair: Pair, on_device: Ratio | None, name: str) -> Iterator[tuple[Part, str, Ratio]]:
    base, other = pair.baseline, pair.candidate
    is_link, is_host = base.is_link_work or other.is_link_work, base.bound == other.bound == "host"
    is_pageable = is_link and is_host and (other.bytes or 0) >= _LARGE_BYTES
    if on_device and not (is_pageable or other.launches_nothing):
        yield "link" if is_link else "card", name, on_device
    if is_host and other.point.on_gpu and pair.clock == "wall":
        kind = "large pageable copies" if is_pageable else "calls"
        yield "host", "calls after a pause" if other.point.gap_s else kind, pair.ratio


def _topic(
    sweep: str, part: Part, name: str, baseline: str, candidate: str, members: list[tuple[Result, Ratio]]
) -> Topic:
    if part in ("card", "link"):
        busy = [each for each in members if each[0].bound != "host"] or members
        best = max(result.bound_share or 0 for result, _ in busy)
        members = [each for each in busy if (each[0].bound_share or 0) >= _LOADING_SHARE * best]
    ratios = [ratio for _, ratio in members]
    values, threshold = sorted(each.value for each in ratios), ratios[0].threshold
    low = high = None
    if all(each.low and each.high for each in ratios):
        low, high = (
            geometric_mean(each.low or 1 for each in ratios),
            geometric_mean(each.high or 1 for each in ratios),
        )
    mean, processes = geometric_mean(values), min(each.estimate.processes for each in ratios)
    verdict = Ratio(Estimate(math.log(mean), 0, 1, processes), low, high, threshold).verdict
    if verdict == "same" and max(values[-1], 1 / values[0]) > 1 + 2 * threshold:
        verdict = "inconclusive"  # differences that cancel are no likeness
    name = (
        "large " * (part == "link" and all((each.bytes or 0) >= _LARGE_BYTES for each, _ in members)) + name
    )
    return Topic(
        sweep, part, name, baseline, candidate, mean, low, high, verdict, (values[0], values[-1]), len(values)
    )
