"""Finds and reports a model's files that were cut short, filled with zeros or edited."""

import contextlib
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from msmrc_jax import errors
from msmrc_jax.errors import InfrastructureError, InputError


@contextlib.contextmanager
def reporting_damage(path: Path, advice: str = "; fetch or copy it again") -> Iterator[None]:
    """Wraps the reading of `path`. A passing fault is no damage, and nor is a lack of memory."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except Exception as error:  # Libraries report damage with many unrelated classes.
        if errors.device_fault(error) or isinstance(error, MemoryError):
            raise
        cause = errors.summary(error)
        if errors.is_infrastructure_fault(error):
            message = f"{path} could not be read ({cause}); run the same command again"
            raise InfrastructureError(message) from error
        raise InputError(f"{path} is damaged or unreadable ({cause}){advice}") from error


def file_checksum(path: Path) -> str:
    """Returns the file's CRC-32 in hexadecimal. It guards against accidents, not forgery."""
    checksum = 0
    with path.open("rb") as file:
        if path.suffix == ".json":
            # Git on Windows rewrites a text file's line ends, which does it no harm.
            checksum = zlib.crc32(file.read().replace(b"\r\n", b"\n"))
        while block := file.read(1 << 18):
            checksum = zlib.crc32(block, checksum)
    return f"{checksum:08x}"


def verify_checksums(folder: Path, expected: Mapping[str, str]) -> None:
    """Raises an InputError that names the first file of an export that is missing or changed."""
    present = {path.name for path in folder.iterdir() if path.is_file()}
    for name, checksum in expected.items():
        if name not in present:
            raise InputError(f"{folder / name} is missing; copy or export the model again")
        if file_checksum(folder / name) != checksum:
            raise InputError(
                f"{folder / name} is damaged: its checksum is not the one that it was exported"
                " with, as after an interrupted copy or an edit. Copy or export the model again"
            )
