"""JSON by column, `{"query": {"0": ...}, "passages": {"0": ...}}`: pandas' and MS MARCO v2.1's."""

import contextlib
import itertools
from collections.abc import Iterator

from msmrc_jax.errors import InputError
from msmrc_jax.formats.files import DataFile, FileRecord
from msmrc_jax.formats.json_text import JsonCursor
from msmrc_jax.formats.names import Columns
from msmrc_jax.formats.preview import Preview

MAX_COLUMNS = 64  # Each is read through a file handle of its own.


def recognise(preview: Preview) -> bool:
    return preview.json.shape == "columns"


def read(file: DataFile, columns: Columns) -> Iterator[FileRecord]:
    """Yields one record for each row key.

    One pass finds where each column starts. Then one cursor for each column moves down it in step
    with the others, so memory stays flat and nothing is copied to disk.
    """
    if file.is_pipe:
        raise InputError(f"{file.name}: JSON by column can't be read from a pipe; name the file")
    with contextlib.ExitStack() as open_files:
        cursors = {}
        for name, offset in _column_offsets(file).items():
            cursors[name] = JsonCursor(open_files.enter_context(file.text()), file.name)
            cursors[name].skip_to(offset)
        for row_keys in itertools.zip_longest(*(cursor.members() for cursor in cursors.values())):
            first_cursor = next(iter(cursors.values()))
            if len(set(row_keys)) > 1:
                found = dict(zip(cursors, row_keys, strict=True))
                raise first_cursor.error(
                    f"the columns disagree on the next row: {found}; "
                    "every column must list the same rows in the same order"
                )
            yield FileRecord(
                first_cursor.line, {name: cursor.value() for name, cursor in cursors.items()}
            )


def _column_offsets(file: DataFile) -> dict[str, int]:
    offsets = {}
    with file.text() as stream:
        cursor = JsonCursor(stream, file.name)
        for name in cursor.members():
            offsets[name] = cursor.offset
            if cursor.peek() != "{" or len(offsets) > MAX_COLUMNS:
                raise cursor.error(
                    f"JSON by column holds up to {MAX_COLUMNS} objects of rows, and {name!r} is "
                    "not one of them; name the layout with --format"
                )
            for _ in cursor.members():
                cursor.value()
        if cursor.peek():
            raise cursor.error("more follows the last column; name the layout with --format")
    return offsets
