"""What watching a program has shown, in the terms that edits are chosen by."""

import re
from dataclasses import dataclass, field

from gpuexp.model.account import Entry
from gpuexp.model.program import Switch
from gpuexp.model.trial import LineRun, Loader, ModelCall


@dataclass(frozen=True)
class Evidence:
    causes: frozenset[str] = frozenset()
    switches: dict[str, Switch] = field(default_factory=dict)
    # The rows of a typical step, and each part's share of all steps' time.
    entries: list[Entry] = field(default_factory=list)
    parts: dict[str, float] = field(default_factory=dict)
    # Only those that a trial reaches, so that no edit is made to them untested.
    calls: list[ModelCall] = field(default_factory=list)
    loaders: list[Loader] = field(default_factory=list)
    lines: list[LineRun] = field(default_factory=list)
    # The compute capability of the GPU that it uses.
    capability: tuple[int, int] | None = None
    cores: int = 1
    # Whether its models keep meeting inputs of new shapes.
    has_new_shapes: bool = False
    # Whether it was watched to its end.
    has_ended: bool = False

    @property
    def on_gpu(self) -> bool:
        return self.capability is not None

    @property
    def has_tf32_and_bfloat16(self) -> bool:
        return (self.capability or (0, 0)) >= (8, 0)

    @property
    def trains(self) -> bool:
        return bool(self.parts.get("backward"))

    def switch(self, name: str) -> int:
        return self.switches[name].value if name in self.switches else 0

    def rows(self, pattern: str) -> list[Entry]:
        """Those whose operators or kernel match."""
        return [each for each in self.entries if re.search(pattern, f"{each.operator} {each.kernel}")]

    def share(self, pattern: str) -> float:
        return sum(each.wall_ns for each in self.rows(pattern)) / (
            sum(each.wall_ns for each in self.entries) or 1
        )
