"""Subtracts one account from another."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property

from gpuexp.analysis import thresholds
from gpuexp.model.account import Entry, Part


def total_ns(entries: Iterable[Entry]) -> float:
    return sum(entry.wall_ns for entry in entries)


def costliest(entries: Iterable[Entry]) -> Entry | None:
    return max(entries, key=lambda entry: (entry.wall_ns, entry.device_ns), default=None)


def calls_in(entries: list[Entry]) -> float:
    """Of their operator. For kernels that no operator launched, their own count."""
    on_host = [entry for entry in entries if not entry.kernel and entry.operator]
    return sum(entry.count for entry in on_host or entries)


def _spot(entry: Entry) -> Hashable:
    return entry.where, entry.operator, entry.kernel


@dataclass
class Row:
    """One thing that either side does: an operator wherever it is called, a kernel outside any, or Python."""

    ours: list[Entry] = field(default_factory=list)
    theirs: list[Entry] = field(default_factory=list)

    @cached_property
    def gain_ns(self) -> float:
        """How much more of our wall time it is than of the baseline's."""
        return total_ns(self.ours) - total_ns(self.theirs)

    @property
    def time_ratio(self) -> float:
        return total_ns(self.ours) / max(total_ns(self.theirs), 1)

    @cached_property
    def is_for_more_calls(self) -> bool:
        """Whether our side's further calls, and not each call's time, are the larger factor in its gain."""
        ours, theirs = calls_in(self.ours), calls_in(self.theirs)
        return ours > theirs and ours >= theirs * self.time_ratio**thresholds.COVERED_SHARE

    @property
    def more_calls_ns(self) -> float:
        """What our side's further calls would cost at the baseline's time for each."""
        theirs = calls_in(self.theirs)
        return total_ns(self.theirs) * (calls_in(self.ours) / theirs - 1) if theirs else 0

    @cached_property
    def top(self) -> Entry:
        """On the side that spends more, the entry that the other side has least of."""
        more, less = (self.ours, self.theirs) if self.ours and self.gain_ns >= 0 else (self.theirs, self.ours)
        counts: dict[Hashable, float] = defaultdict(float)
        times_ns: dict[Hashable, float] = defaultdict(float)
        for entry in less:
            counts[_spot(entry)] += entry.count
            times_ns[_spot(entry)] += entry.wall_ns
        if more is self.ours and self.is_for_more_calls:  # a count is exact, where a few traced times are not
            more = [each for each in more if each.count > counts[_spot(each)]] or more
        return max(more or less, key=lambda each: each.wall_ns - times_ns[_spot(each)])

    def part(self) -> Part:
        host_ns = total_ns(each for each in self.ours if not each.kernel)
        return Part(
            where=self.top.where,
            via=self.top.via,
            operator=self.top.operator,
            kernel=self.top.kernel,
            count=calls_in(self.ours),
            baseline_count=calls_in(self.theirs),
            wall_ns=self.gain_ns,
            host_ns=host_ns - total_ns(each for each in self.theirs if not each.kernel),
        )


def rows_by(key: Callable[[Entry], Hashable], ours: list[Entry], theirs: list[Entry]) -> list[Row]:
    """The largest gain first."""
    rows: dict[Hashable, Row] = defaultdict(Row)
    for entry in ours:
        rows[key(entry)].ours.append(entry)
    for entry in theirs:
        rows[key(entry)].theirs.append(entry)
    return sorted(rows.values(), key=lambda row: -row.gain_ns)


def rows_of(ours: list[Entry], theirs: list[Entry]) -> list[Row]:
    """Two ways to write one thing have other lines and outer operators, so rows match by the innermost."""
    return rows_by(lambda entry: entry.innermost or entry.kernel, ours, theirs)


def rows_by_line(ours: list[Entry], theirs: list[Entry]) -> list[Row]:
    """For accounts that know no operators."""
    return rows_by(lambda entry: entry.where, ours, theirs)


def parts_of(rows: list[Row]) -> list[Part]:
    """The largest, in either direction. What they leave of the gap is the remainder."""
    ordered = sorted(rows, key=lambda row: -abs(row.gain_ns))[: thresholds.MOST_PARTS]
    least_ns = thresholds.LEAST_PART_SHARE * abs(ordered[0].gain_ns) if ordered else 0
    return [row.part() for row in ordered if abs(row.gain_ns) > least_ns]
