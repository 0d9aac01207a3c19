# vllm-project/vllm#37006. Look at p99.
description: What does pinning cost when it is done for every call?
grid:
  shape: [64KiB, 16MiB]
  setup: |
    pin = torch.Tensor.pin_memory if device.type == "cuda" else torch.Tensor.clone
    kept = pin(host)
variants:
  pinned_once: {stmt: "kept.to(device, non_blocking=True)"}
  pinned_untimed: {before: "fresh = pin(host)", stmt: "fresh.to(device, non_blocking=True)"}
  pinned_in_call: {stmt: "pin(host).to(device, non_blocking=True)"}
