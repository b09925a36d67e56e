"""One JSON document: an array of records, an object that wraps such an array, or bare records."""

from collections.abc import Iterator

from msmrc_jax.formats.files import DataFile, FileRecord
from msmrc_jax.formats.json_text import JsonCursor
from msmrc_jax.formats.names import Columns
from msmrc_jax.formats.preview import Preview, is_wrapper


def recognise(preview: Preview) -> bool:
    return preview.json.shape == "document"


def recognise_multispanqa(preview: Preview) -> bool:
    return isinstance((preview.json.first_record or {}).get("question"), list)


def read(file: DataFile, columns: Columns) -> Iterator[FileRecord]:
    """Yields each record as it is reached, so that the document is never held whole."""
    with file.text() as stream:
        cursor = JsonCursor(stream, file.name)
        while start := cursor.peek():
            yield from cursor.rows() if start == "[" else _read_object(cursor)


def _read_object(cursor: JsonCursor) -> Iterator[FileRecord]:
    """Yields the records that an object such as `{"data": [...]}` wraps, or else the object."""
    line = cursor.line
    record = {}
    wraps_records = False
    for key in cursor.members():
        if is_wrapper(key, cursor):
            wraps_records = True
            yield from cursor.rows()
        else:
            record[key] = cursor.value()
    if not wraps_records:
        yield FileRecord(line, record)
