"""The work on text before and after the model. It imports no JAX, so that workers can do it.

Its unit is a slice: a few dozen questions, which are packed into rows together. The process that
drives the device handles a few large arrays for each slice, and leaves the rest sealed.
"""

import collections
import dataclasses
import pickle
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

import cloudpickle

from msmrc_jax.dataset import packing
from msmrc_jax.dataset.packing import Batch, Place, Row, Shape, Unit
from msmrc_jax.inference.questions import Question
from msmrc_jax.tasks.compose import Composer
from msmrc_jax.tasks.features import Features, Featurizer
from msmrc_jax.tasks.scores import Scores

T = TypeVar("T")

# What `Model.predict` gives: arrays for each "token", and arrays for each sequence's "slot".
Outputs = dict[str, Batch]
# Turns the scores of some questions into one result for each, such as its answer.
Finish = Callable[[Composer, list[Scores]], list[T]]


class Sealed(Generic[T]):
    """A value that passes through another process as bytes, which cost that process little."""

    def __init__(self, value: T) -> None:
        self._value = value
        self._pickled: bytes | None = None

    def open(self) -> T:
        return self._value if self._pickled is None else pickle.loads(self._pickled)

    def __getstate__(self) -> bytes:
        return self._pickled or cloudpickle.dumps(self._value)

    def __setstate__(self, pickled: bytes) -> None:
        self._pickled = pickled


class Location(NamedTuple):
    """Where a sequence of `tokens` tokens lies, among a slice's packed rows of `row_length`."""

    row_length: int
    place: Place
    tokens: int


class PackedSlice(NamedTuple):
    """The model's inputs for some questions, and what is needed to make sense of its outputs."""

    rows: dict[int, Batch]  # By their length.
    locations: Sealed[list[list[Location]]]  # Of each question's sequences.
    features: Sealed[list[Features]]


class SliceOutputs(NamedTuple):
    """What the model made of a `PackedSlice`."""

    rows: dict[int, Outputs]  # By their length.
    generated: list[Row]  # The result of each question's search. Empty for a span reader.


@dataclasses.dataclass(frozen=True, eq=False)
class TextWork:
    """One task's text work, and the row lengths that its device takes."""

    featurizer: Featurizer
    composer: Composer
    row_lengths: tuple[int, ...]
    packed_length: int  # Short sequences share rows of this length.
    max_passages: int | None  # How many of a question's passages are read. None: all.

    def tokenize(self, questions: Sequence[Question]) -> PackedSlice:
        """The step before the model."""
        features = []
        for question in questions:
            order = question.passages_to_read(self.max_passages, self.featurizer.tokenizer)
            features.append(self.featurizer.features(question.example, order))
        rows, locations = self.pack([question.rows for question in features])
        return PackedSlice(rows, Sealed(locations), Sealed(features))

    def compose(
        self,
        packed: PackedSlice,
        outputs: SliceOutputs,
        relevance: Sequence[dict[int, float] | None],
        finish: Finish[T],
    ) -> list[T]:
        """The step after the model. `relevance` is that of each `Question`."""
        locations = packed.locations.open()
        batch = []
        for number, features in enumerate(packed.features.open()):
            sequences = [
                packing.unpack(outputs.rows[location.row_length], location.place, location.tokens)
                for location in locations[number]
            ]
            if sequences:
                if outputs.generated:
                    sequences[0] |= outputs.generated[number]
                scores = self.composer.scores(features, sequences)
            else:
                scores = Scores(features.example, warnings=features.warnings)
            if (logits := relevance[number]) is not None:
                scores.relevance = logits
            batch.append(scores)
        return finish(self.composer, batch)

    def pack(self, questions: Sequence[list[Row]]) -> tuple[dict[int, Batch], list[list[Location]]]:
        """Packs each question's sequences into shared rows, and says where each went."""
        sequences = [sequence for question in questions for sequence in question]
        lengths = [len(sequence["tokens"]) for sequence in sequences]
        rows = {}
        locations = {}
        for row_length, members in self._by_row_length(lengths).items():
            places = packing.pack([Unit((lengths[index],)) for index in members], row_length, 0)
            places = [place._replace(unit=members[place.unit]) for place in places]
            row_count, _ = packing.extent(places)
            shape = Shape(row_count, 1, row_length, 0)
            rows[row_length] = packing.collate(
                places, lambda place: sequences[place.unit], shape, sequences[0]
            )
            for place in places:
                locations[place.unit] = Location(row_length, place, lengths[place.unit])
        in_order = (locations[index] for index in range(len(sequences)))
        return rows, [[next(in_order) for _ in question] for question in questions]

    def _by_row_length(self, lengths: list[int]) -> dict[int, list[int]]:
        """The sequences that go into rows of each length.

        Attention is quadratic, so a row is no longer than it must be to pack well.
        """
        shortest_row = min(sum(lengths), self.packed_length)
        members = collections.defaultdict(list)
        for index, length in enumerate(lengths):
            needed = max(length, shortest_row)
            members[next(option for option in self.row_lengths if option >= needed)].append(index)
        return members


def whole_scores(composer: Composer, batch: list[Scores]) -> list[Scores]:
    """A `Finish` that composes nothing."""
    return batch


def only_relevance(composer: Composer, batch: list[Scores]) -> list[dict[int, float]]:
    """A `Finish` for a ranker: the logit of each passage that has text."""
    return [scores.relevance for scores in batch]
