"""GPU workloads as (setup, stmt), so that every timer runs the same code."""

SPINS_US = (2, 10, 100)
COMPUTE = {
    "add": ("a = torch.rand(1024, device=device)", "a + a"),
    "conv2d": (
        "a = torch.rand(1, 36, 56, 56, device=device)\n"
        "conv = torch.nn.Conv2d(36, 36, 3, padding=1).requires_grad_(False).to(device)",
        "conv(a)",
    ),
    "chain_20": ("a = torch.rand(1024, device=device)", "for _ in range(20): a + a"),
    "matmul": ("a = torch.randn(4096, 4096, device=device, dtype=torch.bfloat16)", "a @ a"),
}


def with_spins() -> dict[str, tuple[str, str]]:
    """A spin counts SM cycles, so its length is known where the card holds its highest clock."""
    import pynvml

    pynvml.nvmlInit()
    mhz = pynvml.nvmlDeviceGetMaxClockInfo(pynvml.nvmlDeviceGetHandleByIndex(0), pynvml.NVML_CLOCK_SM)
    return {f"spin_{us}": ("pass", f"torch.cuda._sleep({us * mhz})") for us in SPINS_US} | COMPUTE


def as_variants(workloads: dict[str, tuple[str, str]]) -> dict[str, dict[str, str]]:
    return {name: {"setup": setup, "stmt": stmt} for name, (setup, stmt) in workloads.items()}
