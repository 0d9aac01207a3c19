"""Guards a layer in a team's own tests: `pytest test_layer.py`. A failure's message says what has changed, and where.

It expects `Layer` in layer.py, in a git repository whose main branch has the version to hold it against.
"""

import gpuexp


def test_a_call_is_no_slower_and_needs_no_more_memory_than_on_main(tmp_path):
    run = gpuexp.run(
        [
            "setup=from layer import Layer; layer = Layer().to(device)",
            "stmt=layer(x)",
            "shape=2048x256",
            "rev=main,.",
            "fail_on=slower,memory",
            f"out={tmp_path / 'run'}",
        ]
    )
    assert [each for each in run.points["reason"].to_pylist() if each] == []
