"""Reads what an earlier release stored as if this one had. It happens in memory, and the files stay as they are.

A new column or field needs nothing here: it takes its default. Only what has moved or can be derived does.
"""

import math
from pathlib import Path
from typing import Any

import pyarrow as pa

from gpuexp.model import reasons
from gpuexp.model.errors import BadInput
from gpuexp.model.records import to_json
from gpuexp.model.version import FORMAT_VERSION
from gpuexp.store import columns, schema

# Format 1 stored a clock's reason as text alone. Any other text was the driver's refusal of the gate.
_FORMAT_1_REASONS = {
    each.text: each
    for each in (
        reasons.NOT_TAKEN,
        reasons.ON_THE_CPU,
        reasons.BLOCKS,
        reasons.OTHER_STREAM,
        reasons.NO_PROFILER,
    )
}
_FINE_TICK_NS, _COARSE_TICK_NS = 32, 1024


def checked_version(stored: int | bytes, file: Path) -> int:
    if (version := int(stored)) > FORMAT_VERSION:
        raise BadInput(
            f"'{file}' was written by a newer gpuexp: it has format {version}, "
            f"and this one reads up to {FORMAT_VERSION}. Upgrade gpuexp."
        )
    return version


def filled(table: pa.Table, wanted: pa.Schema, defaults: dict[str, Any] | None = None) -> pa.Table:
    present = set(table.column_names)
    arrays = [
        table[field.name]
        if field.name in present
        else pa.repeat(pa.scalar((defaults or {}).get(field.name), field.type), len(table))
        for field in wanted
    ]
    return pa.Table.from_arrays(arrays, schema=wanted)


def points(table: pa.Table, version: int) -> pa.Table:
    for clock in ("device", "kernel") if version == 1 else ():
        codes = [text and _format_1_reason(text).code for text in table[f"{clock}_reason"].to_pylist()]
        table = table.append_column(f"{clock}_reason_code", pa.array(codes, pa.string()))
    if version == 1:
        table = table.append_column("device_resolution_ns", _format_1_resolutions(table))
    return filled(table, schema.POINTS, {column.name: column.default for column in columns.POINTS})


def samples(table: pa.Table) -> pa.Table:
    return filled(table, schema.SAMPLES)


def kernels(table: pa.Table) -> pa.Table:
    return filled(table, schema.KERNELS)


def footer(content: dict[str, Any], version: int) -> dict[str, Any]:
    if version == 2:
        return content | {"origin": content["origin"] | {"cohort": content["origin"].get("company")}}
    if version > 2:
        return content
    machine = content["machine"]
    return content | {
        "origin": machine | {"hardware": machine},
        "outcomes": {index: _format_1_outcome(each) for index, each in content["outcomes"].items()},
    }


def _format_1_resolutions(table: pa.Table) -> pa.Array:
    """Format 1 took plain medians and stored no tick. A coarse one shows in that they all lie on its halves."""
    medians = table["device_median_ns"].to_pylist()
    known = [each for each in (*medians, *table["device_floor_ns"].to_pylist()) if each is not None]
    half_ns = _COARSE_TICK_NS / 2
    is_coarse = all(abs(math.remainder(each, half_ns)) <= _FINE_TICK_NS for each in known)
    return pa.array(
        [each and (half_ns if is_coarse else _FINE_TICK_NS / 2) for each in medians], pa.float64()
    )


def _format_1_reason(text: str) -> reasons.Reason:
    return _FORMAT_1_REASONS.get(text) or reasons.Reason("no_gate", text)


def _format_1_outcome(old: dict[str, Any]) -> dict[str, Any]:
    texts = {"device": old.get("device_reasons", {})}
    if "kernel_reason" in old:
        texts["kernel"] = dict.fromkeys(old.get("stages", [""]), old["kernel_reason"])
    untimed = {
        clock: {stage: _format_1_reason(text) for stage, text in own.items()} for clock, own in texts.items()
    }
    return old | {
        "reason": {"code": None, "text": old["reason"]} if "reason" in old else None,
        "untimed": to_json(untimed),
        "device_stream": "quickest" if old.get("on_quickest_stream") else "own",
    }
