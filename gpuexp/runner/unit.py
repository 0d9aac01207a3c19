"""Measures one group in one process, such that whatever a point does costs that point alone."""

import signal
from dataclasses import replace

from gpuexp.errors import Stopped
from gpuexp.plan.units import duration_text
from gpuexp.runner.tasks import Died, Hung, Measure, Measured, Outcome, Poisoned, StateLeaks
from gpuexp.runner.workers import Kind, Watch, Workers
from gpuexp.system.privacy import anonymous


def measure_unit(workers: Workers, kind: Kind, task: Measure, watch: Watch) -> Measured:
    result = Measured()
    batches = [list(task.points)] if task.points else []
    suspects: set[int | None] = set()
    timeout_s = task.settings.timeout + max(
        (p["gap"] + p["backlog"] for p in task.points.values()), default=0
    )

    def give_up(index: int, reason: str) -> None:
        result.outcomes[index] = Outcome("failed", reason)

    while batches:
        batch = batches.pop(0)
        reply = workers.ask(
            kind, replace(task, points={at: task.points[at] for at in batch}), timeout_s, watch
        )
        value, culprit = reply.value, reply.point
        others = [index for index in batch if index != culprit]
        if isinstance(value, Measured):
            # Running out of memory beside other points says nothing of the point itself.
            crowded = value.crowded if len(batch) > 1 else []
            result.outcomes |= {at: outcome for at, outcome in value.outcomes.items() if at not in crowded}
            result.rows |= {key: rows for key, rows in value.rows.items() if key[0] not in crowded}
            batches += [[index] for index in crowded]
            continue
        if isinstance(value, StateLeaks):
            batches += value.batches
            continue
        reason = describe_failure(value, task.settings.timeout)
        workers.log(f"a worker was lost: {reason}")
        if culprit is None and None in suspects:
            raise Stopped(f"a worker failed twice before it reached a point: {reason}")
        if culprit is not None and (isinstance(value, Hung | Poisoned) or culprit in suspects):
            give_up(culprit, reason)
        else:
            # A kill may have come from outside, so the point gets one more try, in a worker of its own.
            suspects.add(culprit)
            batches += [] if culprit is None else [[culprit]]
        batches += [others] if others else []
    return result


def describe_failure(failure: Died | Hung | Poisoned, timeout_s: float) -> str:
    if isinstance(failure, Poisoned):
        return failure.reason
    if isinstance(failure, Hung):
        return f"timed out: a call or the setup took over {duration_text(timeout_s)} (the `timeout` setting)"
    code = failure.exit_code or 0
    names = {each.value: each.name for each in signal.Signals}
    how = f"was killed by {names.get(-code, f'signal {-code}')}" if code < 0 else f"exited with status {code}"
    hint = ", as happens when the host runs out of memory" if code == -9 else ""
    lines = [line for line in failure.output.splitlines() if "Error" in line or "error" in line]
    return anonymous(f"the worker {how}{hint}" + (f"\n{lines[-1][:300]}" if lines else ""))
