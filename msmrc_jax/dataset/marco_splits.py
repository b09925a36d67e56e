"""Which rows of MS MARCO's official files each of its named splits holds."""

import hashlib
from typing import NamedTuple

from msmrc_jax.example import Example


class MarcoSplit(NamedTuple):
    """The three parts of a name such as `msmarco/v2.1/answerable:test`."""

    version: str
    subset: str
    part: str

    @property
    def official_part(self) -> str:
        """The official test answers are withheld, so `answerable` tests on half of dev."""
        return "dev" if (self.subset, self.part) == ("answerable", "test") else self.part

    def select(self, example: Example) -> Example | None:
        """Returns an official file's row as this split holds it, or None if it is not in it."""
        if self.subset == "well_formed":
            return example if self.part == "test" or example.well_formed_answers else None
        if self.subset == "all":
            return example
        if not example.answers or not example.selected or not any(example.selected):
            return None
        if self.part != "train" and self.part != _half(example):
            return None
        passage = example.passages[example.selected.index(True)]
        return Example(
            example.question,
            [{"text": passage, "selected": True}],
            example.answers,
            example.id,
            well_formed_answers=example.well_formed_answers,
        )


def _half(example: Example) -> str:
    """Assigns a row of the official dev set to "dev" or "test", by a hash of its id."""
    return "test" if hashlib.sha256(str(example.id).encode()).digest()[0] % 2 else "dev"
