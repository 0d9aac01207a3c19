"""The Arrow schemas. Every run has the same ones, since readers misread files whose columns differ."""

import pyarrow as pa

from gpuexp.store import columns

FORMAT_KEY = b"gpuexp_format"
RUN_KEY = b"gpuexp_run"
UNIT_KEY = b"gpuexp_unit"


def _schema(declared: tuple[columns.Column, ...]) -> pa.Schema:
    fields = [(column.name, pa.type_for_alias(column.type)) for column in declared]
    return pa.schema(fields, metadata={FORMAT_KEY: str(columns.FORMAT_VERSION)})


POINTS = _schema(columns.POINTS)
SAMPLES = _schema(columns.SAMPLES)
KERNELS = _schema(columns.KERNELS)
