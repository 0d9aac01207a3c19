"""A watched program's own timers: what each has read, and what its code really costs."""

from gpuexp.analysis.symptoms.stalls import VISIBLE_NS
from gpuexp.analysis.twin_timers import Twins, twins_in
from gpuexp.model.result import Result
from gpuexp.reporting.blocks import Block, Heading, Note, Table, clipped
from gpuexp.reporting.survey import Survey
from gpuexp.reporting.words import change_text, counted, listed, time_text, timer_text

_MOST_NAMED = 4
# Tracing is owned up to from this share of what a timer has read.
_TRACING_SHARE = 0.02


def of(found: Survey) -> list[Result]:
    return [each for each in found.run.measured if each.is_timer]


def _read_ns(timer: Result) -> float:
    return timer.wall.median_ns or timer.first_ns or 0


def _passes(found: Survey, timer: Result) -> int:
    return found.figures.passes[timer.stage]


def opening(found: Survey) -> list[Block]:
    """For a script that has no steps, and so is there to time something."""
    timers = sorted(of(found), key=lambda each: -_read_ns(each) * _passes(found, each))[:_MOST_NAMED]
    timers.sort(key=of(found).index)
    texts = [
        f"{timer_text(each.stage)} {'typically reads' if each.n else 'read'} {time_text(_read_ns(each))}"
        + f" (over {counted(_passes(found, each), 'pass', 'es')})" * bool(each.n)
        for each in timers
    ]
    text = f"Your timer on {listed([texts[0], *(f'the one on {each}' for each in texts[1:])])}."
    if len(timers) == 1 and (step := found.step(timers[0])) and step.account.device_ns:
        text += f" The GPU works for {time_text(step.busy_share * step.ns)} of that."
    return [Note(text), *(Note(_twins_text(each)) for each in twins_in(found.run)[:_MOST_NAMED])]


def _twins_text(twins: Twins) -> str:
    early, late, ratio = twins.early, twins.late, twins.ratio
    names = listed([each.removeprefix("aten::") for each in twins.operators[:_MOST_NAMED]])
    both = f"{timer_text(early.stage)} and {timer_text(late.stage)}"
    same = f"The timers on {both} hold the same work: {names}, on the same shapes."
    interval = (
        f" (95% interval: {ratio.low - 1:+.0%} to {ratio.high - 1:+.0%})" if ratio.low and ratio.high else ""
    )
    verdict = (
        "That is beyond noise."
        if ratio.stands_out
        else "Two loops that run one after the other can differ so by chance."
    )
    text = f"{same} The second is {change_text(ratio.value)}{interval}. {verdict}"
    if not any(twins.kernels_ns):
        return text
    gap_ns, kernels_gap_ns = late.wall_ns - early.wall_ns, twins.kernels_ns[1] - twins.kernels_ns[0]
    side = "GPU" if gap_ns and kernels_gap_ns / gap_ns > 0.5 else "CPU"
    kernels = f"{time_text(twins.kernels_ns[0])} and {time_text(twins.kernels_ns[1])}"
    return f"{text} Their kernels take {kernels}, so {'the' if ratio.stands_out else 'any'} difference is the {side}'s."


def verdicts(found: Survey) -> list[Block]:
    """What can be said of the timers that no finding is about."""
    program, on_gpu = found.figures.program, found.run.measured[0].point.on_gpu
    misleading = {each.stage for each in found.findings if each.cause == "misleading_timer"}
    sound = [each for each in of(found) if each.stage not in misleading]
    texts = []
    if not program.has_steps:
        loops = [each for each in sound if each.n > 1]
        if loops and not any(each.symptom == "spikes" for each in found.findings):
            slowest_ns = max(each.wall_max_ns or 0 for each in loops)
            stall = "No pass stalled" if slowest_ns < VISIBLE_NS else "Slow passes add up to little"
            texts.append(f"{stall}: after the first, the slowest took {time_text(slowest_ns)}.")
        if bare := [each for each in loops if on_gpu and not all(program.timers[each.stage].is_synchronized)]:
            texts.append(
                f"The timer on {timer_text(bare[0].stage)} lacks a torch.cuda.synchronize() ahead of a reading. "
                "That did no harm here, where the GPU kept up. With work queued, it could hold that work, or miss its own."
            )
    elif (
        sound
        and not misleading
        and all(not on_gpu or found.figures.own_ns[each.stage] >= 0 for each in sound)
    ):
        texts.append(f"Your {'timers are' if len(sound) > 1 else 'timer is'} sound.")
    for each in of(found):
        if (added_ns := program.timers[each.stage].tracing_ns) > _TRACING_SHARE * found.figures.total_ns[
            each.stage
        ]:
            texts.append(
                f"Tracing added at least {time_text(added_ns)} to your timer on {timer_text(each.stage)}; trace=off avoids that."
            )
    return [Note(" ".join(texts))] * bool(texts)


def table(found: Survey) -> list[Block]:
    on_gpu = found.run.measured[0].point.on_gpu
    rows = [
        [
            clipped(each.stage.partition(" ")[2], 44),
            f"{_passes(found, each):,}",
            time_text(_read_ns(each)),
            *[time_text(found.figures.own_ns.get(each.stage))] * on_gpu,
            time_text(each.first_ns if each.n else None),
            time_text(each.wall_max_ns if each.n > 1 else None),
        ]
        for each in of(found)
    ]
    headers = ["timer", "passes", "reads", *["its code costs"] * on_gpu, "first pass", "slowest later"]
    return [Heading("Your timers", 3), Table(headers, rows)] if rows else []
