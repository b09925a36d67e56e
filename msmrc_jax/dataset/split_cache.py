"""Reads a named split from the cache, building it there on first use."""

import contextlib
import logging
import pkgutil
import sys
from collections.abc import Iterator

import filelock
import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils

from msmrc_jax.cache import default_cache_dir
from msmrc_jax.dataset.named_splits import NamedSplit
from msmrc_jax.dataset.split_builder import SplitBuilder
from msmrc_jax.errors import InputError
from msmrc_jax.formats.files import FileRecord

_ROWS_PER_READ = 512

logger = logging.getLogger(__name__)


def split_rows(split: NamedSplit) -> Iterator[FileRecord]:
    """Yields the split's records in the official order, building it first if need be."""
    builder = _prepared_builder(split)
    source = builder.as_data_source(split=split.part)
    for start in range(0, len(source), _ROWS_PER_READ):
        indices = list(range(start, min(start + _ROWS_PER_READ, len(source))))
        for index, features in zip(indices, source.__getitems__(indices), strict=True):
            yield FileRecord(index + 1, builder.decode(features))


def _prepared_builder(split: NamedSplit) -> SplitBuilder:
    """Returns the split's builder, after downloading and building what the cache lacks."""
    root = default_cache_dir() / split.data_set_name
    # Otherwise some TFDS versions ask Google's bucket whether it holds a data set of this name.
    gcs_utils._is_gcs_disabled = True
    builder_class = pkgutil.resolve_name(split.data_set.builder)
    try:
        root.mkdir(parents=True, exist_ok=True)
        # TFDS prints to standard output, which is kept for results.
        with filelock.FileLock(root / "lock"), contextlib.redirect_stdout(sys.stderr):
            # Each part has its own folder, so that scoring on dev does not fetch the training set.
            builder = builder_class(split=split, data_dir=root / split.part)
            if not builder.is_prepared():
                logger.warning("Building %s. %s", split, split.data_set.terms)
                builder.download_and_prepare(
                    download_dir=root / "downloads",
                    download_config=tfds.download.DownloadConfig(try_download_gcs=False),
                )
    except OSError as error:
        raise InputError(f"{split}: {error}; set MSMRC_CACHE_DIR to a folder with room") from None
    return builder
