"""The table of file layouts. To add one, write its module in this folder and list it below."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from msmrc_jax.errors import InputError
from msmrc_jax.formats import nesting
from msmrc_jax.formats.files import DataFile, FileRecord
from msmrc_jax.formats.layouts import (
    delimited,
    json_columns,
    json_document,
    json_lines,
    parquet,
    squad,
    workbook,
)
from msmrc_jax.formats.names import Columns
from msmrc_jax.formats.preview import Preview


class Layout(NamedTuple):
    """How to read one kind of file.

    Attributes:
        recognise: Says whether a file has this layout. None if the user must ask for it.
        read: Yields the file's records, given the user's column names.
        is_data_set: Whether the name is a data set's, which is also exported in other layouts.
        is_document: Whether the file is often one line, so that faults need a record's number too.
    """

    recognise: Callable[[Preview], bool] | None
    read: Callable[[DataFile, Columns], Iterator[FileRecord]]
    is_data_set: bool = False
    is_document: bool = False


# The first layout that recognises a file reads it.
LAYOUTS = {
    "parquet": Layout(parquet.recognise, parquet.read),
    "xlsx": Layout(workbook.recognise, workbook.read),
    "jsonl": Layout(json_lines.recognise, json_lines.read),
    "columns": Layout(json_columns.recognise, json_columns.read, is_document=True),
    "quoref": Layout(squad.recognise_quoref, squad.read, is_data_set=True, is_document=True),
    "squad": Layout(squad.recognise, squad.read, is_data_set=True, is_document=True),
    "multispanqa": Layout(
        json_document.recognise_multispanqa, json_document.read, is_data_set=True, is_document=True
    ),
    "json": Layout(json_document.recognise, json_document.read, is_document=True),
    "tsv": Layout(delimited.recognise_tsv, delimited.read_tsv),
    "csv": Layout(delimited.recognise_csv, delimited.read_csv),
    "plain_tsv": Layout(None, delimited.read_plain_tsv),
}


def layout_named(format: str) -> Layout:
    if format not in LAYOUTS:
        raise InputError(f"no format called {format!r}; choose from {', '.join(LAYOUTS)}")
    return LAYOUTS[format]


def detect(file: DataFile, columns: Columns) -> str:
    """Returns the name of the file's layout. A pipe can't be looked into, and is JSON Lines."""
    if file.is_pipe:
        return "jsonl"
    preview = Preview(file, columns)
    return next(
        name for name, layout in LAYOUTS.items() if layout.recognise and layout.recognise(preview)
    )


def read_rows(file: DataFile, format: str, columns: Columns) -> Iterator[FileRecord]:
    """Yields one row for each question of a file in the named layout."""
    if layout_named(format).is_data_set and not file.is_pipe:
        format = detect(file, columns)
    for row in LAYOUTS[format].read(file, columns):
        yield from nesting.split_questions(row, columns)
