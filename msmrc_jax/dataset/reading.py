"""The one way in for data: a file in any layout, or a named split, becomes Examples."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from msmrc_jax.answer import Answer
from msmrc_jax.dataset.named_splits import VERSION, parse_split
from msmrc_jax.errors import InputError
from msmrc_jax.example import Example
from msmrc_jax.formats import layouts
from msmrc_jax.formats.files import DataFile, FileRecord, Source
from msmrc_jax.formats.names import Columns, absent_columns, check_columns
from msmrc_jax.formats.records import example_fields, id_of
from msmrc_jax.formats.values import Id, id_key


@dataclasses.dataclass(frozen=True)
class Fault:
    """A record that can't be read. The message is "file:line: cause and fix"."""

    id: Id
    message: str

    def to_dict(self) -> dict[str, Any]:
        """Returns the record that stands in the place of its answer."""
        return Answer(None, id=self.id).to_dict() | {"error": self.message}


class OpenSource(NamedTuple):
    """A file's or a named split's records, as it holds them."""

    name: str
    rows: Iterator[FileRecord]
    is_document: bool = False  # Whether many records may share a line.

    def describe(self, cause: object, row: FileRecord, number: int) -> str:
        """Returns the message for a fault in the record with this number, counted from 1."""
        place = f" (record {number})" if self.is_document else ""
        return f"{self.name}:{row.line}: {cause}{place}"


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
    items = read_records(source, format=format, columns=columns, encoding=encoding, unique_ids=True)
    for item in items:
        if isinstance(item, Fault):
            raise InputError(item.message)
        yield item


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
    return (record for record, _ in read_placed(source, format, columns, encoding, unique_ids))


def read_placed(
    source: Source,
    format: str | None,
    columns: Columns | None,
    encoding: str | None,
    unique_ids: bool,
) -> Iterator[tuple[Example | Fault, Callable[[object], str]]]:
    """As `read_records`, each with a function that puts its "file:line:" before a cause."""
    columns = check_columns(columns)
    opened = open_source(source, format, columns, encoding)
    line_of_id: dict[str, int] = {}
    for number, row in enumerate(opened.rows, 1):
        describe = functools.partial(opened.describe, row=row, number=number)
        try:
            if row.fault:
                raise InputError(row.fault)
            fields = example_fields(row.record, columns, default_id=number, format=format)
            example = Example(**fields)
            if unique_ids:
                _claim_id(example, row.line, line_of_id)
        except InputError as error:
            record_id = id_of(row.record, columns)
            yield Fault(number if record_id is None else record_id, describe(error)), describe
        else:
            yield example, describe


def open_source(
    source: Source, format: str | None, columns: Columns, encoding: str | None
) -> OpenSource:
    """Opens a file or a named split, for a caller that converts the records itself."""
    if split := parse_split(source):
        from msmrc_jax.dataset.split_builder import split_rows  # TFDS is slow to import.

        return OpenSource(split.name, split_rows(split))
    file = DataFile(source, encoding)
    format = format or layouts.detect(file, columns)
    rows = _checked(layouts.read_rows(file, format, columns), file.name, columns)
    return OpenSource(file.name, rows, format in layouts.DOCUMENTS)


def detect_format(
    source: Source, *, columns: Columns | None = None, encoding: str | None = None
) -> str:
    """Returns the name of the layout that the readers would use, or of a named split's data set."""
    if split := parse_split(source):
        return split.data_set_name
    return layouts.detect(DataFile(source, encoding, quiet=True), check_columns(columns))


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
