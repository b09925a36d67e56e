"""A TFDS builder for MS MARCO Q&A. It writes ArrayRecord, and needs no TensorFlow."""

import contextlib
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import filelock
import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils

from msmrc_jax.cache import default_cache_dir
from msmrc_jax.dataset.marco_splits import BUILDER_VERSION, PARTS, SUBSETS, TERMS, NamedSplit
from msmrc_jax.errors import InputError
from msmrc_jax.example import Example
from msmrc_jax.formats import layouts
from msmrc_jax.formats.files import DataFile, FileRecord
from msmrc_jax.formats.records import example_fields

BASE_URL = "https://msmarco.z22.web.core.windows.net/"
FILES = {
    ("v1.1", "train"): "msmsarcov1/train_v1.1.json.gz",  # The folder is spelt that way.
    ("v1.1", "dev"): "msmsarcov1/dev_v1.1.json.gz",
    ("v1.1", "test"): "msmsarcov1/test_hidden_v1.1.json",
    ("v2.1", "train"): "msmarco/train_v2.1.json.gz",
    ("v2.1", "dev"): "msmarco/dev_v2.1.json.gz",
    ("v2.1", "test"): "msmarco/eval_v2.1_public.json.gz",
}
FOLDER_VARIABLE = "MSMRC_MARCO_DIR"
_ROWS_PER_READ = 512

logger = logging.getLogger(__name__)


