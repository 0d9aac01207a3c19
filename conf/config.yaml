# Hydra's own configuration. An experiment comes from sweep/, the presets and the command line.
defaults:
  - _self_
  - override hydra/sweeper: gpuexp
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

hydra:
  mode: MULTIRUN
  output_subdir: null
  job:
    name: gpuexp
    chdir: false
