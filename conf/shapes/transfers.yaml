description: From one page to 256 MiB, and one image plane.
grid:
  shape: [4KiB, 64KiB, 512x384, 16MiB, 256MiB]
