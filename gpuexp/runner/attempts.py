"""Measures one process of some groups, such that whatever a point does costs that point alone."""

import signal
import uuid
from collections.abc import Callable
from dataclasses import replace

from gpuexp.model.errors import Stopped
from gpuexp.model.outcome import Outcome
from gpuexp.model.privacy import anonymous
from gpuexp.model.quantities import duration_text
from gpuexp.model.reasons import Reason
from gpuexp.model.tasks import Died, Hung, Measured, Poisoned, StateLeaks
from gpuexp.plan.schedule import COHORT_GROUPS
from gpuexp.runner.interpreter import Reply
from gpuexp.runner.turns import Job, timeout_of
from gpuexp.runner.workers import Workers

# Runs jobs in lock-step, and returns the replies of those that fitted in memory together.
InTurns = Callable[[list[Job]], dict[Job, Reply] | None]


class Attempt:
    """A trial, while its points are being measured in as few workers as they allow."""

    def __init__(self, job: Job, log: Callable[[str], None]) -> None:
        self._whole, self._log, task = job, log, job.task
        self.result = Measured()
        # Equal for trials whose workers took turns with each other.
        self.cohort: str | None = None
        # Whether a worker had to go without others, or run again without them, for lack of memory or for a lock.
        self.was_crowded = False
        self._hopeless = {index for index, outcome in task.known.items() if _may_do_better_alone(outcome)}
        self._failed_in_turns: set[int] = set()
        self._suspects: set[int | None] = set()
        self._leaks = any(outcome.leaks for outcome in task.known.values())
        # The workers still to come: those that may take turns with others, and those that must run alone.
        self.in_turns = self._jobs([[index] for index in task.points] if self._leaks else [list(task.points)])
        self.alone: list[Job] = []

    def _jobs(self, batches: list[list[int]]) -> list[Job]:
        task = self._whole.task
        return [
            replace(self._whole, task=replace(task, points={at: task.points[at] for at in batch}))
            for batch in batches
            if batch
        ]

    def take(self, job: Job, reply: Reply, *, took_turns: bool) -> None:
        value, batch = reply.value, list(job.task.points)
        if isinstance(value, Measured):
            self._take_outcomes(value, is_shared=took_turns or len(batch) > 1, took_turns=took_turns)
        elif isinstance(value, StateLeaks):
            self._leaks = True
            self.in_turns += self._jobs([[index] for index in batch])
        else:
            self._take_failure(value, reply.point, batch)
            # The others may have left no room to start. Whatever is measured again takes no turns with them.
            self.was_crowded |= took_turns and reply.point is None
            if self.alone:
                self.cohort = None

    def _take_outcomes(self, measured: Measured, *, is_shared: bool, took_turns: bool) -> None:
        result = self.result
        result.sources |= measured.sources
        result.journal = measured.journal
        result.provenance, result.preload = (
            result.provenance or measured.provenance,
            result.preload or measured.preload,
        )
        for index, outcome in measured.outcomes.items():
            if is_shared and index not in self._hopeless and _may_do_better_alone(outcome):
                self.alone += self._jobs([[index]])
                self._failed_in_turns |= {index} if took_turns and outcome.status == "failed" else set()
            else:
                self.was_crowded |= index in self._failed_in_turns and outcome.status == "ok"
                outcome.leaks = self._leaks
                result.outcomes[index], result.calls[index] = outcome, measured.calls.get(index, {})

    def _take_failure(self, failure: Died | Hung | Poisoned, culprit: int | None, batch: list[int]) -> None:
        reason = describe_failure(failure, self._whole.task.settings.timeout)
        self._log(f"a worker was lost: {reason.text}")
        if culprit is None and None in self._suspects:
            raise Stopped(f"a worker failed twice before it reached a point: {reason.text}")
        if culprit is not None and (isinstance(failure, Hung | Poisoned) or culprit in self._suspects):
            self.result.outcomes[culprit] = Outcome("failed", reason)
        else:
            # A kill may have come from outside, so the point gets one more try, in a worker of its own.
            self._suspects.add(culprit)
            self.alone += self._jobs([[] if culprit is None else [culprit]])
        self.alone += self._jobs([[index for index in batch if index != culprit]])


def measure_trials(workers: Workers, jobs: list[Job], in_turns: InTurns | None = None) -> list[Attempt]:
    attempts = [Attempt(job, workers.log) for job in jobs]
    cohort = uuid.uuid4().hex[:8]
    while any(attempt.in_turns or attempt.alone for attempt in attempts):
        # Each trial's first worker, then each one's second: those are the points that are compared.
        ranked = [(at, job, attempt) for attempt in attempts for at, job in enumerate(attempt.in_turns)]
        owners = {
            job: attempt for _, job, attempt in sorted(ranked, key=lambda each: each[0])[:COHORT_GROUPS]
        }
        if in_turns and len(owners) > 1:
            if (replies := in_turns(list(owners))) is None:
                workers.log("a worker waited for one that was stopped, so they go one after another")
                in_turns = None
                for attempt in attempts:
                    attempt.was_crowded, attempt.cohort = True, None
                continue
            for job, reply in replies.items():
                attempt = owners[job]
                attempt.in_turns.remove(job)
                attempt.cohort = cohort if len(replies) > 1 else None
                attempt.was_crowded |= len(replies) < len(owners)
                attempt.take(job, reply, took_turns=len(replies) > 1)
            cohort = cohort if len(replies) == len(owners) else uuid.uuid4().hex[:8]
        else:
            attempt = next(each for each in attempts if each.in_turns or each.alone)
            job = (attempt.in_turns or attempt.alone).pop(0)
            attempt.take(
                job, workers.ask(job.spec, job.task, timeout_of(job.task), job.watch), took_turns=False
            )
    return attempts


def _may_do_better_alone(outcome: Outcome) -> bool:
    """Other points may have had the memory, and a process's first trace is its most reliable."""
    reasons = (outcome.reason, *(reason for own in outcome.untimed.values() for reason in own.values()))
    return any(reason and reason.code in ("out_of_memory", "incomplete_trace") for reason in reasons)


def describe_failure(failure: Died | Hung | Poisoned, timeout_s: float) -> Reason:
    if isinstance(failure, Poisoned):
        return failure.reason
    if isinstance(failure, Hung):
        limit = duration_text(timeout_s)
        return Reason("timeout", f"timed out: a call or the setup took over {limit} (the `timeout` setting)")
    code = failure.exit_code or 0
    names = {each.value: each.name for each in signal.Signals}
    how = f"was killed by {names.get(-code, f'signal {-code}')}" if code < 0 else f"exited with status {code}"
    hint = ", as happens when the host runs out of memory" if code == -9 else ""
    lines = [line for line in failure.output.splitlines() if "Error" in line or "error" in line]
    return Reason("crash", anonymous(f"the worker {how}{hint}" + (f"\n{lines[-1][:300]}" if lines else "")))
