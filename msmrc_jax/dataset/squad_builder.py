"""TFDS's own builder for SQuAD, made to build one part at a time and to keep the official order."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds
from tensorflow_datasets.datasets.squad import squad_dataset_builder as squad

from msmrc_jax.dataset.named_splits import DATA_SETS
from msmrc_jax.dataset.split_builder import SplitBuilder
from msmrc_jax.errors import InputError
from msmrc_jax.example import Example
from msmrc_jax.formats.files import DataFile, FileRecord

BASE_URL = "https://rajpurkar.github.io/SQuAD-explorer/dataset/"


class SquadQa(SplitBuilder, squad.Builder):
    """Questions on Wikipedia paragraphs. The configs, features and parser are TFDS's."""

    VERSION = tfds.core.Version(DATA_SETS["squad"].version)
    url_infos = squad.Builder.url_infos  # The checksums of the official files.

    def official_url(self) -> str:
        config = self.builder_config
        return BASE_URL + (config.train_file if self.split.part == "train" else config.dev_file)

    def stored_features(self) -> Any:
        return squad.Builder._info(self).features

    def official_rows(self, path: Path) -> Iterator[FileRecord]:
        # TFDS's parser takes only a path, and reads no gzip.
        with tempfile.NamedTemporaryFile() as unzipped:
            with DataFile(path).binary() as stream:
                shutil.copyfileobj(stream, unzipped)
            unzipped.flush()
            try:
                for _, record in squad.Builder._generate_examples(self, unzipped.name):
                    yield FileRecord(1, record)  # An official file is one line.
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                raise InputError(
                    f"{path}: this is not a whole SQuAD {self.split.subset} file "
                    f"({type(error).__name__}: {error})"
                ) from None

    def encode(self, record: Any, number: int) -> dict[str, Any]:
        Example.from_record(record)  # Raises for a record that could not be read back.
        return record

    def decode(self, features: dict[str, Any]) -> dict[str, Any]:
        answers = features["answers"]
        return {
            "id": features["id"].decode(),
            "question": features["question"].decode(),
            "context": features["context"].decode(),
            "answers": {
                "text": [text.decode() for text in answers["text"]],
                "answer_start": [int(start) for start in answers["answer_start"]],
            },
            "is_impossible": bool(features.get("is_impossible", False)),
        }
