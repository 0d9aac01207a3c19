"""The GPUs of a program under test. It picks them itself, and may use several."""

import functools
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch


def _stats() -> list[dict[str, Any]]:
    """For each card. An allocator of the user's own keeps none."""
    if not torch.cuda.is_initialized() or torch.cuda.get_allocator_backend() == "pluggable":
        return []
    return list(map(torch.cuda.memory_stats_as_nested_dict, range(torch.cuda.device_count())))


def _peaks(stats: list[dict[str, Any]], kind: str) -> Counter[int]:
    """By card, for those that the program has used."""
    return +Counter({card: each[kind]["all"]["peak"] for card, each in enumerate(stats)})


def synchronize() -> None:
    if torch.cuda.is_initialized():
        has_choice = torch.cuda.device_count() > 1
        for card in (has_choice and _peaks(_stats(), "reserved_bytes")) or [torch.cuda.current_device()]:
            torch.cuda.synchronize(card)


class Peaks:
    """The most that torch has held. A program that logs its own memory resets torch's count of that as it goes."""

    def __init__(self) -> None:
        self._most = {"allocated_bytes": Counter[int](), "reserved_bytes": Counter[int]()}
        for owner in (torch.cuda, torch.cuda.memory, getattr(torch, "accelerator", None)):
            if reset := getattr(owner, "reset_peak_memory_stats", None):
                setattr(owner, "reset_peak_memory_stats", self._kept_over(reset))  # noqa: B010

    def _kept_over(self, reset: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(reset)
        def kept(*args: Any, **kwargs: Any) -> None:
            self._read()
            reset(*args, **kwargs)

        return kept

    def _read(self) -> None:
        stats = _stats()
        for kind, most in self._most.items():
            most |= _peaks(stats, kind)

    def total(self, kind: str) -> int | None:
        """None if it has held nothing on any card."""
        self._read()
        return self._most[kind].total() or None
