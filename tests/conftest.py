import functools
import subprocess
import sys

import pytest
from helpers import Workspace
from hypothesis import settings
from made_up import stored

import gpuexp

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@functools.cache
def has_gpu():
    command = [sys.executable, "-c", "import torch; raise SystemExit(not torch.cuda.is_available())"]
    return subprocess.run(command).returncode == 0


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs a CUDA GPU")


@pytest.fixture(scope="session")
def new_workspace(tmp_path_factory):
    """CPU tests see no GPU wherever they run, and do not queue for each other's CPU lock."""

    def make(name, *, gpu=False, fresh=False):
        path = tmp_path_factory.mktemp(name)
        locks = tmp_path_factory.mktemp("locks")
        env = {} if gpu else {"CUDA_VISIBLE_DEVICES": "", "GPUEXP_LOCK_DIR": str(locks)}
        return Workspace(path, env, is_fresh=gpu or fresh)

    return make


@pytest.fixture
def work(new_workspace, request, monkeypatch):
    """A workspace, which is also this process's working folder and environment."""
    marks = {name: bool(request.node.get_closest_marker(name)) for name in ("gpu", "fresh")}
    workspace = new_workspace("work", **marks)
    monkeypatch.chdir(workspace.path)
    for name, value in workspace.env.items():
        monkeypatch.setenv(name, value)
    return workspace


@pytest.fixture
def found(tmp_path):
    """The findings of some made-up points."""
    return lambda *made, **settings: gpuexp.explain(stored(tmp_path / "run", *made, **settings))
