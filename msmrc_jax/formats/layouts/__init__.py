"""The table of file layouts. To add one, write its module in this folder and list it below."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from msmrc_jax.errors import InputError
from msmrc_jax.formats import nesting
from msmrc_jax.formats.files import DataFile, FileRecord
from msmrc_jax.formats.layouts import delimited, json_files, parquet, workbook
from msmrc_jax.formats.names import Columns


class Layout(NamedTuple):
    """How to read one kind of file. Both functions also take the user's column names.

    Attributes:
        recognise: Returns the name of a file's layout, or None if it is not one of its module's.
        read: Yields the file's records.
        is_document: Whether the file is often one line, so that faults need a record's number too.
    """

    recognise: Callable[[DataFile, Columns], str | None]
    read: Callable[[DataFile, Columns], Iterator[FileRecord]]
    is_document: bool = False


# Files are recognised in this order.
LAYOUTS = {
    "parquet": Layout(parquet.recognise, parquet.read),
    "xlsx": Layout(workbook.recognise, workbook.read),
    "jsonl": Layout(json_files.recognise, json_files.read_lines),
    "columns": Layout(json_files.recognise, json_files.read_columns, is_document=True),
    "quoref": Layout(json_files.recognise, json_files.read_squad, is_document=True),
    "squad": Layout(json_files.recognise, json_files.read_squad, is_document=True),
    "multispanqa": Layout(json_files.recognise, json_files.read_document, is_document=True),
    "json": Layout(json_files.recognise, json_files.read_document, is_document=True),
    "tsv": Layout(delimited.recognise, delimited.read_tsv),
    "csv": Layout(delimited.recognise, delimited.read_csv),
    "plain_tsv": Layout(delimited.recognise, delimited.read_plain_tsv),
}
_DATA_SETS = ("quoref", "squad", "multispanqa")  # These are also exported in other layouts.


def layout_named(format: str) -> Layout:
    if format not in LAYOUTS:
        raise InputError(f"no format called {format!r}; choose from {', '.join(LAYOUTS)}")
    return LAYOUTS[format]


def detect(file: DataFile, columns: Columns) -> str:
    """Returns the name of the file's layout. A pipe can't be looked into, and is JSON Lines."""
    if file.is_pipe:
        return "jsonl"
    recognisers = dict.fromkeys(layout.recognise for layout in LAYOUTS.values())
    return next(name for recognise in recognisers if (name := recognise(file, columns)))


def read_rows(file: DataFile, format: str, columns: Columns) -> Iterator[FileRecord]:
    """Yields one row for each question of a file in the named layout."""
    if format in _DATA_SETS and not file.is_pipe:
        format = detect(file, columns)
    for row in layout_named(format).read(file, columns):
        yield from nesting.split_questions(row, columns)
