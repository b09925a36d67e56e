"""Finds a named split's official file in the user's folder, or else downloads it."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds
from tensorflow_datasets.core.download.download_manager import NonMatchingChecksumError

from msmrc_jax.dataset.named_splits import NamedSplit
from msmrc_jax.errors import InputError

FOLDER_VARIABLE = "MSMRC_DATA_DIR"


@contextlib.contextmanager
def official_file(split: NamedSplit, url: str, dl_manager: Any) -> Iterator[Path]:
    """Gives the path of the file at `url`. A download is removed if reading it fails."""
    if local_path := _local_copy(split, _file_name(url)):
        yield local_path
        return
    path = _download(split, url, dl_manager)
    try:
        yield path
    except InputError as error:
        # Otherwise TFDS would reuse the bad download, or hold the next to its checksum.
        path.unlink()
        Path(f"{path}.INFO").unlink(missing_ok=True)
        raise InputError(f"{error}. The download was removed; run this again") from None


def _file_name(url: str) -> str:
    return url.rpartition("/")[2]


def _local_copy(split: NamedSplit, name: str) -> Path | None:
    """Returns the user's copy of the file, gzipped or not, or None if they named no folder."""
    variable = split.data_set.folder_variable
    if variable and (folder := os.environ.get(variable)):
        folders = [Path(folder)]
    elif folder := os.environ.get(FOLDER_VARIABLE):
        variable = FOLDER_VARIABLE
        # The subfolder comes first, since a name such as `train.jsonl` may be any data set's.
        folders = [Path(folder, split.data_set_name), Path(folder)]
    else:
        return None
    for searched in folders:
        for candidate in (name, name.removesuffix(".gz"), f"{name}.gz"):
            if (path := (searched / candidate).expanduser()).is_file():
                return path
    raise InputError(
        f"{split}: no {name} in {' or '.join(map(str, folders))}; put it there, "
        f"or unset {variable} to download"
    )


def _download(split: NamedSplit, url: str, dl_manager: Any) -> Path:
    try:
        return Path(dl_manager.download(url))
    except NonMatchingChecksumError:
        cause = "what arrived does not have the official file's checksum"
    except (OSError, tfds.download.DownloadError) as error:
        cause = str(error)
    raise InputError(
        f"{split}: could not download {url} ({cause}); run this again, or put {_file_name(url)} "
        f"in a folder and set {split.data_set.folder_variable or FOLDER_VARIABLE} to it"
    )
