"""Whole-file JSON: arrays of records, SQuAD's articles, and MS MARCO's columns. All streamed."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

from msmrc_jax.errors import InputError
from msmrc_jax.example import as_list
from msmrc_jax.formats.files import DataFile, Row
from msmrc_jax.formats.json_text import JsonCursor

MAX_COLUMNS = 64  # each is read through its own file handle
_WRAPPERS = ("data", "rows", "records", "examples", "items", "questions", "predictions")


def json_document(file: DataFile) -> Iterator[Row]:
    """An array of records, an object that wraps one as `{"data": [...]}`, or bare records."""
    with file.text() as stream:
        cursor = JsonCursor(stream, file.name)
        while start := cursor.peek():
            yield from cursor.rows() if start == "[" else _unwrapped(cursor)


def _unwrapped(cursor: JsonCursor) -> Iterator[Row]:
    line, record, wraps = cursor.line, {}, False
    for key in cursor.members():
        if is_wrapper(key, cursor):
            wraps = True
            yield from cursor.rows()
        else:
            record[key] = cursor.value()
    if not wraps:
        yield Row(line, record)


def is_wrapper(key: str, cursor: JsonCursor) -> bool:
    return key.lower() in _WRAPPERS and cursor.peek() == "["


def squad(file: DataFile) -> Iterator[Row]:
    """One row for each question of a SQuAD or Quoref file, at its paragraph's line."""
    with file.text() as stream:
        cursor = JsonCursor(stream, file.name)
        for _ in _items_under("data", cursor):
            for _ in _items_under("paragraphs", cursor):
                yield from _questions(cursor.line, cursor.value())
        if cursor.peek():
            raise cursor.error("more follows the end of the document; keep one to a file")


def _items_under(name: str, cursor: JsonCursor) -> Iterator[None]:
    """Stops before each item of the next object's array `name`, for the caller to read it."""
    found = False
    for key in cursor.members():
        if key == name:
            found = True
            yield from cursor.entries("[", "]")
        else:
            cursor.value()
    if not found:
        raise cursor.error(f"no {name!r} here, which SQuAD's layout needs; check --format")


def _questions(line: int, paragraph: Any) -> Iterator[Row]:
    if not isinstance(paragraph, dict) or not {"context", "qas"} <= paragraph.keys():
        yield Row(line, None, 'a paragraph must be an object with "context" and "qas"')
        return
    for question in as_list(paragraph["qas"]):
        shared = {"context": paragraph["context"]}
        yield Row(line, question | shared if isinstance(question, dict) else question)


def json_columns(file: DataFile) -> Iterator[Row]:
    """`{"query": {"0": ...}, "passages": {"0": ...}}`, as pandas writes MS MARCO v2.1.

    One pass finds where each column starts. Then one cursor for each column moves down it in step
    with the others, so memory stays flat and nothing is copied to disk.
    """
    if file.is_pipe:
        raise InputError(f"{file.name}: JSON by column can't be read from a pipe; name the file")
    starts = _column_starts(file)
    with contextlib.ExitStack() as stack:
        cursors = [JsonCursor(stack.enter_context(file.text()), file.name) for _ in starts]
        for cursor, offset in zip(cursors, starts.values(), strict=True):
            cursor.skip_to(offset)
        for keys in itertools.zip_longest(*(cursor.members() for cursor in cursors)):
            if len(set(keys)) > 1:
                raise cursors[0].error(
                    f"the columns disagree on the next row: {dict(zip(starts, keys, strict=True))};"
                    " every column must list the same rows in the same order"
                )
            line = cursors[0].line
            yield Row(line, dict(zip(starts, map(JsonCursor.value, cursors), strict=True)))


def _column_starts(file: DataFile) -> dict[str, int]:
    starts = {}
    with file.text() as stream:
        cursor = JsonCursor(stream, file.name)
        for name in cursor.members():
            starts[name] = cursor.offset
            if cursor.peek() != "{" or len(starts) > MAX_COLUMNS:
                raise cursor.error(
                    f"JSON by column holds up to {MAX_COLUMNS} objects of rows, and {name!r} is "
                    "not one of them; name the layout with --format"
                )
            for _ in cursor.members():
                cursor.value()
        if cursor.peek():
            raise cursor.error("more follows the last column; name the layout with --format")
    return starts
