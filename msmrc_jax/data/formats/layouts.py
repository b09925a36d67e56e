"""Recognises a file's layout from its content, and picks the reader for it."""

from collections.abc import Iterator

from msmrc_jax.data.formats.files import DataFile, Row
from msmrc_jax.data.formats.json_text import JsonCursor, json_lines
from msmrc_jax.data.formats.names import Columns


def detect(file: DataFile, columns: Columns) -> str:
    if file.is_pipe:
        return "jsonl"
    with file.text() as stream:
        return "json" if JsonCursor(stream, file.name).peek() == "[" else "jsonl"


def read_rows(file: DataFile, format: str, columns: Columns) -> Iterator[Row]:
    if format == "jsonl":
        yield from json_lines(file)
    else:
        with file.text() as stream:
            yield from JsonCursor(stream, file.name).rows()
