"""The TFDS builder for MS MARCO Q&A."""

from typing import Any, ClassVar

import numpy as np
import tensorflow_datasets as tfds

from msmrc_jax.dataset.marco_splits import MarcoSplit
from msmrc_jax.dataset.named_splits import DATA_SETS
from msmrc_jax.dataset.split_builder import SplitBuilder
from msmrc_jax.errors import InputError
from msmrc_jax.example import Example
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


class MsMarcoQa(SplitBuilder):
    """Bing questions with web passages and people's answers."""

    VERSION = tfds.core.Version(DATA_SETS["msmarco"].version)
    BUILDER_CONFIGS: ClassVar = [
        tfds.core.BuilderConfig(name=subset.replace("/", "_"))
        for subset in DATA_SETS["msmarco"].subsets
    ]

    @property
    def _marco_split(self) -> MarcoSplit:
        version, subset = self.split.subset.split("/")
        return MarcoSplit(version, subset, self.split.part)

    def official_url(self) -> str:
        return BASE_URL + FILES[self._marco_split.version, self._marco_split.official_part]

    def stored_features(self) -> Any:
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
        return tfds.features.FeaturesDict(features)

    def encode(self, record: Any, number: int) -> dict[str, Any] | None:
        example = self._marco_split.select(Example(**example_fields(record, default_id=number)))
        if example is None:
            return None
        if not isinstance(example.id, int):
            raise InputError(f"the id {example.id!r} is not a number; use the official file")
        flags = example.selected or [-1] * len(example.passages)
        return {
            "query_id": example.id,
            "query": example.question,
            "passages": list(example.passages),
            "is_selected": [int(flag) for flag in flags],
            "labelled": example.answers is not None,
            "answers": list(example.answers or ()),
            "well_formed_answers": list(example.well_formed_answers),
        }

    def decode(self, features: dict[str, Any]) -> dict[str, Any]:
        def texts(name: str) -> list[str]:
            return [text.decode() for text in features[name]]

        return {
            "id": int(features["query_id"]),
            "question": features["query"].decode(),
            "passages": texts("passages"),
            "selected": list(features["is_selected"]),
            "answers": texts("answers") if features["labelled"] else None,
            "well_formed_answers": texts("well_formed_answers"),
        }
