description: Every power of four from 4 KiB to 256 MiB.
grid:
  shape: [4KiB, 16KiB, 64KiB, 256KiB, 1MiB, 4MiB, 16MiB, 64MiB, 256MiB]
