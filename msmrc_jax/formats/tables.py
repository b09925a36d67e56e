"""Turns a table's text cells into records, joining the rows that share an id."""

import ast
import contextlib
import itertools
import json
import re
import sqlite3
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from msmrc_jax.errors import InputError
from msmrc_jax.example import as_list, is_no_answer
from msmrc_jax.formats.files import Row
from msmrc_jax.formats.names import Columns, find_fields, has_field
from msmrc_jax.formats.records import fields_of

HEADER_ROWS = 50  # how far down a header is looked for

Fields = Mapping[str, tuple[str, ...]]

_QUOTED = re.compile(r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\"""")
_SPREADSHEET_ERRORS = {"#NAME?", "#REF!", "#VALUE!", "#DIV/0!", "#NUM!", "#N/A"}


def is_header(cells: list[str], columns: Columns) -> bool:
    """Data has questions and passages; a file of predictions or references has ids and answers."""
    pairs = [("question", "passages"), ("id", "answers")]
    return any(all(has_field(cells, field, columns) for field in pair) for pair in pairs)


def no_header(name: str, seen: list[list[str]]) -> InputError:
    widest = [cell for cell in max(seen, key=len, default=[]) if cell]
    return InputError(
        f"{name}: not JSON, and no row is a header with a question and a passage column (found "
        f"{widest!r:.200}); add one, or use --column question=NAME --column passages=NAME"
    )


def records(header: Row, body: Iterable[Row], name: str, columns: Columns) -> Iterator[Row]:
    names = [cell.strip().strip('"') for cell in header.record]
    while not names[-1]:
        names.pop()
    try:
        fields = find_fields(names, columns)
    except InputError as error:
        raise InputError(f"{name}:{header.line}: {error}") from None
    rows = (
        row if row.fault else _record(row, names, fields)
        for row in body
        # Exports that were joined together repeat their header.
        if row.fault or ("".join(row.record).strip() and row.record != header.record)
    )
    if not {"id", "question", "passages"} <= fields.keys():
        yield from rows
        return
    for group in _groups(rows, fields["id"][0], fields["question"][0]):
        yield group[0] if len(group) == 1 else _joined(group, fields, columns)


def _record(row: Row, names: list[str], fields: Fields) -> Row:
    cells = row.record
    record: dict[str, Any] = {
        name: cell if cell.strip() else None
        for name, cell in itertools.zip_longest(names, cells[: len(names)], fillvalue="")
    }
    try:
        if "".join(cells[len(names) :]).strip():
            raise InputError(
                f"{len(cells)} cells under {len(names)} column names; "
                "put a cell that holds the delimiter in double quotes"
            )
        for field, keys in fields.items():
            for key in keys:
                record[key] = _value(record[key], field)
    except InputError as error:
        return Row(row.line, record, str(error))
    return Row(row.line, record)


def _value(cell: str | None, field: str) -> Any:
    if cell is None:
        return "" if field in ("question", "passages") else None
    if cell in _SPREADSHEET_ERRORS:
        raise InputError(f"the spreadsheet error {cell} stands in for the {field}; retype the cell")
    if field in ("id", "question"):
        return cell.strip()
    value = _structure(cell.strip(), numbers=field not in ("passages", "answers"))
    if value is None:
        return cell if field == "passages" else cell.strip()
    return value


def _structure(text: str, numbers: bool) -> Any:
    """The list or object that a cell spells in JSON, Python or NumPy, or None for plain text."""
    if text[0] + text[-1] not in ("[]", "{}"):
        return None
    with contextlib.suppress(ValueError, RecursionError):
        value = json.loads(text)
        if isinstance(value, dict):
            return value if {"text", "passage_text"} & value.keys() else None
        # "[1]" is more likely a citation or an interval than a list of answers.
        return value if numbers or all(isinstance(item, str | dict) for item in value) else None
    try:
        with warnings.catch_warnings(action="ignore"):  # about unknown escapes
            # NumPy prints no commas, and Python would read its items as one string.
            if text[0] == "[" and re.fullmatch(r"[\s,]*", _QUOTED.sub("", text[1:-1])):
                return [ast.literal_eval(item) for item in _QUOTED.findall(text)]
            if re.match(r"\[?\{'\w+':", text):
                return json.loads(json.dumps(ast.literal_eval(text)))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise InputError(
            f"the cell {text!r:.60} can't be read as a list; write it as JSON"
        ) from None
    return None


def _groups(rows: Iterable[Row], id_key: str, question_key: str) -> Iterator[list[Row]]:
    """Rows that share an id, wherever they lie. They are sorted on disk to keep memory flat."""

    def shared_id(row: Row) -> str:
        # A row with a fault or with no id stands alone, under its line.
        return json.dumps(row.line if row.fault else row.record[id_key] or row.line)

    with contextlib.closing(sqlite3.connect("", check_same_thread=False)) as database:
        database.execute("CREATE TABLE rows (id, line, row)")
        database.executemany(
            "INSERT INTO rows VALUES (?, ?, ?)",
            ((shared_id(row), row.line, json.dumps(row)) for row in rows),
        )
        ordered = database.execute(
            "SELECT row FROM rows ORDER BY min(line) OVER (PARTITION BY id), line"
        )
        for _, same_id in itertools.groupby((Row(*json.loads(r)) for (r,) in ordered), shared_id):
            # Different questions under one id stay apart, to be reported as a repeated id.
            by_question: dict[str, list[Row]] = {}
            question = ""
            for row in same_id:
                question = (not row.fault and row.record[question_key]) or question
                by_question.setdefault(question, []).append(row)
            yield from by_question.values()


def _joined(group: list[Row], fields: Fields, columns: Columns) -> Row:
    """One record from several rows, each adding passages, alternative answers or both."""
    line, first, _ = group[0]
    rows = [fields_of(row.record, columns) for row in group]
    record = {fields[field][0]: rows[0][field] for field in ("id", "question")}
    with_passages = [row for row in rows if row["passages"]] or rows[:1]
    if all(row["passages"] == with_passages[0]["passages"] for row in with_passages):
        with_passages = with_passages[:1]
    for field in fields.keys() & {"passages", "passage_ids", "selected"}:
        record[fields[field][0]] = [
            item for row in with_passages for item in as_list(row[field]) or [None]
        ]
    if not with_passages[0]["passages"]:
        record[fields["passages"][0]] = ""
    for field in fields.keys() & {"answers", "well_formed_answers"}:
        given = [row[field] for row in rows if row[field] is not None]
        answers = list({repr(item): item for cell in given for item in as_list(cell)}.values())
        if len({is_no_answer(str(answer)) for answer in answers if answer}) > 1:
            return Row(line, first, "rows with this id give an answer and no answer; keep one")
        record[fields[field][0]] = answers if given else None
    return Row(line, record)
