"""What `gpuexp tune` has found: the gain, how to apply it, and what became of each edit."""

import shlex

from gpuexp.analysis.compare import edits
from gpuexp.analysis.compare.aspects import aspects_of
from gpuexp.analysis.compare.edits import Effect
from gpuexp.analysis.symptoms.costs import line_of
from gpuexp.model.trial import Command
from gpuexp.model.tuning import BEST, LOWER_PRECISION, ORIGINAL, Fate, Tried, Tuning
from gpuexp.reporting import findings, programs
from gpuexp.reporting.blocks import Block, Item, Note, Table
from gpuexp.reporting.doubts import judgement_text
from gpuexp.reporting.words import bytes_text, change_text, counted, factor_text, time_text
from gpuexp.store.run import StoredRun

_FATES: dict[Fate, str] = {
    "not tried": "no time to try it",
    "failed": "not kept: it fails",
    "different": "not kept: different",
    "slower": "not kept: slower",
    "no gain": "not kept: no gain",
    "never pays": "not kept: slow start",
    "outdone": "not kept: outdone",
    "not combined": "no time to add it",
    "not confirmed": "not confirmed",
}
_MOST_LINES = 2


def _unit(run: StoredRun) -> str:
    return "the program" if run.outcomes_of(run.measured[0])[0].steps_from == "nothing" else "a step"


def _gain(run: StoredRun, tried: list[Tried], effect: Effect, more: str = "") -> str:
    subject = f"One {more}edit makes" if len(tried) == 1 else f"{len(tried)} {more}edits make"
    interval = programs.interval_text(effect.pair) if effect.pair.ratio.estimate.has_enough_processes else ""
    return f"{subject} {_unit(run)} {factor_text(effect.speed)} times as fast{interval}"


def _whole(tuning: Tuning, effect: Effect) -> list[Block]:
    """A short program gains less than its steady steps do."""
    if not tuning.steps or tuning.steps < 2:
        return []
    before_ns, after_ns = effect.loop_ns(tuning.steps)
    change = f"go from about {time_text(before_ns)} to {time_text(after_ns)}"
    return [Note(f"All {tuning.steps:,} steps, with the slow first ones, {change}.")]


def _apply(run: StoredRun, name: str) -> str:
    return f"git apply {shlex.quote(str(run.folder.path / f'{name}.patch'))}"


def _best(run: StoredRun, tuning: Tuning, effect: Effect) -> list[Block]:
    kept = [each for each in tuning.edits if each.fate == "kept" and not each.lowers_precision]
    base, other = effect.pair.baseline, effect.pair.candidate
    before_ns = effect.pair.times_ns[0]
    after_ns = before_ns / effect.speed
    memory = f"peak memory from {bytes_text(base.peak_bytes)} to {bytes_text(other.peak_bytes)}, "
    is_same = aspects_of([effect.pair])[effect.pair].memory_verdict in ("same", None)
    figures = (
        f"{_unit(run).capitalize()} goes from {time_text(before_ns)} to {time_text(after_ns)}, "
        f"{memory * (not is_same)}and start-up from {time_text(base.startup_ns)} to {time_text(other.startup_ns)}."
        + f" Peak memory stays at about {bytes_text(other.peak_bytes)}."
        * bool(is_same and other.peak_bytes)
    )
    blocks: list[Block] = [
        Note(_gain(run, kept, effect) + programs.results_text(effect.results)),
        *_whole(tuning, effect),
        Note(f"Apply {'it' if len(kept) == 1 else 'them'}:  {_apply(run, 'tune')}"),
        Note(figures),
    ]
    for each in kept:
        own = edits.effect_of(run, each.name, each.over)
        if own and (own.steps_to_pay or each.name == "compiled"):
            steps = counted(max(1, round(own.steps_to_pay)), "step")
            blocks.append(
                Note(f"To {each.title} takes time at the start, and has paid for itself after {steps}.")
            )
    return blocks + [Note(text) for text in dict.fromkeys(each.price for each in kept) if text]


def _lower_precision(run: StoredRun, tuning: Tuning) -> list[Block]:
    if not tuning.lower_precision or not (
        effect := edits.effect_of(run, LOWER_PRECISION, tuning.best or ORIGINAL)
    ):
        return []
    kept = [each for each in tuning.edits if each.fate == "kept" and each.lowers_precision]
    gain = _gain(run, kept, effect, "more " * bool(tuning.best)) + " again" * bool(tuning.best)
    gain += ", by lowering the precision" + (
        "." if effect.results.verdict else programs.results_text(effect.results)
    )
    return [
        Note(f"{gain} A short trial cannot show what that does to convergence."),
        *_whole(tuning, effect),
        Note(
            f"To take that too:  {_apply(run, LOWER_PRECISION)}"
            if tuning.best
            else f"Apply it:  {_apply(run, LOWER_PRECISION)}"
        ),
    ]


