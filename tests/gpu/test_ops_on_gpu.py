import json

import ops_sweep
import pytest
from helpers import SMALL, by

pytestmark = pytest.mark.gpu


def test_every_op_matches_an_independent_result(work):
    ops_sweep.assert_all_agree(work.sweep(ops_sweep.SWEEP, *SMALL, "device=cuda"))


def test_pinned_copies_arrive_and_a_dtype_that_an_op_lacks_is_skipped(work):
    run = work.sweep(
        """
        variants:
          copies: {op: [h2d, d2h, from_numpy], pinned: true, layout: [contiguous, strided], args.non_blocking: true}
          integers: {op: matmul, dtype: int32}
          flags:
            stmt: assert (x @ x).dtype == torch.float16
            shape: 64x64
            flags: {autocast: fp16, tf32: true}
        """,
        *SMALL,
    )
    points = by(run, "variant", "op", "layout")
    assert {key[0] for key, point in points.items() if point["status"] != "ok"} == {"integers"}
    assert "not implemented for 'Int'" in points["integers", "matmul", "contiguous"]["reason"]
    assert json.loads(points["flags", "snippet", "contiguous"]["process_state"])["tf32_matmul"] is True


@pytest.mark.parametrize("sweep", ["d2h_copy", "matmul", "conv2d"])
def test_the_other_built_in_sweeps_run(work, sweep):
    run = work.run(f"+sweep={sweep}", *SMALL)
    assert set(run.points["status"].to_pylist()) == {"ok"}
    assert run.points["gbps" if sweep == "d2h_copy" else "tflops"].null_count == 0
