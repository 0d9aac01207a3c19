"""Every axis, declared once. Parsing, `gpuexp list`, the points schema and the reference follow from here."""

import keyword
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gpuexp.errors import BadInput, unknown
from gpuexp.plan import code, dtypes, units


@dataclass(frozen=True)
class Axis:
    name: str
    parse: Callable[[str], Any]
    default: Any
    doc: str
    stored_as: str = "string"
    is_code: bool = False
    per_process: bool = False

    @property
    def is_duration(self) -> bool:
        return self.parse is units.duration

    @property
    def column(self) -> str:
        return f"{self.name}_s" if self.is_duration else self.name


def _fill(text: str) -> str:
    if text.strip().lower().endswith(".npy"):
        return text.strip()
    return units.choice("random", "zeros", "ones")(text)


def _threads(text: str) -> int | None:
    return None if text.strip().lower() in ("default", "auto") else units.count(1, 4096)(text)


def _switch_or(parse: Callable[[str], str]) -> Callable[[str], bool | str]:
    def either(text: str) -> bool | str:
        return units.boolean(text) if isinstance(units.literal(text), int) else parse(text)

    return either


def _gc(text: str) -> str:
    mode = _switch_or(units.choice("enabled", "disabled", "frozen"))(text)
    return mode if isinstance(mode, str) else "enabled" if mode else "disabled"


def _autocast_dtype(text: str) -> str:
    return units.choice("float16", "bfloat16")(dtypes.parse(text))


def _code(name: str, parse: Callable[[str], str], doc: str) -> Axis:
    return Axis(name, parse, None, doc, is_code=True)


def _flag(name: str, default: Any, doc: str, parse: Callable[[str], Any] = units.boolean) -> Axis:
    return Axis(f"flags.{name}", parse, default, doc, per_process=True)


# Defaults are part of point_id, so they never change.
_AXES = (
    Axis("op", str.strip, None, "A name from conf/ops, or package.module:function."),
    _code("setup", code.block, "Python that runs once a process."),
    _code("stmt", code.statement, "Python to time, in place of an op."),
    _code("stages", code.statement, "Named statements, timed one by one, plus a total."),
    _code("before", code.statement, "Python that runs untimed before each call."),
    _code("after", code.statement, "Python that runs untimed after each call; `result` is the call's value."),
    _code("reference", code.expression, "An expression that is compared with the call's value."),
    Axis("shape", units.shape, "512x384", "The input's shape: 512x384, 4096, 16MiB or [512,384]."),
    Axis("dtype", dtypes.parse, "float32", "Any torch dtype; also fp16, half, bf16."),
    Axis("device", units.device, "auto", "auto (CUDA if there is one), cpu, cuda, cuda:1.", per_process=True),
    Axis("pinned", units.boolean, False, "Whether the host's tensor is page-locked.", "bool"),
    Axis(
        "layout",
        units.choice("contiguous", "strided", "transposed", "channels_last"),
        "contiguous",
        "contiguous, strided (every second element), transposed, channels_last.",
    ),
    Axis("fill", _fill, "random", "random, zeros, ones, or a .npy file."),
    Axis("gap", units.duration, 0.0, "Idle time before each burst: 10ms, 5s.", "double"),
    Axis("wait", units.choice("sleep", "spin"), "sleep", "How the gap is spent: sleep or spin."),
    Axis("burst", units.count(1, 10**6), 1, "Calls after each gap.", "int64"),
    Axis(
        "sync",
        units.choice("both", "before", "after", "none"),
        "both",
        "Where the host waits for the whole device: both, before, after, none.",
    ),
    Axis("backlog", units.duration, 0.0, "Device work queued just ahead of the call: 20ms.", "double"),
    Axis("cache", units.choice("warm", "cold"), "warm", "warm, or cold to flush the last-level cache."),
    Axis(
        "prime",
        units.choice("none", "context", "call"),
        "none",
        "What runs untimed ahead of the first call: none, context (start CUDA), call (the call itself).",
    ),
    Axis("threads", _threads, None, "torch's CPU threads: default or a count.", "int64", per_process=True),
    Axis("gc", _gc, "enabled", "Python's collector: enabled, disabled, frozen.", per_process=True),
)
_FLAGS = (
    _flag("tf32", None, "TF32 in matmuls and convolutions. Unset leaves torch's own choice."),
    _flag("cudnn_benchmark", False, "Let cuDNN time its algorithms for each new shape."),
    _flag("deterministic", False, "Use deterministic algorithms only."),
    _flag("flush_denormal", False, "Flush denormal numbers to zero on the CPU."),
    _flag("grad", True, "Record operations for autograd."),
    _flag("autocast", False, "true, float16 or bfloat16.", _switch_or(_autocast_dtype)),
    _flag(
        "compile",
        False,
        "torch.compile the call: true, or a mode such as reduce-overhead. Implies isolation=point.",
        _switch_or(units.choice("default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")),
    ),
    _flag("cuda_graph", False, "Capture the call in a CUDA graph, and time its replay."),
)
AXES = {axis.name: axis for axis in _AXES}
FLAGS = {axis.name: axis for axis in _FLAGS}
DEFAULTS = {axis.name: axis.default for axis in (*_AXES, *_FLAGS)}
FAMILIES = {
    "args": "The op's own arguments, or names for your code.",
    "flags": "torch's process-wide switches.",
    "env": "Environment variables, set before torch is imported.",
}
# The axes that describe the input. They are null for an op that builds no such input.
INPUT_AXES = ("shape", "dtype", "pinned", "layout", "fill")
# The three ways to say what is timed. A point has one of them.
SUBJECT_AXES = ("op", "stmt", "stages")
NAMESPACE = ("torch", "np", "device", "dtype", "shape", "i", "x", "host", "result")


def lookup(key: str) -> Axis | None:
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
    return Axis(key, units.literal, None, FAMILIES["args"])


def default(key: str) -> Any:
    return DEFAULTS.get(key)


def is_per_process(key: str) -> bool:
    return key.startswith(("flags.", "env.")) or (key in AXES and AXES[key].per_process)


def text(key: str, value: Any) -> str:
    """A value as it would be typed in an override."""
    if value is None:
        return "default" if key == "threads" else ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list | tuple):
        return f"[{','.join(text('', item) for item in value)}]"
    if key in AXES and AXES[key].is_duration:
        return units.duration_text(value)
    return str(value)
