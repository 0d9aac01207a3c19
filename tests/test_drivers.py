"""Drivers and builds of torch that do not fit each other, on stub libraries that the real loaders open."""

import os
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT, SMALL, script_cards
from packaging.requirements import Requirement
from scripted import CARDS

from gpuexp.model.machine import Software
from gpuexp.system import builds, driver, host

V100 = {"NAME": '"Tesla V100"', "MAJOR": 7, "MINOR": 0}
L40 = {"NAME": '"NVIDIA L40"', "MAJOR": 8, "MINOR": 9}


def stub_driver(work, card=L40, cuda=12020, prefix="GPU-", lists_processes=1):
    compiler = shutil.which("cc") or pytest.skip("needs a C compiler")
    macros = card | {"CUDA": cuda, "PREFIX": f'"{prefix}"', "LISTS_PROCESSES": lists_processes}
    (folder := work.path / "driver").mkdir()
    flags = [f"-D{name}={value}" for name, value in macros.items()]
    subprocess.run(
        [compiler, "-shared", "-fPIC", *flags, "-o", folder / "libcuda.so.1", ROOT / "tests/stub_driver.c"],
        check=True,
    )
    shutil.copy(folder / "libcuda.so.1", folder / "libnvidia-ml.so.1")
    work.env |= {"LD_LIBRARY_PATH": str(folder), "CUDA_VISIBLE_DEVICES": "0"}


def python(work, *arguments):
    env = os.environ | work.env | {"PYTHONPATH": str(ROOT)}
    return subprocess.run([sys.executable, *arguments], env=env, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("card", "cuda", "requirement"),
    [
        (L40, 13000, "torch===2.13.0"),
        (L40, 12020, "torch===2.10.0"),
        (V100, 13000, "torch===2.10.0"),
        (V100, 11040, "torch===2.7.1+cu118"),
        (V100, 10020, ""),
    ],
)
def test_make_run_picks_a_build_that_fits_and_says_which(work, card, cuda, requirement):
    stub_driver(work, card, cuda)
    done = python(work, "-S", ROOT / "scripts/pick_torch.py")  # with no packages, as in a new environment
    assert (done.stdout.strip(), done.returncode) == (requirement, 0 if requirement else 1)
    assert card["NAME"].strip('"') in done.stderr and requirement.removeprefix("torch===") in done.stderr


def test_make_run_keeps_a_torch_that_works_and_replaces_one_that_cannot_use_the_card(work):
    assert python(work, ROOT / "scripts/pick_torch.py").stdout == "torch\n"
    stub_driver(work, cuda=11040)
    assert python(work, ROOT / "scripts/pick_torch.py").stdout == "torch===2.7.1+cu118\n"


@pytest.mark.fresh
def test_a_card_that_torch_cannot_use_is_named_with_the_fix_wherever_it_matters(work):
    stub_driver(work, cuda=11040)
    ran = work.cli("op=h2d", "pinned=false,true", *SMALL, "out=run")
    (check,) = (each for each in work.json("doctor") if each["name"] == "gpu")
    refused = work.cli("op=add", "device=cuda", status=2)
    for text in (ran.stderr, ran.stdout, check["detail"], refused.stderr):
        text = " ".join(text.split())
        assert "cannot use the NVIDIA L40 with a driver for CUDA 11.4" in text
        assert "uv pip install --torch-backend=cu118 torch==2.7.1+cu118" in text and "has none" not in text
    assert check["status"] == "warning"


@pytest.mark.parametrize(
    ("built_for", "expected"),
    [
        (
            "13.0",
            "built for CUDA 13.0, which needs a newer driver. To get a build that fits, run: pip install torch===2.10.0",
        ),
        ("12.8", "it says: forward compatibility was attempted."),
        (None, "it is a CPU build"),
    ],
)
def test_the_reason_is_the_true_one(built_for, expected):
    software = Software("0", "3", "2.13.0", "2", built_for, None, [])
    found = driver.Survey([CARDS["3090"]], (12, 2))
    assert expected in builds.why_unusable(software, found, "forward compatibility was attempted")
    assert builds.why_unusable(software, driver.Survey(), "") is None


@pytest.mark.parametrize("platform", ["linux", "win32"])
def test_the_advised_requirement_is_not_met_by_the_cpu_build_that_is_installed(monkeypatch, platform):
    monkeypatch.setattr(builds.sys, "platform", platform)
    software = Software("0", "3", "2.13.0+cpu", "2", None, None, [])
    advice = builds.why_unusable(software, driver.Survey([CARDS["L40"]], (13, 0)), "")
    assert not Requirement(advice.split()[-1]).specifier.contains("2.13.0+cpu")
    assert ("--torch-backend=cu130" in advice) == (platform == "win32")


def test_a_card_without_a_driver_shows_on_the_bus(work):
    for slot, vendor, kind in (("a", "0x8086", "0x030000"), ("b", "0x10de", "0x040300")):
        work.write(f"bus/{slot}/vendor", vendor)
        work.write(f"bus/{slot}/class", kind)
    assert not host.has_nvidia_card(work.path / "bus")
    work.write("bus/b/class", "0x030200")
    assert host.has_nvidia_card(work.path / "bus")


OLD_TORCH = """
import types, torch
from gpuexp.worker.backends import cuda
torch.cuda.is_available, torch.cuda.device_count = lambda: True, lambda: 1
torch.cuda.get_device_properties = lambda index: types.SimpleNamespace(name="without uuid or L2_cache_size")
(gpu,), _ = cuda.gpus()
print(gpu.name, gpu.uuid, gpu.capability, gpu.l2_bytes, gpu.nvml, gpu.other_users, gpu.max_sm_clock_mhz)
"""


@pytest.mark.parametrize(
    ("prefix", "lists_processes", "users"), [("GPU-", 1, 2), ("MIG-", 1, 2), ("GPU-", 0, None)]
)
def test_an_old_torch_and_an_old_nvml_still_give_the_card_its_users_and_its_mig_device(
    work, prefix, lists_processes, users
):
    stub_driver(work, V100, prefix=prefix, lists_processes=lists_processes)
    uuid = "abababab-abab-abab-abab-abababababab"
    assert python(work, "-c", OLD_TORCH).stdout == f"Tesla V100 {uuid} (7, 0) {6 * 2**20} True {users} 1530\n"


@pytest.mark.fresh
def test_no_failure_of_nvml_stops_a_run(work):
    stub_driver(work, lists_processes=0)
    script_cards(work, "L40", SCRIPTED_NVML="1")
    run = work.run("op=add", *SMALL)
    assert run.machine["gpus"][0]["nvml"] and run.points["status"].to_pylist() == ["ok"]
    assert run.samples["sm_clock_mhz"].null_count == len(run.samples)
