"""Builds a named split with TFDS on first use, and reads it from the cache."""

import contextlib
import json
import logging
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import tensorflow_datasets as tfds
from tensorflow_datasets.core.download.download_manager import NonMatchingChecksumError
from tensorflow_datasets.core.utils import gcs_utils
from tensorflow_datasets.datasets.squad import squad_dataset_builder

from msmrc_jax.dataset.named_splits import VERSION, NamedSplit, local_digest
from msmrc_jax.errors import InfrastructureError, InputError, is_infrastructure_fault
from msmrc_jax.example import Example
from msmrc_jax.formats import layouts
from msmrc_jax.formats.files import DataFile, FileRecord
from msmrc_jax.formats.records import example_fields
from msmrc_jax.storage import default_cache_dir

logger = logging.getLogger(__name__)

_ROWS_PER_READ = 512
_FIELDS = ("id", "question", "passages", "selected", "answers", "well_formed_answers", "gold_spans")


def split_rows(split: NamedSplit) -> Iterator[FileRecord]:
    """Yields the split's records in the official order, building it first if need be."""
    root = default_cache_dir() / split.data_set_name
    # Otherwise some TFDS versions ask Google's bucket whether it holds a data set of this name.
    gcs_utils._is_gcs_disabled = True
    try:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        # TFDS prints to standard output, which is kept for results.
        with filelock.FileLock(root / "lock"), contextlib.redirect_stdout(sys.stderr):
            builder = SplitBuilder(split=split)
            if not builder.is_prepared():
                logger.warning("Building %s. %s", split.name, split.data_set.terms)
                builder.download_and_prepare(
                    download_dir=root / "downloads",
                    download_config=tfds.download.DownloadConfig(try_download_gcs=False),
                )
    except OSError as error:
        if is_infrastructure_fault(error):
            raise
        raise InputError(
            f"{split.name}: {error}; set MSMRC_CACHE_DIR to a folder with room"
        ) from None
    source = builder.as_data_source(split="rows")
    for start in range(0, len(source), _ROWS_PER_READ):
        indices = list(range(start, min(start + _ROWS_PER_READ, len(source))))
        for number, row in enumerate(source.__getitems__(indices), start + 1):
            yield FileRecord(number, json.loads(row["json"]))


class SplitBuilder(tfds.core.GeneratorBasedBuilder):
    """Stores one split's records as JSON, in ArrayRecord, which needs no TensorFlow."""

    VERSION = tfds.core.Version(VERSION)
    url_infos = squad_dataset_builder.Builder.url_infos  # The checksums of SQuAD's files.

    def __init__(self, *, split: NamedSplit) -> None:
        self.split = split
        origin = local_digest(split.name) or "downloaded"
        super().__init__(data_dir=split.folder / origin, file_format="array_record")

    def _info(self) -> Any:
        features = tfds.features.FeaturesDict({"json": tfds.features.Text()})
        return tfds.core.DatasetInfo(builder=self, features=features, disable_shuffling=True)

    def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
        return {"rows": enumerate(self._generate_examples(dl_manager))}

    def _generate_examples(self, dl_manager: Any) -> Iterator[dict[str, str]]:
        if path := self.split.local_file():
            yield from self._rows_of(path)
            return
        path = self._download(dl_manager)
        try:
            yield from self._rows_of(path)
        except InputError as error:
            # Otherwise TFDS would reuse the bad download, or hold the next to its checksum.
            path.unlink()
            Path(f"{path}.INFO").unlink(missing_ok=True)
            raise InputError(f"{error}. The download was removed; run this again") from None

    def _download(self, dl_manager: Any) -> Path:
        kind: type[Exception] = InputError
        try:
            return Path(dl_manager.download(self.split.url))
        except NonMatchingChecksumError:
            cause = "what arrived does not have the official file's checksum"
        except (OSError, tfds.download.DownloadError) as error:
            cause = str(error)
            kind = InfrastructureError if is_infrastructure_fault(error) else InputError
        raise kind(
            f"{self.split.name}: could not download {self.split.url} ({cause}); run this again,"
            " or put that file in a folder and set MSMRC_DATA_DIR to it"
        )

    def _rows_of(self, path: Path) -> Iterator[dict[str, str]]:
        """Yields the split's rows of the file. Users can't mend bad ones, so we count them."""
        file = DataFile(path)
        faults = []
        is_empty = True
        for number, row in enumerate(layouts.read_rows(file, layouts.detect(file, {}), {}), 1):
            try:
                if row.fault:
                    raise InputError(row.fault)
                example = Example(**example_fields(row.record, default_id=number))
                converted = self.split.data_set.convert(self.split.name, row.record, example)
            except InputError as error:
                faults.append(f"{path}:{row.line}: {error} (record {number})")
                continue
            if converted:
                is_empty = False
                record = {field: getattr(converted, field) for field in _FIELDS}
                yield {"json": json.dumps(record)}
        if is_empty:
            raise InputError(faults[0] if faults else f"{path}: no rows are in {self.split.name}")
        if faults:
            logger.warning("The split left out %d bad rows. The first: %s", len(faults), faults[0])
