"""Paths that are local, or in an object store such as `gs://`, and the package's own folders."""

import contextlib
import os
import shutil
import tomllib
from pathlib import Path
from typing import Any, cast

from msmrc_jax.errors import InputError

_COPY_BLOCK_BYTES = 1 << 24


def default_cache_dir() -> Path:
    """$MSMRC_CACHE_DIR, else msmrc_jax under $XDG_CACHE_HOME or ~/.cache. It is not created."""
    if chosen := os.environ.get("MSMRC_CACHE_DIR"):
        return Path(chosen).expanduser()
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    return user_cache / "msmrc_jax"


def shipped_table(name: str) -> dict[str, Any]:
    """Reads a TOML file by its path within the package."""
    return tomllib.loads((Path(__file__).parent / name).read_text(encoding="utf-8"))


def is_remote(path: str | os.PathLike[str]) -> bool:
    return "://" in os.fspath(path)


def as_path(name: str | os.PathLike[str]) -> Path:
    """Turns a name that a user gave into a path.

    A remote one is an `epath.Path`, which has the methods of `Path` that we use.
    """
    if not is_remote(name):
        return Path(name).expanduser()
    if not os.fspath(name).startswith("gs://"):
        raise InputError(f"{name} is neither a local path nor a gs:// one; use one of those")
    import fsspec.config
    from etils import epath

    # Other hosts and TensorStore write there too, so a remembered listing would be wrong.
    fsspec.config.conf.setdefault("gcs", {}).setdefault("use_listings_cache", False)
    # Where TensorFlow is installed, etils would use its files, whose methods and errors differ.
    os.environ.setdefault("EPATH_USE_TF", "false")
    with contextlib.suppress(AttributeError):  # etils remembers its choice.
        epath.gpath._is_tf_installed.cache_clear()
    return cast(Path, epath.Path(name))


def buckets() -> Any:
    """Cloud Storage, as an fsspec file system."""
    import fsspec

    return fsspec.filesystem("gcs")


def make_private_folder(folder: Path) -> None:
    """Makes a folder for users' text, which only its owner can enter. A bucket has no modes."""
    if not is_remote(folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with contextlib.suppress(OSError):  # It may be another's, or on a mount without modes.
            folder.chmod(0o700)


def resolved(path: Path) -> Path:
    """The absolute path, with links followed. A remote path is that already."""
    return path if is_remote(path) else path.resolve()


def children(folder: Path) -> list[Path]:
    """What the folder holds, sorted by name. Empty if there is no such folder."""
    # A bucket's `is_dir` would take a timeout for a missing folder.
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        # An object store may list a folder's placeholder as its own child.
        return sorted(path for path in folder.iterdir() if path != folder)
    return []


def copy_file(source: Path, target: Path) -> None:
    """Either path may be remote, but not both. A remote target is replaced whole or not at all."""
    if is_remote(target):
        # A remote file that is open for writing would be committed even on an exception.
        buckets().put_file(os.fspath(source), os.fspath(target))
        return
    with source.open("rb") as reader, target.open("wb") as writer:
        shutil.copyfileobj(reader, writer, _COPY_BLOCK_BYTES)


def remove_folder(folder: Path) -> None:
    """Removes the folder and all that it holds."""
    if not is_remote(folder):
        shutil.rmtree(folder)
        return
    for _ in range(2):  # The first pass may remove only the placeholder.
        folder.rmtree(missing_ok=True)  # type: ignore[attr-defined]
