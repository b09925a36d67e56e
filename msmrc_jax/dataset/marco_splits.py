"""Named splits of MS MARCO, such as `msmarco/v2.1/answerable:test`, and the rows in each."""

import hashlib
import os
import re
from typing import NamedTuple

from msmrc_jax.errors import InputError
from msmrc_jax.example import Example
from msmrc_jax.formats.files import Source

# Raise this whenever a split's rows change: built and prepared data are keyed by it.
BUILDER_VERSION = "1.0.0"
TERMS = (
    "MS MARCO (Nguyen et al., Microsoft) is for non-commercial research only; "
    "its terms are at https://microsoft.github.io/msmarco/"
)
SUBSETS = {
    "v1.1/all": "Every question, with all its passages.",
    "v1.1/answerable": "Answerable questions, each with its first selected passage.",
    "v2.1/all": "Every question, with all its passages.",
    "v2.1/answerable": "Answerable questions, each with its first selected passage.",
    "v2.1/well_formed": "Questions that have a well-formed answer, with all their passages.",
}
PARTS = ("train", "dev", "test")


class NamedSplit(NamedTuple):
    """The three parts of a name such as `msmarco/v2.1/answerable:test`."""

    version: str
    subset: str
    part: str

    def __str__(self) -> str:
        return f"msmarco/{self.version}/{self.subset}:{self.part}"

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


def parse_split(source: Source) -> NamedSplit | None:
    """Returns the split that `source` names, or None if it is a path."""
    name = os.fspath(source)
    match = re.fullmatch(r"msmarco/(v[\d.]+)(?:/(\w+))?(?::(\w*))?|msmarco/.*:\w+", name)
    if not match or os.path.isfile(name):
        return None
    version, subset, part = match.groups()
    if f"{version}/{subset}" not in SUBSETS or part not in PARTS:
        raise InputError(
            f"{name}: no such split; write msmarco/SUBSET:PART, where SUBSET is one of "
            f"{', '.join(SUBSETS)} and PART is one of {', '.join(PARTS)}"
        )
    return NamedSplit(version, subset, part)
