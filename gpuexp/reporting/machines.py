"""Says which machine is faster at what, and whether that comes from its GPU, its PCIe link or its CPU."""

import math
from collections.abc import Iterable
from statistics import geometric_mean

from gpuexp.analysis.compare.machines import Side
from gpuexp.analysis.compare.topics import Part, Topic
from gpuexp.model import labels
from gpuexp.reporting.blocks import Block, Note, Table, clipped
from gpuexp.reporting.compared import Comparisons
from gpuexp.reporting.words import (
    bytes_text,
    change_text,
    counted,
    listed,
    ratio_number,
    time_text,
)

_MOST_NAMED, _MOST_IN_SENTENCES, _LONGEST_NAME = 3, 2, 32
PARTS: tuple[Part, ...] = ("card", "link", "host", "whole")
_LINK_IS_NOT_THE_CARD = "That depends on the slot and the machine's memory as much as on the GPU."


def short_names(result: Comparisons) -> dict[str, str]:
    return labels.machine_names(side.name for part in result.parts for side in part.machines)


def topic_names(topics: list[Topic]) -> dict[Topic, str]:
    is_several = len({each.sweep for each in topics}) > 1
    return {each: clipped(each.name, _LONGEST_NAME) + f" in {each.sweep}" * is_several for each in topics}


def sentences(result: Comparisons) -> list[Block]:
    """What has a verdict comes first."""
    names, topics, said = short_names(result), result.topics, list[tuple[bool, str]]()
    pairs = list(dict.fromkeys((each.baseline, each.candidate) for each in topics))
    for part in PARTS:
        own = [each for each in topics if each.part == part]
        is_decided = any(each.verdict in ("faster", "slower") for each in own)
        if own and len(pairs) > _MOST_IN_SENTENCES:
            said.append((is_decided, _ranking(part, own, names)))
            continue
        for pair in pairs:
            if mine := [each for each in own if (each.baseline, each.candidate) == pair]:
                text = (
                    _of_host(mine, names)
                    if part == "host"
                    else _of_work(mine, names, topic_names(topics), result)
                )
                said.append((is_decided, text))
    texts = [text for _, text in sorted(said, key=lambda each: not each[0])]
    parts = {each.part for each in topics}
    return list(
        map(
            Note,
            texts
            + ["No point here measures the GPUs themselves."] * ("card" not in parts and parts != {"whole"}),
        )
    )


def _change(topic: Topic) -> str:
    near, far = sorted(topic.extent, key=lambda each: abs(math.log(each)))
    ends = [change_text(each) for each in (near, far)]
    is_alike = ends[0].split()[1:] == ends[1].split()[1:] and ends[0] != ends[1] and (near > 1) == (far > 1)
    return f"{ends[0].split()[0].removesuffix('%')} to {ends[1]}" if is_alike else change_text(topic.ratio)


def _some(texts: list[str]) -> str:
    return listed(
        texts if len(texts) <= _MOST_NAMED + 1 else [*texts[:_MOST_NAMED], f"{len(texts) - _MOST_NAMED} more"]
    )


def _of_work(
    topics: list[Topic], names: dict[str, str], titles: dict[Topic, str], result: Comparisons
) -> str:
    part, ours, theirs = topics[0].part, names[topics[0].candidate], names[topics[0].baseline]
    by_verdict = {
        verdict: sorted(
            (each for each in topics if each.verdict == verdict), key=lambda each: -abs(math.log(each.ratio))
        )
        for verdict in ("faster", "slower", "same", "inconclusive")
    }
    clauses = [
        _some([f"{_change(each)} at {titles[each]}" for each in by_verdict[verdict]])
        for verdict in ("faster", "slower")
        if by_verdict[verdict]
    ]
    if same := by_verdict["same"]:
        where = (
            f"all {len(same)} kinds of work"
            if len(same) == len(topics) > 2
            else _some([titles[each] for each in same])
        )
        clauses.append(f"the same, within {result.parts[0].threshold * 100:g}%, at {where}")
    lead, unsure = (
        {"card": "The GPU's own time", "link": "The PCIe link", "whole": "Wall time"}[part],
        by_verdict["inconclusive"],
    )
    if unsure and not clauses:
        ratios = " to ".join(
            dict.fromkeys(ratio_number(pick(each.ratio for each in unsure)) for pick in (min, max))
        )
        where = titles[unsure[0]] if len(unsure) == 1 else f"{len(unsure)} kinds of work"
        return f"{lead}: no clear difference. {ours} takes {ratios} times as long as {theirs} at {where}."
    if unsure:
        clauses.append(f"undecided at {_some([titles[each] for each in unsure])}")
    is_caveat = part == "link" and (by_verdict["faster"] or by_verdict["slower"])
    return f"{lead}: against {theirs}, {ours} is {'; '.join(clauses)}." + f" {_LINK_IS_NOT_THE_CARD}" * bool(
        is_caveat
    )


