"""Finds the folder of a watched run. The ranks of a job must all find the same one, without a word to each other."""

import hashlib
import itertools
import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gpuexp.model import journal
from gpuexp.model.errors import BadInput

# The ranks of one job start within this time of each other.
_JOINING_S = 600


@dataclass(frozen=True)
class Rank:
    number: int = 0
    of: int = 1

    @classmethod
    def from_environment(cls) -> "Rank":
        number, size = (os.environ.get(name, "") for name in ("RANK", "WORLD_SIZE"))
        return (
            cls(int(number), int(size))
            if number.isdigit() and size.isdigit() and int(number) < int(size)
            else cls()
        )


def _candidates(name: str, out: str | None, rank: Rank) -> Iterator[Path]:
    restart = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    if out:
        yield Path(out + f"-restart{restart}" * (restart != "0")).expanduser()
        return
    job = " ".join(
        os.environ.get(each, "")
        for each in ("MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "SLURM_JOB_ID")
    )
    stem = (
        f"ranks-{hashlib.sha256(job.encode()).hexdigest()[:6]}"
        if rank.of > 1
        else time.strftime("%Y%m%d-%H%M%S_watch")
    )
    base = Path("outputs", re.sub(r"[^\w.]+", "-", name).strip("-.") or "run")
    yield from (base / (f"{stem}-{number}" if number > 1 else stem) for number in itertools.count(1))


def _is_open_to(path: Path, rank: Rank) -> bool:
    """A new or empty folder is. So is one that the job's other ranks have just begun."""
    if not path.exists() or (path.is_dir() and not (inside := list(path.iterdir()))):
        return True
    if rank.of == 1 or not path.is_dir() or inside != [path / journal.FOLDER]:
        return False
    return time.time() - inside[0].stat().st_mtime < _JOINING_S


def claim(name: str, out: str | None, rank: Rank) -> Path:
    """Makes the rank's empty journal, and returns the run's folder."""
    for path in _candidates(name, out, rank):
        try:
            if _is_open_to(path, rank):
                (path / journal.FOLDER).mkdir(parents=True, exist_ok=True)
                journal.file_of(path, rank.number).touch(exist_ok=False)
                return path
        except FileExistsError:
            continue
        except OSError as error:
            raise BadInput(f"out: cannot write '{path}': {error.strerror}.") from None
    raise BadInput(f"out: '{out}' is not an empty folder. Choose a new one.")


def ranks_begun(path: Path) -> int:
    return len(list((path / journal.FOLDER).glob("rank*.bin")))


def is_last_to_end(path: Path, rank: Rank) -> bool:
    """True for one rank only, once all have ended."""
    folder = path / journal.FOLDER
    try:
        (folder / f"{rank.number}.ended").touch()
        if len(list(folder.glob("*.ended"))) < rank.of:
            return False
        (folder / "closing").mkdir()
    except OSError:  # another rank has it, or the disk is full
        return rank.of == 1
    return True
