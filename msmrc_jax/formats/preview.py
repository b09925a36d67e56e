"""A look at the start of a file, from which each layout recognises itself."""

import functools
import json
from typing import Any, Literal, NamedTuple

from msmrc_jax.errors import InputError
from msmrc_jax.formats.encoding import marked_encoding
from msmrc_jax.formats.files import DataFile
from msmrc_jax.formats.json_text import JsonCursor
from msmrc_jax.formats.names import Columns

_WRAPPER_KEYS = ("data", "rows", "records", "examples", "items", "questions", "predictions")
_JSON_LINES_SUFFIXES = (".jsonl", ".ndjson", ".jsonl.gz")
_SAMPLE_CHARS = 1 << 20
_SAMPLE_LINES = 20


class JsonOutline(NamedTuple):
    """How a file arranges its JSON.

    Attributes:
        shape: One record on each line, one document, one object of columns, or None if not JSON.
        first_record: In a document such as `{"data": [...]}`, the first item of that array.
        first_paragraph: The first of that item's "paragraphs", if they hold questions.
    """

    shape: Literal["lines", "document", "columns"] | None
    first_record: dict[str, Any] | None = None
    first_paragraph: dict[str, Any] | None = None


class Preview:
    """The start of a file. Each view of it is read when it is first asked for."""

    def __init__(self, file: DataFile, columns: Columns) -> None:
        self.file = file
        self.columns = columns

    @functools.cached_property
    def start(self) -> bytes:
        """The first 16 bytes, which hold the signature of a binary format."""
        with self.file.binary() as stream:
            return stream.read(16)

    @functools.cached_property
    def json(self) -> JsonOutline:
        """The outline of a text file. Asking for that of any other file is an InputError."""
        sample = self._text_sample()
        lines = [line for line in sample.split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES] if line.strip()]
        is_object = [_is_json_object(line) for line in lines]
        if len(lines) > 1 and is_object[0]:
            return JsonOutline("lines")
        if sample.startswith("[") and sample[1:].lstrip()[:1] in '{[]"':
            return JsonOutline("document")
        if sample.startswith("{"):
            try:
                with self.file.text() as stream:
                    return _outline_object(JsonCursor(stream, self.file.name))
            except InputError:
                if len(lines) > 1 and not any(is_object):
                    raise
                return JsonOutline("lines")  # Whose first line is the broken one.
        if any(is_object) or self.file.name.lower().endswith(_JSON_LINES_SUFFIXES):
            return JsonOutline("lines")
        return JsonOutline(None)

    def _text_sample(self) -> str:
        name = self.file.name
        if self.start.startswith(b"\xd0\xcf\x11\xe0"):
            raise InputError(f"{name}: an old or encrypted Office file; save it as xlsx or CSV")
        if b"\0" in self.start and not marked_encoding(self.start[:4]):
            raise InputError(f"{name}: not a text, xlsx or Parquet file; check the path")
        with self.file.text() as stream:
            return stream.read(_SAMPLE_CHARS).lstrip()


def is_wrapper(key: str, cursor: JsonCursor) -> bool:
    """Whether the value after this key is the array of records, as in `{"data": [...]}`."""
    return key.lower() in _WRAPPER_KEYS and cursor.peek() == "["


def _is_json_object(line: str) -> bool:
    try:
        return line.startswith("{") and isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False


def _outline_object(cursor: JsonCursor) -> JsonOutline:
    """Reads into the first object, which may be as long as the file, until its shape is clear."""
    cursor.peek()
    first_line = cursor.line
    for index, key in enumerate(cursor.members()):
        if is_wrapper(key, cursor):
            return _outline_wrapped(cursor)
        if index == 0 and cursor.peek() == "{":
            for row_key in cursor.members():
                if row_key.isdigit():
                    return JsonOutline("columns")
                cursor.value()
        else:
            cursor.value()
    return JsonOutline("lines" if cursor.line == first_line else "document")


def _outline_wrapped(cursor: JsonCursor) -> JsonOutline:
    next(cursor.items(), None)
    if cursor.peek() != "{":
        return JsonOutline("document")
    record: dict[str, Any] = {}
    for key in cursor.members():
        if key == "paragraphs" and cursor.peek() == "[":  # One article may hold the whole file.
            paragraph: Any = next((row.record for row in cursor.rows()), {"qas": []})
            has_questions = isinstance(paragraph, dict) and "qas" in paragraph
            return JsonOutline("document", record, paragraph if has_questions else None)
        record[key] = cursor.value()
    return JsonOutline("document", record)
