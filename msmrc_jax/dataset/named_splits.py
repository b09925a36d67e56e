"""The public data sets of `named_splits.toml`, and their splits, such as `squad/v2.0:dev`."""

import difflib
import hashlib
import itertools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from msmrc_jax.errors import InputError
from msmrc_jax.example import Example
from msmrc_jax.formats.files import Source
from msmrc_jax.storage import default_cache_dir, shipped_table

# Raise this when a split's rows change: built splits, prepared data and runs are keyed by it.
VERSION = "1.0.0"


class DataSet(NamedTuple):
    terms: str  # The credit and the licence, which are logged when a split is built.
    base_url: str
    files: dict[str, str]  # By the split's name.
    questions: dict[str, int]  # The published size of each training split.
    # From a split's name, a record and its Example to the Example that the split holds, if any.
    convert: Callable[[str, dict[str, Any], Example], Example | None]
    original_name: str | None = None  # Where we download a copy: what its makers called the file.


def _convert_marco(split: str, record: dict[str, Any], example: Example) -> Example | None:
    subset, part = split.rpartition("/")[2].split(":")
    if subset == "all":
        return example
    if subset == "well_formed":
        return example if part == "test" or example.well_formed_answers else None
    if not example.answers or not example.selected or not any(example.selected):
        return None
    # The official test answers are withheld, so `answerable` halves dev by a hash of the id.
    half = "test" if hashlib.sha256(str(example.id).encode()).digest()[0] % 2 else "dev"
    if part not in ("train", half):
        return None
    passage = {"text": example.passages[example.selected.index(True)], "selected": True}
    return Example(
        example.question,
        [passage],
        example.answers,
        example.id,
        well_formed_answers=example.well_formed_answers,
    )


def _convert_squad(split: str, record: dict[str, Any], example: Example) -> Example:
    if "v2.0" in split and "is_impossible" not in record:
        raise InputError('the record has no "is_impossible"; use the file of SQuAD v2.0')
    return example


def _convert_boolq(split: str, record: dict[str, Any], example: Example) -> Example:
    if not isinstance(record.get("answer"), bool) or "passage" not in record:
        raise InputError('no "passage" with an "answer" of true or false; use BoolQ\'s own file')
    title = f"{record['title']} -- " if record.get("title") else ""
    answer = "Yes" if record["answer"] else "No"
    return Example(example.question, f"{title}{record['passage']}", answer, example.id)


_CONVERTERS = {"msmarco": _convert_marco, "squad": _convert_squad, "boolq": _convert_boolq}
DATA_SETS = {
    name: DataSet(**fields, convert=_CONVERTERS[name])
    for name, fields in shipped_table("dataset/named_splits.toml").items()
}

# What an attempt at a name looks like: it ends in a part, or stops after a version.
_NAME_WITH_PART = re.compile(r"([\w-]+)(?:/.*)?:\w*")
_NAME_WITHOUT_PART = re.compile(r"(\w+)/v[\d.]+(?:/\w+)?")


class NamedSplit(NamedTuple):
    name: str
    data_set_name: str

    @property
    def data_set(self) -> DataSet:
        return DATA_SETS[self.data_set_name]

    @property
    def url(self) -> str:
        return self.data_set.base_url + self.data_set.files[self.name]

    @property
    def folder(self) -> Path:
        """Where it is kept once it has been built."""
        name = self.name.replace("/", "_").replace(":", "_")
        return default_cache_dir() / self.data_set_name / name

    def local_file(self) -> Path | None:
        """The split's file in $MSMRC_DATA_DIR, gzipped or not, or None if that is not set."""
        if not os.environ.get("MSMRC_DATA_DIR"):
            return None
        folder = Path(os.environ["MSMRC_DATA_DIR"]).expanduser()
        names = [Path(self.url).name]
        if original_name := self.data_set.original_name:
            names.insert(0, original_name.format(part=self.name.partition(":")[2]))
        # The subfolder comes first, since a name such as `train.jsonl` may be any data set's.
        folders = [folder / self.data_set_name, folder]
        for searched, name, suffix in itertools.product(folders, names, (".gz", "")):
            if (path := searched / (name.removesuffix(".gz") + suffix)).is_file():
                return path
        raise InputError(
            f"{self.name}: no {' or '.join(names)} in {folders[0]} or {folder}; put it there, or"
            " unset MSMRC_DATA_DIR to download"
        )


def parse_split(source: Source) -> NamedSplit | None:
    """Returns the split that `source` names, or None for a path. A near miss is an InputError."""
    name = os.fspath(source)
    data_set_name = _intended_data_set(name)
    if data_set_name is None or os.path.isfile(name):
        return None
    names = DATA_SETS[data_set_name].files
    if name not in names:
        raise InputError(f"{name}: no such split; choose from {', '.join(names)}")
    return NamedSplit(name, data_set_name)


def is_at_hand(source: Source) -> bool:
    """Whether a source can be read with no download."""
    split = parse_split(source)
    return split is None or bool(split.local_file()) or any(split.folder.glob("downloaded/*/*"))


def local_digest(source: Source) -> str | None:
    """A hash of the local file that a named split is built from, or None for any other source.

    A split's fingerprint is only its name, so whatever caches its rows must be keyed by this too.
    """
    split = parse_split(source)
    path = split.local_file() if split else None
    if path is None:
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _intended_data_set(name: str) -> str | None:
    """Returns the data set that a name is meant for, even if misspelt, or None for a path."""
    if match := _NAME_WITH_PART.fullmatch(name):
        nearest = difflib.get_close_matches(match[1].lower(), DATA_SETS, n=1, cutoff=0.7)
        return nearest[0] if nearest else None
    if match := _NAME_WITHOUT_PART.fullmatch(name):
        return match[1] if match[1] in DATA_SETS else None
    return name if name in DATA_SETS and not os.path.exists(name) else None
