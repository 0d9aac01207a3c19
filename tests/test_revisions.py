"""Under `rev`, the repository's own code comes from that revision, or the point fails and says why."""

import json
import os
import sys
from dataclasses import replace

import pytest
from helpers import SMALL, by, commit, git, small_environment

OLD, NEW = (f'"""A package."""\nimport math\nN = {n}\n' for n in (1, 22))
WORDS = (*SMALL, "trace=off")


@pytest.fixture
def repository(work):
    git(work, "init", "-qb", "main")
    work.write(".gitignore", "run\n__pycache__\nvenv\n")
    return work


def outcomes(work, setups, status=0):
    """For each setup and revision: the N that it gets, or why it fails."""
    variants = {name: {"setup": setup} for name, setup in setups.items()}
    content = {"grid": {"stmt": "N", "reference": "0", "rev": ["main", "."]}, "variants": variants}
    points = by(work.sweep(json.dumps(content), *WORDS, status=status), "variant", "rev")
    return {
        name: [points[name, rev]["reason"] or points[name, rev]["max_abs_error"] for rev in ("main", ".")]
        for name in setups
    }


def test_a_module_is_found_wherever_the_revision_has_it(repository):
    work = repository
    files = ["python/moved/__init__.py", "flat.py", "python/deep/n.py", "python/space/n.py", "python/gone.py"]
    extra = {"python/deep/__init__.py": "from .n import N", "uses_gone.py": "from gone import N"}
    commit(work, dict.fromkeys(files, OLD) | extra | {"bench.py": "from moved import N"})
    (work.path / "lib").mkdir()
    git(work, "mv", "python/moved", "lib")
    git(work, "rm", "-q", "python/gone.py")
    for name in ("lib/moved/__init__.py", "site/flat.py", "uses_gone.py", *files[1:4]):
        work.write(name, NEW)
    work.write("new_bench.py", "from flat import N  # as a new benchmark does")
    work.env["PYTHONPATH"] = os.pathsep.join(str(work.path / each) for each in ("site", "python", "lib"))
    names = ("bench", "flat", "deep", "space.n", "uses_gone", "new_bench")
    found = outcomes(work, {name: f"from {name} import N" for name in names})
    assert found == {name: [1, 22] for name in names}


@pytest.mark.fresh
def test_a_copy_that_pip_installed_stands_in_for_neither_side_and_a_namesake_library_stays(repository):
    work = repository
    files = {
        "python/pkg/__init__.py": OLD,
        "examples/library/__init__.py": "N = 0",
        "bench.py": "from pkg import N",
    }
    commit(work, files)
    work.write("python/pkg/__init__.py", NEW)
    site = small_environment(work, "venv")
    for name in ("pkg/__init__.py", "library/__init__.py", "library/a.py", "library/b.py"):
        work.write(site / name, "N = 5")
    words = (
        "setup=import bench, library",
        "stmt=bench.N * library.N",
        "reference=0",
        "python=venv",
        "rev=main,.",
    )
    assert work.run(*words, *WORDS).points["max_abs_error"].to_pylist() == [5, 110]


def test_code_that_cannot_come_from_the_revision_fails_its_point_with_its_name(repository):
    work = repository
    files = dict.fromkeys(["models/net.py", "before.py"], OLD) | {
        "util.py": "",
        "same.py": "N = 3",
        "add.cu": "",
    }
    commit(work, files)
    git(work, "mv", "before.py", "after.py")
    for name in ("models/net.py", "after.py"):
        work.write(name, NEW)
    work.write("bench.py", "try: from fast import N\nexcept ImportError: N = 1")
    work.write("fast.py", "N = 22")
    by_path = "import importlib.util as u; s = u.spec_from_file_location('m', 'models/net.py'); m = u.module_from_spec(s)"
    refused = {
        "spec": (f"{by_path}; s.loader.exec_module(m); N = m.N", "models/net.py is loaded by its path"),
        "runpy": (
            "import runpy; N = runpy.run_path('models/net.py')['N']",
            "sys.path.insert(0, 'models'); import net",
        ),
        "exec": ("exec(open('models/net.py').read())", "models/net.py is loaded by its path"),
        "renamed": ("from after import N", "this revision has no after.py"),
        "caught": ("from bench import N", "this revision has no fast.py"),
        "compiled": ("open('add.cu').read(); N = 22", "use python=..."),
        "child": (
            f"import subprocess; subprocess.run([{sys.executable!r}, '-m', 'util']); N = 22",
            "a child process would run the working tree's util",
        ),
    }
    setups = {name: f"import util; {setup}" for name, (setup, _) in refused.items()}
    found = outcomes(
        work, setups | {"none": "N = 22", "same": "import util; exec(open('same.py').read())"}, status=1
    )
    assert found.pop("same") == [3, 3] and "imports nothing from this revision" in found.pop("none")[0]
    for name, (old, new) in found.items():
        assert refused[name][1] in str(old) and new == 22, name


def test_a_submodule_that_has_moved_since_is_there_and_one_that_is_missing_is_an_error(
    repository, new_workspace
):
    work, inner = repository, new_workspace("inner")
    git(inner, "init", "-qb", "main")
    commit(inner, {"n.py": OLD})
    git(work, "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(inner.path), "old")
    commit(work, {"pkg.py": "from old.n import N"})
    git(work, "mv", "old", "new")
    work.write("pkg.py", NEW)
    assert outcomes(work, {"a": "from pkg import N"}) == {"a": [1, 22]}
    git(work, "clone", "-q", ".", "venv/clone")
    clone = replace(work, path=work.path / "venv/clone")
    git(clone, "rm", "-q", "old")
    assert "its submodule 'old'" in clone.cli("setup=import pkg", "stmt=1", "rev=main", status=2).stderr


def test_a_filter_that_fails_gives_all_of_gits_message(repository):
    commit(repository, {".gitattributes": "*.py filter=mine", "pkg.py": OLD})
    git(repository, "config", "filter.mine.smudge", "echo Downloading >&2; echo no such object >&2; false")
    git(repository, "config", "filter.mine.required", "true")
    printed = repository.cli("setup=import pkg", "stmt=1", "rev=main", status=2).stderr
    assert "no such object" in printed and "smudge filter mine failed" in printed
