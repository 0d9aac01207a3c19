"""Copies a run into `outputs/reference`, without its logs and packed as tightly as PyArrow 14 can read.

    python scripts/keep_reference.py RUN SWEEP/CARD

No sample changes: each file is read back and compared.
"""

import json
import shutil
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from gpuexp.store.schema import HEADER_KEY

REFERENCE = Path(__file__).resolve().parents[1] / "outputs" / "reference"
TIGHT = {"compression": "zstd", "compression_level": 19, "write_statistics": False, "store_schema": False}


def written(table: pa.Table, encodings: dict[str, str]) -> bytes:
    """A column without an encoding gets a dictionary."""
    sink = pa.BufferOutputStream()
    others = [name for name in table.column_names if name not in encodings]
    with pq.ParquetWriter(
        sink, table.schema, use_dictionary=others, column_encoding=encodings, **TIGHT
    ) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata(table.schema.metadata)
    return sink.getvalue().to_pybytes()


def repack(file: Path) -> None:
    table = pq.read_table(file)
    encodings: dict[str, str] = {}
    for name in (field.name for field in table.schema if pa.types.is_integer(field.type)):
        choices = ({}, {name: "PLAIN"}, {name: "DELTA_BINARY_PACKED"})
        sizes = [len(written(table.select([name]), each)) for each in choices]
        encodings |= choices[sizes.index(min(sizes))]
    file.write_bytes(written(table, encodings))
    again = pq.read_table(file)
    if not again.equals(table) or again.schema.metadata != table.schema.metadata:
        raise SystemExit(f"{file} does not read back the same.")


def record_sizes(run: Path) -> None:
    """A run's header has the size of each file of samples, by which a reader tells a truncated one."""
    points = pq.read_table(run / "points.parquet")
    header = json.loads(points.schema.metadata[HEADER_KEY])
    header["files"] = {name: (run / "samples" / name).stat().st_size for name in header["files"]}
    points = points.replace_schema_metadata(points.schema.metadata | {HEADER_KEY: json.dumps(header)})
    pq.write_table(points, run / "points.parquet", compression="zstd")


if __name__ == "__main__":
    run, name = sys.argv[1:]
    target = shutil.copytree(run, REFERENCE / name, ignore=shutil.ignore_patterns("logs", "*.log", ".*"))
    for each in target.glob("samples/*.parquet"):
        repack(each)
    record_sizes(target)
