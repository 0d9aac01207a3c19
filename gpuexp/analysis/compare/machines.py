"""Sorts runs by their sweep, and each sweep's by their machine."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

from gpuexp.analysis.compare import matching
from gpuexp.model.result import Result
from gpuexp.store.run import StoredRun

_SAME_FOR_A_MACHINE = (
    "gpu_name",
    "cpu_name",
    "driver_version",
    "torch_version",
    "gpuexp_version",
    "commit",
    "packages",
)


@dataclass(frozen=True, eq=False)
class Side:
    """One machine's runs of one sweep."""

    name: str
    runs: list[StoredRun]

    @cached_property
    def pooled(self) -> dict[Result, list[Result]]:
        """Maps each result of the first run to the same point's results in all the runs."""
        first, *others = (matching.without_card_numbers(run) for run in self.runs)
        by_key = [{each.key: each for each in own} for own in others]
        return {each: [each, *(own[each.key] for own in by_key if each.key in own)] for each in first}


def _identity(run: StoredRun) -> Hashable:
    """Equal for runs that repeat each other. One label makes several cards of one model count as one."""
    if run.is_trace_file:  # it does not say what code it is of
        return run.header.run_id
    names = (*_SAME_FOR_A_MACHINE, "point_id", *["gpu_uuid"] * (not run.header.label))
    sources = tuple(sorted(run.machine.sources.items())) if run.machine else ()
    return run.header.label, sources, *(frozenset(run.points[name].unique().to_pylist()) for name in names)


def sides_of(runs: list[StoredRun]) -> list[Side]:
    """Runs of one machine are pooled, unless there is no other: then they are what is to be compared."""
    by_identity: dict[Hashable, list[StoredRun]] = {}
    for run in runs:
        by_identity.setdefault(_identity(run), []).append(run)
    is_several = (
        len(by_identity) > 1
        and len({(run.name, *run.points["gpu_uuid"].unique().to_pylist()) for run in runs}) > 1
    )
    groups = list(by_identity.values()) if is_several else [[run] for run in runs]
    return list(map(Side, _names([own[0] for own in groups]), groups))


def _names(runs: list[StoredRun]) -> list[str]:
    """Labels or hardware, told apart by folder or by number where two are alike."""
    names = [run.name for run in runs]
    for tell_apart in (
        lambda at: runs[at].folder.path.resolve().name,
        lambda at: runs[at].folder.path.resolve().parent.name,
        lambda at: str(at + 1),
    ):
        if len(set(names)) < len(names):
            names = [
                f"{runs[at].name} ({tell_apart(at)})" if names.count(n) > 1 else n
                for at, n in enumerate(names)
            ]
    return names


def by_sweep(runs: list[StoredRun]) -> list[list[StoredRun]]:
    """Each sweep's runs, with the machines in one order throughout."""
    order = list(dict.fromkeys(run.name for run in runs))
    found: dict[str, list[StoredRun]] = {run.header.sweep: [] for run in runs}
    for run in sorted(runs, key=lambda each: order.index(each.name)):
        found[run.header.sweep].append(run)
    return list(found.values())


def is_one_experiment(runs: list[StoredRun]) -> bool:
    """Runs under different names can still be of the same points."""
    counts = Counter(run.header.sweep for run in runs)
    if sum(count > 1 for count in counts.values()) > 1:
        return False
    first = matching.without_card_numbers(runs[0])
    others = (run for run in runs if run.header.sweep != runs[0].header.sweep)
    return all(matching.across(first, matching.without_card_numbers(run)).pairs for run in others)