class MsMarcoQa(tfds.core.GeneratorBasedBuilder):
    """Configs are named like `v2.1_answerable`. `parts` limits which splits are built."""

    VERSION = tfds.core.Version(BUILDER_VERSION)
    BUILDER_CONFIGS: ClassVar = [
        tfds.core.BuilderConfig(name=name.replace("/", "_"), description=description)
        for name, description in SUBSETS.items()
    ]

    def __init__(self, *, parts: tuple[str, ...] = PARTS, **kwargs: Any) -> None:
        self._parts = parts
        super().__init__(**{"file_format": "array_record"} | kwargs)

    def _info(self) -> Any:
        texts = tfds.features.Sequence(tfds.features.Text())
        features = {
            "query_id": np.int64,
            "query": tfds.features.Text(),
            "passages": texts,
            "is_selected": tfds.features.Sequence(np.int64),  # -1 where unlabelled.
            "labelled": np.bool_,
            "answers": texts,
            "well_formed_answers": texts,
        }
        return tfds.core.DatasetInfo(
            builder=self,
            description=f"Bing questions with web passages and people's answers. {TERMS}",
            features=tfds.features.FeaturesDict(features),
            homepage="https://microsoft.github.io/msmarco/",
            license=TERMS,
            disable_shuffling=True,
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
        version, subset = self.builder_config.name.split("_", 1)
        splits = [NamedSplit(version, subset, part) for part in self._parts]
        return {
            split.part: self._generate_examples(split, _official_file(split, dl_manager))
            for split in splits
        }

    def _generate_examples(self, split: NamedSplit, path: Path) -> Iterator[tuple[int, Any]]:
        try:
            for index, example in enumerate(_select_examples(split, path)):
                yield index, _encoded(example, path)
        except InputError as error:
            if os.environ.get(FOLDER_VARIABLE):
                raise
            # Otherwise TFDS would reuse the bad download, or hold the next to its checksum.
            path.unlink()
            Path(f"{path}.INFO").unlink(missing_ok=True)
            raise InputError(f"{error}. The download was removed; run this again") from None


def _select_examples(split: NamedSplit, path: Path) -> Iterator[Example]:
    """Yields the split's rows of an official file. Users can't mend bad ones, so we count them."""
    file = DataFile(path)
    kept = 0
    skipped = 0
    first_fault = ""
    for number, row in enumerate(layouts.read_rows(file, layouts.detect(file, {}), {}), 1):
        try:
            if row.fault:
                raise InputError(row.fault)
            example = split.select(Example(**example_fields(row.record, default_id=number)))
        except InputError as error:
            skipped += 1
            first_fault = first_fault or f"{path}:{row.line}: {error} (record {number})"
            continue
        if example is not None:
            kept += 1
            yield example
    if not kept:
        raise InputError(first_fault or f"{path}: no rows belong to {split}")
    if skipped:
        logger.warning("%s: left out %d bad rows. The first: %s", split, skipped, first_fault)


def _official_file(split: NamedSplit, dl_manager: Any) -> Path:
    """Returns the path of the split's official file, in the user's folder or else downloaded."""
    remote = FILES[split.version, split.official_part]
    name = remote.rpartition("/")[2]
    if folder := os.environ.get(FOLDER_VARIABLE):
        for candidate in (name, name.removesuffix(".gz"), f"{name}.gz"):
            if (path := Path(folder, candidate).expanduser()).is_file():
                return path
        raise InputError(
            f"{split}: no {name} in {folder}; put it there, or unset {FOLDER_VARIABLE} to download"
        )
    try:
        return Path(dl_manager.download(BASE_URL + remote))
    except (OSError, tfds.download.DownloadError) as error:
        raise InputError(
            f"{split}: could not download {BASE_URL + remote} ({error}); run this again, or put "
            f"{name} in a folder and set {FOLDER_VARIABLE} to it"
        ) from None


def _encoded(example: Example, path: Path) -> dict[str, Any]:
    """Returns the example as the TFDS features that `MsMarcoQa` declares."""
    if not isinstance(example.id, int):
        raise InputError(f"{path}: the id {example.id!r} is not a number; use the official file")
    return {
        "query_id": example.id,
        "query": example.question,
        "passages": list(example.passages),
        "is_selected": [int(flag) for flag in example.selected or [-1] * len(example.passages)],
        "labelled": example.answers is not None,
        "answers": list(example.answers or ()),
        "well_formed_answers": list(example.well_formed_answers),
    }


def _decoded(row: dict[str, Any]) -> dict[str, Any]:
    """Turns stored TFDS features back into a record."""

    def texts(name: str) -> list[str]:
        return [text.decode() for text in row[name]]

    return {
        "id": int(row["query_id"]),
        "question": row["query"].decode(),
        "passages": texts("passages"),
        "selected": list(row["is_selected"]),
        "answers": texts("answers") if row["labelled"] else None,
        "well_formed_answers": texts("well_formed_answers"),
    }


def split_rows(split: NamedSplit) -> Iterator[FileRecord]:
    """Yields the split's records in the official order, building it first if need be."""
    source = _prepared_builder(split).as_data_source(split=split.part)
    for start in range(0, len(source), _ROWS_PER_READ):
        indices = list(range(start, min(start + _ROWS_PER_READ, len(source))))
        for index, row in zip(indices, source.__getitems__(indices), strict=True):
            yield FileRecord(index + 1, _decoded(row))


def _prepared_builder(split: NamedSplit) -> MsMarcoQa:
    """Returns the split's builder, after downloading and building what the cache lacks."""
    root = default_cache_dir() / "msmarco"
    # Otherwise some TFDS versions ask Google's bucket whether it holds a data set of this name.
    gcs_utils._is_gcs_disabled = True
    try:
        root.mkdir(parents=True, exist_ok=True)
        # TFDS prints to standard output, which is kept for results.
        with filelock.FileLock(root / "lock"), contextlib.redirect_stdout(sys.stderr):
            # Each part has its own folder, so that scoring on dev does not fetch the training set.
            builder = MsMarcoQa(
                parts=(split.part,),
                config=f"{split.version}_{split.subset}",
                data_dir=root / split.part,
            )
            if not builder.is_prepared():
                logger.warning("Building %s. %s", split, TERMS)
                builder.download_and_prepare(
                    download_dir=root / "downloads",
                    download_config=tfds.download.DownloadConfig(try_download_gcs=False),
                )
    except OSError as error:
        raise InputError(f"{split}: {error}; set MSMRC_CACHE_DIR to a folder with room") from None
    return builder
