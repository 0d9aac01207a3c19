"""The files of a run's folder. Each is replaced whole, so that a kill or a full disk leaves the old one."""

import contextlib
import json
import os
import re
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from gpuexp.errors import BadInput
from gpuexp.plan.schedule import Plan, Unit
from gpuexp.store.columns import FORMAT_VERSION
from gpuexp.system.privacy import with_home, without_home


@dataclass(frozen=True)
class Folder:
    path: Path

    @property
    def points(self) -> Path:
        return self.path / "points.parquet"

    @property
    def kernels(self) -> Path:
        return self.path / "kernels.parquet"

    @property
    def samples(self) -> Path:
        return self.path / "samples"

    @property
    def machine(self) -> Path:
        return self.path / "machine.json"

    @property
    def plan(self) -> Path:
        return self.path / "plan.json"

    @property
    def findings(self) -> Path:
        return self.path / "findings.json"

    @property
    def scratch(self) -> Path:
        """Locks and half-written files. Polars fails on any stray file in samples/."""
        return self.path / ".work"

    def unit_file(self, unit: Unit) -> Path:
        return self.samples / f"g{unit.group:05d}-p{unit.process:03d}.parquet"

    def unit_files(self) -> dict[int, list[Path]]:
        """By group, in the order of their processes."""
        files: dict[int, list[Path]] = {}
        for file in sorted(self.samples.glob("g[0-9]*-p[0-9]*.parquet")):
            # A file-sharing tool may have left a copy beside it, such as "g00000-p000 (1).parquet".
            if match := re.fullmatch(r"g([0-9]+)-p[0-9]+", file.stem):
                files.setdefault(int(match[1]), []).append(file)
        return files

    @contextlib.contextmanager
    def replacing(self, target: Path) -> Iterator[Path]:
        self.scratch.mkdir(exist_ok=True)
        draft = self.scratch / f"{uuid.uuid4().hex}.tmp"
        try:
            yield draft
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)

    def write_json(self, target: Path, content: Any, *, indent: int | None = 2) -> None:
        with self.replacing(target) as draft:
            draft.write_text(without_home(json.dumps(content, indent=indent)) + "\n", encoding="utf-8")

    def read_json(self, file: Path) -> Any:
        with reading(file):
            return json.loads(file.read_text(encoding="utf-8"))

    def write_plan(self, run_id: str, plan: Plan) -> None:
        self.write_json(
            self.plan, {"format": FORMAT_VERSION, "run_id": run_id, **plan.to_json()}, indent=None
        )

    def read_plan(self) -> tuple[str, Plan]:
        with reading(self.plan):
            content = json.loads(with_home(self.plan.read_text(encoding="utf-8")))
            return content["run_id"], Plan.from_json(content)


@contextlib.contextmanager
def reading(file: Path) -> Iterator[None]:
    try:
        yield
    except BadInput:
        raise
    except FileNotFoundError:
        raise BadInput(f"'{file}' is missing. Copy the run's folder again, whole.") from None
    except PermissionError:
        raise BadInput(f"'{file}' cannot be read: permission denied.") from None
    except (OSError, ValueError, KeyError, TypeError, pa.ArrowException):
        raise BadInput(f"'{file}' is truncated or damaged. Copy the run's folder again, whole.") from None
