"""Other cards and several cards, on scripted devices; and doctor."""

import itertools
from dataclasses import replace

import pytest
from helpers import SMALL, by, script_cards, spans_of
from scripted import CARDS

from gpuexp.model.machine import Calibration, Host, Machine, Software
from gpuexp.reporting.doctor import examine
from gpuexp.system import cgroup
from gpuexp.system.builds import build_lacks

CUDA_13_BUILD = "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120"


def test_each_card_runs_what_it_has_and_skips_the_rest(work):
    script_cards(work, "V100,3090,L20,L40")
    run = work.sweep(
        """
        grid: {shape: 8x8, device: ["cuda:0", "cuda:1", "cuda:2", "cuda:3"]}
        variants:
          half: {op: add, dtype: fp16}
          bf16: {op: add, dtype: bf16}
          bf16_copy: {op: d2d, dtype: bf16}
          fp8: {stmt: x.float(), dtype: float8_e4m3fn}
          tf32: {op: add, flags.tf32: true}
          large: {stmt: len(shape), shape: 20GiB}
        """,
        *SMALL,
    )
    points = by(run, "gpu_name", "variant")
    skipped = {
        name: {key[1] for key, point in points.items() if key[0] == card.name and point["status"] != "ok"}
        for name, card in CARDS.items()
    }
    assert skipped == {"V100": {"bf16", "fp8", "tf32", "large"}, "3090": {"fp8"}, "L20": set(), "L40": set()}
    assert points[CARDS["V100"].name, "large"]["reason"].endswith(
        "needs 20 GiB, and the Tesla V100-SXM2-16GB has 16 GiB"
    )
    assert len(work.json("compare", "run", "--by", "device")) == 6


def test_a_build_without_the_cards_code_is_refused_with_the_fix(work):
    script_cards(work, "V100", SCRIPTED_BUILD=CUDA_13_BUILD)
    refusal = work.cli("op=add", status=2).stderr
    assert "Install torch's CUDA 12.6 build" in refusal and "pip install torch===2.10.0" in refusal
    assert {check["name"] for check in work.json("doctor") if check["status"] == "warning"} >= {
        "cuda:0 build",
        "cuda:0 nvml",
    }
    assert [name for name, card in CARDS.items() if build_lacks(card, CUDA_13_BUILD.split())] == ["V100"]


@pytest.mark.parametrize("parallel", [False, True])
def test_cards_are_measured_in_turn_unless_asked(work, parallel):
    script_cards(work, "L20,L40")
    run = work.run(
        "op=noop", "device=cuda:0,cuda:1", "gap=100ms", "samples=15", "processes=2", f"parallel={parallel}"
    )
    assert len(set(run.points["point_id"].to_pylist())) == 1 and run.points["n"].to_pylist() == [30, 30]
    spans = spans_of(run, "device")
    assert any(later[0] < earlier[1] for earlier, later in itertools.pairwise(spans)) == parallel


def test_a_sticky_error_costs_its_point_alone(work):
    script_cards(work, "L20")
    run = work.run(
        "setup=import os",
        "stmt=if n == 2 and i == 3: os.environ['SCRIPTED_STICKY_ERROR'] = '1'",
        "args.n=1,2,3",
        *SMALL,
        status=1,
    )
    assert (
        run.points["n"].to_pylist() == [4, 0, 4] and "device-side assert" in run.points["reason"][1].as_py()
    )


def test_doctor_names_each_problem_and_no_other():
    gpu = replace(CARDS["L40"], nvml=True, other_users=0, numa_node=0)
    link = Calibration(pcie_generation=4, pcie_width=16, pcie_max_generation=4, pcie_max_width=16)
    host = Host("a CPU", 8, None, [0], 2**30, "Linux")

    def warnings(gpu=gpu, link=link, host=host):
        software = Software("0", "3", "2.13.0", "2", "13.0", None, ["sm_86"])
        machine = Machine(host, [gpu], software, {"threads": 8}, devices={"cuda": link})
        return [check.name for check in examine(machine) if check.status == "warning"]

    assert warnings() == []
    assert warnings(host=replace(host, cpu_quota_cores=2.0)) == ["threads"]
    assert warnings(gpu=replace(gpu, other_users=1)) == ["cuda:0 users"]
    assert warnings(link=replace(link, pcie_width=4)) == ["cuda:0 pcie"]
    assert warnings(gpu=replace(gpu, numa_node=1)) == ["cuda:0 numa"]


@pytest.mark.parametrize("version", [1, 2])
def test_a_quota_on_an_ancestor_is_found_in_both_cgroup_versions(work, version):
    kind, line = (
        ("cgroup2 none rw", "0::/pod/box")
        if version == 2
        else ("cgroup none rw,cpu,cpuacct", "3:cpu,cpuacct:/pod/box")
    )
    work.write("proc/cgroup", line)
    work.write("proc/mountinfo", f"30 25 0:26 / {work.path}/fs rw - {kind}")
    stat = "throttled_usec 7000" if version == 2 else "throttled_time 7000000"
    for level, quota in (("fs/pod", "150000"), ("fs/pod/box", "max" if version == 2 else "-1")):
        work.write(f"{level}/cpu.stat", f"nr_throttled 2\n{stat}\n")
        files = (
            {"cpu.max": f"{quota} 100000"}
            if version == 2
            else {"cpu.cfs_quota_us": quota, "cpu.cfs_period_us": "100000"}
        )
        for name, text in files.items():
            work.write(f"{level}/{name}", text)
    limits = cgroup.cpu_limits(work.path / "proc")
    assert limits == cgroup.CpuLimits(
        1.5, [cgroup.Level(work.path / "fs/pod/cpu.stat", 150_000_000, 100_000_000)]
    )
    assert cgroup.throttling(limits.levels[0].stat_file.read_bytes()) == (2, 7_000_000)
    assert cgroup.cpu_limits(work.path / "absent") == cgroup.CpuLimits(None, [])


@pytest.mark.parametrize(
    ("summed_ms", "busy_cpus", "stopped_ms"),
    [
        (50, 1, 50),  # one thread has used up the quota
        (750, 8, 93.75),  # eight have, in a sixteenth of the period
        (750, 1, 93.75),  # the other seven belong to other processes of the group
        (80, 8, 10),  # eight began late in the period
    ],
)
def test_throttled_time_is_time_on_the_wall_and_not_its_sum_over_cpus(summed_ms, busy_cpus, stopped_ms):
    half_a_core = cgroup.Level(None, 50_000_000, 100_000_000)
    assert cgroup.stopped_ns(half_a_core, 1, summed_ms * 10**6, busy_cpus) == stopped_ms * 10**6
