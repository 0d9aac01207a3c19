"""Tries each edit, combines those that help, and measures the combination in fresh processes."""

import itertools
import time
from collections.abc import Iterable

from gpuexp.analysis.compare import edits as judging
from gpuexp.analysis.noise import VERDICT_PROCESSES
from gpuexp.edits import source
from gpuexp.edits.choosing import Edit, contents, edits_for
from gpuexp.model.tuning import BEST, LOWER_PRECISION, ORIGINAL, Tried
from gpuexp.plan.schedule import COHORT_GROUPS
from gpuexp.reporting.words import counted
from gpuexp.runner.growing import GrowingRun
from gpuexp.store.reader import open_run
from gpuexp.tuning.discovery import Discovery

_COMBINED = "combined"
# Compiling takes at least this long, so it is not tried on a program whose steps take less in all.
_COMPILING_NS = 10e9
# The last measurement goes on for up to this many processes, while it has no verdict.
_MOST_PROCESSES = 6


class Search:
    """Whenever it is stopped, `finish` leaves the best patch so far. `deadline` is on the monotonic clock."""

    def __init__(self, growing: GrowingRun, found: Discovery, deadline: float) -> None:
        self._growing, self._project, self.tuning = growing, found.project, found.tuning
        self._deadline, self._watched_step_ns = deadline, found.step_ns
        self._run = open_run(growing.folder.path)
        self._edits = {each.remedy.name: each for each in edits_for(found.project, found.evidence)}
        self._tried = {name: _record(each) for name, each in self._edits.items()}
        self.tuning.edits = list(self._tried.values())
        # Each variant's edits.
        self._variants: dict[str, list[Edit]] = {ORIGINAL: []}
        # What one process of one variant has taken.
        self._process_s = 0.0

    def _patch(self, before: str, after: str) -> bytes:
        return source.patch(*(contents(self._project, self._variants[each]) for each in (before, after)))

    def _add(self, variant: str, edits: Iterable[Edit]) -> None:
        self._variants[variant] = list(edits)
        self._growing.add(
            variant, self._growing.folder.write_patch(f"edits/{variant}", self._patch(ORIGINAL, variant))
        )

    def _measure(self, variants: list[str], title: str) -> None:
        begun = time.monotonic()
        self._run = self._growing.measure(list(dict.fromkeys(variants)), title)
        self._process_s = (time.monotonic() - begun) / len(set(variants))
        # A faster variant may get as far as the end.
        trials = (each.trial for result in self._run.measured for each in self._run.outcomes_of(result))
        self.tuning.steps = self.tuning.steps or next(
            (each.all_steps for each in trials if each and each.all_steps), None
        )

    def _has_time_for(self, variants: int) -> bool:
        """The last measurement has the first claim on `max_time`."""
        return time.monotonic() + (variants + 2 * VERDICT_PROCESSES) * self._process_s < self._deadline

    def _speed(self, variant: str, over: str = ORIGINAL) -> float:
        effect = judging.effect_of(self._run, variant, over)
        return effect.speed if effect else 0

    def _judge(self, names: list[str]) -> None:
        for each in map(self._tried.__getitem__, names):
            each.fate = judging.fate_of(judging.effect_of(self._run, each.name, each.over), self.tuning.steps)

    def _is_unclear(self, tried: Tried) -> bool:
        """A small gain may be luck, and a slow start may be a library's first load from the disk."""
        if tried.fate == "never pays":
            return self._edits[tried.name].remedy.kind != "compile"
        return tried.fate == "kept" and self._speed(tried.name, tried.over) < 1 + judging.CLEAR_GAIN

    def _try(self, names: list[str], over: str) -> list[str]:
        """Returns those that help, the best first, and of those that exclude each other only that."""
        size = COHORT_GROUPS - 1
        for batch in (names[at : at + size] for at in range(0, len(names), size)):
            if not self._has_time_for(len(batch) + 1):
                break
            for name in batch:
                self._tried[name].over = over
                self._add(name, [*self._variants[over], self._edits[name]])
            self._measure([over, *batch], f"trying {counted(len(batch), 'edit')}")
            self._judge(batch)
            self._lead(self._helping(names, over))
            unclear = [each for each in batch if self._is_unclear(self._tried[each])]
            if unclear and self._has_time_for(len(unclear) + 1):
                self._measure([over, *unclear], f"trying {counted(len(unclear), 'edit')} again")
                self._judge(unclear)
        chosen: dict[str, str] = {}
        for name in self._helping(names, over):
            if chosen.setdefault(self._edits[name].remedy.choice or name, name) != name:
                self._tried[name].fate = "outdone"
        return list(chosen.values())

    def _helping(self, names: list[str], over: str) -> list[str]:
        return sorted(
            (each for each in names if self._tried[each].fate == "kept"),
            key=lambda each: -self._speed(each, over),
        )

    def _lead(self, variants: list[str]) -> None:
        """Makes the first that keeps the precision the answer for now."""
        kept = (each for each in variants if not (each in self._tried and self._tried[each].lowers_precision))
        self.tuning.best = next(kept, self.tuning.best)

    def _combined(self, helping: list[str]) -> str:
        """The best edit alone, unless all together do better."""
        if len(helping) > 1 and self._has_time_for(2):
            self._add(_COMBINED, map(self._edits.__getitem__, helping))
            self._measure([helping[0], _COMBINED], f"combining {counted(len(helping), 'edit')}")
            effect = judging.effect_of(self._run, _COMBINED, helping[0])
            if effect and effect.speed > 1 and effect.results.verdict != "different":
                return _COMBINED
        for name in helping[1:] if _COMBINED not in self._variants else ():
            self._tried[name].fate = "not combined"
        return next(iter(helping), ORIGINAL)

    def run(self) -> None:
        def of_kind(*kinds: str) -> list[str]:
            return [name for name, each in self._edits.items() if each.remedy.kind in kinds]

        tuning, later = self.tuning, of_kind("compile", "precision")
        leader = self._combined(self._try(of_kind("plain"), ORIGINAL))
        tuning.best = None if leader == ORIGINAL else leader
        fastest = judging.variant_of(self._run, leader)
        tuning.steps_ns = (tuning.steps or 0) * (fastest.wall_ns if fastest else self._watched_step_ns)
        for name in of_kind("compile") if 0 < tuning.steps_ns < _COMPILING_NS else ():
            self._tried[name].fate = "too short to try"
            later.remove(name)
        helping = self._try(later, leader)
        leader = next((each for each in helping if not self._tried[each].lowers_precision), leader)
        tuning.best = None if leader == ORIGINAL else leader
        self._confirm(leader, [self._edits[each] for each in helping if self._tried[each].lowers_precision])

    def _confirm(self, leader: str, lowering: list[Edit]) -> None:
        """The times that chose the edits have had their luck, so these variants start with none."""
        finalists = {BEST: self._variants[leader]} if leader != ORIGINAL else {}
        finalists |= {LOWER_PRECISION: self._variants[leader] + lowering} if lowering else {}
        for name, edits in finalists.items():
            self._add(name, edits)
        # Each against the one before it.
        order = [ORIGINAL, *finalists]
        for count in range(1, _MOST_PROCESSES + 1) if finalists else ():
            self._measure(order, f"measuring afresh ({count} of {max(count, VERDICT_PROCESSES)})")
            effects = {
                name: judging.effect_of(self._run, name, over) for over, name in itertools.pairwise(order)
            }
            if count >= VERDICT_PROCESSES:
                self._decide(effects)
                is_open = any(
                    each and each.speed > 1 and not judging.is_shown(each) for each in effects.values()
                )
                if not is_open or time.monotonic() + len(order) * self._process_s > self._deadline:
                    break
        if not self._run.results:
            self._measure([ORIGINAL], "measuring")

    def _decide(self, effects: dict[str, judging.Effect | None]) -> None:
        shown = {name for name, each in effects.items() if each and judging.is_shown(each)}
        self.tuning.best = BEST if BEST in shown else None
        # It was measured on top of the best, so it does not stand without that.
        self.tuning.lower_precision = (
            LOWER_PRECISION if LOWER_PRECISION in shown and shown == effects.keys() else None
        )

    def finish(self) -> None:
        tuning, folder = self.tuning, self._growing.folder
        in_patches = self._variants[tuning.lower_precision or tuning.best or ORIGINAL]
        for name, each in self._tried.items():
            if each.fate == "kept" and self._edits[name] not in in_patches:
                is_finalist = any(
                    self._edits[name] in self._variants.get(final, ()) for final in (BEST, LOWER_PRECISION)
                )
                each.fate = "not confirmed" if is_finalist or tuning.stopped else "outdone"
        if tuning.best:
            folder.write_patch("tune", self._patch(ORIGINAL, tuning.best))
        if tuning.lower_precision:
            folder.write_patch(LOWER_PRECISION, self._patch(tuning.best or ORIGINAL, LOWER_PRECISION))
        folder.write_tuning(tuning)


def _record(edit: Edit) -> Tried:
    remedy, wheres = edit.remedy, list(dict.fromkeys(each.where for each in edit.changes))
    return Tried(remedy.name, remedy.title, wheres, remedy.kind == "precision", remedy.price)
