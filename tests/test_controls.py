"""What a control experiment says of a cause, on made-up rows."""

import pytest
from made_up import MS, Made, stored

from gpuexp.analysis import controls
from gpuexp.analysis.diagnosis import diagnose

GPU = {"device": "cuda"}


@pytest.mark.parametrize(
    ("other_ns", "control", "expected"),
    [
        (0, {"gc": 0, "other": 0}, ("confirmed", None)),
        (0, {"gc": 0, "other": 50}, ("ruled_out", None)),
        (0, {"gc": 50, "other": 0}, ("observed", "persists")),
        (500, {"gc": 0, "other": 1000}, ("observed", "drowned")),
    ],
)
def test_what_a_control_experiment_shows(tmp_path, other_ns, control, expected):
    def point(name, gc, other):
        def edit(calls):
            calls.slow(calls.i % 20 == 9, gc * MS, gc_ns=gc * MS, gc_generation=2)
            calls.slow(calls.i % 20 == 15, other * MS)

        return Made({"variant": name}, MS, edit)

    sides = []
    run = stored(tmp_path / "run", point("rerun", 50, other_ns), point("control", **control)).only()
    diagnosis = diagnose(run, lambda series, profile: sides.append(controls.side_of(series, profile)))
    conclusion = next(each for each in diagnosis.conclusions if each.claim.cause.name == "gc")
    tested = controls.judge(conclusion, *sides)
    assert (tested.status, tested.doubt) == expected
