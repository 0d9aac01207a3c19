"""Every cause, each a small rule of its own."""

from gpuexp.analysis.causes import (
    differences,
    history,
    host,
    memory,
    queue,
    results,
    stalls,
    startup,
    torchscript,
    watched,
)
from gpuexp.analysis.causes.rule import Cause

UNEXPLAINED = Cause(
    "unexplained",
    "The time stands out, and no recorded evidence accounts for it.",
    "Look at what the code does at that place, and at what else runs on the machine.",
)

# Where the evidence of several causes fits one slow call, the earliest here takes it. A quota also makes
# a thread wait in the run queue, a collection also takes page faults, and a new shape also allocates.
CAUSES = {
    cause.name: cause
    for cause in (
        watched.SUSPENDED,
        watched.VALIDATION,
        startup.CONTEXT_INIT,
        startup.COMPILE,
        host.CPU_THROTTLE,
        host.GC,
        host.PREEMPTED,
        watched.RANK_WAIT,
        stalls.DATA_WAIT,
        stalls.GIL,
        stalls.IO,
        torchscript.TORCHSCRIPT,
        startup.NEW_SHAPE,
        startup.FIRST_USE,
        memory.ALLOCATOR,
        host.PAGE_FAULTS,
        history.GPU_THROTTLE,
        queue.QUEUED_WORK,
        queue.IMPLICIT_SYNC,
        queue.UNSYNCHRONIZED,
        queue.OTHER_STREAM_CAUSE,
        queue.LAUNCH_BOUND,
        memory.SLOW_COPY,
        history.IDLE_DEVICE,
        history.IDLE_HOST,
        history.NEIGHBOR,
        history.DRIFT,
        watched.MEMORY_GROWTH,
        differences.EXTRA_WORK,
        differences.EXTRA_COPY,
        differences.KERNEL_CHOICE,
        differences.SLOWER_OP,
        differences.PYTHON,
        results.INPUT_CHANGED,
        results.WRONG_RESULT,
        UNEXPLAINED,
    )
}
