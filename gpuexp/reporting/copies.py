"""The answer to a sweep of copies of several sizes: their rate, what pinning gains, and what a pause costs."""

from collections import defaultdict

from gpuexp.analysis.compare.pairs import Pair
from gpuexp.analysis.symptoms.kinds import Pause
from gpuexp.model.quantities import bytes_text
from gpuexp.model.result import Result
from gpuexp.reporting.folding import folded
from gpuexp.reporting.survey import Survey
from gpuexp.reporting.words import digits, factor_text, pause_text, range_text, time_text

_NOUNS = {"h2d": "upload", "d2h": "download"}


def applies_to(found: Survey) -> bool:
    results = found.run.measured
    paths = {each.path for each in results}
    is_copies = len(paths) == 1 and all(each.is_copy and not each.stage for each in results)
    return (
        is_copies and "variant" not in found.names and len({each.bytes for each in results if each.gbps}) > 1
    )


def sentences(found: Survey) -> list[str]:
    rated = [each for each in folded(found.run.measured) if each.gbps]
    noun = _NOUNS.get(rated[0].path or "", "copy")
    return [_rates(rated, noun), *_pinning(found), *_pauses(found, noun)]


def _rates(rated: list[Result], noun: str) -> str:
    largest = max(each.bytes or 0 for each in rated)
    best = max((each for each in rated if each.bytes == largest), key=lambda each: each.gbps or 0)
    quickest = min(rated, key=lambda each: each.wall_ns)
    text = f"A large {noun} moves {digits(best.gbps or 0)} GB/s ({bytes_text(largest)}{', pinned' * bool(best.point.pinned)})."
    return f"{text} A small one takes at least {time_text(quickest.wall_ns)} ({bytes_text(quickest.bytes or 0)})."


def _pinning(found: Survey) -> list[str]:
    by_size: dict[int, list[Pair]] = defaultdict(list)
    for pair in found.diagnosis.pairs:
        if pair.axis == "pinned" and not pair.candidate.point.gap_s:
            by_size[pair.candidate.bytes or 0].append(pair)
    gains = {
        size: [each for each in own if each.stands_out and each.fast.point.pinned]
        for size, own in by_size.items()
    }
    # It helps from the size above the largest at which it fails in most cases.
    fails_up_to = max((size for size, own in gains.items() if 2 * len(own) <= len(by_size[size])), default=0)
    if not (sizes := sorted(size for size in gains if size > fails_up_to)):
        return ["Pinned memory brings no clear gain."] * bool(by_size)
    first, top = (
        max(own, key=_gain) for own in (gains[sizes[0]], [each for size in sizes for each in gains[size]])
    )
    text = f"Pinned memory is up to {factor_text(_gain(top))} times as fast as pageable memory"
    start = f"from {bytes_text(sizes[0])} on" if fails_up_to else f"even at {bytes_text(sizes[0])}"
    gain = f", where it is {factor_text(_gain(first))} times as fast" * (first is not top)
    no_pause = ", with no pause" * any(each.point.gap_s for each in found.run.measured)
    return [f"{text} (at {bytes_text(top.fast.bytes or 0)}{no_pause}). It helps {start}{gain}."]


def _gain(pair: Pair) -> float:
    return max(pair.ratio.value, 1 / pair.ratio.value)


def _pauses(found: Survey, noun: str) -> list[str]:
    costs_ns: dict[float, list[float]] = {
        each.point.gap_s: [] for each in found.run.measured if each.point.gap_s
    }
    for claim in (each for profile in found.diagnosis.profiles.values() for each in profile.claims):
        if isinstance(claim.symptom, Pause):
            costs_ns[claim.result.point.gap_s].append(claim.symptom.excess_ns)
    texts = []
    for gap_s, own in sorted(costs_ns.items()):
        cases = sum(each.point.gap_s == gap_s for each in found.run.measured)
        cost = f"adds {range_text(min(own), max(own))} to" if own else "makes no clear difference to"
        some = f" in {len(own)} of {cases} cases, and nothing clear in the rest" * (0 < len(own) < cases)
        texts.append(f"A pause of {pause_text(gap_s)} {cost} the next {noun}{some}.")
    return texts
