"""Turns the journal of one process of a program under test into a point's calls, with one call for each step."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gpuexp.model import journal
from gpuexp.model.account import Entry, Span, Stack
from gpuexp.model.outcome import Outcome
from gpuexp.model.reasons import Reason
from gpuexp.model.samples import NULL, STEADY, TRACED, WARMUP, Sample
from gpuexp.model.tasks import Calls
from gpuexp.store.watched import rows
from gpuexp.store.watched.lines import StackSamples
from gpuexp.store.watched.reading import Integers, Recorded
from gpuexp.store.watched.steps import Steps, steps_of
from gpuexp.store.watched.subject import Subject

# A program that ends with fewer steady steps than this is measured by its warm-up too.
_LEAST_STEADY = 3


@dataclass(frozen=True)
class Process:
    calls: Calls
    entries: list[Entry]
    spans: list[Span]


def write_journal(files: dict[str, bytes], run: Path) -> Path:
    (run / journal.FOLDER).mkdir(parents=True, exist_ok=True)
    (run / journal.FOLDER / "closing").touch()
    for name, content in files.items():
        (run / journal.FOLDER / name).write_bytes(content)
    return journal.file_of(run, 0)


def read(files: dict[str, bytes], outcome: Outcome) -> Process | None:
    """Completes the outcome. None for a program that gave no step."""
    with tempfile.TemporaryDirectory(prefix="gpuexp-") as folder:
        recorded = Recorded(write_journal(files, Path(folder)))
        steps = steps_of(recorded) if len(recorded.part) else None
        if not steps or not steps.count or recorded.facts.get("fault"):
            why = recorded.facts.get("fault") or "the program ended before its first step did"
            outcome.status, outcome.reason = "failed", Reason("error", why)
            return None
        if recorded.facts["step"] != "auto" and steps.source != "named":
            outcome.status, outcome.reason = (
                "failed",
                Reason("error", f"step={recorded.facts['step']} was never reached"),
            )
            return None
        subject, by_stage_ns = Subject(recorded, steps), rows.per_step(steps, recorded.wall_ns)
        calls = _calls(recorded, steps)
        sampled, is_steady = StackSamples(recorded, steps), calls[:, Sample.phase] == STEADY
        outcome.steps_from, outcome.lines = steps.source, sampled.lines(by_stage_ns, is_steady)
        outcome.stacks = _by_step(sampled.stacks(by_stage_ns), steps, by_stage_ns)
        subject.complete(outcome)
        if outcome.trial and outcome.trial.has_ended:  # the last step counts here, though it is not timed
            recorded.facts["was_cut_short"] = False
            outcome.trial.all_steps = steps_of(recorded).count
    assert outcome.trial and outcome.program
    outcome.program.sources = {}
    is_early = (calls[:, Sample.phase] == WARMUP) | ((calls[:, Sample.seq] == 0) & steps.has_first)
    extra_ns = (calls[is_early, Sample.wall_ns] - calls[is_steady, Sample.wall_ns].mean()).sum()
    outcome.trial.startup_ns = int(outcome.program.start_up_ns + max(extra_ns, 0)) * steps.has_first
    outcome.trial.has_met_an_epoch = bool(
        is_steady[steps.step[(recorded.part == journal.Part.LOADER_START) & (steps.step >= 0)]].any()
    )
    sampled_rows = [
        Entry(each.stage, "steady", each.where, via=each.via, wall_ns=each.time_ns) for each in outcome.lines
    ]
    return Process(calls, subject.entries or sampled_rows, subject.spans)


def _calls(recorded: Recorded, steps: Steps) -> Calls:
    whole = replace(steps, stage=np.zeros_like(steps.stage), stages=[""])
    calls = np.concatenate(list(rows.blocks(recorded, whole, [""], steps.is_traced(recorded))))
    ends_ns = np.zeros(steps.count + 1, np.int64)
    ends_ns[steps.step] = recorded.start_ns + recorded.call_ns
    is_warm_up = (calls[:, Sample.phase] == STEADY) & (
        ends_ns[:-1] <= recorded.facts.get("steady_from_ns", 0)
    )
    if np.count_nonzero(calls[:, Sample.phase] == STEADY) - is_warm_up.sum() >= min(
        _LEAST_STEADY, is_warm_up.sum() + 1
    ):
        calls[is_warm_up, Sample.phase] = WARMUP
    # Any beyond those ran under the watch on memory.
    calls[
        np.flatnonzero(calls[:, Sample.phase] == STEADY)[recorded.facts.get("steady_steps", steps.count) :],
        Sample.phase,
    ] = TRACED
    turns = np.searchsorted(recorded.start_ns[recorded.site == journal.RESUMED], ends_ns[:-1]) - 1
    calls[:, Sample.round] = np.where(calls[:, Sample.phase] == STEADY, turns.clip(0), NULL)
    calls[:, Sample.device_ns] = NULL
    return calls


def _by_step(stacks: list[Stack], steps: Steps, by_stage_ns: Integers) -> list[Stack]:
    """For each slow step, the stack of the stage that was the furthest beyond its usual time."""
    excess_ns = by_stage_ns - np.median(by_stage_ns, axis=1, keepdims=True)
    return [
        replace(each, stage="")
        for each in stacks
        if steps.stages[excess_ns[:, each.seq].argmax()] == each.stage
    ]
