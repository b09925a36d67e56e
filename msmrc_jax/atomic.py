"""Writing files and folders so that a reader sees all of one or none of it."""

import contextlib
import json
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msmrc_jax import storage


def staged(path: Path) -> contextlib.AbstractContextManager[Path]:
    """Yields a temporary local name, which replaces `path` unless the block fails."""
    return _uploaded(path) if storage.is_remote(path) else _renamed(path)


def write_text(path: Path, text: str) -> None:
    with staged(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1) + "\n")


@contextlib.contextmanager
def _renamed(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        if temporary.is_dir():
            shutil.rmtree(temporary)
        temporary.unlink(missing_ok=True)


@contextlib.contextmanager
def _uploaded(path: Path) -> Iterator[Path]:
    """An object appears whole. A folder can't, so its weights go last: it won't open without."""
    with tempfile.TemporaryDirectory() as scratch:
        temporary = Path(scratch, path.name)
        yield temporary
        if temporary.is_file():
            storage.copy_file(temporary, path)
        for file in sorted(storage.children(temporary), key=lambda file: file.stat().st_size):
            storage.copy_file(file, path / file.name)
