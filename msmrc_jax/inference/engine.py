"""An engine runs a network on sequences of tokens. This part of it imports no JAX."""

import collections
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from msmrc_jax.dataset import packing
from msmrc_jax.dataset.packing import Batch, Place, Row, Shape, Unit


@dataclasses.dataclass(frozen=True)
class Engine:
    """`compute` holds the weights, and is the one step that stays in the main process."""

    compute: Callable[[Any], Any]

    def run(self, questions: Sequence[list[Row]]) -> list[list[Row]]:
        """For each question's each sequence, the network's outputs by name."""
        return self.compute(questions)


class Location(NamedTuple):
    """Where a sequence of `tokens` tokens lies, among the packed rows of `row_length`."""

    row_length: int
    place: Place
    tokens: int


class Packed(NamedTuple):
    """A device's input."""

    rows: dict[int, Batch]  # By their length.
    questions: list[list[Location]]  # For a search, each question's sequences. Otherwise empty.


class Predicted(NamedTuple):
    """A device's output."""

    rows: dict[int, dict[str, Batch]]  # What `Model.predict` gave for the rows of each length.
    generated: list[Row]  # The result of each question's search.


@dataclasses.dataclass(frozen=True)
class PackingEngine(Engine):
    """Packs sequences end to end into rows of a few lengths, since each shape is compiled."""

    compute: Callable[[Packed], Predicted]
    row_lengths: tuple[int, ...]
    packed_length: int  # Short sequences share rows of this length.
    searches: bool

    def run(self, questions: Sequence[list[Row]]) -> list[list[Row]]:
        rows, locations = self.pack(questions)
        predicted = self.compute(Packed(rows, locations if self.searches else []))
        outputs = [
            [packing.unpack(predicted.rows[length], place, tokens) for length, place, tokens in own]
            for own in locations
        ]
        for sequences, generated in zip(outputs, predicted.generated, strict=False):
            if sequences:
                sequences[0] |= generated
        return outputs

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
