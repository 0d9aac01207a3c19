"""A probe is one reading that costs too much to take around every call."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

from gpuexp.model.samples import SampleColumn

if TYPE_CHECKING:
    from gpuexp.worker.backends.backend import Backend

# A probe of the host does without, and so needs no torch.
MaybeBackend: TypeAlias = "Backend | None"

# A value for each of a probe's columns. None, for one or for all, is stored as null.
Reading = Sequence[int | None] | None


class Probe(ABC):
    """It is read after a point's first calls, after a slow call and at a round's end."""

    columns: tuple[SampleColumn, ...]
    # A state, such as a clock rate, is also read soon after a gap, and never just to begin a span.
    is_state = False

    def __init__(self, backend: MaybeBackend) -> None:
        self._backend = backend

    @property
    def backend(self) -> "Backend":
        assert self._backend
        return self._backend

    @abstractmethod
    def read(self) -> Reading:
        """The state now, or what has happened since the last reading."""

    def close(self) -> None:
        return


class Totals(Probe):
    """A probe of counters that only grow. It stores their change since the last reading."""

    _before: Sequence[int] | None = None

    @abstractmethod
    def totals(self) -> Sequence[int] | None: ...

    def read(self) -> Reading:
        return self.changes()

    def changes(self) -> list[int] | None:
        before, now = self._before, self.totals()
        self._before = now
        if now is None or before is None:
            return None
        return [max(0, later - earlier) for earlier, later in zip(before, now, strict=True)]
