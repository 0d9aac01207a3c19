"""Every stored column, declared once. Workers import this, so it does not import Arrow."""

from dataclasses import dataclass

from gpuexp.plan.axes import AXES, FAMILIES

FORMAT_VERSION = 1
PHASES = ("first", "warmup", "steady")
FIRST, WARMUP, STEADY = range(3)
# Every count and time is 0 or more, so a worker's integer arrays can mark null this way.
NULL = -1
CLOCKS = ("call", "wall", "device", "kernel")
# After other code, this many calls meet cool caches on the host.
COOL_CALLS = 4
# A reading of the costly counters slows the next call, seldom by more than this. On a Xeon it is about 90 µs.
READING_TOLL_NS = 150_000

# The values of `device_reason`.
BLOCKS = "the call waits for the device: it synchronizes, copies pageable memory or fills the launch queue"
OTHER_STREAM = "the call works on another stream, which events on the current stream do not bracket"
NOT_A_GPU = "the point ran on the CPU"


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    doc: str


def _ints(**docs: str) -> tuple[Column, ...]:
    return tuple(Column(name, "int64", doc) for name, doc in docs.items())


def _texts(**docs: str) -> tuple[Column, ...]:
    return tuple(Column(name, "string", doc) for name, doc in docs.items())


def _floats(**docs: str) -> tuple[Column, ...]:
    return tuple(Column(name, "double", doc) for name, doc in docs.items())


_RUN_AND_POINT = _texts(
    run_id="Unique to the run.",
    point_id="A hash of the variant, the code, the device's kind and the axes that are not at their default.",
)
_KEYS = (
    *_RUN_AND_POINT,
    *_texts(device="cpu, cuda or cuda:N. Two cards in one run share a point_id.", stage="Empty if none."),
)

# What a worker records for each call, in the order of its arrays.
RECORDED = (
    *_ints(
        round="Null before the rounds begin. Device rounds follow the wall rounds.",
        seq="The point's calls so far in this process: the `i` that its code saw.",
        position="In its burst. Null for first and warm-up calls, which have no gap.",
    ),
    Column("phase", "string", "first, warmup or steady."),
    Column("first_in_process", "bool", "The first timed call that the process made, of any point."),
    *_ints(
        start_ns="When the call started, since the Unix epoch.",
        call_ns="From the call to its return.",
        wall_ns="From the call to the end of the closing sync, or to its return if there is none.",
        device_ns="Between CUDA events around the call, behind a gate.",
        kernel_ns="The sum of the call's kernels and copies, from the profiler.",
        thread_cpu_ns="CPU time of the calling thread. Within a scheduler tick if the thread was switched out.",
        system_cpu_ns="Its time in the kernel, in scheduler ticks: true in sums over many calls.",
        runqueue_ns="Time that the calling thread was ready and had no CPU.",
        minor_faults="Page faults of the calling thread.",
        major_faults="Those that read from disk.",
        voluntary_switches="Times that the calling thread went to sleep.",
        involuntary_switches="Times that it was taken off its CPU.",
        gc_ns="Time in Python's collector.",
        gc_generation="The oldest generation collected. Null if there was no collection.",
        result_numel="Elements in the call's value, if that is a tensor.",
    ),
    Column("busy_at_start", "bool", "The device had work queued when the call started."),
    Column("busy_at_stop", "bool", "The device still had work when the clock stopped."),
    Column("counters_exact", "bool", "The counters below cover this call alone."),
    *_ints(
        counters_span_ns="The time since their last reading, which they cover. Null where they were not read.",
        process_cpu_ns="CPU time of all threads, over the span.",
        pool_runqueue_ns="The longest that a native thread was ready and had no CPU, over the span.",
        throttled_ns="Time that a cgroup's CPU quota held the process back, over the span.",
        device_mallocs="cudaMalloc calls by torch's allocator, over the span.",
        device_frees="cudaFree calls, over the span.",
        allocator_retries="Times that it emptied its cache to find room, over the span.",
        compilations="Graphs that torch.compile built, over the span.",
        context_inits="1 if CUDA was started within the span.",
        sm_clock_mhz="Just after the call; for the call after a gap, up to 1 ms later.",
        memory_clock_mhz="Just after the call.",
        pstate="Just after the call; 0 is full performance.",
        throttle_reasons="NVML's bit mask, just after the call.",
    ),
)
SAMPLES = (*_KEYS, *_ints(process="From 0. Profiled processes follow the others."), *RECORDED)

