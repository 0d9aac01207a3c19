"""Runs commands in forks of one process that has imported the libraries, which saves each test several seconds.

The command line and the workers run their own code, but their interpreters are not new. A test of how processes start
or end, or of what they import, uses `Workspace.start` or `is_fresh` instead.
"""

import atexit
import contextlib
import functools
import gc
import json
import os
import pickle
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

PRELOADED = """
torch torch.autograd.profiler numpy scipy.special pandas altair jinja2
gpuexp.api gpuexp.cli.commands gpuexp.cli.main gpuexp.runner.sweep gpuexp.worker.server gpuexp.reporting.document
"""


@functools.cache
def _server(with_compiler):
    names = PRELOADED.split() + ["torch._dynamo"] * with_compiler
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    return subprocess.Popen([sys.executable, __file__, *names], env=environment, cwd="/", **options)


def run(words, folder, environment, output, *, with_compiler=False):
    """`words` would follow `python`. Returns the exit status; what it prints goes to `output`/out and /err."""
    server = _server(with_compiler)
    print(json.dumps([words, str(folder), environment, str(output)]), file=server.stdin)
    return int(server.stdout.readline())


def _set_environment(environment):
    os.environ.clear()
    os.environ.update(environment)
    sys.path[1:1] = [
        str(Path(each).absolute()) for each in environment.get("PYTHONPATH", "").split(os.pathsep) if each
    ]
    tempfile.tempdir = None


def _become(words):
    """Never returns."""
    status = 0
    try:
        if words[0] == "-c":
            sys.argv, sys.path[0] = ["-c", *words[2:]], ""
            exec(words[1], {"__name__": "__main__"})
        elif words[0] == "-m":
            sys.argv, sys.path[0] = words[1:], str(Path.cwd())
            runpy.run_module(words[1], run_name="__main__", alter_sys=True)
        else:
            sys.argv, sys.path[0] = words, str(Path(words[0]).resolve().parent)
            runpy.run_path(words[0], run_name="__main__")
    except SystemExit as error:
        status = error.code or 0
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
        status = 1
    atexit._run_exitfuncs()
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()
    os._exit(status if isinstance(status, int) else 1)


class _Forking(subprocess.Popen):
    """gpuexp's own child processes are forks too, unless their environment would change how an interpreter starts."""

    def __init__(self, args, *more, **options):
        environment = dict(options.get("env") or os.environ)

        def instead_of_exec():
            gc.freeze()  # a tensor in shared memory must not be freed once its descriptor is closed
            os.closerange(3, 4096)
            gc.enable()  # which subprocess has switched off
            gc.unfreeze()
            os.environ.clear()
            os.environ.update(environment)
            if "SCRIPTED_CARDS" in environment and "worker" in words[1]:
                sys.path.append(str(Path(__file__).parent))
                __import__("scripted").install()
            atexit._clear()
            _become(words)

        words = [str(each) for each in args[1:] if each != "-u"]
        is_ours = args[0] == sys.executable and re.search(
            "gpuexp.worker.server|watch.finish|^submitit.core", "".join(words[1:2])
        )
        changed = {name for name, _ in environment.items() ^ os.environ.items()}
        if is_ours and not any(re.match("PYTHON|LD_|MALLOC|OMP|MKL|.*TORCH|CUDA", name) for name in changed):
            options["preexec_fn"] = instead_of_exec
            if (
                "watch.finish" in words[1] and options["stdout"] > 2
            ):  # a watch closes its own copy in every fork
                options["stdout"] = options["stderr"] = os.dup(options["stdout"])
        super().__init__(args, *more, **options)


def _calibrate_once():
    """The real CPU is calibrated once for each kind of request, and not by every run."""
    from gpuexp.worker import calibration

    calibrate, folder = calibration.calibrate, tempfile.mkdtemp(prefix="gpuexp-tests-")

    def remembered(task):
        if "SCRIPTED_CARDS" in os.environ:
            return calibrate(task)
        if not (file := Path(folder, str(hash(repr(task))))).exists():
            (draft := file.with_name(f"draft{os.getpid()}")).write_bytes(pickle.dumps(calibrate(task)))
            draft.rename(file)
        return pickle.loads(file.read_bytes())

    calibration.calibrate = remembered
    atexit.register(shutil.rmtree, folder)


def _serve():
    for name in sys.argv[1:]:
        __import__(name)
    _calibrate_once()
    gc.collect()
    gc.freeze()  # or each fork's first full collection would copy the whole heap
    for line in sys.stdin:
        words, folder, environment, output = json.loads(line)
        if pid := os.fork():
            print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
            continue
        try:
            os.chdir(folder)
            _set_environment(environment)
            for number, name in enumerate((os.devnull, f"{output}/out", f"{output}/err")):
                os.dup2(file := os.open(name, os.O_RDWR | os.O_CREAT | os.O_APPEND), number)
                os.close(file)
            atexit._clear()
            subprocess.Popen = _Forking
            if "watch" in words or words[0] not in ("-m", "-c"):  # a user's program has the usual collector
                gc.unfreeze()
            _become(words)
        except BaseException:
            traceback.print_exc()
            os._exit(99)


if __name__ == "__main__":
    _serve()
