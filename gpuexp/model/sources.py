"""The user's files that a run reads. They must not change between a point's processes."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

# Freeing a block over 128 KiB raises glibc's threshold for mapping memory, and so changes the user's page faults.
_BLOCK_BYTES = 2**15


@dataclass(frozen=True)
class Source:
    """A file as a worker loaded it."""

    digest: str
    # Whether it was written while the worker ran, as by a setup that generates code.
    is_fresh: bool = False


@dataclass(frozen=True)
class Provenance:
    """What a worker had imported by its end."""

    # The version of each distribution.
    packages: dict[str, str]
    # The file of each of the user's own top-level modules.
    imported_from: dict[str, str]


def digest_of(file: Path) -> str:
    digest = hashlib.sha256()
    with file.open("rb") as content:
        while block := content.read(_BLOCK_BYTES):
            digest.update(block)
    return digest.hexdigest()
