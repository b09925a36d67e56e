"""Recognises a file's layout from its content, and picks the reader for it."""

import json
from collections.abc import Iterator
from typing import IO

from msmrc_jax.errors import InputError
from msmrc_jax.formats import documents, grids
from msmrc_jax.formats.files import DataFile, Row
from msmrc_jax.formats.json_text import JsonCursor, json_lines
from msmrc_jax.formats.names import Columns

FORMATS = (
    "jsonl",
    "json",
    "columns",
    "squad",
    "quoref",
    "multispanqa",
    "csv",
    "tsv",
    "xlsx",
    "parquet",
)
_SIGNATURES = {b"PAR1": "parquet", b"PK\x03\x04": "xlsx"}
_JSON_LINES_SUFFIXES = (".jsonl", ".ndjson", ".jsonl.gz")
_SAMPLE_CHARS = 1 << 20


def read_rows(file: DataFile, format: str, columns: Columns) -> Iterator[Row]:
    if format not in FORMATS:
        raise InputError(f"no format called {format!r}; choose from {', '.join(FORMATS)}")
    if format in ("squad", "quoref", "multispanqa") and not file.is_pipe:
        format = detect(file, columns)  # these data sets are also exported as flat rows
    match format:
        case "jsonl":
            return json_lines(file)
        case "json" | "multispanqa":
            return documents.json_document(file)
        case "columns":
            return documents.json_columns(file)
        case "squad" | "quoref":
            return documents.squad(file)
        case "csv" | "tsv":
            return grids.delimited(file, columns)
        case "xlsx":
            return grids.workbook(file, columns)
    return grids.parquet(file)


def detect(file: DataFile, columns: Columns) -> str:
    """One of FORMATS. Only the start of the file is read."""
    if file.is_pipe:
        return "jsonl"
    with file.binary() as stream:
        signature = stream.read(4)
    if signature in _SIGNATURES:
        return _SIGNATURES[signature]
    if signature == b"\xd0\xcf\x11\xe0":
        raise InputError(f"{file.name}: an old or encrypted Office file; save it as xlsx or CSV")

    with file.text() as text:
        sample = text.read(_SAMPLE_CHARS).lstrip()
    if "\0" in sample[:16]:
        raise InputError(f"{file.name}: not a text, xlsx or Parquet file; check the path")
    lines = [line for line in sample.split("\n", 20)[:20] if line.strip()]
    whole = [_is_object(line) for line in lines]
    if len(lines) > 1 and whole[0]:
        return "jsonl"
    if sample.startswith("[") and sample[1:].lstrip()[:1] in '{[]"':
        return "json"
    if sample.startswith("{"):
        try:
            with file.text() as text:
                return _object_layout(text, file.name)
        except InputError:
            if len(lines) > 1 and not any(whole):
                raise
            return "jsonl"  # whose first line is the broken one
    if any(whole) or file.name.lower().endswith(_JSON_LINES_SUFFIXES):
        return "jsonl"
    return "tsv" if grids.delimiter_of(file, columns) == "\t" else "csv"


def _is_object(line: str) -> bool:
    try:
        return line.startswith("{") and isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False


def _object_layout(stream: IO[str], name: str) -> str:
    """Looks inside the first object, which may be as long as the file, until its kind is clear."""
    cursor = JsonCursor(stream, name)
    cursor.peek()
    first_line = cursor.line
    for index, key in enumerate(cursor.members()):
        if documents.is_wrapper(key, cursor):
            return _wrapped_layout(cursor)
        if index == 0 and cursor.peek() == "{":
            for row_key in cursor.members():
                if row_key.isdigit():
                    return "columns"
                cursor.value()
        else:
            cursor.value()
    return "jsonl" if cursor.line == first_line else "json"


def _wrapped_layout(cursor: JsonCursor) -> str:
    for _ in cursor.entries("[", "]"):
        if cursor.peek() != "{":
            break
        for key in cursor.members():
            if key == "paragraphs" and cursor.peek() == "[":
                paragraph: object = next((row.record for row in cursor.rows()), {"qas": []})
                if not isinstance(paragraph, dict) or "qas" not in paragraph:
                    return "json"
                # Nothing else tells them apart, yet Quoref's answers are parts, not alternatives.
                return "quoref" if "context_id" in paragraph else "squad"
            if isinstance(cursor.value(), list) and key == "question":
                return "multispanqa"
        break
    return "json"
