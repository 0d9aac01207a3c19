"""A run that gains its variants while it goes on: each is one patch to the same program."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from gpuexp.model.machine import Machine
from gpuexp.model.plan import Plan, Trial
from gpuexp.plan.cost import point_seconds
from gpuexp.runner.environments import Environments
from gpuexp.runner.execution import Execution
from gpuexp.runner.locks import sole_writer
from gpuexp.runner.progress import Progress
from gpuexp.runner.workers import Workers
from gpuexp.store import writer
from gpuexp.store.reader import open_run
from gpuexp.store.run import StoredRun


class GrowingRun:
    """`plan` has one point, which is the first variant."""

    def __init__(
        self,
        path: Path,
        plan: Plan,
        config: str,
        machine: Machine,
        environments: Environments,
        workers: Workers,
        progress: Progress,
    ) -> None:
        self._plan, self._machine, self._environments = plan, machine, environments
        self._workers, self._progress = workers, progress
        created = writer.create(path, plan, config, machine)
        self.folder, self._run_id, self._process = created.folder, created.run_id, 0
        self.trains: bool | None = None

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Afterwards the run is whole, without the variants that an interruption has left unmeasured."""
        with sole_writer(self.folder):
            try:
                yield
            finally:
                count = 1 + max(self.folder.trial_files(), default=0)
                self._plan = replace(
                    self._plan, points=self._plan.points[:count], groups=self._plan.groups[:count]
                )
                self._writer().write_tables()

    def _writer(self) -> writer.Writer:
        self.folder.write_plan(self._run_id, self._plan)
        return writer.Writer(self.folder, self._run_id, self._plan)

    def add(self, variant: str, patch: Path) -> None:
        plan = self._plan
        point = replace(plan.points[0].changed({"patch": str(patch)}), variant=variant)
        self._plan = replace(plan, points=[*plan.points, point], groups=[*plan.groups, [len(plan.points)]])

    def measure(self, variants: list[str], title: str, watched_run: Path | None = None) -> StoredRun:
        """One more process of each, in turns."""
        names = [each.variant for each in self._plan.points]
        step = {Trial(names.index(each), self._process): None for each in variants}
        self._process += 1
        written = self._writer()
        self._progress.remark(f"{title[0].upper()}{title[1:]}.")
        self._progress.begin(title, dict.fromkeys(step, point_seconds(self._plan, self._plan.points[0])))
        try:
            execution = Execution(written, self._machine, self._environments, self._workers, self._progress)
            execution.watched_run, execution.trains = watched_run, self.trains
            execution.add(dict(step))
        finally:
            self._progress.end()
        written.write_tables()
        return open_run(self.folder.path)
