"""The table of public data sets, and the names of their splits, such as `squad/v2.0:dev`."""

import difflib
import os
import re
from typing import NamedTuple

from msmrc_jax.errors import InputError
from msmrc_jax.formats.files import Source


class DataSet(NamedTuple):
    """What is known of a data set without importing TFDS, which is slow.

    Attributes:
        subsets: What may stand between the data set's name and the part. "" if nothing does.
        parts: What may follow the colon.
        terms: The credit and the licence, which are logged when a split is built.
        builder: Its `SplitBuilder`, as "module:class".
        version: Raise this whenever a split's rows change: built and prepared data are keyed by it.
        folder_variable: A variable that names a folder of this data set's official files alone.
    """

    subsets: tuple[str, ...]
    parts: tuple[str, ...]
    terms: str
    builder: str
    version: str
    folder_variable: str | None = None


DATA_SETS = {
    "msmarco": DataSet(
        subsets=("v1.1/all", "v1.1/answerable", "v2.1/all", "v2.1/answerable", "v2.1/well_formed"),
        parts=("train", "dev", "test"),
        terms="MS MARCO (Nguyen et al., Microsoft) is for non-commercial research only; "
        "its terms are at https://microsoft.github.io/msmarco/",
        builder="msmrc_jax.dataset.marco_builder:MsMarcoQa",
        version="1.0.0",
        folder_variable="MSMRC_MARCO_DIR",
    ),
    "squad": DataSet(
        subsets=("v1.1", "v2.0"),
        parts=("train", "dev"),
        terms="SQuAD (Rajpurkar et al.) is licensed under CC BY-SA 4.0; "
        "see https://rajpurkar.github.io/SQuAD-explorer/",
        builder="msmrc_jax.dataset.squad_builder:SquadQa",
        version="1.0.0",
    ),
    "boolq": DataSet(
        subsets=("",),
        parts=("train", "dev"),
        terms="BoolQ (Clark et al.) is licensed under CC BY-SA 3.0; "
        "see https://github.com/google-research-datasets/boolean-questions",
        builder="msmrc_jax.dataset.boolq_builder:BoolqQa",
        version="1.0.0",
    ),
}

# What an attempt at a name looks like: it ends in a part, or stops after a version.
_NAME_WITH_PART = re.compile(r"([\w-]+)(?:/.*)?:\w*")
_NAME_WITHOUT_PART = re.compile(r"(\w+)/v[\d.]+(?:/\w+)?")


class NamedSplit(NamedTuple):
    """A name's pieces. `squad/v2.0:dev` has the subset "v2.0" and the part "dev"."""

    data_set_name: str
    subset: str
    part: str

    def __str__(self) -> str:
        subset = f"/{self.subset}" if self.subset else ""
        return f"{self.data_set_name}{subset}:{self.part}"

    @property
    def data_set(self) -> DataSet:
        return DATA_SETS[self.data_set_name]


def splits_of(data_set_name: str) -> list[NamedSplit]:
    """Returns every split of a data set in the table."""
    data_set = DATA_SETS[data_set_name]
    return [
        NamedSplit(data_set_name, subset, part)
        for subset in data_set.subsets
        for part in data_set.parts
    ]


def parse_split(source: Source) -> NamedSplit | None:
    """Returns the split that `source` names, or None if it is a path.

    Raises:
        InputError: If it is no file, and is nearly the name of a split.
    """
    name = os.fspath(source)
    data_set_name = _intended_data_set(name)
    if data_set_name is None or os.path.isfile(name):
        return None
    splits = {str(split): split for split in splits_of(data_set_name)}
    if name not in splits:
        raise InputError(f"{name}: no such split; choose from {', '.join(splits)}")
    return splits[name]


def _intended_data_set(name: str) -> str | None:
    """Returns the data set that a name is meant for, even if misspelt, or None for a path."""
    if match := _NAME_WITH_PART.fullmatch(name):
        nearest = difflib.get_close_matches(match[1].lower(), DATA_SETS, n=1, cutoff=0.7)
        return nearest[0] if nearest else None
    if match := _NAME_WITHOUT_PART.fullmatch(name):
        return match[1] if match[1] in DATA_SETS else None
    return name if name in DATA_SETS and not os.path.exists(name) else None
