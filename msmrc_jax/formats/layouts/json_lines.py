"""JSON Lines: one record on each line."""

from collections.abc import Iterator

from msmrc_jax.formats import json_text
from msmrc_jax.formats.files import MAX_RECORD_CHARS, TOO_LARGE, DataFile, FileRecord
from msmrc_jax.formats.names import Columns
from msmrc_jax.formats.preview import Preview


def recognise(preview: Preview) -> bool:
    return preview.json.shape == "lines"


def read(file: DataFile, columns: Columns) -> Iterator[FileRecord]:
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
                yield json_text.parse_line(number, content)
