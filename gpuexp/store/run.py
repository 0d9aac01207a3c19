"""Runs that have been opened."""

import contextlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from gpuexp.model import cases
from gpuexp.model.account import Account, within
from gpuexp.model.axes import FAMILIES
from gpuexp.model.errors import BadInput
from gpuexp.model.machine import Machine
from gpuexp.model.outcome import Kernel, Outcome
from gpuexp.model.records import from_json
from gpuexp.model.result import WATCHED, Key, Result
from gpuexp.model.settings import Settings
from gpuexp.store import accounts, results, schema
from gpuexp.store.folder import Folder
from gpuexp.store.samples import GroupSamples, Samples
from gpuexp.store.trials import read_samples


@dataclass(frozen=True)
class Header:
    """What points.parquet says of its run, in its metadata."""

    run_id: str
    sweep: str
    description: str = ""
    label: str | None = None
    # As in the plan, for comparisons within the run.
    variant_axes: list[str] = field(default_factory=list)
    baselines: dict[str, Any] = field(default_factory=dict)
    planned_points: int = 0
    complete: bool = True
    # The size of each file in samples/, by which a bad copy shows.
    files: dict[str, int] = field(default_factory=dict)
    # As in the settings.
    precision: float | None = None
    fail_on: list[str] = field(default_factory=list)
    threshold: float = Settings.threshold
    derived_axes: list[str] = field(default_factory=list)
    compare_variants: bool = True


@dataclass
class StoredRun:
    """One run's folder, in today's format whichever release wrote it."""

    folder: Folder
    header: Header
    points: pa.Table
    kernels: pa.Table
    machine: Machine | None = None
    files: dict[int, list[Path]] = field(default_factory=dict)

    @property
    def partial(self) -> bool:
        return not self.header.complete

    @cached_property
    def is_watched(self) -> bool:
        return WATCHED in self.points["start_method"].unique().to_pylist() or (
            self.folder.stand_in is not None
        )

    @property
    def is_trace_file(self) -> bool:
        return any(each.is_trace_file for each in self.results[:1])

    @cached_property
    def results(self) -> list[Result]:
        return results.from_table(self.points)

    @cached_property
    def measured(self) -> list[Result]:
        return [result for result in self.results if result.status == "ok"]

    @cached_property
    def hardware(self) -> str:
        """The cards that the points ran on, or the CPU if none did."""
        cards, cpus = (
            self.points[name].drop_null().unique().to_pylist() for name in ("gpu_name", "cpu_name")
        )
        return " + ".join(cards) or (f"CPU {' + '.join(cpus)}" if cpus else "unknown hardware")

    @property
    def name(self) -> str:
        return self.header.label or self.hardware

    @property
    def traced_groups(self) -> list[int]:
        return [group for group in self.files if self.folder.account_file(group).exists()]

    @cached_property
    def accounts(self) -> dict[Key, Account]:
        files = map(self.folder.account_file, self.traced_groups)
        found = {key: account for file in files for key, account in accounts.read_accounts(file).items()}
        # A watched step's rows are of its mean. Others can add up to more than the call: those of earlier releases,
        # and those of a program's first process, which may have been slower than the rest.
        for result in (each for each in self.measured if each.is_program or not each.is_watched):
            # A program under test has one stage, and its rows keep the parts of its step.
            if account := found.get((*result.key[:2], "total") if result.is_program else result.key):
                others = [each for each in account.entries if each.kind != "steady"]
                found[result.key] = Account(within(account.steady, result.wall_ns) + others, account.traced)
        return found

    def outcomes_of(self, result: Result) -> list[Outcome]:
        """One for each of its processes."""
        group = GroupSamples(self.files[result.group])
        return list(group.outcomes(group.place_of(result.point_id)).values())

    @cached_property
    def swept_axes(self) -> list[str]:
        """Those that vary, without those whose values only follow another's."""
        varying = cases.varying([each.point for each in self.results])
        return [name for name in varying if name not in self.header.derived_axes]

    @property
    def has_programs(self) -> bool:
        return any(each.is_program for each in self.results[:1])

    def kernels_by_result(self) -> dict[Key, list[Kernel]]:
        found: dict[Key, list[Kernel]] = {}
        for row in self.kernels.to_pylist():
            found.setdefault((row["point_id"], row["device"], row["stage"]), []).append(
                from_json(Kernel, row)
            )
        return found

    def samples_of(self, result: Result) -> Samples:
        return GroupSamples(self.files[result.group]).of(result.point_id, result.stage)

    def account_of(self, result: Result) -> Account | None:
        """A result's account, even if its card has been renamed for a comparison with another machine."""
        return self.accounts.get((result.point_id, self._devices[result.group], result.stage))

    @cached_property
    def _devices(self) -> dict[int, str]:
        return {result.group: result.point.device for result in self.results}


