"""What a run's numbers have to be read against: missing clocks, floors, ceilings, the host and its faults."""

from gpuexp.model.result import Result
from gpuexp.model.settings import CHOOSABLE_CLOCKS
from gpuexp.reporting import doctor
from gpuexp.reporting.blocks import Block, Note
from gpuexp.reporting.words import counted, digits, listed, time_text
from gpuexp.store.run import StoredRun


def conditions(run: StoredRun) -> list[Block]:
    if not run.measured:
        return []
    by_device: dict[str, list[Result]] = {}
    for result in run.measured:
        by_device.setdefault(result.point.device, []).append(result)
    limits = [_limits(device, results) for device, results in by_device.items()]
    return [*_missing_times(run.measured), *limits, _host(run.measured), *_warnings(run)]


def _missing_times(measured: list[Result]) -> list[Block]:
    blocks: list[Block] = []
    for clock in CHOOSABLE_CLOCKS:
        reasons = (result.time(clock).reason for result in measured)
        texts = {reason.text for reason in reasons if reason and reason.code not in ("not_taken", "cpu")}
        blocks += [Note(f"No {clock} time where {text}.") for text in sorted(texts)]
    return blocks


def _limits(device: str, results: list[Result]) -> Note:
    floor_ns = results[-1].hardware.floor_ns
    floors = [
        f"{time_text(floor_ns[clock])} of {clock} time" for clock in CHOOSABLE_CLOCKS if floor_ns.get(clock)
    ]
    ceilings = {
        each.path: max(each.ceiling_gbps, each.gbps or 0)
        for each in sorted(results, key=lambda each: each.gbps or 0)
        if each.ceiling_gbps and each.share_of_ceiling
    }
    parts = [f"Timing an empty call on {device} gives {listed(floors)}, which is not subtracted."]
    parts += [f"This machine's ceiling for {path} is {digits(gbps)} GB/s." for path, gbps in ceilings.items()]
    return Note(" ".join(parts))


def _host(measured: list[Result]) -> Note:
    first, all_hardware = measured[0].hardware, [result.hardware for result in measured]
    software = [f"torch {first.torch_version}"]
    software += [f"driver {each.driver_version}" for each in all_hardware if each.driver_version][:1]
    software += [each.pcie_link for each in all_hardware if each.pcie_link][:1]
    host = (
        f"CPU: {first.cpu_name}, on which the smallest torch call takes {time_text(first.host_dispatch_ns)}"
    )
    processes = counted(max(result.processes for result in measured), "process", "es")
    return Note(f"{host}. {', '.join(software)}; {processes}.")


def _warnings(run: StoredRun) -> list[Block]:
    used = {"threads", *(f"cuda:{result.point.gpu_index}" for result in run.measured)}
    threads = max(result.threads or 0 for result in run.measured)
    return [
        Note(f"Warning: {check.detail}", warning=True)
        for check in (doctor.examine(run.machine, threads) if run.machine else ())
        if check.status == "warning" and check.name.split()[0] in used
    ]
