"""Writing files and folders so that a reader sees all of one or none of it."""

import contextlib
import errno
import glob
import hashlib
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msmrc_jax import storage

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def staged(path: Path) -> contextlib.AbstractContextManager[Path]:
    """Yields a temporary local path, at which the block writes a file or makes a folder.

    If the block succeeds, that replaces `path`, and takes over its mode. If it raises
    anything, SystemExit included, `path` is left as it was and the temporary one is removed.
    """
    return _staged_for_upload(path) if storage.is_remote(path) else _staged_for_rename(path)


def write_text(path: Path, text: str) -> None:
    with staged(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1) + "\n")


def remove_abandoned(path: Path) -> None:
    """Removes what earlier writers of a local `path` had staged, which a kill leaves behind."""
    for temporary in path.parent.glob(f"{glob.escape(hidden_name(path))}.*.tmp"):
        _remove(temporary)


def hidden_name(path: Path) -> str:
    """How the name starts of anything that is kept beside `path` while it is being written."""
    # The name is cut short, since the real one may be as long as the file system allows.
    digest = hashlib.sha256(json.dumps(path.name).encode()).hexdigest()
    return f".{path.name[:50]}.{digest[:8]}"


@contextlib.contextmanager
def _staged_for_rename(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f"{hidden_name(path)}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        if path.is_file():
            # What replaces a private file must not be readable while it is being written.
            temporary.touch(mode=0o600)
        yield temporary
        for file in _files(temporary):
            # Without this, a machine that is lost just after the rename can leave an empty file.
            with file.open("rb") as opened:
                os.fsync(opened.fileno())
        with contextlib.suppress(OSError):  # The path may be new, or on a mount without modes.
            shutil.copymode(path, temporary)
            os.chown(temporary, -1, path.stat().st_gid)
        temporary.replace(path)
    except OSError as error:
        if error.errno in _NO_ROOM and error.filename is None:
            error.filename = os.fspath(path)  # A failed write does not say which file it was.
        raise
    finally:
        _remove(temporary)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


@contextlib.contextmanager
def _staged_for_upload(path: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        temporary = Path(scratch, path.name)
        yield temporary
        if temporary.is_file():
            storage.copy_file(temporary, path)  # An object appears whole.
            return
        # A folder can't, so its largest file goes last: a model won't open without it.
        files = sorted(_files(temporary), key=lambda file: file.stat().st_size)
        targets = {file: path / file.relative_to(temporary).as_posix() for file in files}
        new_targets = [target for target in targets.values() if not target.exists()]
        try:
            for file, target in targets.items():
                storage.copy_file(file, target)
        except BaseException:
            with contextlib.suppress(Exception):
                for target in new_targets:  # They would be in the way of the next try.
                    target.unlink(missing_ok=True)
            raise


def _files(path: Path) -> list[Path]:
    return [file for file in (path, *path.rglob("*")) if file.is_file()]
