"""Calls vl-convert, in a process of its own.

Its JavaScript engine reserves about 64 GiB of address space, and aborts the process where `ulimit -v` forbids that.
"""

import importlib.util
import pickle
import subprocess
import sys
from typing import Any

_CODE = """\
import pickle, sys, vl_convert
name, calls = pickle.load(sys.stdin.buffer)
pickle.dump([getattr(vl_convert, name)(**each) for each in calls], sys.stdout.buffer)
"""


class CannotDraw(Exception):
    """The message says why, and what to do."""


def _call(name: str, calls: list[dict[str, Any]]) -> list[Any]:
    if not importlib.util.find_spec("vl_convert"):
        raise ModuleNotFoundError(name="vl_convert")
    # The working folder leaves the path, since a file of the user's there could replace a library.
    command = [sys.executable, "-c", f"import sys; sys.path[:] = filter(None, sys.path)\n{_CODE}"]
    done = subprocess.run(command, input=pickle.dumps((name, calls)), capture_output=True)
    if done.returncode < 0:
        raise CannotDraw(
            "vl-convert crashed, as it does where `ulimit -v` is under 70 GiB. Write the report on another machine"
        )
    if done.returncode:
        raise CannotDraw(f"vl-convert failed: {done.stderr.decode(errors='replace').strip()[-300:]}")
    return pickle.loads(done.stdout)


def javascript() -> str:
    """The libraries that draw charts in a browser."""
    return _call("javascript_bundle", [{}])[0]


def pictures(specs: list[dict[str, Any]]) -> list[bytes]:
    calls = [{"vl_spec": spec, "scale": 1.5, "allowed_base_urls": []} for spec in specs]
    return _call("vegalite_to_png", calls) if calls else []
