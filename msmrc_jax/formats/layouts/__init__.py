"""The table of file layouts. To add one, write its module in this folder and list it below."""

import functools
from collections.abc import Callable, Iterator

from msmrc_jax.errors import InputError
from msmrc_jax.formats import nesting
from msmrc_jax.formats.files import DataFile, FileRecord
from msmrc_jax.formats.layouts import delimited, json_files, parquet, workbook
from msmrc_jax.formats.names import Columns

# Each takes a file and the user's column names, and yields the file's records.
LAYOUTS: dict[str, Callable[[DataFile, Columns], Iterator[FileRecord]]] = {
    "parquet": parquet.read,
    "xlsx": workbook.read,
    "jsonl": json_files.read_lines,
    "columns": json_files.read_columns,
    "quoref": json_files.read_squad,
    "squad": json_files.read_squad,
    "multispanqa": json_files.read_document,
    "json": json_files.read_document,
    "tsv": functools.partial(delimited.read, quoting="either"),
    "csv": delimited.read,
    "plain_tsv": functools.partial(delimited.read, quoting="never"),
}
# How a binary file starts. Text is JSON if it looks like it, and is otherwise tried as a table.
_SIGNATURES = {b"PAR1": "parquet", b"PK\x03\x04": "xlsx"}
_DATA_SETS = ("quoref", "squad", "multispanqa")  # These are also exported in other layouts.
# Such a file is often one line, so a fault needs its record's number too.
DOCUMENTS = ("json", "columns", *_DATA_SETS)


def detect(file: DataFile, columns: Columns) -> str:
    """Returns the name of the file's layout. A pipe can't be looked into, and is JSON Lines."""
    if file.is_pipe:
        return "jsonl"
    if file.start.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{file.name}: an old or encrypted Office file; save it as xlsx or CSV")
    binary = _SIGNATURES.get(file.start[:4])
    return binary or json_files.recognise(file) or delimited.recognise(file, columns)


def read_rows(file: DataFile, format: str, columns: Columns) -> Iterator[FileRecord]:
    """Returns one row for each question of a file in the named layout."""
    if format not in LAYOUTS:
        raise InputError(f"no format called {format!r}; choose from {', '.join(LAYOUTS)}")
    if format in _DATA_SETS and not file.is_pipe:
        format = detect(file, columns)
    return nesting.split_questions(LAYOUTS[format](file, columns), columns)
