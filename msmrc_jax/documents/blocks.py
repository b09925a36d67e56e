"""What every format is read into: headings, paragraphs, list items, table rows and code."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

Kind = Literal["heading", "paragraph", "item", "row", "code"]

_MAX_NAME_CHARACTERS = 80
_NUMBER = re.compile(r"\b(?!(?:19|20)\d\d\b)\d")  # But for a year.
_SENTENCE = re.compile(r"(\S+ ){2,}\w{4,}\.$")  # A shorter last word may be an abbreviation.
_WORD = re.compile(r"[^\W\d]{3}")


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
        has_header = _reads_as_header(rows[0].cells)
    names = dict(enumerate(rows[0].cells)) if has_header and len(rows) > 1 else {}
    for row in rows[1:] if names else rows:
        cells = []
        for column, cell in enumerate(row.cells):
            name = names.get(column, "")[:_MAX_NAME_CHARACTERS].rstrip(":")
            if cell:
                cells.append(cell if name in ("", cell) else f"{name}: {cell}")
        yield Block("row", "; ".join(cells), row.place)


def _reads_as_header(cells: Sequence[str]) -> bool:
    """Names are short, and no quantities or sentences. Two columns may be keys and their values."""
    numbers = [cell for cell in cells if _NUMBER.search(cell)]
    if numbers and (len(cells) < 3 or not all(map(_WORD.search, numbers))):
        return False
    return all(len(cell) <= _MAX_NAME_CHARACTERS and not _SENTENCE.match(cell) for cell in cells)