@dataclass(repr=False)
class Run:
    """One or more stored runs, as Arrow tables. `run_id` tells their rows apart."""

    stored: list[StoredRun]

    @cached_property
    def points(self) -> pa.Table:
        """points.parquet, with a column such as `args.k` for each argument, flag, variable and choice."""
        table = pa.concat_tables(run.points for run in self.stored)
        for family in (*FAMILIES, "choices"):
            objects = [json.loads(text) for text in table[family].to_pylist()]
            for name in sorted({name for each in objects for name in each}):
                is_free = family == "choices" and name not in table.column_names
                table = table.append_column(
                    name if is_free else f"{family}.{name}", _array([each.get(name) for each in objects])
                )
        return table

    @cached_property
    def samples(self) -> pa.Table:
        files = (file for run in self.stored for files in run.files.values() for file in files)
        return pa.concat_tables([schema.SAMPLES.empty_table(), *map(read_samples, files)])

    @cached_property
    def kernels(self) -> pa.Table:
        return pa.concat_tables(run.kernels for run in self.stored)

    @cached_property
    def account(self) -> pa.Table:
        """Where the time of the traced points goes: by the user's line, operator and kernel."""
        files = (run.folder.account_file(group) for run in self.stored for group in run.traced_groups)
        tables = (accounts.read_table(file, schema.ACCOUNT) for file in files)
        return pa.concat_tables([schema.ACCOUNT.empty_table(), *tables])

    @property
    def paths(self) -> list[Path]:
        return [run.folder.path for run in self.stored]

    @property
    def path(self) -> Path:
        return self.only().folder.path

    @property
    def machine(self) -> dict[str, Any]:
        """The content of machine.json."""
        run = self.only()
        return run.folder.read_json(run.folder.machine) if run.header.run_id else {}

    @property
    def partial(self) -> bool:
        return any(run.partial for run in self.stored)

    def only(self) -> StoredRun:
        if len(self.stored) != 1:
            raise BadInput(
                f"this needs one run, and got {len(self.stored)}. Name one, like '{self.paths[-1]}'."
            )
        return self.stored[0]

    def __repr__(self) -> str:
        parts = (
            f"'{run.folder.path}' ({len(run.points)} rows{', partial' * run.partial})" for run in self.stored
        )
        return f"Run({', '.join(parts)})"


def _array(values: list[Any]) -> pa.Array:
    """An array of the values' own type if they share one, and otherwise of text. Different values stay different."""
    distinct = {repr(value): value for value in values if value is not None}.values()
    kinds = {float if type(value) is int else type(value) for value in distinct}
    would_merge = kinds == {float} and len(set(distinct)) < len(distinct)
    with contextlib.suppress(pa.ArrowException, OverflowError):
        if len(kinds) < 2 and not would_merge:
            return pa.array(values)
    spelled = {json.dumps(value) for value in distinct if not isinstance(value, str)}
    is_plain = [value is None or (isinstance(value, str) and value not in spelled) for value in values]
    return pa.array(
        [value if plain else json.dumps(value) for value, plain in zip(values, is_plain, strict=True)],
        pa.string(),
    )
