"""Every axis, declared once. Parsing, `gpuexp list`, the points schema and the reference follow from here."""

import keyword
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from gpuexp.model import code, dtypes, quantities
from gpuexp.model.errors import BadInput, unknown
from gpuexp.model.trial import checked_command

T = TypeVar("T")


@dataclass(frozen=True)
class Axis(Generic[T]):
    """Something that a sweep can vary. As an attribute of `Axes`, it gives a point's value for it."""

    name: str
    parse: Callable[[str], T]
    default: T
    doc: str
    stored_as: str = "string"
    is_code: bool = False
    # Whether it is applied to a whole worker, so that points which differ in it cannot share one.
    per_process: bool = False

    @property
    def is_duration(self) -> bool:
        return self.parse is quantities.duration

    @property
    def column(self) -> str:
        return f"{self.name}_s" if self.is_duration else self.name

    def __get__(self, point: "Axes", owner: type) -> T:
        return point.values.get(self.name, self.default)


def _items(text: str) -> int:
    try:
        return quantities.count(1, 10**15)(text)
    except BadInput as error:
        raise BadInput(f"{error} To take it from an axis, write items='${{args.batch}}'.") from None


def _fill(text: str) -> str:
    if text.strip().lower().endswith(".npy"):
        return text.strip()
    return quantities.choice("random", "zeros", "ones")(text)


def _threads(text: str) -> int | None:
    return None if text.strip().lower() in ("default", "auto") else quantities.count(1, 4096)(text)


def _python(text: str) -> str | None:
    return None if text.strip().lower() == "default" else text.strip()


def _patch(text: str) -> str | None:
    return None if text.strip().lower() == "none" else text.strip()


def _switch_or(parse: Callable[[str], str]) -> Callable[[str], bool | str]:
    def either(text: str) -> bool | str:
        return quantities.boolean(text) if isinstance(quantities.literal(text), int) else parse(text)

    return either


def _gc(text: str) -> str:
    mode = _switch_or(quantities.choice("enabled", "disabled", "frozen"))(text)
    return mode if isinstance(mode, str) else "enabled" if mode else "disabled"


def _autocast_dtype(text: str) -> str:
    return quantities.choice("float16", "bfloat16")(dtypes.parse(text))


def _code(name: str, parse: Callable[[str], str], doc: str) -> Axis[str | None]:
    return Axis(name, parse, None, doc, is_code=True)


def _flag(name: str, default: T, doc: str, parse: Callable[[str], Any] = quantities.boolean) -> Axis[T]:
    return Axis(f"flags.{name}", parse, default, doc, per_process=True)


def _input(
    name: str, parse: Callable[[str], T], default: T, doc: str, stored_as: str = "string"
) -> Axis[T | None]:
    """An axis that describes the input. It is None for an op that builds no such input."""
    return Axis(name, parse, default, doc, stored_as)


def _choice(name: str, choices: str, doc: str) -> Axis[str]:
    """The first choice is the default."""
    return Axis(name, quantities.choice(*choices.split()), choices.split()[0], doc)


class Axes:
    """The declared axes, as attributes of a point. Their defaults are part of `point_id`, so they never change."""

    values: dict[str, Any]

    op = Axis[str | None]("op", str.strip, None, "A name from conf/ops, or package.module:function.")
    program = Axis[str | None](
        "program",
        checked_command,
        None,
        "What would follow `python`: a script or -m and a module, with its arguments. A call is one of its steps.",
    )
    patch = Axis("patch", _patch, None, "A unified diff to apply to a copy of a program's files, or none.")
    items = Axis[int | None](
        "items",
        _items,
        None,
        "The units of work in a call, such as ${args.batch}. For a program it is its batch size unless you give it.",
        "int64",
    )
    setup = _code("setup", code.block, "Python that runs once a process.")
    stmt = _code("stmt", code.statement, "Python to time, in place of an op.")
    stages = _code("stages", code.statement, "Named statements, timed one by one, plus a total.")
    before = _code("before", code.statement, "Python that runs untimed before each call.")
    after = _code(
        "after", code.statement, "Python that runs untimed after each call; `result` is the call's value."
    )
    reference = _code("reference", code.expression, "An expression that is compared with the call's value.")
    shape = _input(
        "shape", quantities.shape, "512x384", "The input's shape: 512x384, 4096, 16MiB or [512,384]."
    )
    dtype = _input("dtype", dtypes.parse, "float32", "Any torch dtype; also fp16, half, bf16.")
    device = Axis(
        "device",
        quantities.device,
        "auto",
        "auto (CUDA if there is one), cpu, cuda, cuda:1.",
        per_process=True,
    )
    pinned = _input("pinned", quantities.boolean, False, "Whether the host's tensor is page-locked.", "bool")
    layout = _input(
        "layout",
        quantities.choice("contiguous", "strided", "transposed", "channels_last"),
        "contiguous",
        "contiguous, strided (every second element), transposed, channels_last.",
    )
    fill = _input("fill", _fill, "random", "random, zeros, ones, or a .npy file.")
    gap_s = Axis("gap", quantities.duration, 0.0, "Idle time before each burst: 10ms, 5s.", "double")
    wait = _choice("wait", "sleep spin", "How the gap is spent: sleep or spin.")
    burst = Axis("burst", quantities.count(1, 10**6), 1, "Calls after each gap.", "int64")
    sync = _choice(
        "sync",
        "both before after none",
        "Where the host waits for the whole device: both, before, after, none.",
    )
    backlog_s = Axis(
        "backlog", quantities.duration, 0.0, "Device work queued just ahead of the call: 20ms.", "double"
    )
    cache = _choice("cache", "warm cold", "warm, or cold to flush the last-level cache.")
    prime = _choice(
        "prime",
        "none context call",
        "What runs untimed ahead of the first call: none, context (start CUDA), call (the call itself).",
    )
    threads = Axis(
        "threads", _threads, None, "torch's CPU threads: default or a count.", "int64", per_process=True
    )
    gc = Axis("gc", _gc, "enabled", "Python's collector: enabled, disabled, frozen.", per_process=True)

    python = Axis(
        "python",
        _python,
        None,
        "An interpreter or a virtual environment's folder, with torch and NumPy. default is gpuexp's own.",
        per_process=True,
    )
    rev = Axis[str | None](
        "rev",
        str.strip,
        None,
        "A git revision to import your code from. `.` is the working tree.",
        per_process=True,
    )
    tf32: Axis[bool | None] = _flag(
        "tf32", None, "TF32 in matmuls and convolutions. Unset leaves torch's own choice."
    )
    cudnn_benchmark = _flag("cudnn_benchmark", False, "Let cuDNN time its algorithms for each new shape.")
    deterministic = _flag("deterministic", False, "Use deterministic algorithms only.")
    flush_denormal = _flag("flush_denormal", False, "Flush denormal numbers to zero on the CPU.")
    grad = _flag("grad", True, "Record operations for autograd.")
    autocast: Axis[bool | str] = _flag(
        "autocast", False, "true, float16 or bfloat16.", _switch_or(_autocast_dtype)
    )
    compile: Axis[bool | str] = _flag(
        "compile",
        False,
        "torch.compile the call: true, or a mode such as reduce-overhead. Implies isolation=point.",
        _switch_or(
            quantities.choice("default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")
        ),
    )
    cuda_graph = _flag("cuda_graph", False, "Capture the call in a CUDA graph, and time its replay.")


