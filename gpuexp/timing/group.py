"""One group of points in one process: set-up, first calls, shuffled rounds on each clock, checks."""

import contextlib
import json
import random
import re
import statistics
from collections.abc import Iterator

import torch

from gpuexp.errors import Unsupported
from gpuexp.plan import axes
from gpuexp.plan.point import Point
from gpuexp.runner.tasks import Heartbeat, Measure, Measured, Outcome, Poisoned, StateLeaks
from gpuexp.store.columns import NULL, STEADY, WARMUP
from gpuexp.timing import devices, host_speed, pacing, process_state, snippets
from gpuexp.timing.device_clock import DeviceClock
from gpuexp.timing.gate import GateUnavailable
from gpuexp.timing.kernel_clock import profile_subject
from gpuexp.timing.sampler import Clock, Sampler
from gpuexp.timing.stream_choice import StreamChoice
from gpuexp.timing.stretch_clock import wall_clock_for
from gpuexp.timing.subject import Op, Subject
from gpuexp.timing.verify import verify

_LACKS_DTYPE = re.compile(r"not implemented for '|does not support \w+ dtypes|[Uu]nsupported (input )?dtype")
_OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|ALLOC_FAILED", re.IGNORECASE)
_KERNEL_CALLS = 20


def _lacks_dtype(error: BaseException, point: Point) -> bool:
    """In the user's code, only where the point's own dtype can be to blame. Otherwise it is their bug."""
    chose_dtype = point["dtype"] != axes.default("dtype") or point["flags.autocast"]
    is_ours = str(point.function).startswith("gpuexp.")
    return isinstance(error, RuntimeError) and bool(
        _LACKS_DTYPE.search(str(error)) and (is_ours or chose_dtype)
    )


def _can_be_gated(subject: Subject) -> bool:
    return not set(subject.stage_names) <= set(subject.outcome.device_reasons)


class _Abandon(Exception):
    def __init__(self, reply: Poisoned | StateLeaks) -> None:
        self.reply = reply


def measure_group(
    task: Measure, heartbeat: Heartbeat, op: Op | None = None
) -> Measured | Poisoned | StateLeaks:
    any_point = next(iter(task.points.values()))
    try:
        process_state.apply(any_point)
        device = devices.open_device(any_point["device"])
    except Unsupported as error:
        return Measured({index: Outcome("skipped", str(error)) for index in task.points})
    if not task.isolated:
        device.start()
    try:
        return _Group(task, device, heartbeat, op).measure()
    except _Abandon as abandoned:
        return abandoned.reply


