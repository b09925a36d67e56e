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

    If the block succeeds, that replaces `path`, and takes over its permissions. If it raises
    anything, SystemExit included, `path` is left as it was and the temporary one is removed.
    """
    return _staged_for_upload(path) if storage.is_remote(path) else _staged_for_rename(path)


def write_text(path: Path, text: str) -> None:
    with staged(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1) + "\n")


def remove_abandoned_files(path: Path) -> None:
    """Removes the temporary files of earlier writers of `path`, which a kill leaves behind."""
    if not storage.is_remote(path):
        for file in path.parent.glob(f"{glob.escape(hidden_name(path))}.*.tmp"):
            file.unlink(missing_ok=True)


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
        _flush_to_disk(temporary)
        _copy_permissions(path, temporary)
        temporary.replace(path)
    except OSError as error:
        if error.errno in _NO_ROOM and error.filename is None:
            error.filename = os.fspath(path)  # A failed write does not say which file it was.
        raise
    finally:
        if temporary.is_dir():
            shutil.rmtree(temporary)
        temporary.unlink(missing_ok=True)


def _flush_to_disk(path: Path) -> None:
    """Without this, a machine that is lost just after the rename can leave an empty file."""
    for file in path.rglob("*") if path.is_dir() else [path]:
        if file.is_file():
            with file.open("rb") as opened:
                os.fsync(opened.fileno())


def _copy_permissions(source: Path, target: Path) -> None:
    if not source.exists():
        return
    status = source.stat()
    # Only root may give a file away, and some mounts have neither owners nor modes.
    with contextlib.suppress(OSError):
        os.chown(target, -1, status.st_gid)
        os.chown(target, status.st_uid, -1)
    with contextlib.suppress(OSError):
        shutil.copymode(source, target)


@contextlib.contextmanager
def _staged_for_upload(path: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        temporary = Path(scratch, path.name)
        yield temporary
        if temporary.is_file():
            storage.copy_file(temporary, path)  # An object appears whole.
        else:
            _upload_folder(temporary, path)


def _upload_folder(local: Path, remote: Path) -> None:
    """A folder can't appear whole, so its largest file goes last: a model won't open without it."""
    files = sorted(storage.children(local), key=lambda file: file.stat().st_size)
    try:
        for file in files:
            storage.copy_file(file, remote / file.name)
    except BaseException:
        # What was uploaded would be in the way of the next try.
        with contextlib.suppress(Exception):
            for file in files:
                (remote / file.name).unlink(missing_ok=True)
        raise
