"""Sets an operator's inputs on one side beside those of the same call on the other."""

import json
from dataclasses import replace
from functools import cached_property

from gpuexp.model.account import Entry

PRODUCTS = ("mm", "addmm", "bmm", "baddbmm", "matmul", "linear", "_scaled_mm", "_int_mm")


def plain_name(name: str | None) -> str:
    return (name or "").rpartition("::")[2]


def _calls(entries: list[Entry]) -> list[Entry]:
    """One for each call of their operator, with that call's inputs."""
    calls = []
    for entry in (each for each in entries if each.inputs and not each.kernel):
        if entry.inputs_in_order:
            calls += [replace(entry, inputs=each) for each in json.loads(entry.inputs_in_order)]
        else:
            calls += [entry] * max(1, round(entry.count))
    return calls


def _work(entry: Entry) -> float:
    operands = [each for each in entry.operands if each.elements]
    matrices = [each for each in operands if len(each.shape) > 1]
    if plain_name(entry.innermost) in PRODUCTS and len(matrices) > 1:
        return matrices[-2].elements * matrices[-1].shape[-1]
    if "conv" in plain_name(entry.innermost) and len(matrices) > 1:
        return matrices[0].elements * matrices[1].elements / matrices[1].shape[1]
    return max((each.elements for each in operands), default=1)


class Operands:
    """A model calls one operator for many layers, and the costliest of them need not be the same on both sides."""

    def __init__(self, ours: Entry, theirs: Entry, all_ours: list[Entry], all_theirs: list[Entry]) -> None:
        self._ours, self._theirs = _calls(all_ours) or [ours], _calls(all_theirs) or [theirs]
        mine, other = ([each.inputs for each in side] for side in (self._ours, self._theirs))
        # Whether `ours` and `theirs` are one example among calls that differ.
        self.varies = len(set(mine)) > 1 or len(set(other)) > 1
        if self.varies and len(mine) == len(other) and ours.inputs in mine:
            theirs = replace(theirs, inputs=other[mine.index(ours.inputs)])
        elif ours.inputs in other:
            theirs = replace(theirs, inputs=ours.inputs)
        self.ours, self.theirs = ours, theirs

    @cached_property
    def growth(self) -> float:
        """How many times as much work the inputs of all our calls stand for."""
        return sum(map(_work, self._ours)) / sum(map(_work, self._theirs))
