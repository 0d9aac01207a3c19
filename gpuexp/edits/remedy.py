"""How an edit is declared."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from gpuexp.edits import rewrites
from gpuexp.edits.evidence import Evidence
from gpuexp.edits.source import Change, Project

# A part of a step is worth an edit from this share.
LEAST_SHARE = 0.03
Find = Callable[[Project, Evidence], Iterable[Change]]


@dataclass(frozen=True)
class Remedy:
    """`find` gives no changes where the evidence does not call for it, or the source has no place for it."""

    name: str
    title: str
    find: Find
    # A plain edit is tried alone. The others are tried on top of the plain ones that help.
    kind: Literal["plain", "compile", "precision"] = "plain"
    # What the user gives up, beyond what a trial shows.
    price: str | None = None
    # Of the edits that have the same one, only the best is kept.
    choice: str | None = None


REMEDIES: list[Remedy] = []


def remedy(
    title: str,
    kind: Literal["plain", "compile", "precision"] = "plain",
    price: str | None = None,
    choice: str | None = None,
) -> Callable[[Find], Find]:
    def declare(find: Find) -> Find:
        REMEDIES.append(Remedy(find.__name__, title, find, kind, price, choice))
        return find

    return declare


def calls_seen(project: Project, seen: Evidence, pattern: str, times: int = 1) -> list[rewrites.Call]:
    """Those that the program has made at least so many times."""
    return rewrites.calls_at(project, pattern, [each.where for each in seen.lines if each.count >= times])


def training_arguments(project: Project) -> list[rewrites.Call]:
    """Of Hugging Face's Trainer, and of TRL's."""
    return rewrites.calls(project, r"transformers\..*TrainingArguments|trl\.\w+Config")


def lightning_trainers(project: Project) -> list[rewrites.Call]:
    return rewrites.calls(project, r"(pytorch_)?lightning\.(.*\.)?Trainer")
