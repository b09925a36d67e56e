"""A task's first part: from an `Example` to rows of tokens, and their training labels."""

import abc
import collections
import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from ml_collections import ConfigDict

from msmrc_jax.dataset.packing import Row
from msmrc_jax.dataset.supervision import Sampling
from msmrc_jax.example import Example
from msmrc_jax.models.architecture import Architecture
from msmrc_jax.text.tokenizer import Frame, Tokenizer
from msmrc_jax.text.windows import Passage, Window, window_ranges

# What happened to the examples while they were labelled, by a description for the user.
Counts = collections.Counter[str]


@dataclasses.dataclass
class Features:
    """One question's rows, and where each passage, by the caller's index, lies in them."""

    example: Example
    rows: list[Row] = dataclasses.field(default_factory=list)
    passages: dict[int, Passage] = dataclasses.field(default_factory=dict)
    windows: dict[int, list[Window]] = dataclasses.field(default_factory=dict)
    warnings: list[str] = dataclasses.field(default_factory=list)


class Featurizer(abc.ABC):
    """Turns examples into rows. It imports no JAX and can be pickled, so workers start quickly.

    `prompt` is the words that the backbone expects before the question and before the passage.
    """

    # Whether texts are tokenised as they would be in the middle of a sentence.
    mid_text: ClassVar[bool] = False

    def __init__(
        self,
        config: ConfigDict,
        architecture: Architecture,
        tokenizer: Tokenizer,
        prompt: tuple[str, str] | None = None,
    ) -> None:
        self.config = config
        self.architecture = architecture
        self.tokenizer = tokenizer
        self.frame = tokenizer.pair_frame()
        if prompt:
            before, between = (tokenizer.encode(words).ids.tolist() for words in prompt)
            self.frame = Frame(before, between, self.frame.after, passage_type=0)

    @abc.abstractmethod
    def features(self, example: Example, order: Sequence[int]) -> Features:
        """Token rows for the passages whose indices are in `order`."""

    @abc.abstractmethod
    def label(self, features: Features, counts: Counts) -> list[Row]:
        """The rows with their training labels, or no rows if the example is of no use."""

    def sampling(self) -> Sampling | None:
        """Which passages to train on. None means all of them, in the given order."""
        return None

    def tokenize(self, example: Example, order: Sequence[int]) -> tuple[Features, list[int]]:
        """Features with tokenised passages and no rows yet, and the ids that start every row."""
        features = Features(example)
        limit = self.config.model.max_question_length
        question = self.tokenizer.encode(example.question.strip(), mid_text=self.mid_text).ids
        if len(question) > limit:
            features.warnings.append(f"the question was cut from {len(question)} tokens to {limit}")
        for index in order:
            passage = Passage.read(example.passages[index], self.tokenizer, mid_text=self.mid_text)
            if not passage.is_blank:
                features.passages[index] = passage
        return features, self.frame.before + question[:limit].tolist() + self.frame.between

    def add_window_rows(self, features: Features, prefix: list[int]) -> None:
        """Adds rows that hold every passage whole, in as many overlapping windows as it needs."""
        room = self.config.model.max_length - len(prefix) - len(self.frame.after)
        overlap = min(self.config.model.window_overlap, room - 1)
        for index, passage in features.passages.items():
            features.windows[index] = []
            for start, stop in window_ranges(len(passage.pieces.ids), room, overlap):
                features.windows[index].append(Window(start, stop, len(features.rows), len(prefix)))
                body = passage.pieces.ids[start:stop].tolist()
                features.rows.append(token_row(prefix, body, self.frame))


def token_row(prefix: list[int], body: Sequence[int], frame: Frame) -> Row:
    """A row of `prefix`, the passage's tokens `body`, and the frame's closing tokens."""
    tokens = np.array([*prefix, *body, *frame.after], np.int32)
    types = np.zeros(len(tokens), np.int8)
    types[len(prefix) :] = frame.passage_type
    in_passage = np.zeros(len(tokens), bool)
    in_passage[len(prefix) : len(prefix) + len(body)] = True
    return {"tokens": tokens, "types": types, "in_passage": in_passage}
