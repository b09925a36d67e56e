"""Checksums of an export's files, which catch a copy that was cut short or filled with zeros."""

import zlib
from collections.abc import Mapping
from pathlib import Path

from msmrc_jax.errors import InputError

_BLOCK_BYTES = 1 << 18


def of_folder(folder: Path) -> dict[str, str]:
    """Returns the checksum of each file in `folder`, by name."""
    return {path.name: of_file(path) for path in sorted(folder.iterdir())}


def of_file(path: Path) -> str:
    """Returns the file's CRC-32 in hexadecimal. It guards against accidents, not forgery."""
    if path.suffix == ".json":
        # Git on Windows rewrites a text file's line ends, which does it no harm.
        checksum = zlib.crc32(path.read_bytes().replace(b"\r\n", b"\n"))
    else:
        checksum = 0
        with path.open("rb") as file:
            while block := file.read(_BLOCK_BYTES):
                checksum = zlib.crc32(block, checksum)
    return f"{checksum:08x}"


def verify(folder: Path, expected: Mapping[str, str]) -> None:
    """Raises an InputError that names the first file that is missing or has changed."""
    present = {path.name for path in folder.iterdir() if path.is_file()}
    for name, checksum in expected.items():
        if name not in present:
            raise InputError(f"{folder / name} is missing; copy or export the model again")
        if of_file(folder / name) != checksum:
            raise InputError(
                f"{folder / name} is damaged: its checksum is not the one that it was exported"
                " with, as after an interrupted copy or an edit. Copy or export the model again"
            )