def _by_name(topics: Iterable[Topic]) -> dict[str, float]:
    found: dict[str, list[float]] = {}
    for each in topics:
        found.setdefault(each.name, []).extend([each.ratio] * each.points)
    return {name: geometric_mean(own) for name, own in found.items()}


def _of_host(topics: list[Topic], names: dict[str, str]) -> str:
    (first, ratio), *others = sorted(_by_name(topics).items())
    text = f"The CPU: {first} take {ratio_number(ratio)} times as long on the machine with {names[topics[0].candidate]}"
    text += f" ({'; '.join(f'{name} {ratio_number(each)}' for name, each in others)})" * bool(others)
    is_sure = all(each.verdict != "inconclusive" for each in topics)
    caveat = "" if is_sure else " A CPU's speed wanders, so another run may differ."
    return f"{text}. The CPU is the bottleneck in {counted(sum(each.points for each in topics), 'point')}.{caveat}"


def _ranking(part: Part, topics: list[Topic], names: dict[str, str]) -> str:
    """Over the work that all the machines have done, if there is such."""
    baseline = topics[0].baseline
    by_machine: dict[str, dict[tuple[str, str], float]] = {}
    for each in (each for each in topics if each.baseline == baseline):
        by_machine.setdefault(each.candidate, {})[each.sweep, each.name] = each.ratio
    common = set.intersection(*map(set, by_machine.values()))
    means = {name: geometric_mean(own[key] for key in common or own) for name, own in by_machine.items()}
    order = sorted((means | {baseline: 1.0}).items(), key=lambda each: each[1])
    lead = {"card": "The GPUs", "link": "The PCIe links", "host": "The CPUs", "whole": "Wall times"}[part]
    over = (
        f"over {counted(len(common), 'kind')} of work that all ran"
        if common
        else "each over the work that it ran"
    )
    ranks = ", ".join(f"{names[name]} {ratio_number(ratio)}" for name, ratio in order)
    caveat = "" if any(each.verdict != "inconclusive" for each in topics) else " None of this has a verdict."
    return (
        f"{lead}, quickest first, as a multiple of the time of {names[baseline]}: {ranks} ({over}).{caveat}"
    )


def verdict_cell(verdict: str | None) -> str:
    return {None: "-", "inconclusive": "?"}.get(verdict, str(verdict))


def topic_table(result: Comparisons) -> Table:
    names, topics, titles = short_names(result), result.topics, topic_names(result.topics)
    pairs = list(dict.fromkeys((each.baseline, each.candidate) for each in topics))
    rows: dict[tuple[str, str], dict[tuple[str, str], str]] = {}
    for each in sorted(topics, key=lambda each: PARTS.index(each.part)):
        cell = f"{ratio_number(each.ratio)} {verdict_cell(each.verdict):6}"
        rows.setdefault((each.part.replace("whole", "wall"), titles[each]), {})[
            each.baseline, each.candidate
        ] = cell
    headers = [
        names[ours] + f" / {names[theirs]}" * (theirs != pairs[0][0] or len(pairs) == 1)
        for theirs, ours in pairs
    ]
    return Table(
        ["part", "work", *headers],
        [[*key, *(own.get(pair, "-") for pair in pairs)] for key, own in rows.items()],
        2,
    )


def machine_table(sides: Iterable[Side]) -> Table:
    by_name: dict[str, list[Side]] = {}
    for side in sides:
        by_name.setdefault(side.name, []).append(side)
    names, rows = labels.machine_names(by_name), []
    for name, own in by_name.items():
        runs = [run for side in own for run in side.runs]
        results = [result for run in runs for result in run.results[:100]]
        if not results:
            continue
        found = next((each.hardware for each in results if each.hardware.gpu_name), results[0].hardware)
        cards = (gpu for run in runs if run.machine for gpu in run.machine.gpus if gpu.name == found.gpu_name)
        memory = bytes_text(next((gpu.memory_bytes for gpu in cards), None))
        texts = [found.gpu_name, found.pcie_link, found.cpu_name, found.torch_version, found.driver_version]
        rows.append(
            [
                names[name],
                *(each or "-" for each in texts),
                memory,
                time_text(found.host_dispatch_ns),
                str(len(runs)),
            ]
        )
    headers = ["machine", "card", "link", "host", "torch", "driver", "memory", "smallest torch call", "runs"]
    known = [at for at in range(len(headers)) if any(row[at] != "-" for row in rows)]
    return Table(
        [headers[at] for at in known],
        [[row[at] for at in known] for row in rows],
        sum(at < 6 for at in known),
    )
