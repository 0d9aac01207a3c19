"""Which stream the device clock uses, on a scripted device whose time depends on the stream."""

import contextlib
import itertools

import pytest
from scripted import ScriptedDevice

from gpuexp.plan.point import Point
from gpuexp.plan.settings import Settings
from gpuexp.runner.tasks import Heartbeat, Measure
from gpuexp.store.columns import NULL, STEADY
from gpuexp.timing import devices
from gpuexp.timing.gate import DriverError
from gpuexp.timing.group import measure_group
from gpuexp.timing.recording import AT

AT_HOME_NS, AWAY_NS = 40_000, 37_000


class TwoStreams(ScriptedDevice):
    """Its own gate and its own quickest stream. `passes` are the answers to each test's calls."""

    sees_every_stream, overhang_ns = True, 0

    def __init__(self, passes=(True,) * 4, home=0):
        super().__init__()
        self.passes, self.home, self.is_away, self.searches = itertools.cycle(passes), home, False, 0

    def gate(self):
        return self

    def quickest_stream(self, gate):
        self.searches += 1
        return self

    @contextlib.contextmanager
    def current(self):
        self.is_away = True
        try:
            yield
        finally:
            self.is_away = False

    def tests(self):
        return [self.watch, self.watch]

    def watch(self, call, usual_ns, timeout_ns):
        assert self.is_away and usual_ns == AT_HOME_NS
        return call(), next(self.passes)

    def stream(self):
        return 7 if self.is_away else self.home

    def run(self, call, timeout_ns, **options):
        self.elapsed_ns = AWAY_NS if self.is_away else AT_HOME_NS
        return call()

    def close(self):
        pass


@pytest.fixture
def measure(monkeypatch):
    def measure(device, call=lambda: None, known=None, backlog=0.0, **settings):
        monkeypatch.setattr(devices, "open_device", lambda name: device)
        point = Point({"op": "noop", "device": "cpu", "shape": None, "backlog": backlog})
        settings = Settings(samples=12, rounds=1, warmup=5, evidence=False, **settings)
        task = Measure({0: point}, settings, 0.01, int(bool(known)), known={0: known} if known else {})
        result = measure_group(task, Heartbeat(), lambda context: call)
        outcome, rows = result.outcomes[0], result.rows[0, ""]
        assert (outcome.status, outcome.device_reasons, device.is_away) == ("ok", {}, False)
        steady = rows[(rows[:, AT.phase] == STEADY) & (rows[:, AT.wall_ns] == NULL)]
        assert len(steady) == (3 if backlog else 12)
        return outcome, set(steady[:, AT.device_ns])

    return measure


@pytest.mark.parametrize(
    ("passes", "moves"),
    [
        ((False, True, None, True), True),
        ((True, True, False, True), False),
        ((None,), False),
        ((True,) * 7 + (False,), False),
    ],
)
def test_a_point_moves_only_if_it_keeps_to_the_stream_and_later_processes_follow(measure, passes, moves):
    expected = {AWAY_NS if moves else AT_HOME_NS}
    outcome, times = measure(TwoStreams(passes))
    assert (outcome.on_quickest_stream, times) == (moves, expected)
    assert measure(later := TwoStreams(passes=()), known=outcome)[1] == expected
    assert later.searches == moves


def test_wall_calls_never_move(measure):
    device, places = TwoStreams(), []
    measure(device, lambda: places.append(device.is_away))
    assert not any(places[: 1 + 5 + 12]) and all(places[-12:])


def test_code_that_fails_on_another_stream_stays_and_the_log_says_why(measure, capsys):
    device = TwoStreams()

    def call():
        assert not device.is_away, "only at home"

    assert measure(device, call)[1] == {AT_HOME_NS}
    assert "only at home" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("home", "options"), [(0, {"quickest_stream": False}), (0, {"backlog": 0.006}), (3, {})]
)
def test_no_stream_is_made_if_refused_or_for_a_long_call_or_one_with_a_stream_of_its_own(
    measure, home, options
):
    device = TwoStreams(home=home)
    assert measure(device, **options)[1] == {AT_HOME_NS} and not device.searches


def test_a_driver_that_makes_no_stream_costs_no_point(measure, capsys):
    def refuse(gate):
        raise DriverError("CUDA error 2 in cuStreamCreate")

    device = TwoStreams()
    device.quickest_stream = refuse
    assert measure(device)[1] == {AT_HOME_NS}
    assert "cuStreamCreate" in capsys.readouterr().err


@pytest.mark.parametrize("axis", ["before", "stmt", "after"])
def test_an_error_that_happens_to_fall_in_the_trial_still_fails_the_point(monkeypatch, capsys, axis):
    monkeypatch.setattr(devices, "open_device", lambda name: TwoStreams())
    point = Point({"op": "snippet", "device": "cpu", "stmt": "pass", axis: "assert i != 21, 'this one'"})
    task = Measure({0: point}, Settings(samples=12, rounds=1, warmup=5, evidence=False), 0.01, 0)
    result = measure_group(task, Heartbeat())
    assert "stays on the default stream" in capsys.readouterr().err
    assert result.outcomes[0].status == "failed" and "this one" in result.outcomes[0].reason
    seqs = result.rows[0, ""][:, AT.seq].tolist()
    assert seqs == list(range(len(seqs)))