def _lead(run: StoredRun, tuning: Tuning, speed: float) -> list[Block]:
    """The cost that a rewrite by hand could gain more from than the edits have."""
    lead = tuning.lead
    if (
        not lead
        or (most := 1 / max(1 - lead.share, 0.01)) < 1.1 * speed**2
        or lead.cause in ("debug_mode", "validation")
        or (lead.cause == "full_precision" and any(each.lowers_precision for each in tuning.edits))
        or any(lead.where in each.wheres and each.fate in ("kept", "never pays") for each in tuning.edits)
    ):
        return []
    command = Command.parse(tuning.command)
    file, line = line_of(lead.where)
    if command.is_module or (line and file != command.target.removeprefix("./")):
        judge = f"gpuexp program={shlex.quote(tuning.command)} rev=HEAD,."
        judge = f"Commit it to git, rewrite it, and judge that with:  {judge}"
    else:
        copy = shlex.join([f"{command.target.removesuffix('.py')}_new.py", *command.arguments])
        judge = f"Rewrite it in a copy, and judge that with:  gpuexp program={shlex.quote(f'{tuning.command},{copy}')}"
    lines = [lead.evidence, f"Cause: {lead.cause}", *findings.advice(lead.advice), judge]
    return [
        Item(
            f"A rewrite that saved all of this cost at {lead.where} would make the original {factor_text(most)} times as fast.",
            lines,
        )
    ]


def opening(run: StoredRun, tuning: Tuning) -> list[Block]:
    effect = tuning.best and edits.effect_of(run, tuning.best)
    if effect:
        blocks = _best(run, tuning, effect)
    elif tuning.stopped:
        blocks = [Note("No edit has been shown to help so far.")]
    elif any(each.fate != "too short to try" for each in tuning.edits):
        blocks = [
            Note(
                f"No edit {'that keeps the precision ' * bool(tuning.lower_precision)}has been shown to make it faster."
            )
        ]
    else:
        blocks = [Note("None of the edits that gpuexp knows applies to this program.")]
    if tuning.warning and all(each.warning != tuning.warning for each in run.results):
        blocks.append(Note(f"Warning: {tuning.warning}", warning=True))
    if tuning.stopped:
        luck = " The gain was not measured afresh, so luck may be part of it." * bool(
            effect and tuning.best != BEST
        )
        blocks.append(Note(f"It ended early, since {tuning.stopped}.{luck}", warning=True))
    return blocks + _lower_precision(run, tuning) + _lead(run, tuning, effect.speed if effect else 1)


def _lines(tried: Tried, script: str) -> str:
    places = [
        str(line) if file == script else f"{file}:{line}" for file, line in sorted(map(line_of, tried.wheres))
    ]
    return ", ".join(places[:_MOST_LINES] + ["…"] * (len(places) > _MOST_LINES))


def _row(tried: Tried, effect: Effect | None, script: str) -> list[str]:
    if not effect:
        return [tried.title, _lines(tried, script), "-", "-", _FATES.get(tried.fate, "-")]
    beside = aspects_of([effect.pair])[effect.pair]
    is_same = beside.memory_verdict == "same" or (
        beside.memory and abs(beside.memory.value - 1) < beside.memory.threshold
    )
    memory = "-" if not beside.memory else "same" if is_same else f"{beside.memory.value:.2f}×"
    outcome = _FATES.get(tried.fate) or effect.results.verdict or "cannot be compared"
    return [tried.title, _lines(tried, script), f"{factor_text(effect.speed)}×", memory, outcome]


def _final_effect(run: StoredRun, tried: Tried) -> Effect | None:
    """Of the patch that had this edit in the fresh processes."""
    if not tried.lowers_precision:
        return edits.effect_of(run, BEST)
    return edits.effect_of(run, LOWER_PRECISION, BEST if edits.variant_of(run, BEST) else ORIGINAL)


def _reason(run: StoredRun, tuning: Tuning, tried: Tried, effect: Effect | None) -> str | None:
    result = edits.variant_of(run, tried.name)
    if result and result.reason:
        return result.reason.text
    if tried.fate == "too short to try":
        left = f"the steps {'now ' * bool(tuning.best)}take about {time_text(tuning.steps_ns)} in all"
        return f"not tried, since {left}, which is too little to pay for it"
    if tried.fate == "not confirmed" and (last := _final_effect(run, tried)):
        speed = change_text(last.pair.ratio.value) + programs.interval_text(last.pair)
        return f"in fresh processes, the patch that had it measured {speed}{programs.results_text(last.results)[:-1]}"
    if effect and tried.fate == "never pays":
        pays = f"it would pay for itself after {effect.steps_to_pay:,.0f} steps, and the program has {tuning.steps:,}"
        return f"{pays}. For a longer run, take {shlex.quote(str(run.folder.path / 'edits' / f'{tried.name}.patch'))}"
    return judgement_text(effect.results) if effect and tried.fate == "different" else None


def table(run: StoredRun, tuning: Tuning) -> list[Block]:
    script = Command.parse(tuning.command).target.removeprefix("./")
    found = [(each, edits.effect_of(run, each.name, each.over)) for each in tuning.edits]
    found.sort(
        key=lambda each: (
            each[0].fate != "kept",
            each[0].lowers_precision,
            -(each[1].speed if each[1] else 0),
        )
    )
    rows = [_row(*each, script) for each in found if each[0].fate != "too short to try"]
    reasons = [
        Note(f"{each.title[0].upper()}{each.title[1:]}: {text}.")
        for each, effect in found
        if (text := _reason(run, tuning, each, effect))
    ]
    return [
        *[Table(["edit", "line", "speed", "memory", "results"], rows, optional=("memory",))] * bool(rows),
        *[Note("Each speed is that of one edit alone.")]
        * (tuning.best is not None and sum(each.fate == "kept" for each in tuning.edits) > 1),
        *reasons,
        *(
            block
            for each in run.measured[:1]
            if rows
            for block in (*programs.compared(run, each), Note(programs.coverage(run, each, tuning.steps)))
        ),
        Note(f"Where its time goes:  gpuexp show {shlex.quote(str(run.folder.path / 'watch'))}"),
    ]
