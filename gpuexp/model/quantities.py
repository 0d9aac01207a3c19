"""Values as people type them, to canonical values. Every parser takes text and raises BadInput."""

import functools
import math
import re
from collections.abc import Callable
from decimal import Decimal

from gpuexp.model.errors import BadInput, unknown

_NUMBER = r"[-+]?(?:[0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30})(?:[eE][-+]?[0-9]{1,3})?"
_QUANTITY = re.compile(rf"({_NUMBER})\s*([a-zA-Zµμ]*)")
_SECONDS = {"": "1", "s": "1", "sec": "1", "min": "60", "h": "3600", "ms": "1e-3", "ns": "1e-9"}
_SECONDS |= dict.fromkeys(("us", "µs", "μs"), "1e-6")
_BINARY = {"TiB": 2**40, "GiB": 2**30, "MiB": 2**20, "KiB": 2**10, "B": 1}
_BYTES = {unit.lower(): size for unit, size in _BINARY.items()} | {"kb": 10**3, "mb": 10**6, "gb": 10**9}
_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def _quantity(text: str, expected: str) -> tuple[Decimal, str]:
    text = text.strip().replace("−", "-")
    match = _QUANTITY.fullmatch(re.sub(r"(?<=[0-9])_(?=[0-9])", "", text))
    if not match:
        raise BadInput(f"'{text[:80]}' is not {expected}.")
    return Decimal(match[1]), match[2].lower()


def duration(text: str) -> float:
    """Seconds. A bare number is seconds already."""
    expected = "a duration. Write it like 0, 250us, 10ms or 5s"
    number, unit = _quantity(text, expected)
    if unit not in _SECONDS:
        raise BadInput(f"'{text}' is not {expected}.")
    if number < 0:
        raise BadInput(f"'{text}' is negative. Use 0 or more, like 10ms.")
    seconds = number * Decimal(_SECONDS[unit])
    if seconds > 10**7:
        raise BadInput(f"'{text}' is over 100 days. A bare number is seconds: add a unit, like 10ms.")
    return abs(float(seconds))


def positive_duration(text: str) -> float:
    seconds = duration(text)
    if not seconds:
        raise BadInput("it must be more than 0, like 100ms or 60s.")
    return seconds


def fraction(text: str) -> float:
    """Parses a share, which must be at least 0 and less than 1."""
    number, unit = _quantity(text.strip().removesuffix("%"), "a share like 5% or 0.05")
    share = float(number / 100 if text.strip().endswith("%") else number)
    if unit or not 0 <= share < 1:
        raise BadInput(f"'{text}' is not a share under 100%. Write it like 5% or 0.05.")
    return share


def count(least: int, most: int = 10**9) -> Callable[[str], int]:
    def parse(text: str) -> int:
        expected = f"a whole number from {least:,} to {most:,}"
        number, unit = _quantity(text, expected)
        if unit or number != number.to_integral_value() or not least <= number <= most:
            raise BadInput(f"'{text}' is not {expected}.")
        return int(number)

    return parse


def boolean(text: str) -> bool:
    truth = (_TRUTH | {"1": True, "0": False}).get(text.strip().lower())
    if truth is None:
        raise BadInput(f"'{text[:80]}' is neither true nor false.")
    return truth


def choice(*names: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        name = text.strip().lower()
        if name not in names:
            raise unknown("value", text, names)
        return name

    return parse


def literal(text: str) -> bool | int | float | str | None:
    """An op's argument: None, a truth value or a number if it reads as one, and text otherwise."""
    word = text.strip()
    if word == "None" or word.lower() == "null":  # `none` is text, as in reduction=none
        return None
    if word.lower() in _TRUTH:
        return _TRUTH[word.lower()]
    if re.fullmatch(r"[-+]?([0-9]{1,30}|[0-9]{1,3}(_[0-9]{3}){1,9})", word):
        return int(word)
    if re.fullmatch(_NUMBER, word) and math.isfinite(float(word)):
        return float(word)
    return word


def shape(text: str) -> str:
    """'512x384' for dimensions, or '16MiB' for a size whose length depends on the dtype."""
    expected = "a shape. Write it like 512x384, 4096 or 16MiB"
    body = text.strip()
    bracketed = body[:1] + body[-1:] in ("()", "[]")
    if bracketed:
        parts = body[1:-1].strip().removesuffix(",").split(",")
    elif body[-1:] in ("b", "B"):
        number, unit = _quantity(body, expected)
        size = number * _BYTES.get(unit, 0)
        if not 1 <= size < 2**63 or size != size.to_integral_value():
            raise BadInput(f"'{text}' is not {expected}.")
        return next(f"{int(size) // step}{name}" for name, step in _BINARY.items() if int(size) % step == 0)
    else:
        parts = re.split(r"[xX×*]", body)
    try:
        lengths = [count(1, 2**62)(part) for part in parts]
    except BadInput:
        raise BadInput(f"'{text[:80]}' is not {expected}, with every length 1 or more.") from None
    if len(lengths) > 16:
        raise BadInput(f"'{text[:80]}' has over 16 dimensions.")
    return "x".join(map(str, lengths))


def size_in_bytes(canonical_shape: str) -> int | None:
    """The bytes of a shape that was given as a size; None for one given as dimensions."""
    for name, step in _BINARY.items():
        if canonical_shape.endswith(name):
            return int(canonical_shape.removesuffix(name)) * step
    return None


@functools.lru_cache(maxsize=1024)
def dimensions(canonical_shape: str, itemsize: int) -> tuple[int, ...]:
    size = size_in_bytes(canonical_shape)
    if size is None:
        return tuple(int(length) for length in canonical_shape.split("x"))
    return (size // itemsize,)


def device(text: str) -> str:
    name = text.strip().lower()
    if name in ("auto", "cpu", "cuda"):
        return name
    if match := re.fullmatch(r"cuda:([0-9]{1,3})", name):
        return f"cuda:{int(match[1])}"
    if name.partition(":")[0] == "gpu":
        raise BadInput(f"unknown device '{text[:80]}'. Did you mean '{name[:80].replace('gpu', 'cuda')}'?")
    raise unknown("device", text, ("auto", "cpu", "cuda", "cuda:1"))


def duration_text(seconds: float) -> str:
    """The shortest spelling that `duration` reads back as the same value."""
    for unit in ("s", "ms", "us", "ns"):
        number = Decimal(repr(seconds)) / Decimal(_SECONDS[unit])
        if number >= 1:
            return f"{number.normalize():f}{unit}"
    return repr(seconds) if seconds else "0"


def bytes_text(size: float) -> str:
    name, step = next(((name, step) for name, step in _BINARY.items() if size >= step), ("B", 1))
    return f"{size / step:,.1f}".removesuffix(".0") + f" {name}"
