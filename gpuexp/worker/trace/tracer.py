"""Makes a run of calls under the profiler, following each through its lines."""

import itertools
from dataclasses import dataclass, field
from time import perf_counter_ns
from typing import Any

from gpuexp.model.account import Span
from gpuexp.system import collector, host
from gpuexp.trace.events import Trace
from gpuexp.trace.spans import Joiner, TimedCall
from gpuexp.worker.backends.backend import Backend, Call
from gpuexp.worker.trace import profiler
from gpuexp.worker.trace.lines import LineLog


@dataclass
class TracedCall:
    """One traced call, with all its stages."""

    seq: int
    wall_ns: int = 0
    # The part of that in which other programs had its CPU.
    runqueue_ns: int = 0
    spans: list[Span] = field(default_factory=list)
    # By stage, and of them all as `total`.
    peak_bytes: dict[str, int] = field(default_factory=dict)
    # What else the profiler knows of each span, by the span's id.
    arguments: dict[int, dict[str, Any]] = field(default_factory=dict)

    @property
    def shapes(self) -> frozenset[str | None]:
        return frozenset(span.inputs for span in self.spans if span.role == "operator")


class Tracer:
    """Follows the calls of one trace. It cuts the trace off after `most_moves` lines and library calls."""

    def __init__(self, backend: Backend, recorder: profiler.Profiler, most_moves: int | None) -> None:
        self._backend, self._profiler, self._most_moves = backend, recorder, most_moves
        self._calls: list[tuple[str, int, LineLog, tuple[int, int]]] = []
        self._by_seq: dict[int, TracedCall] = {}
        self.moves = 0

    def _count_move(self) -> None:
        self.moves += 1
        if self.moves == self._most_moves:
            self._profiler.cut_off()

    def follow(self, call: Call, stage: str, seq: int, *, closing_sync: bool) -> Any:
        mark, lines, anchors_ns = len(self._calls), LineLog(self._count_move), []
        earlier_runqueue_ns = host.own_runqueue_ns()

        def anchored() -> Any:
            anchors_ns.append(profiler.anchor(mark))
            value = lines.follow(call)
            anchors_ns.append(profiler.anchor(mark))
            return value

        value = profiler.marked(self._backend, mark, anchored)
        returned_ns = perf_counter_ns()
        if closing_sync:
            self._backend.drain()
        wall_ns = lines.stop_ns - lines.start_ns + perf_counter_ns() - returned_ns
        self._calls.append((stage, seq, lines, (anchors_ns[0], anchors_ns[1])))
        whole = self._by_seq.setdefault(seq, TracedCall(seq))
        whole.wall_ns += wall_ns
        whole.runqueue_ns += min(host.own_runqueue_ns() - earlier_runqueue_ns, wall_ns)
        return value

    @collector.paused()
    def calls(self, trace: Trace, origin_us: float) -> list[TracedCall]:
        joiner = Joiner(trace, origin_us)
        timed = (
            TimedCall(stage, seq, mark, lines.start_ns, lines.stop_ns, lines.moves(), anchors_ns)
            for mark, (stage, seq, lines, anchors_ns) in enumerate(self._calls)
        )
        for seq, grouped in itertools.groupby(timed, key=lambda each: each.seq):
            stages, call = list(grouped), self._by_seq[seq]
            call.arguments = joiner.arguments
            windows = {each.stage: joiner.window_us(each) for each in stages}
            if len(stages) > 1:
                windows["total"] = windows[stages[0].stage][0], windows[stages[-1].stage][1]
            device = self._backend.torch_device.type
            call.peak_bytes = {name: trace.peak_bytes(device, *window) for name, window in windows.items()}
            for each in stages:
                call.spans += joiner.spans(each)
        return list(self._by_seq.values())
