"""The best setting by items a second, within a run and between machines."""

from gpuexp.analysis.compare import throughput
from gpuexp.analysis.compare.machines import Side
from gpuexp.model import labels
from gpuexp.model.result import Result
from gpuexp.reporting.blocks import Block, Item, Note, clipped
from gpuexp.reporting.words import change_text, listed, rate_text
from gpuexp.store.run import StoredRun

_MOST_NAMED, _LONGEST_NAME = 3, 60


def _name(run: StoredRun, result: Result) -> str:
    names = run.swept_axes
    return clipped(
        labels.label(result.point, [name for name in names if name != "items"] or names), _LONGEST_NAME
    )


def _some(run: StoredRun, results: list[Result]) -> str:
    more = [f"{len(results) - _MOST_NAMED:,} more"] * (len(results) > _MOST_NAMED)
    return listed([_name(run, each) for each in results[:_MOST_NAMED]] + more)


def opening(run: StoredRun) -> list[Block]:
    texts, too_large = [], [each for each in run.results if each.does_not_fit and each.is_whole]
    if best := throughput.best_of(run):
        texts.append(
            f"The best setting is {_name(run, best.result)}, with {rate_text(best.result.items_per_s)} items a second."
        )
        texts += [f"{_some(run, best.ties)} cannot be told from it."] * bool(best.ties)
        if best.enough and best.enough is not best.result:
            share = (best.enough.items_per_s or 0) / (best.result.items_per_s or 1)
            texts.append(
                f"More stops paying at {_name(run, best.enough)}, which reaches {share:.0%} of that."
            )
        elif best.enough and best.has_larger:
            texts.append("No larger one was faster.")
        elif best.enough and not too_large:
            texts.append("The rate is still rising there, so try a larger one.")
    elif only := throughput.rates(run.results):
        texts.append(f"{_name(run, only[0])} does {rate_text(only[0].items_per_s)} items a second.")
    if too_large and (texts or any(each.point.items or each.is_program for each in too_large)):
        texts.append(f"{_some(run, too_large)} {'does' if len(too_large) == 1 else 'do'} not fit in memory.")
    return [Item(" ".join(texts))] * bool(texts)


def between(sides: list[Side], names: dict[str, str]) -> list[Block]:
    """Each machine at its own best setting, by its first run."""
    found = [(side, ranked[0]) for side in sides if (ranked := throughput.rates(side.runs[0].results))]
    if len(found) < len(sides) or len(sides[0].runs[0].results) < 2:
        return []
    first, texts = found[0][1], []
    for side, best in found:
        change = f", which is {change_text((first.items_per_s or 0) / (best.items_per_s or 1))}" * (
            best is not first
        )
        texts.append(
            f"{names.get(side.name, side.name)} does {rate_text(best.items_per_s)} with {_name(side.runs[0], best)}{change}"
        )
    return [Note(f"Items a second, each at its own best setting: {'; '.join(texts)}.")]
