"""Turns the text cells of a CSV file or a sheet into records, one for each question."""

import itertools
import logging
import re
from collections.abc import Iterable, Iterator
from typing import Any

from msmrc_jax.errors import InputError
from msmrc_jax.formats.cells import cell_value
from msmrc_jax.formats.files import FileRecord
from msmrc_jax.formats.grouping import join_rows
from msmrc_jax.formats.names import PREDICTION_NAMES, Columns, find_fields, find_key, has_field

HEADER_ROWS = 50  # How far down a header is looked for.
_MAX_NAME_CHARS = 100
_BOOLEANS = {"true": True, "false": False}
_TOTAL = re.compile(
    r"(grand |sub)?(totals?|totale|sum|summe|gesamt|count|average|итого|合计|合計)( \w+)?[\W\d]*",
    re.IGNORECASE,
)

logger = logging.getLogger(__name__)


def is_header(cells: list[str], columns: Columns) -> bool:
    """Data has questions and passages. A file of predictions or references has ids and answers."""
    if has_field(cells, "question", columns) and has_field(cells, "passages", columns):
        return True
    has_answers = has_field(cells, "answers", columns) or find_key(tuple(cells), PREDICTION_NAMES)
    return bool(has_answers) and has_field(cells, "id", columns)


def no_header(name: str, tried: list[list[str]]) -> InputError:
    """Returns the error for a file in which none of the `tried` rows is a header."""
    widest = max(([cell for cell in cells if cell] for cells in tried), key=len, default=[])
    return InputError(
        f"{name}: not JSON, and no row is a header with a question and a passage column (found "
        f"{widest!r:.200}); add one, or use --column question=NAME --column passages=NAME"
    )


class Header:
    """A table's column names, up to the last that has one, and which of them hold our fields."""

    def __init__(self, row: FileRecord, file_name: str, columns: Columns) -> None:
        self.cells = row.record
        self.names = [cell.strip().strip('\ufeff"') for cell in row.record]
        while not self.names[-1]:
            self.names.pop()
        try:
            self.fields = find_fields(self.names, columns)
        except InputError as error:
            raise InputError(f"{file_name}:{row.line}: {error}") from None
        field_of = {key: field for field, keys in self.fields.items() for key in keys}
        self.field_of_column = {i: field_of[n] for i, n in enumerate(self.names) if n in field_of}

    def record(self, row: FileRecord) -> FileRecord:
        """Turns a row of cells into a record by column name."""
        if row.record is None:
            return row
        width = len(self.names)
        cells = itertools.zip_longest(self.names, row.record[:width], fillvalue="")
        record: dict[str, Any] = {name: cell if cell.strip() else None for name, cell in cells}
        try:
            if "".join(row.record[width:]).strip():
                raise InputError(
                    f"{len(row.record)} cells under {width} column names; "
                    "put a cell that holds the delimiter in double quotes"
                )
            for column, field in self.field_of_column.items():
                record[self.names[column]] = cell_value(record[self.names[column]], field)
        except InputError as error:
            return FileRecord(row.line, record, str(error))
        return row._replace(record=record)


def read_table(rows: Iterator[FileRecord], name: str, columns: Columns) -> Iterator[FileRecord]:
    """Takes a header and then rows of cells, and yields a record for each question."""
    header = Header(next(rows), name, columns)

    def header_above(row: FileRecord) -> Header:
        """Exports that were joined together each bring a header, with its own order."""
        nonlocal header
        is_short = row.record and max(map(len, row.record)) <= _MAX_NAME_CHARS
        if is_short and row.record != header.cells and is_header(row.record, columns):
            header = Header(row, name, columns)
        return header

    for above, part in itertools.groupby(rows, header_above):
        yield from _read_part(part, above, name, columns)


def _read_part(
    rows: Iterable[FileRecord], header: Header, name: str, columns: Columns
) -> Iterator[FileRecord]:
    has_questions = {"question", "passages"} <= header.fields.keys()
    rows = (row for row in rows if row.record != header.cells)
    rows = _without_remarks(rows, name, has_questions)
    records = _with_booleans(map(header.record, rows), header)
    if not has_questions:
        yield from records
        return
    for row in join_rows(records, header.fields, columns):
        passage_keys = header.fields["passages"]
        if not row.fault and all(row.record[key] in ("", None) for key in passage_keys):
            fault = (
                f"nothing is under {passage_keys[0]!r}. Give each question its passage, or [] if "
                "it has none; delete a note; and put a cell that holds a line break in quotes"
            )
            row = row._replace(fault=fault)
        yield row


def _without_remarks(
    rows: Iterable[FileRecord], name: str, has_questions: bool
) -> Iterator[FileRecord]:
    """Leaves out blank rows, totals, and the single cells under the table's last blank row."""
    notice = "%s:%d: %.60r is taken for a total or a note, and skipped"
    notes: list[FileRecord] = []
    is_apart = False
    for row in rows:
        filled = [cell.strip() for cell in row.record or () if cell.strip()]
        if not filled and not row.fault:
            is_apart = True
        elif has_questions and filled and _is_total(filled):
            logger.warning(notice, name, row.line, filled[0])
        elif has_questions and is_apart and len(filled) == 1:
            notes.append(row)
        else:
            yield from [*notes, row]
            notes = []
            is_apart = False
    for row in notes:
        logger.warning(notice, name, row.line, "".join(row.record))


def _is_total(cells: list[str]) -> bool:
    return bool(_TOTAL.fullmatch(cells[0])) and not any(map(str.isalpha, "".join(cells[1:])))


def _with_booleans(rows: Iterator[FileRecord], header: Header) -> Iterator[FileRecord]:
    """Reads true and false as JSON's, unless they stand in their passage among other answers."""
    prediction_key = find_key(tuple(header.names), PREDICTION_NAMES)
    keys = {*header.fields.get("answers", ()), prediction_key} - {None}
    top = list(itertools.islice(rows, HEADER_ROWS))
    answers = [row.record[key] for row in top if row.record for key in keys]
    is_all_boolean = all(str(answer).lower() in _BOOLEANS for answer in answers if answer)
    for row in itertools.chain(top, rows):
        for key in keys if row.record else ():
            word = str(row.record[key]).strip()
            if word.lower() in _BOOLEANS:
                passages = str([row.record[key] for key in header.fields.get("passages", ())])
                if is_all_boolean or not re.search(rf"\b{word}\b", passages):
                    row.record[key] = _BOOLEANS[word.lower()]
        yield row
