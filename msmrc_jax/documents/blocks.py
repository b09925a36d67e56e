"""What every format is read into: headings, paragraphs, list items, table rows and code."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

Kind = Literal["heading", "paragraph", "item", "row", "code"]

# A column's name is short, and has no number but a year.
_COLUMN_NAME = re.compile(r"(?:\D|\b(?:19|20)\d\d\b|(?<=[A-Za-z])\d){0,60}")


class Block(NamedTuple):
    """`text` keeps its line breaks, or a PDF's page breaks, so that each sentence can be placed."""

    kind: Kind
    text: str
    place: int  # The line or the page where it starts.
    level: int = 0  # A heading's rank, or an item's depth. Lower is further out.


class Row(NamedTuple):
    cells: Sequence[str]
    place: int


def table_blocks(rows: Sequence[Row], has_header: bool | None = None) -> Iterator[Block]:
    """Puts its column's name before each cell. With None, the first row's words decide."""
    if has_header is None:
        has_header = all(map(_COLUMN_NAME.fullmatch, rows[0].cells))
    names = dict(enumerate(rows[0].cells)) if has_header and len(rows) > 1 else {}
    for row in rows[bool(names) :]:
        cells = [
            f"{names[column].rstrip(':')}: {cell}"
            if names.get(column, cell) not in ("", cell)
            else cell
            for column, cell in enumerate(row.cells)
            if cell
        ]
        if cells:
            yield Block("row", "; ".join(cells), row.place)