class _Group:
    def __init__(self, task: Measure, device: devices.Device, heartbeat: Heartbeat, op: Op | None) -> None:
        self.task, self.device, self.op = task, device, op
        self.cells = heartbeat.cells
        self.sampler = Sampler(device, heartbeat)
        self.shuffler = random.Random(f"{task.settings.seed} {task.process} {min(task.points)}")
        self.live: dict[int, Subject] = {}
        self.result = Measured()
        self.state = process_state.found()
        self.state_text = json.dumps(process_state.found_for(next(iter(task.points.values()))))

    def measure(self) -> Measured:
        if self.task.profiled:
            self._profile()
        else:
            self._wall_rounds()
            if "device" in self.task.settings.clocks and self.device.sync and self.task.settings.samples != 0:
                self._device_rounds()
        for index in list(self.live):
            with self._charged_to(index):
                if not self.task.known and not self.task.profiled:
                    verify(self.live[index])
                self._retire(index, self.live[index].outcome)
        return self.result

    def _cases(self, indices: list[int]) -> list[dict[str | None, int]]:
        """Points that differ in their variant alone."""
        cases: list[dict[str | None, int]] = []
        for index in sorted(indices):
            variant = self.task.points[index].variant
            if not cases or variant in cases[-1]:
                cases.append({})
            cases[-1][variant] = index
        return cases

    def _shuffled(self, indices: list[int]) -> list[int]:
        """Variants of one case stay together: pairing cancels only the drift that is slower than their distance."""
        cases = self._cases(indices)
        self.shuffler.shuffle(cases)
        return [index for case in cases for index in self.shuffler.sample(list(case.values()), len(case))]

    def _set_up(self, index: int) -> Subject:
        point, known = self.task.points[index], self.task.known.get(index)
        self.live[index] = subject = Subject(point, self.device, self.task.settings.seed, self.op)
        self._check_state(index, "setup")
        subject.outcome.process_state = self.state_text
        if known:
            subject.outcome.device_reasons = dict(known.device_reasons)
            subject.outcome.on_quickest_stream = known.on_quickest_stream
        if subject.backlog_s:
            self.device.start()
            self.device.queue_backlog(0)  # its one-time calibration waits for the device
        if point["prime"] == "call":
            subject.call_untimed()
        process_state.freeze_if_asked(point)
        if self.device.sync:
            self.device.sync()
        return subject

    def _check_state(self, index: int, *code_so_far: str) -> None:
        """What one point's code does to the process must not be timed as part of another."""
        point = self.task.points[index]
        if not any(point[axis] for axis in code_so_far) and str(point.function).startswith("gpuexp."):
            return
        self.device.check_current()
        if (state := process_state.found()) != self.state:
            batches: dict[str, list[int]] = {}
            for other, each in self.task.points.items():
                batches.setdefault(each.code_key(*code_so_far), []).append(other)
            if len(batches) > 1:
                raise _Abandon(StateLeaks(list(batches.values())))
            self.state, self.state_text = state, json.dumps(process_state.found_for(point))

    def _wall_rounds(self) -> None:
        task, settings = self.task, self.task.settings
        clock = wall_clock_for(self.device, evidence=settings.evidence)
        with contextlib.closing(clock):
            for done, index in enumerate(self._shuffled(list(task.points))):
                self._progress(0, 0.25, done / len(task.points))
                with self._charged_to(index):
                    subject = self._set_up(index)
                    pacing.warm_up(
                        subject, self.sampler, clock, task, first_in_process=not self._has_called(index)
                    )
                    self._check_state(index, "setup", "before", "stmt", "stages", "after")
            for case in self._cases(list(self.live)):
                pacing.even_out([self.live[index] for index in case.values()])
            for index, subject in self.live.items():
                known = task.known.get(index, Outcome()).calls_per_round
                subject.outcome.calls_per_round = known or pacing.calls_per_round(subject, task)
            self._steady_rounds(clock)

    def _steady_rounds(self, clock: Clock) -> None:
        task, settings = self.task, self.task.settings
        loops_ns: dict[int, list[int]] = {index: [] for index in self.live}
        for round_index in range(settings.rounds if "wall" in settings.clocks else 0):
            for done, index in enumerate(order := self._shuffled(list(self.live))):
                self._progress(0.25, 0.9, (round_index + done / len(order)) / settings.rounds)
                with self._charged_to(index):
                    subject = self.live[index]
                    if calls := pacing.wall_calls(subject, task, round_index):
                        lead_in = pacing.lead_in_calls(subject, task)
                        block = self.sampler.take(subject, clock, calls, STEADY, round_index, lead_in)
                        if not round_index:
                            subject.note_times(block)
                        loops_ns[index].append(host_speed.loop_ns())
        for index, subject in self.live.items():
            if loops_ns[index]:
                subject.outcome.host_loop_ns = statistics.median_low(loops_ns[index])

    def _has_called(self, but: int) -> bool:
        others = any(subject.seq for index, subject in self.live.items() if index != but)
        return others or any(len(rows) for rows in self.result.rows.values())

    def _device_rounds(self) -> None:
        if not any(map(_can_be_gated, self.live.values())):
            return
        self.cells[Heartbeat.POINT] = NULL
        try:
            clock = DeviceClock(self.device)
        except GateUnavailable as error:
            for subject in self.live.values():
                subject.outcome.device_reasons = dict.fromkeys(subject.stage_names, str(error))
            return
        streams = StreamChoice(self.sampler, clock, self.shuffler)
        for device_round in range(pacing.DEVICE_ROUNDS):
            self._progress(0.9, 1, device_round / pacing.DEVICE_ROUNDS)
            for index in self._shuffled([at for at, subject in self.live.items() if _can_be_gated(subject)]):
                with self._charged_to(index):
                    self._device_turn(index, clock, streams, device_round)
        clock.close()

    def _device_turn(self, index: int, clock: DeviceClock, streams: StreamChoice, device_round: int) -> None:
        task, subject = self.task, self.live[index]
        round_index = task.settings.rounds + device_round

        def settle() -> None:
            if clock.is_decided(subject) and len(task.points) > 1 and pacing.lead_in_calls(subject, task):
                self.sampler.take(subject, clock, 1, WARMUP, round_index)
            while not clock.is_decided(subject):
                self.sampler.take(subject, clock, 1, WARMUP, round_index)

        if task.settings.quickest_stream and not device_round and index not in task.known:
            settle()
            streams.hold_trial(subject, round_index)
        if not _can_be_gated(subject):
            return
        with streams.of(subject):
            settle()
            if _can_be_gated(subject) and (calls := pacing.device_calls(subject, task, device_round)):
                self.sampler.take(subject, clock, calls, STEADY, round_index)

    def _profile(self) -> None:
        settings = self.task.settings
        for done, index in enumerate(self._shuffled(list(self.task.points))):
            self._progress(0, 1, done / len(self.task.points))
            with self._charged_to(index):
                subject = self._set_up(index)
                per_round = self.task.known.get(index, Outcome()).calls_per_round or 1
                wall = settings.rounds * per_round if settings.samples is None else settings.samples
                calls = min(wall, max(_KERNEL_CALLS, subject.point["burst"]))
                profile_subject(
                    subject, self.sampler, 3 if settings.warmup is None else settings.warmup, calls
                )

    def _progress(self, start: float, stop: float, fraction: float) -> None:
        self.cells[Heartbeat.PER_MILLE] = int(1000 * (start + (stop - start) * fraction))

    @contextlib.contextmanager
    def _charged_to(self, index: int) -> Iterator[None]:
        """Whatever goes wrong inside, a crash or a hang included, costs this point alone."""
        self.cells[Heartbeat.POINT] = index
        self.cells[Heartbeat.BEATS] += 1
        try:
            yield
        except _Abandon:
            raise
        except (Exception, SystemExit) as error:
            reason = snippets.describe(error)
            try:
                if self.device.sync:
                    self.device.sync()
            except RuntimeError:
                raise _Abandon(Poisoned(reason)) from None
            stages = self.live[index].outcome.stages if index in self.live else [""]
            if isinstance(error, Unsupported):
                self._retire(index, Outcome("skipped", str(error), stages))
            elif _lacks_dtype(error, self.task.points[index]):
                self._retire(index, Outcome("skipped", f"torch lacks this dtype here: {reason}", stages))
            else:
                if isinstance(error, MemoryError | torch.OutOfMemoryError) or _OUT_OF_MEMORY.search(
                    str(error)
                ):
                    self.result.crowded.append(index)
                self._retire(index, Outcome("failed", reason, stages))

    def _retire(self, index: int, outcome: Outcome) -> None:
        self.result.outcomes[index] = outcome
        if subject := self.live.pop(index, None):
            for stage, rows in subject.recording.rows(subject.stage_names).items():
                self.result.rows[index, stage] = rows
            subject.context.close()
