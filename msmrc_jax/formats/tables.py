"""Turns the text cells of a CSV file or a sheet into records, one for each question."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from msmrc_jax.errors import InputError
from msmrc_jax.formats import grouping
from msmrc_jax.formats.cells import cell_value
from msmrc_jax.formats.files import FileRecord
from msmrc_jax.formats.names import PREDICTION_NAMES, Columns, find_fields, find_key, has_field

HEADER_ROWS = 50  # How far down a header is looked for.


def is_header(cells: list[str], columns: Columns) -> bool:
    """Data has questions and passages. A file of predictions or references has ids and answers."""
    if has_field(cells, "question", columns) and has_field(cells, "passages", columns):
        return True
    has_answers = has_field(cells, "answers", columns) or find_key(tuple(cells), PREDICTION_NAMES)
    return bool(has_answers) and has_field(cells, "id", columns)


def no_header(name: str, tried: list[list[str]]) -> InputError:
    """Returns the error for a file in which none of the `tried` rows is a header."""
    widest = [cell for cell in max(tried, key=len, default=[]) if cell]
    return InputError(
        f"{name}: not JSON, and no row is a header with a question and a passage column (found "
        f"{widest!r:.200}); add one, or use --column question=NAME --column passages=NAME"
    )


class Table:
    """A header, and the rules for reading the rows under it.

    Attributes:
        names: The columns' names, up to the last that has one.
    """

    def __init__(self, header: FileRecord, file_name: str, columns: Columns) -> None:
        self._header_cells = header.record
        self._columns = columns
        self.names = [cell.strip().strip('"') for cell in header.record]
        while not self.names[-1]:
            self.names.pop()
        try:
            self._fields = find_fields(self.names, columns)
        except InputError as error:
            raise InputError(f"{file_name}:{header.line}: {error}") from None

    def used_columns(self) -> dict[int, str]:
        """Returns the field of each column that holds one, by the column's index."""
        field_of = {key: field for field, keys in self._fields.items() for key in keys}
        return {i: field_of[name] for i, name in enumerate(self.names) if name in field_of}

    def records(self, body: Iterable[FileRecord]) -> Iterator[FileRecord]:
        """Takes rows of cells, and yields a record for each question, by column name."""
        rows = (self._record(row) for row in body if row.fault or self._holds_data(row.record))
        if {"question", "passages"} <= self._fields.keys():
            return grouping.join_rows(rows, self._fields, self._columns)
        return rows

    def _holds_data(self, cells: list[str]) -> bool:
        # Exports that were joined together repeat their header.
        return bool("".join(cells).strip()) and cells != self._header_cells

    def _record(self, row: FileRecord) -> FileRecord:
        if row.record is None:
            return row
        named_cells = itertools.zip_longest(self.names, row.record[: len(self.names)], fillvalue="")
        record: dict[str, Any] = {
            name: cell if cell.strip() else None for name, cell in named_cells
        }
        try:
            self._check_width(row.record, record)
            for field, keys in self._fields.items():
                for key in keys:
                    record[key] = cell_value(record[key], field)
        except InputError as error:
            return FileRecord(row.line, record, str(error))
        return FileRecord(row.line, record, row.fault)

    def _check_width(self, cells: list[str], record: dict[str, Any]) -> None:
        """A row may leave out trailing cells, but a question must reach a passage column."""
        if len(cells) == len(self.names):
            return
        counts = f"{len(cells)} cells under {len(self.names)} column names"
        if "".join(cells[len(self.names) :]).strip():
            raise InputError(f"{counts}; put a cell that holds the delimiter in double quotes")
        has_question = any(record[key] for key in self._fields.get("question", ()))
        passage_keys = self._fields.get("passages", ())
        if has_question and passage_keys and set(passage_keys).isdisjoint(self.names[: len(cells)]):
            raise InputError(
                f"{counts}, and none under {passage_keys[0]!r}; the row is cut off, or continues "
                "the one above. Put a cell that holds a line break in double quotes"
            )
