description: Sizes at which the call's overhead decides.
grid:
  shape: [4KiB, 64KiB, 1MiB]
