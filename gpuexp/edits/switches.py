"""Edits to torch's switches, and to calls that only clean up."""

from collections.abc import Iterator

from gpuexp.edits import rewrites
from gpuexp.edits.evidence import Evidence
from gpuexp.edits.remedy import LEAST_SHARE, calls_seen, lightning_trainers, remedy, training_arguments
from gpuexp.edits.rewrites import assigned, at_the_top, calls, first_arguments, given_keywords
from gpuexp.edits.source import Change, Project

_BENCHMARK = r"torch\.backends\.cudnn\.benchmark"
_SET_THREADS = r"torch\.set_num_threads"


@remedy("turn anomaly detection off", price="A NaN in the backward pass no longer raises an error.")
def anomaly_off(project: Project, seen: Evidence) -> Iterator[Change]:
    if seen.switch("anomaly_detection"):
        yield from first_arguments(
            calls(project, r"torch\..*(set_detect_anomaly|set_anomaly_enabled)"), False
        )
        yield from given_keywords(lightning_trainers(project), detect_anomaly=False)
        for file, call in calls(project, r"torch\..*\.detect_anomaly"):
            yield from rewrites.replaced(file, call, "torch.autograd.set_detect_anomaly(False)")
            yield from rewrites.torch_imported(file)


@remedy("turn launch blocking off", price="An error on the GPU is again raised at a later line.")
def launch_blocking_off(project: Project, seen: Evidence) -> Iterator[Change]:
    if seen.switch("launch_blocking") and seen.on_gpu:
        for file, node in (
            *rewrites.assignments(project, r"os\.environ"),
            *calls(project, r"os\.environ\.setdefault"),
        ):
            if "CUDA_LAUNCH_BLOCKING" in file.code(node):
                yield from rewrites.removed(file, node)


@remedy("turn deterministic mode off", price="Two runs no longer agree to the last bit.")
def deterministic_off(project: Project, seen: Evidence) -> Iterator[Change]:
    if seen.switch("deterministic"):
        yield from first_arguments(calls(project, r"torch\.use_deterministic_algorithms"), False)
        yield from assigned(project, r"torch\.backends\.cudnn\.deterministic", False)
        yield from given_keywords(lightning_trainers(project), deterministic=False)
        yield from given_keywords(training_arguments(project), full_determinism=False)


@remedy("turn cuDNN on")
def cudnn_on(project: Project, seen: Evidence) -> Iterator[Change]:
    if seen.on_gpu:
        yield from assigned(project, r"torch\.backends\.cudnn\.enabled", True)


@remedy("turn cuDNN's search on")
def cudnn_search_on(project: Project, seen: Evidence) -> Iterator[Change]:
    """Each new shape would bring another search, and its choice is not deterministic."""
    is_off = not (seen.switch("cudnn_benchmark") or seen.switch("deterministic") or seen.has_new_shapes)
    if seen.on_gpu and is_off and seen.share("conv") > LEAST_SHARE:
        yield from list(assigned(project, _BENCHMARK, True)) or at_the_top(
            project, "torch.backends.cudnn.benchmark = True"
        )


@remedy("turn cuDNN's search off")
def cudnn_search_off(project: Project, seen: Evidence) -> Iterator[Change]:
    if seen.on_gpu and seen.switch("cudnn_benchmark") and seen.has_new_shapes:
        yield from assigned(project, _BENCHMARK, False)
        yield from given_keywords(lightning_trainers(project), benchmark=False)


def _repeated(project: Project, seen: Evidence, pattern: str) -> Iterator[Change]:
    """A call that is made once may be what lets the next model fit in memory, so it stays."""
    for found in calls_seen(project, seen, pattern, times=2):
        yield from rewrites.removed(*found)


@remedy("drop empty_cache()", price="The program keeps the memory that it has freed.")
def no_empty_cache(project: Project, seen: Evidence) -> Iterator[Change]:
    if seen.on_gpu:
        yield from _repeated(project, seen, r"torch\.cuda\.(memory\.)?empty_cache")
        yield from given_keywords(training_arguments(project), torch_empty_cache_steps=None)


@remedy("drop gc.collect()")
def no_collect(project: Project, seen: Evidence) -> Iterator[Change]:
    yield from _repeated(project, seen, r"gc\.collect")


def _threads(project: Project, count: int) -> Iterator[Change]:
    yield from list(first_arguments(calls(project, _SET_THREADS), count)) or at_the_top(
        project, f"torch.set_num_threads({count})"
    )


@remedy("use a thread for each core", choice="threads")
def threads_to_cores(project: Project, seen: Evidence) -> Iterator[Change]:
    threads = seen.switch("threads")
    is_limited = "threads" in seen.switches and seen.switches["threads"].where and not seen.on_gpu
    if threads > seen.cores or (is_limited and threads < seen.cores):
        yield from _threads(project, seen.cores)


@remedy("use one thread", choice="threads")
def one_thread(project: Project, seen: Evidence) -> Iterator[Change]:
    if (
        seen.switch("threads") > 1
        and seen.cores > 1
        and seen.causes & {"cpu_throttle", "preempted", "cpu_operator"}
    ):
        yield from _threads(project, 1)


@remedy("multiply matrices in TF32", "precision", choice="precision")
def tf32(project: Project, seen: Evidence) -> Iterator[Change]:
    if seen.has_tf32_and_bfloat16 and not seen.switch("tf32") and seen.share("mm|linear") > LEAST_SHARE:
        own = [
            *first_arguments(calls(project, r"torch\.set_float32_matmul_precision"), '"high"'),
            *assigned(project, r"torch\.backends\.(cuda\.matmul|cudnn)\.allow_tf32", True),
            *given_keywords(training_arguments(project), tf32=True),
        ]
        yield from own or at_the_top(project, 'torch.set_float32_matmul_precision("high")')
