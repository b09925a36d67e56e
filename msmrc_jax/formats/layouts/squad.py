"""SQuAD's layout, which Quoref and QuAC share: articles hold paragraphs, which hold questions."""

from collections.abc import Iterator

from msmrc_jax.formats import quoref
from msmrc_jax.formats.files import DataFile, FileRecord
from msmrc_jax.formats.json_text import JsonCursor
from msmrc_jax.formats.names import Columns
from msmrc_jax.formats.preview import Preview


def recognise(preview: Preview) -> bool:
    return preview.json.first_paragraph is not None


def recognise_quoref(preview: Preview) -> bool:
    return quoref.is_quoref_id((preview.json.first_paragraph or {}).get("context_id"))


def read(file: DataFile, columns: Columns) -> Iterator[FileRecord]:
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