_DECLARED = {axis.name: axis for axis in vars(Axes).values() if isinstance(axis, Axis)}
AXES = {name: axis for name, axis in _DECLARED.items() if not name.startswith("flags.")}
FLAGS = {name: axis for name, axis in _DECLARED.items() if name not in AXES}
DEFAULTS = {name: axis.default for name, axis in _DECLARED.items()}
FAMILIES = {
    "args": "The op's own arguments, or names for your code.",
    "flags": "torch's process-wide switches.",
    "env": "Environment variables, set before torch is imported.",
}
INPUT_AXES = ("shape", "dtype", "pinned", "layout", "fill")
# The ways to say what is timed. A point has one of them.
SUBJECT_AXES = ("op", "stmt", "stages", "program")
# The values of `op` that only stand for one of the others.
NO_OP = {None, "snippet", "program"}
# They choose a version of the same code.
VERSION_AXES = ("rev", "python")
# Along these and the variants, each point is held against a baseline: they take turns, and `fail_on` judges them.
COMPARED_AXES = (*VERSION_AXES, "program", "patch")
WORKING_TREE = "."
# Among a point's values: the user's configs that its code sees, resolved, as JSON.
CONFIGS = "configs"
_NOT_OWN = {*AXES, CONFIGS, "variant"}
NAMESPACE = ("torch", "np", "device", "dtype", "shape", "i", "x", "host", "result")


def lookup(key: str) -> Axis[Any] | None:
    """The axis for a key such as `gap` or `args.k`, or None if the key is no axis."""
    family, dot, name = key.partition(".")
    if not dot or family not in FAMILIES:
        return AXES.get(key)
    if family == "flags":
        if key not in FLAGS:
            raise unknown("flag", key, FLAGS)
        return FLAGS[key]
    if not re.fullmatch(r"[^\W\d]\w*", name):
        raise BadInput(f"'{key}' needs a plain name after the dot, like args.size or env.OMP_NUM_THREADS.")
    if key in ("env.CUDA_VISIBLE_DEVICES", "env.CUDA_DEVICE_ORDER"):
        raise BadInput(f"{key} would store a point under the wrong card's name. Use device=cuda:N.")
    if family == "env":
        return Axis(key, str, None, FAMILIES["env"], per_process=True)
    if name in NAMESPACE or keyword.iskeyword(name):
        raise BadInput(f"'{key}' would hide '{name}' from the point's code. Choose another name.")
    return Axis(key, quantities.literal, None, FAMILIES["args"])


def is_own(key: str) -> bool:
    """Whether it is a config group of the user's, like `model`, or a field of one, like `model.width`."""
    return key not in _NOT_OWN and key.partition(".")[0] not in FAMILIES


def escaped(text: str) -> str:
    """Such that OmegaConf reads it as it stands."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def default(key: str) -> Any:
    return DEFAULTS.get(key)


def is_per_process(key: str) -> bool:
    return key.startswith(("flags.", "env.")) or (key in AXES and AXES[key].per_process)


def text(key: str, value: Any) -> str:
    """A value as it would be typed in an override."""
    if value is None:
        return {"threads": "default", "python": "default", "patch": "none"}.get(key, "")
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list | tuple):
        return f"[{','.join(text('', item) for item in value)}]"
    if key in AXES and AXES[key].is_duration:
        return quantities.duration_text(value)
    return str(value)
