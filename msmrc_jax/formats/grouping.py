"""Joins the rows of a table that belong to one question."""

import contextlib
import itertools
import json
import sqlite3
from collections.abc import Iterable, Iterator

from msmrc_jax.formats.files import FileRecord
from msmrc_jax.formats.names import START_NAMES, Columns, FieldKeys, normalised_name
from msmrc_jax.formats.records import fields_of
from msmrc_jax.formats.values import as_list, is_no_answer


def join_rows(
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
    record = {
        key: cell for key, cell in first.record.items() if normalised_name(key) not in START_NAMES
    }
    for field, (first_key, *other_keys) in fields.items():
        record[first_key] = joined[field]
        record.update(dict.fromkeys(other_keys))
    return FileRecord(first.line, record)
