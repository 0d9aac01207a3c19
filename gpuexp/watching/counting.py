"""Counts a program's steps while it runs. store/watched/steps.py decides them afterwards, with the whole run in view."""

from gpuexp.model.journal import MOST_SILENT, Flag, Part

# What can mark a step, from the weakest sign to the strongest.
BY_TIMER, BY_MODULE, BY_LOADER, BY_OPTIMIZER, BY_NAME = range(1, 6)
BY_PART = {int(Part.FORWARD): BY_MODULE, int(Part.EVALUATING): BY_MODULE, int(Part.FETCH): BY_LOADER}
BY_FLAG = [{Flag.OPTIMIZED: BY_OPTIMIZER, Flag.OPENED: BY_NAME}.get(flag, 0) for flag in Flag]
# An optimizer that has not stepped yet may do so after this many batches.
_MOST_ACCUMULATED = 65


class StepCount:
    def __init__(self) -> None:
        self.rank = BY_TIMER
        # All borders between steps so far, and those since the rank last rose.
        self.count = self.at_rank = 0
        self.has_optimizer = False
        # Whether it may be adding up gradients for a step. A trial rules that out until the first backward pass.
        self.may_accumulate = True
        self._leader = self._silent = 0

    def counts(self, rank: int, owner: int) -> bool:
        """Whether this mark is the border of a step."""
        if rank > self.rank or not self.count:
            self.rank, self.at_rank = rank, 0
        elif owner != self._leader and self._silent < MOST_SILENT:
            self._silent += 1
            return False
        self._leader, self._silent, self.count, self.at_rank = owner, 0, self.count + 1, self.at_rank + 1
        return True

    @property
    def ended(self) -> int:
        """The steps that are surely over. An optimizer marks a step's end, and all else its start."""
        if self.rank < BY_OPTIMIZER and self.has_optimizer and self.may_accumulate:
            return self.at_rank - _MOST_ACCUMULATED
        return self.at_rank - (self.rank != BY_OPTIMIZER)