HARDWARE = (
    *_texts(
        gpu_name="Null for a point that ran on the CPU.",
        gpu_uuid="Tells two cards of one model apart.",
        cpu_name="The host's processor.",
        driver_version="NVIDIA's driver.",
        cuda_version="The CUDA that torch was built with.",
        cudnn_version="The cuDNN that torch was built with.",
        torch_version="With its build's suffix.",
        python_version="The worker's Python.",
        gpuexp_version="The release that measured the point.",
        pcie_link="Generation and width, read just after a transfer.",
    ),
    *_floats(
        wall_floor_ns="wall_ns of an empty call. Never subtracted.",
        device_floor_ns="device_ns of an empty call.",
        kernel_floor_ns="kernel_ns of an empty kernel, if that clock was asked for.",
        host_dispatch_ns="A one-element add on the CPU: the host's speed at torch's overhead.",
        page_fault_ns="Mapping, touching and freeing one fresh page.",
    ),
)


def _statistics(clock: str) -> tuple[Column, ...]:
    return _floats(
        **{
            f"{clock}_median_ns": f"The median of the steady {clock}_ns.",
            f"{clock}_low_ns": "Its 95% interval over processes. Null with one process.",
            f"{clock}_high_ns": "The interval's upper end.",
            f"{clock}_geomean_ns": "The geometric mean of the processes' medians, which comparisons use.",
            f"{clock}_spread": "The standard deviation of their natural logarithms.",
        }
    )


POINTS = (
    *_RUN_AND_POINT,
    *_texts(
        sweep="The sweep's name.", label="The run's label.", variant="Null if none.", stage="Empty if none."
    ),
    *(Column(axis.column, axis.stored_as, axis.doc) for axis in AXES.values()),
    *(Column(family, "string", f"{doc} A JSON object.") for family, doc in FAMILIES.items()),
    *_texts(status="ok, skipped or failed.", reason="Why it was skipped, or how it failed."),
    *_ints(n="Steady calls, over all processes.", processes="Processes that finished the point."),
    *_floats(first_ns="The first call's wall_ns: the median over processes."),
    *(column for clock in CLOCKS for column in _statistics(clock)),
    *_floats(
        wall_p99_ns="The 99th percentile of the steady wall_ns.", wall_max_ns="The slowest steady call."
    ),
    *_texts(
        device_stream="Where device_ns was taken: quickest, or own for the stream of the wall calls.",
        device_reason="Why device_ns is null.",
        kernel_reason="Why kernel_ns is null.",
    ),
    *_ints(bytes="A copy's payload; for other ops, bytes read plus written.", flops="Per call."),
    *_texts(path="What the bytes go through: h2d, d2h, copy (within one memory) or memory."),
    *_floats(
        gbps="bytes over the wall median, in 10^9 bytes a second. Null if the wall clock misses the work.",
        ceiling_gbps="The best rate that this run measured on that path, with a large plain copy.",
        tflops="flops over the wall median, in 10^12 a second.",
        max_abs_error="Against `reference`.",
        max_rel_error="Element by element, where `reference` is not 0. An element near 0 can decide it.",
    ),
    *_texts(
        strides="The input's actual strides, as a JSON list.",
        isolation="shared or point.",
        start_method="How its workers were made: fork, spawn or inline.",
        process_state="Threads, collector, flags and environment as the worker found them, as JSON.",
    ),
    *_floats(
        host_loop_ns="A fixed Python loop, timed after each of the point's rounds: the host's speed then."
    ),
    *_ints(group="Points of one group shared their workers and rounds."),
    *HARDWARE,
)

KERNELS = (
    *_KEYS,
    *_texts(name="As the profiler gives it.", kind="kernel, copy or memset."),
    *_floats(count="Launches per call.", time_ns="Mean time per call, over all those launches."),
    *_floats(bytes="Bytes per call, for a copy or memset."),
)
