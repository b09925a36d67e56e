"""The layouts of JSON: a record on each line, one document, columns, and SQuAD's articles."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

from msmrc_jax.errors import InputError
from msmrc_jax.formats.answers import is_quoref_id
from msmrc_jax.formats.files import MAX_RECORD_CHARS, TOO_LARGE, DataFile, FileRecord
from msmrc_jax.formats.json_text import JsonCursor, parse_line
from msmrc_jax.formats.names import Columns

MAX_COLUMNS = 64  # Each is read through a file handle of its own.
_WRAPPER_KEYS = ("data", "rows", "records", "examples", "items", "questions", "predictions")
_SAMPLE_CHARS = 1 << 20
_SAMPLE_LINES = 20


def recognise(file: DataFile) -> str | None:
    with file.text() as stream:
        sample = stream.read(_SAMPLE_CHARS).lstrip()
    lines = [line for line in sample.split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES] if line.strip()]
    is_object = [line.startswith("{") and not parse_line(0, line).fault for line in lines]
    if len(lines) > 1 and is_object[0]:
        return "jsonl"
    if sample.startswith("[") and sample[1:].lstrip()[:1] in '{[]"':
        return "json"
    if sample.startswith("{"):
        try:
            with file.text() as stream:
                return _layout_of_object(JsonCursor(stream, file.name))
        except InputError:
            if len(lines) > 1 and not any(is_object):
                raise
            return "jsonl"  # Whose first line is the broken one.
    is_named_so = file.name.lower().endswith((".jsonl", ".ndjson", ".jsonl.gz"))
    return "jsonl" if is_named_so or any(is_object) else None


def _layout_of_object(cursor: JsonCursor) -> str:
    """Reads into the first object, which may be as long as the file, until its layout is clear."""
    cursor.peek()
    first_line = cursor.line
    for index, key in enumerate(cursor.members()):
        if _is_wrapper(key, cursor):
            return _layout_of_wrapped(cursor)
        if index == 0 and cursor.peek() == "{":
            for row_key in cursor.members():
                if row_key.isdigit():
                    return "columns"
                cursor.value()
        else:
            cursor.value()
    return "jsonl" if cursor.line == first_line else "json"


def _layout_of_wrapped(cursor: JsonCursor) -> str:
    """Tells the data sets apart by the first item of the array that comes next."""
    next(cursor.items(), None)
    for key in cursor.members() if cursor.peek() == "{" else ():
        if key == "question" and cursor.peek() == "[":
            return "multispanqa"
        if key == "paragraphs" and cursor.peek() == "[":  # One article may hold the whole file.
            paragraph: Any = next((row.record for row in cursor.rows()), {"qas": []})
            if not (isinstance(paragraph, dict) and "qas" in paragraph):
                break
            return "quoref" if is_quoref_id(paragraph.get("context_id")) else "squad"
        cursor.value()
    return "json"


def _is_wrapper(key: str, cursor: JsonCursor) -> bool:
    """Whether the value after this key is the array of records, as in `{"data": [...]}`."""
    return key.lower() in _WRAPPER_KEYS and cursor.peek() == "["


def read_lines(file: DataFile, columns: Columns) -> Iterator[FileRecord]:
    """Yields one row for each line that is not blank. A bad line does not stop the rest."""
    with file.text() as stream:
        lines = iter(lambda: stream.readline(MAX_RECORD_CHARS + 1), "")
        for number, line in enumerate(lines, 1):
            if len(line) > MAX_RECORD_CHARS and not line.endswith("\n"):
                yield FileRecord(number, None, TOO_LARGE)
                while line and not line.endswith("\n"):
                    line = stream.readline(MAX_RECORD_CHARS)
            # Files that were joined together keep their byte-order marks.
            elif content := line.lstrip("\ufeff").strip():
                yield parse_line(number, content)


def read_document(file: DataFile, columns: Columns) -> Iterator[FileRecord]:
    """Yields the items of an array, of an array that an object wraps, or bare objects."""
    with file.text() as stream:
        cursor = JsonCursor(stream, file.name)
        while start := cursor.peek():
            yield from cursor.rows() if start == "[" else _read_object(cursor)


def _read_object(cursor: JsonCursor) -> Iterator[FileRecord]:
    row = FileRecord(cursor.line, {})
    wraps_records = False
    for key in cursor.members():
        if _is_wrapper(key, cursor):
            wraps_records = True
            yield from cursor.rows()
        else:
            row.record[key] = cursor.value()
    if not wraps_records:
        yield row


def read_squad(file: DataFile, columns: Columns) -> Iterator[FileRecord]:
    """Yields one row for each paragraph, which `nesting` then splits into its questions."""
    with file.text() as stream:
        cursor = JsonCursor(stream, file.name)
        for _ in _items_under("data", cursor):
            for _ in _items_under("paragraphs", cursor):
                yield FileRecord(cursor.line, cursor.value())
        if cursor.peek():
            raise cursor.error("more follows the end of the document; keep one to a file")


def _items_under(name: str, cursor: JsonCursor) -> Iterator[None]:
    """Stops before each item of the next object's array `name`, for the caller to read it."""
    found = False
    for key in cursor.members():
        if key == name:
            found = True
            yield from cursor.items()
        else:
            cursor.value()
    if not found:
        raise cursor.error(f"no {name!r} here, which SQuAD's layout needs; check --format")


def read_columns(file: DataFile, columns: Columns) -> Iterator[FileRecord]:
    """Yields the rows of `{"query": {"0": ...}, "passages": {"0": ...}}`.

    One pass finds where each column starts. Then one cursor for each column moves down it in step
    with the others, so memory stays flat and nothing is copied to disk.
    """
    if file.is_pipe:
        raise InputError(f"{file.name}: JSON by column can't be read from a pipe; name the file")
    with contextlib.ExitStack() as open_files:
        scout = JsonCursor(open_files.enter_context(file.text()), file.name)
        cursors: dict[str, JsonCursor] = {}
        for name in scout.members():
            if scout.peek() != "{" or len(cursors) == MAX_COLUMNS:
                raise scout.error(
                    f"JSON by column holds up to {MAX_COLUMNS} objects of rows, and {name!r} is "
                    "not one of them; name the layout with --format"
                )
            cursors[name] = JsonCursor(open_files.enter_context(file.text()), file.name)
            cursors[name].skip_to(scout.offset)
            for _ in scout.members():
                scout.value()
        if scout.peek():
            raise scout.error("more follows the last column; name the layout with --format")

        for row_keys in itertools.zip_longest(*(cursor.members() for cursor in cursors.values())):
            first = next(iter(cursors.values()))
            if len(set(row_keys)) > 1:
                found = dict(zip(cursors, row_keys, strict=True))
                raise first.error(
                    f"the columns disagree on the next row: {found}; "
                    "every column must list the same rows in the same order"
                )
            yield FileRecord(first.line, {name: cursor.value() for name, cursor in cursors.items()})
