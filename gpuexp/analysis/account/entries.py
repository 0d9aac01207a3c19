"""From a point's spans to its account."""

import json
import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from gpuexp.analysis.account.kernels import short_name
from gpuexp.analysis.account.replay import Correction, Replay
from gpuexp.analysis.account.steps import is_sync, steps_of
from gpuexp.model.account import ON_DEVICE, CallKind, Entry, Span
from gpuexp.system import collector

# A row's where, operator and kernel.
_Key = tuple[str | None, str | None, str | None]


@dataclass
class _Sums:
    count: float = 0
    host_ns: float = 0
    device_ns: float = 0
    wall_ns: float = 0
    syncs: float = 0
    sync_ns: float = 0
    # The time with each, so that the row can show the costliest.
    by_via: dict[str | None, float] = field(default_factory=lambda: defaultdict(float))
    by_inputs: dict[str | None, float] = field(default_factory=lambda: defaultdict(float))

    def note(self, span: Span, time_ns: float) -> None:
        self.by_via[span.via] += time_ns
        self.by_inputs[span.inputs] += time_ns


def _key(span: Span) -> _Key:
    return span.where, span.operator, short_name(span.name) if span.role in ON_DEVICE else None


@collector.paused()
def entries_of(spans: list[Span], call_ns: dict[str, float], *, closing_sync: bool) -> list[Entry]:
    """`call_ns` has each stage's unprofiled time until it returns, or NaN."""
    calls: dict[tuple[str, CallKind], dict[int, list[Span]]] = defaultdict(lambda: defaultdict(list))
    for span in spans:
        calls[span.stage, span.kind][span.seq].append(span)
    entries = []
    for (stage, kind), by_seq in sorted(calls.items(), key=lambda item: item[0][1] != "steady"):
        replays = [(own, Replay(steps_of(own))) for own in by_seq.values()]
        sums: dict[_Key, _Sums] = defaultdict(_Sums)
        for own, replay in replays:
            is_known = kind == "steady" and math.isfinite(call_ns[stage]) and call_ns[stage] > 0
            correction = replay.fitted(call_ns[stage]) if is_known else Correction()
            _add(sums, own, replay, correction, closing_sync=closing_sync)
        in_order = _inputs_in_order(replays[0][0])
        for (where, operator, kernel), each in sums.items():
            via, inputs = (
                max(times, key=times.__getitem__, default=None) for times in (each.by_via, each.by_inputs)
            )
            numbers = each.count, each.host_ns, each.device_ns, each.wall_ns, each.syncs, each.sync_ns
            per_call = (number / len(replays) for number in numbers)
            all_inputs = in_order.get((where, operator, kernel))
            entries.append(Entry(stage, kind, where, via, operator, kernel, inputs, all_inputs, *per_call))
    return entries


def _inputs_in_order(call: list[Span]) -> dict[_Key, str]:
    found: dict[_Key, list[str]] = defaultdict(list)
    for span in sorted(call, key=lambda each: each.start_ns):
        if span.role == "operator" and span.inputs:
            found[_key(span)].append(span.inputs)
    return {key: json.dumps(own) for key, own in found.items() if len(set(own)) > 1}


def _add(
    sums: dict[_Key, _Sums], spans: list[Span], replay: Replay, correction: Correction, *, closing_sync: bool
) -> None:
    host_ns = replay.host_ns(correction)
    on_host, on_device = replay.critical(host_ns, closing_sync=closing_sync)
    named = set()
    for step, own_ns, awaited_ns in zip(replay.steps, host_ns.tolist(), on_host.tolist(), strict=True):
        row = sums[_key(step.span)]
        row.host_ns += own_ns
        row.wall_ns += awaited_ns
        row.note(step.span, own_ns)
        if step.span.role == "api" and (step.span.operator or "").endswith(step.span.name):
            row.count += step.span.launch not in named
            named.add(step.span.launch)
    for span, awaited_ns in on_device:
        sums[_key(span)].wall_ns += awaited_ns
    for span in spans:
        if span.role == "operator" or span.role in ON_DEVICE:
            sums[_key(span)].count += span.count
        if span.role in ON_DEVICE:
            sums[_key(span)].device_ns += span.duration_ns
            sums[_key(span)].note(span, span.duration_ns)
    if syncs := Counter(_key(span) for span in spans if is_sync(span)):
        with_them, without = (
            replay.wall_ns(host_ns, closing_sync=closing_sync, with_waits=each) for each in (True, False)
        )
        for key, count in syncs.items():
            sums[key].syncs += count
            sums[key].sync_ns += max(0, with_them - without) * count / syncs.total()
