description: Bytes and indices.
grid:
  dtype: [uint8, int32, int64]
