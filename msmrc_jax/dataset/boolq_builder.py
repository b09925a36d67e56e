"""A TFDS builder for BoolQ. TFDS's own gives rows no ids, and fails on one with no title."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.datasets.bool_q import bool_q_dataset_builder as bool_q

from msmrc_jax.dataset.named_splits import DATA_SETS
from msmrc_jax.dataset.split_builder import SplitBuilder
from msmrc_jax.errors import InputError
from msmrc_jax.example import Example
from msmrc_jax.formats.values import MAX_PASSAGE_CHARS, checked_text

BASE_URL = "https://storage.googleapis.com/boolq/"


class BoolqQa(SplitBuilder):
    """Yes-or-no questions on Wikipedia passages. A question's id is its number in the file."""

    VERSION = tfds.core.Version(DATA_SETS["boolq"].version)
    url_infos = bool_q.Builder.url_infos  # The checksums of the official files.

    def official_url(self) -> str:
        return f"{BASE_URL}{self.split.part}.jsonl"

    def stored_features(self) -> Any:
        features = {
            "id": np.int64,
            "question": tfds.features.Text(),
            "passage": tfds.features.Text(),
            "answer": np.bool_,
        }
        return tfds.features.FeaturesDict(features)

    def encode(self, record: Any, number: int) -> dict[str, Any]:
        if not isinstance(record, Mapping) or not isinstance(record.get("answer"), bool):
            raise InputError('the record has no "answer" of true or false; use BoolQ\'s own file')
        passage = checked_text(record.get("passage"), "the passage", MAX_PASSAGE_CHARS)
        if title := record.get("title"):
            passage = f"{title} -- {passage}"
        example = Example(record.get("question", ""), passage)
        return {
            "id": number,
            "question": example.question,
            "passage": passage,
            "answer": record["answer"],
        }

    def decode(self, features: dict[str, Any]) -> dict[str, Any]:
        return {
            "id": int(features["id"]),
            "question": features["question"].decode(),
            "passages": [features["passage"].decode()],
            "answers": ["Yes" if features["answer"] else "No"],
        }
