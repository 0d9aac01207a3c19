"""The parts of a step that its account shows."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

from gpuexp.analysis.symptoms.kinds import Symptom
from gpuexp.model.account import Account, Entry, Wait, wait_below
from gpuexp.model.result import Result
from gpuexp.trace.difference import rows_by, total_ns

_CUDA_CALL = re.compile(r"cu(da)?[A-Z]")


def step_ns(result: Result, account: Account) -> float:
    """The step time that shares refer to: the mean step or the median one, whichever is longer."""
    return max(total_ns(account.steady), result.wall_ns, 1)


def busy_share(result: Result, account: Account) -> float:
    """The part of a step in which the GPU runs something."""
    return total_ns(each for each in account.steady if each.kernel) / step_ns(result, account)


@dataclass(frozen=True, eq=False)
class Cost(Symptom):
    """Some rows of an average step. `excess_ns` is what they add to it."""

    entries: list[Entry]
    # The whole step's time, and the part of it in which the GPU is busy.
    step_ns: float
    busy_share: float

    def with_rows(self, entries: list[Entry]) -> "Cost":
        return replace(self, excess_ns=total_ns(entries), entries=entries)

    @cached_property
    def on_device(self) -> list[Entry]:
        return [each for each in self.entries if each.kernel]

    @property
    def idle_ns(self) -> float:
        """The CPU's time in it, with the GPU idle."""
        return self.excess_ns - total_ns(self.on_device)

    @property
    def launches(self) -> float:
        return sum(each.count for each in self.on_device)

    @property
    def syncs(self) -> float:
        return sum(each.syncs for each in self.entries)

    def in_cuda_calls_ns(self, name: str = "") -> float:
        """The time in calls into CUDA that have rows of their own, such as cudaMalloc, and whose names match."""
        calls = (each for each in self.entries if not each.kernel and _CUDA_CALL.match(each.innermost or ""))
        return total_ns(each for each in calls if re.search(name, each.innermost or ""))

    @cached_property
    def wait(self) -> Wait | None:
        return wait_below([self.entries[0].via or ""])

    @cached_property
    def top(self) -> Entry:
        """The costliest row of its costliest place."""
        return max(rows_by(_place, self.entries, [])[0].ours, key=lambda each: each.wall_ns)


def _place(entry: Entry) -> tuple[str | None, ...]:
    return entry.where, entry.module, entry.via


def work_of(entry: Entry) -> tuple[str | None, ...]:
    """Equal for the rows of one operator wherever it is called, and for the time outside operators at one place."""
    return (work,) if (work := entry.outermost or entry.kernel) else _place(entry)


def costs_of(result: Result, account: Account) -> list[Cost]:
    """One for each operator at each place. Communication is apart from the operator that started it."""
    rows = rows_by(lambda each: (_place(each), work_of(each), each.is_communication), account.steady, [])
    step = Cost(result, "level", 0, result.n, [], step_ns(result, account), busy_share(result, account))
    return [step.with_rows(row.ours) for row in rows if row.gain_ns > 0]
