"""Rows that would only repeat each other."""

from collections import defaultdict
from collections.abc import Hashable

from gpuexp.model.result import Result

_PLAIN_COPIES = ("h2d", "d2h", "d2d")


def _agree(first: Result, other: Result) -> bool:
    ours, theirs = first.wall, other.wall
    if not (ours.low_ns and ours.high_ns and theirs.low_ns and theirs.high_ns):
        return False
    return ours.low_ns <= theirs.high_ns and theirs.low_ns <= ours.high_ns


def folded(results: list[Result]) -> dict[Result, str]:
    """The results to show, each with the text for its dtype if it stands for several.

    To a plain copy of equal bytes the dtype is nothing, as long as the times bear that out.
    """
    alike: dict[Hashable, list[Result]] = defaultdict(list)
    for each in results:
        if each.point.op in _PLAIN_COPIES and each.bytes:
            alike[each.point.apart_from("dtype"), each.bytes].append(each)
    shown = dict.fromkeys(results, "")
    for first, *others in alike.values():
        if others and all(_agree(first, each) for each in others):
            shown[first] = "any"
            for each in others:
                del shown[each]
    return shown
