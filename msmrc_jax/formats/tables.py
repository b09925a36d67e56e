"""Turns the text cells of a CSV file or a sheet into records, one for each question."""

import contextlib
import itertools
import json
import logging
import re
import sqlite3
from collections.abc import Iterable, Iterator
from typing import Any

from msmrc_jax.errors import InputError
from msmrc_jax.formats import names
from msmrc_jax.formats.cells import cell_value
from msmrc_jax.formats.files import FileRecord
from msmrc_jax.formats.names import Columns, FieldKeys, find_fields, find_key, has_field
from msmrc_jax.formats.records import fields_of
from msmrc_jax.formats.values import as_list, is_no_answer

HEADER_ROWS = 50  # How far down a header is looked for.
WANTED_HEADER = (
    "a question and a passage column; add one, or use --column question=NAME --column passages=NAME"
)
WANTED_QUESTIONS = "a question column; add one, or use --column question=NAME"
_MAX_NAME_CHARS = 100
_BOOLEANS = {"true": True, "false": False}
_TOTAL = re.compile(
    r"(grand |sub)?(totals?|totale|sum|summe|gesamt|count|average|итого|合计|合計)( \w+)?[\W\d]*",
    re.IGNORECASE,
)

logger = logging.getLogger(__name__)


def is_header(cells: list[str], columns: Columns, needs_passages: bool = True) -> bool:
    """Data has questions and passages. A file of predictions or references has ids and answers."""
    if not needs_passages:
        return has_field(cells, "question", columns)
    if has_field(cells, "question", columns) and has_field(cells, "passages", columns):
        return True
    has_predictions = find_key(tuple(cells), names.PREDICTION_NAMES) is not None
    has_answers = has_predictions or has_field(cells, "answers", columns)
    return has_answers and has_field(cells, "id", columns)


def no_header(name: str, tried: list[list[str]], wanted: str = WANTED_HEADER) -> InputError:
    """Returns the error for a file in which none of the `tried` rows is a header."""
    widest = max(([cell for cell in cells if cell.strip()] for cells in tried), key=len, default=[])
    if not widest:
        return InputError(f"{name}: the file holds no records")
    return InputError(f"{name}: found {widest!r:.200}, but no row is a header with {wanted}")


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
        self.has_questions = {"question", "passages"} <= self.fields.keys()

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
        data = (row for row in part if row.record != above.cells)
        data_rows = _without_remarks(data, name, above.has_questions)
        records = _with_booleans(map(above.record, data_rows), above)
        yield from _join_rows(records, above.fields, columns) if above.has_questions else records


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
    prediction_key = find_key(tuple(header.names), names.PREDICTION_NAMES)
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


def _join_rows(
    rows: Iterable[FileRecord], fields: FieldKeys, columns: Columns
) -> Iterator[FileRecord]:
    """Yields one row for each question, in the order in which the questions first appear.

    Rows are joined if they share an id, wherever they lie. Rows with no id are joined if they
    start on the same line, as those beside one merged question cell do.
    """
    id_key = fields["id"][0] if "id" in fields else None

    def group_key(row: FileRecord) -> str:
        if row.fault:
            return f"fault {row.line}"
        record_id = row.record[id_key] if id_key else None
        return f"id {record_id!a}" if record_id else f"line {row.line}"

    keyed_rows: Iterator[tuple[str, FileRecord]] = ((group_key(row), row) for row in rows)
    if id_key:
        keyed_rows = _gathered(keyed_rows)
    for _, same_key in itertools.groupby(keyed_rows, key=lambda pair: pair[0]):
        for group in _by_question((row for _, row in same_key), fields["question"][0]):
            yield group[0] if len(group) == 1 or group[0].fault else _joined(group, fields, columns)


def _gathered(keyed_rows: Iterable[tuple[str, FileRecord]]) -> Iterator[tuple[str, FileRecord]]:
    """Moves each row up to the first with its key. This is done on disk, to keep memory flat."""
    with contextlib.closing(sqlite3.connect("", check_same_thread=False)) as database:
        database.execute("CREATE TABLE rows (key, row)")
        database.executemany(
            "INSERT INTO rows VALUES (?, ?)", ((key, json.dumps(row)) for key, row in keyed_rows)
        )
        query = "SELECT key, row FROM rows ORDER BY min(rowid) OVER (PARTITION BY key), rowid"
        for key, row in database.execute(query):
            yield key, FileRecord(*json.loads(row))


def _by_question(rows: Iterable[FileRecord], question_key: str) -> Iterable[list[FileRecord]]:
    """Keeps different questions under one id apart, to be reported as a repeated id."""
    groups: dict[str, list[FileRecord]] = {}
    question = ""
    for row in rows:
        if not row.fault and row.record[question_key]:  # A blank continues the question above.
            question = row.record[question_key]
        groups.setdefault(question, []).append(row)
    return groups.values()


def _joined(group: list[FileRecord], fields: FieldKeys, columns: Columns) -> FileRecord:
    """Makes one record from several rows, each adding passages, alternative answers or both."""
    first = group[0]
    rows = [fields_of(row.record, columns) for row in group]
    joined = dict(rows[0])

    passage_rows = [row for row in rows if row["passages"]]
    if all(row["passages"] == passage_rows[0]["passages"] for row in passage_rows):
        passage_rows = passage_rows[:1]
    if passage_rows:
        for field in fields.keys() & {"passages", "passage_ids", "selected"}:
            joined[field] = [item for row in passage_rows for item in as_list(row[field]) or [None]]

    for field in fields.keys() & {"answers", "well_formed_answers"}:
        given = [row[field] for row in rows if row[field] is not None]
        answers = list({repr(item): item for cell in given for item in as_list(cell)}.values())
        if len({is_no_answer(str(answer)) for answer in answers if answer}) > 1:
            return first._replace(fault="rows with this id give an answer and no answer; keep one")
        joined[field] = answers if given else None
    # One row's offsets say nothing about the joined passages and answers.
    joined["gold_spans"] = None
    record = dict(first.record)
    record.pop(find_key(tuple(record), names.START_NAMES), None)
    for field, (first_key, *other_keys) in fields.items():
        record[first_key] = joined[field]
        record.update(dict.fromkeys(other_keys))
    return FileRecord(first.line, record)
