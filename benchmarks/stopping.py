"""Whether intervals still cover the truth when `precision` decides how many processes there are. A simulation.

Each process has an offset of its own on each side, the host's speed wanders from turn to turn, and some turns are
disturbed. The estimate, the stopping rule and the interval are gpuexp's own.
"""

import math

import numpy as np
from common import judged, met, table

from gpuexp.analysis.compare import gate, ratios
from gpuexp.model.point import Point
from gpuexp.model.result import Result

ROUNDS, FIRST_PROCESSES, MOST_PROCESSES, PRECISION, TRUTH = 10, 5, 80, 0.02, 1.03


def trial(random: np.random.Generator, offset: float, drift: float) -> tuple[bool, int]:
    """Whether the last interval holds the true ratio, and the processes that it took."""
    medians_ns, level, count, more = ({}, {}), 0.0, 0, FIRST_PROCESSES
    while more := min(more, MOST_PROCESSES - count):
        for process in range(count, count := count + more):
            offsets = random.normal((0, math.log(TRUTH)), offset)
            for turn in range(ROUNDS):
                for side in random.permutation(2):
                    level += random.normal(0, drift)
                    noise = random.normal(0, 0.005) + random.exponential(0.3) * (random.random() < 0.05)
                    medians_ns[side]["", process, turn] = 1e6 * math.exp(level + offsets[side] + noise)
        result = Result(Point({}), processes=count)
        estimate = ratios.paired(*(ratios.Rounds(result, own) for own in medians_ns), "wall").after_stopping()
        more = gate.to_add(estimate, PRECISION)
    return judged(estimate).low <= TRUTH <= judged(estimate).high, count


def main(trials: int = 4000) -> None:
    random = np.random.default_rng(0)
    with table("Offset of a process", "Drift in a turn", "Mean processes", "Coverage", "At least 93%") as row:
        for offset in (0.002, 0.01, 0.015, 0.02, 0.03, 0.05):
            for drift in (0.005, 0.03):
                covered, counts = np.mean([trial(random, offset, drift) for _ in range(trials)], axis=0)
                row(f"{offset:.1%}", f"{drift:.1%}", f"{counts:.1f}", f"{covered:.1%}", met(covered >= 0.93))


if __name__ == "__main__":
    main()
