"""gpuexp's clocks beside do_bench, CUDA graphs, torch's Timer and NVBench. Needs a GPU, triton and cuda-bench."""

import json
import statistics
import sys
from pathlib import Path

import workloads
from common import fresh_path, hardware, met, run_command, sweep_words, table, timed_process


def peers(result_file: str) -> None:
    """In a process of its own, with the profiler last, because it slows what follows."""
    import cuda.bench as nvbench
    import torch
    from torch.utils.benchmark import Timer
    from triton.testing import do_bench, do_bench_cudagraph

    calls, results = {}, {}
    for name, (setup, stmt) in workloads.with_spins().items():
        names = {"torch": torch, "device": "cuda"}
        exec(f"{setup}\ndef call():\n    {stmt}", names)
        calls[name] = call = names["call"]
        results[name] = {
            "do_bench": do_bench(call, return_mode="median") * 1e3,
            "graph": do_bench_cudagraph(call, return_mode="median") * 1e3,
            "timer": Timer("call()", globals=names).blocked_autorange().median * 1e6,
        }

        def on_its_stream(state, call=call):
            with torch.cuda.stream(torch.cuda.ExternalStream(state.get_stream().addressof())):
                call()
                torch.cuda.synchronize()
                state.exec(lambda launch: call(), batched=False)

        nvbench.register(on_its_stream).set_name(name)

    nvbench.run_all_benchmarks(
        ["nvbench", "--stopping-criterion", "entropy", "--json", result_file, "--quiet"]
    )
    for benchmark in json.loads(Path(result_file).read_text())["benchmarks"]:
        summaries = {each["tag"]: each["data"][0]["value"] for each in benchmark["states"][0]["summaries"]}
        results[benchmark["name"]]["nvbench"] = float(summaries["nv/cold/time/gpu/median"]) * 1e6

    filler = torch.empty(
        2 * torch.cuda.get_device_properties(0).L2_cache_size // 4, dtype=torch.int32, device="cuda"
    )
    for name, call in calls.items():
        times = []
        with torch.autograd.profiler.profile(use_device="cuda", use_kineto=True) as profiler:
            for _ in range(30):
                filler.zero_()
                torch.cuda.synchronize()
                call()
                torch.cuda.synchronize()
        for event in sorted(profiler.kineto_results.events(), key=lambda event: event.start_ns()):
            if event.device_type() == torch.autograd.DeviceType.CUDA:
                if "FillFunctor<int>" in event.name():
                    times.append(0.0)
                else:
                    times[-1] += event.duration_ns() / 1e3
        results[name]["profiler"] = statistics.median(times)
    Path(result_file).write_text(json.dumps(results))


def main() -> None:
    grid = {"device": "cuda", "cache": ["cold", "warm"]}
    sweep = {"grid": grid, "variants": workloads.as_variants(workloads.with_spins()), "budget": "50ms"}
    run, _ = run_command(*sweep_words(sweep), "clocks=[wall,device,kernel]")
    timed_process(__file__, str(file := fresh_path()))
    theirs = json.loads(file.read_text())
    ours = {(row["variant"], row["cache"]): row for row in run.points.to_pylist()}

    def us(name: str, cache: str, clock: str) -> float:
        return ours[name, cache][f"{clock}_median_ns"] / 1e3

    print(f"{hardware(run)}\n\nL2 flushed before each call; medians in µs.")
    with table(
        "Workload", "Profiler", "kernel_ns", "device_ns", "NVBench", "do_bench", "As close as NVBench"
    ) as row:
        for name, peer in theirs.items():
            truth, device = peer["profiler"], us(name, "cold", "device")
            close = abs(device - truth) <= abs(peer["nvbench"] - truth) + max(0.2, truth / 100)
            figures = (truth, us(name, "cold", "kernel"), device, peer["nvbench"], peer["do_bench"])
            row(name, *(f"{figure:.2f}" for figure in figures), met(close))
    print("L2 warm; medians in µs.")
    with table("Workload", "kernel_ns", "device_ns", "wall_ns", "do_bench_cudagraph", "torch Timer") as row:
        for name, peer in theirs.items():
            figures = (
                *(us(name, "warm", clock) for clock in ("kernel", "device", "wall")),
                peer["graph"],
                peer["timer"],
            )
            row(name, *(f"{figure:.2f}" for figure in figures))
    with table("Target", "Measured", "") as row:
        for length in workloads.SPINS_US:
            error = us(f"spin_{length}", "warm", "kernel") - length
            row(f"kernel_ns within 1 µs of a {length} µs kernel", f"{error:+.2f} µs", met(abs(error) <= 1))
        step = us("spin_100", "warm", "kernel") - us("spin_10", "warm", "kernel")
        row("The 90 µs between the last two, to 0.5%", f"{step:.2f} µs", met(abs(step / 90 - 1) <= 0.005))
        share = us("chain_20", "cold", "device") / theirs["chain_20"]["do_bench"]
        row("chain_20's device_ns under a third of do_bench's", f"{share:.3f}", met(share < 1 / 3))


if __name__ == "__main__":
    peers(sys.argv[1]) if sys.argv[1:] else main()
