"""The one way in for data: a file in any layout, or a named split, becomes Examples."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from msmrc_jax.answer import Answer
from msmrc_jax.dataset.named_splits import VERSION, parse_split
from msmrc_jax.errors import InputError
from msmrc_jax.example import Example
from msmrc_jax.formats import layouts
from msmrc_jax.formats.files import DataFile, FileRecord, Source
from msmrc_jax.formats.names import Columns, absent_columns, check_columns
from msmrc_jax.formats.records import example_fields, id_of
from msmrc_jax.formats.values import Id, id_key

Item = TypeVar("Item")


@dataclasses.dataclass(frozen=True)
class Fault:
    """A record that can't be read. The message is "file:line: cause and fix"."""

    id: Id
    message: str

    def to_dict(self) -> dict[str, Any]:
        """Returns the record that stands in the place of its answer."""
        return Answer(None, id=self.id).to_dict() | {"error": self.message}


class DataReader:
    """Goes once through the records of a file or a named split.

    `format` becomes the name of the file's layout, or of the split's data set.
    """

    def __init__(
        self,
        source: Source,
        format: str | None = None,
        columns: Columns | None = None,
        encoding: str | None = None,
    ) -> None:
        self._columns = check_columns(columns)
        self._given_format = format
        if split := parse_split(source):
            from msmrc_jax.dataset.split_builder import split_rows  # TFDS is slow to import.

            self.format = split.data_set_name
            self._name = split.name
            self._rows = split_rows(split)
        else:
            file = DataFile(source, encoding)
            self.format = format or layouts.detect(file, self._columns)
            self._name = file.name
            rows = layouts.read_rows(file, self.format, self._columns)
            self._rows = _checked(rows, file.name, self._columns)

    def converted(self, convert: Callable[[Any], Item]) -> Iterator[Item | Fault]:
        """Yields `convert(record)` for each record, or a Fault if that raises an InputError."""
        for number, row in enumerate(self._rows, 1):
            self._number = number
            self._line = row.line
            try:
                if row.fault:
                    raise InputError(row.fault)
                yield convert(row.record)
            except InputError as error:
                record_id = id_of(row.record, self._columns)
                yield Fault(number if record_id is None else record_id, self.describe(error))

    def examples(self, unique_ids: bool) -> Iterator[Example | Fault]:
        line_of_id: dict[str, int] = {}

        def convert(record: Any) -> Example:
            fields = example_fields(
                record, self._columns, default_id=self._number, format=self._given_format
            )
            example = Example(**fields)
            if unique_ids:
                _claim_id(example, self._line, line_of_id)
            return example

        return self.converted(convert)

    def describe(self, cause: object) -> str:
        """Returns "file:line: cause" for the record that was read last."""
        place = f" (record {self._number})" if self.format in layouts.DOCUMENTS else ""
        return f"{self._name}:{self._line}: {cause}{place}"


def read_examples(
    source: Source,
    *,
    format: str | None = None,
    columns: Columns | None = None,
    encoding: str | None = None,
) -> Iterator[Example]:
    """Streams the Examples of a file or a named split.

    Args:
        source: A path, "-" for standard input, or a name such as "msmarco/v2.1/all:dev".
        format: The layout, to overrule the one that is recognised.
        columns: The file's own names for our fields, as in `{"question": "Prompt"}`.
        encoding: The text's encoding, such as "cp1250", to overrule the guess.

    Yields:
        An Example for each question. One without an id gets its number, counted from 1.

    Raises:
        InputError: At the first record that is bad or repeats an id.
    """
    yield from until_fault(DataReader(source, format, columns, encoding).examples(unique_ids=True))


def read_records(
    source: Source,
    *,
    format: str | None = None,
    columns: Columns | None = None,
    encoding: str | None = None,
    unique_ids: bool = False,
) -> Iterator[Example | Fault]:
    """Like `read_examples`, but yields a Fault in the place of each bad record and goes on.

    Memory does not grow with the file, unless `unique_ids` asks for repeated ids to be faults.
    """
    yield from DataReader(source, format, columns, encoding).examples(unique_ids)


def until_fault(items: Iterator[Item | Fault]) -> Iterator[Item]:
    """Passes the items on, and raises the first Fault as an InputError."""
    for item in items:
        if isinstance(item, Fault):
            raise InputError(item.message)
        yield item


def fingerprint(source: Source) -> str:
    """Returns a hash of the content, or of a named split's name. Stored runs hold these."""
    if split := parse_split(source):
        return hashlib.sha256(f"{split.name} {VERSION}".encode()).hexdigest()
    file = DataFile(source)
    if file.is_pipe:
        raise InputError(f"{file.name}: a pipe can be read only once; save it to a file")
    with file.binary() as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _claim_id(example: Example, line: int, line_of_id: dict[str, int]) -> None:
    key = id_key(example.id)
    if key in line_of_id:
        raise InputError(
            f"the id {example.id!r} was already used on line {line_of_id[key]}; "
            "give each question its own"
        )
    line_of_id[key] = line


def _checked(rows: Iterator[FileRecord], name: str, columns: Columns) -> Iterator[FileRecord]:
    """Passes the rows on, and then fails if there were none, or none with a chosen column."""
    is_empty = True
    unseen = None
    for row in rows:
        is_empty = False
        if isinstance(row.record, Mapping) and (unseen is None or unseen):
            absent = absent_columns(row.record, columns)
            unseen = absent if unseen is None else unseen & absent
        yield row
    if is_empty:
        raise InputError(f"{name}: the file holds no records")
    if unseen:  # A misspelt name must not pass for a file with no labels.
        field, column = min(unseen)
        raise InputError(f"{name}: no record has {column!r}; correct --column {field}=NAME")
