"""Paths that are local, or in an object store such as `gs://`, and the package's own folders."""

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
    return cast(Path, epath.Path(name))


def resolved(path: Path) -> Path:
    """The absolute path, with links followed. A remote path is that already."""
    return path if is_remote(path) else path.resolve()


def children(folder: Path) -> list[Path]:
    """What the folder holds, sorted by name. Empty if there is no such folder."""
    found = folder.iterdir() if folder.is_dir() else ()
    # An object store may list a folder's placeholder as its own child.
    return sorted(path for path in found if path != folder)


def copy_file(source: Path, target: Path) -> None:
    """Either path may be remote, but not both. A remote target is replaced whole or not at all."""
    if is_remote(target):
        import fsspec

        # A remote file that is open for writing would be committed even on an exception.
        fsspec.filesystem("gcs").put_file(os.fspath(source), os.fspath(target))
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
