"""A program as the subject of a sweep: its command, the files that it sees, and what one process of it gives."""

import math
import shlex
from dataclasses import dataclass, field
from pathlib import PurePath

from gpuexp.model.errors import BadInput

# The `op` of such a point.
PROGRAM = "program"
ONE_RANK = "programs on several ranks cannot be tested yet. Run it on one GPU, or use gpuexp watch"
_LAUNCHERS = (
    "torchrun",
    "deepspeed",
    "accelerate",
    "mpirun",
    "srun",
    "torch.distributed.run",
    "torch.distributed.launch",
)
# Without `samples` or `budget`, a process's steady steps take this long. They are stretched to whole epochs, or to
# meet rare costs, up to the second figure.
TRIAL_S, LONG_TRIAL_S = 1.5, 5
_LEAST_STEPS, _MOST_STEPS = 10, 5000


def steady_steps(step_s: float, budget_s: float | None, epoch_batches: int | None) -> int:
    """How many steps a process is measured for."""
    count = min(max(round((budget_s or TRIAL_S) / step_s), _LEAST_STEPS), _MOST_STEPS)
    if epoch_batches and epoch_batches * step_s < max(budget_s or 0, LONG_TRIAL_S):
        return max(round(count / epoch_batches), math.ceil(_LEAST_STEPS / epoch_batches)) * epoch_batches
    return count


@dataclass(frozen=True)
class Command:
    """What would follow `python`."""

    target: str
    arguments: tuple[str, ...]
    is_module: bool

    @classmethod
    def parse(cls, text: str) -> "Command":
        try:
            words = shlex.split(text)
        except ValueError as error:
            raise BadInput(f"'{text[:80]}' cannot be split into words: {str(error).lower()}.") from None
        is_module = words[:1] == ["-m"]
        target = next(iter(words[is_module:]), "-")
        if PurePath(target).name in _LAUNCHERS or target.startswith(("accelerate.", "deepspeed.")):
            raise BadInput(f"{ONE_RANK}.")
        if target.startswith("-") or (not is_module and PurePath(target).name in ("python", "python3")):
            raise BadInput("it takes a script, or -m and a module, with no interpreter.")
        return cls(target, tuple(words[is_module + 1 :]), is_module)

    @property
    def name(self) -> str:
        return self.target.rpartition(".")[2] if self.is_module else PurePath(self.target).stem


def checked_command(text: str) -> str:
    Command.parse(text)
    return text.strip()


@dataclass(frozen=True)
class View:
    """The user's files as a program under test is to see them. All paths are absolute, or relative to `root`."""

    # The repository, or else the working folder.
    root: str
    # A folder of gpuexp's own, which goes when the run ends.
    scratch: str
    writable: tuple[str, ...] = ()
    # From a revision or a patch: each file that differs, with where its content is; and those that are gone.
    files: dict[str, str] = field(default_factory=dict)
    removed: tuple[str, ...] = ()


@dataclass
class Fingerprint:
    """What a program computed in its first steps. Each tensor is a few of its elements, always the same ones."""

    steps: int = 0
    losses: list[float] = field(default_factory=list)
    # Of the outermost modules, call by call.
    inputs: list[list[float]] = field(default_factory=list)
    input_shapes: list[list[int]] = field(default_factory=list)
    outputs: list[list[float]] = field(default_factory=list)
    # The rows of its main model's inputs in a step, and its models' running statistics after those steps.
    rows: int = 0
    buffers: list[float] = field(default_factory=list)
    # Of each parameter that an optimizer has: its shape, its first value, its change, and its last gradient.
    shapes: list[list[int]] = field(default_factory=list)
    weights: list[list[float]] = field(default_factory=list)
    updates: list[list[float]] = field(default_factory=list)
    gradients: list[list[float]] = field(default_factory=list)
    # A digest of the random generators' states after those steps, and the workers of its loaders, which have their own.
    random_state: str = ""
    workers: int = 0
    # Whether those steps drew random numbers from torch, and the dtypes and layouts that its models computed in.
    draws: bool = False
    formats: list[str] = field(default_factory=list)
    # Whether it computed in 16 bits or in TF32.
    is_low_precision: bool = False


@dataclass
class ModelCall:
    """A line of the user's that calls an outermost module, and the step at which it first did."""

    where: str
    step: int
    # For each line of the user's on the way to the call, the innermost first: what the module is called there, such
    # as `model` or `self.encoder`.
    names: dict[str, list[str]]
    has_gradients: bool
    parameters: int
    has_image_weights: bool
    # Whether it computes in float32, and whether it returns one such tensor.
    is_float32: bool
    returns_floats: bool
    is_training: bool = False
    # Whether a backward pass has gone through its output, or may have.
    is_differentiated: bool = False
    # Its parts that get gradients which no optimizer uses. The empty path is all of it.
    untrained: list[str] = field(default_factory=list)


@dataclass
class Loader:
    """A DataLoader, the user's line that made it, and the step at which it was first used."""

    where: str
    step: int
    workers: int
    is_persistent: bool
    is_pinned: bool
    is_iterable: bool
    # Whether its dataset was the same at the start of each epoch. None until a second has begun.
    is_settled: bool | None = None


@dataclass
class LineRun:
    """A line that makes an optimizer or an embedding, or cleans up: the step at which it first ran, and how often."""

    where: str
    step: int
    count: int = 0


@dataclass
class TrialFacts:
    """What one process of a program has found, beside its steps."""

    peak_bytes: int | None = None
    # What it took to reach its steady pace, beyond that pace.
    startup_ns: int = 0
    # The batches in an epoch of its loader, and whether an epoch began among the steady steps.
    epoch_batches: int | None = None
    has_met_an_epoch: bool = False
    # The items in a step, and whether its loader or only its model's input has told that.
    items: int | None = None
    items_from: str | None = None
    # Whether it ran to its own end, and if so, all of its steps.
    has_ended: bool = False
    all_steps: int | None = None
    # Whether any backward pass has run.
    has_trained: bool = False
    fingerprint: Fingerprint | None = None
    # For `gpuexp tune`: also the files of the user's that it has loaded, and how many shapes its models' inputs had.
    calls: list[ModelCall] = field(default_factory=list)
    loaders: list[Loader] = field(default_factory=list)
    lines: list[LineRun] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    input_shapes: int = 0
