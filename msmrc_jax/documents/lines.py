"""Finds blocks in text whose only structure is its layout: a plain text file, or a PDF."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msmrc_jax.documents.blocks import Block, Row, table_blocks

BULLET = "[-*+•●○◦▪■‣·–\uf0a7\uf0b7]"
MARKER = re.compile(
    rf"(?:{BULLET}|\(?(?:\d{{1,2}}|[a-z]|[ivx]{{2,4}})[.)]|\d+(?:\.\d+)+\.?)(?:\s|$)"
)
MAX_HEADING_WORDS = 14
_BULLET = re.compile(rf"^{BULLET}\s+")
_SECTION_NUMBER = re.compile(r"(?:[A-Z]|\d+)((?:\.\d+)*)\.?\s+[A-Z]")
_RULE = re.compile(r"[-=~*_#+|: ]*")
_FRAME = re.compile(r"^(\*|\|)(.*)\1$")
# Two spaces may follow a sentence or a number, so there it takes three to end a cell.
_CELL = re.compile(r"[^\s|](?:[^\s|]| (?=[^\s|])|(?<=[.:?!)])  (?=[^\s|])|(?<=\S)\|)*")


class Cell(NamedTuple):
    """Words with no wide gap between them."""

    text: str
    left: float
    right: float


class Line(NamedTuple):
    cells: Sequence[Cell]
    place: int
    is_apart: bool  # Whether more than the usual space stands above it.
    heading_level: int = 0
    is_code: bool = False

    @property
    def text(self) -> str:
        return " ".join([cell.text for cell in self.cells])


def read_text(text: str) -> list[Block]:
    rows = [_FRAME.sub(r" \2", row.rstrip()) for row in text.expandtabs().split("\n")]
    is_blank = [bool(_RULE.fullmatch(row)) for row in rows]
    lines: list[Line] = []
    for number, row in enumerate(rows):
        if is_blank[number]:
            continue
        is_apart = number == 0 or is_blank[number - 1]
        is_alone = is_apart and all(is_blank[number + 1 : number + 2])
        is_code = row.lstrip().startswith(("$ ", ">>> "))
        cells = [Cell(cell[0], *cell.span()) for cell in _CELL.finditer(row)]
        if is_code or (len(cells) == 2 and MARKER.fullmatch(cells[0].text)):
            cells = [Cell(row.strip(), cells[0].left, len(row))]
        below = "".join(rows[number + 1 : number + 2]).strip()
        may_head = is_alone and len(cells) == 1 and not is_code
        level = _heading_level(cells[0].text, below, not lines) if may_head else 0
        lines.append(Line(cells, number + 1, is_apart, level, is_code))
    return list(blocks_of(lines, "\n"))


def _heading_level(text: str, below: str, is_first: bool) -> int:
    """Of a line that stands alone: 0 unless it is first, underlined, numbered or capitalised."""
    words = text.split()
    if len(words) > MAX_HEADING_WORDS or text[-1] in ".,;:" or _BULLET.match(text):
        return 0
    if numbered := _SECTION_NUMBER.match(text):
        return 2 + numbered[1].count(".")
    if below or text.isupper():
        return 1 if below.startswith("=") else 2
    if is_first:
        return 1
    return 5 if text[0].isupper() and len(words) <= 6 and ":" not in text else 0


def blocks_of(lines: Iterable[Line], place_break: str) -> Iterator[Block]:
    """Joins lines into blocks. `place_break` goes wherever the line or the page changes."""
    for group in _groups(lines):
        first = group[0]
        if sum(len(line.cells) > 1 for line in group) > 1 and len(first.cells) > 1:
            yield from table_blocks(_rows(group))
            continue
        pieces = [first.text]
        for above, line in zip(group, group[1:], strict=False):  # noqa: RUF007
            space = "\n" if first.is_code else " "
            pieces += [place_break if line.place > above.place else space, line.text]
        text = "".join(pieces)
        if first.heading_level:
            yield Block("heading", text, first.place, first.heading_level)
        elif first.is_code:
            yield Block("code", text, first.place)
        elif MARKER.match(text):
            yield Block("item", _BULLET.sub("• ", text), first.place, round(first.cells[0].left))
        else:
            yield Block("paragraph", text, first.place)


def _groups(lines: Iterable[Line]) -> list[list[Line]]:
    groups: list[list[Line]] = []
    for line in lines:
        if groups and _continues(groups[-1], line):
            groups[-1].append(line)
        else:
            groups.append([line])
    return groups


def _continues(group: Sequence[Line], line: Line) -> bool:
    first = group[0]
    if len(first.cells) > 1:  # A table takes further rows, and cells that wrap.
        touched = sum(_overlap(cell, line.cells[0]) > 0 for cell in first.cells)
        is_wrapped_cell = touched <= 1 and not line.is_apart and not line.heading_level
        return len(line.cells) > 1 or is_wrapped_cell
    if line.is_apart or len(line.cells) > 1 or (first.heading_level and line.place > first.place):
        return False
    if (line.heading_level, line.is_code) != (first.heading_level, first.is_code):
        return False
    # A sentence may wrap just before a number.
    marker = MARKER.match(line.cells[0].text)
    if line.is_code or not marker:
        return True
    opens_list = marker[0].strip("(.) ") in ("1", "a", "i") or _BULLET.match(line.text)
    return not (opens_list or MARKER.match(first.text) or group[-1].text[-1] in ".:;")


def _rows(lines: Sequence[Line]) -> list[Row]:
    """Puts each cell in the nearest column. A line that fills few of them wraps the row above."""
    columns = max((line.cells for line in lines), key=len)
    rows: list[tuple[list[list[str]], int]] = []
    for line in lines:
        indices: Sequence[int] = range(len(columns))
        if len(line.cells) < len(columns):
            overlaps = ([_overlap(column, cell) for column in columns] for cell in line.cells)
            indices = [amounts.index(max(amounts)) for amounts in overlaps]
        if not rows or (len(indices) > 1 and (indices[0] == 0 or line.is_apart)):
            rows.append(([[] for _ in columns], line.place))
        for index, cell in zip(indices, line.cells, strict=True):
            rows[-1][0][index].append(cell.text)
    return [Row([" ".join(parts) for parts in cells], place) for cells, place in rows]


def _overlap(first: Cell, second: Cell) -> float:
    """Below 0, it is the gap between them."""
    return min(first.right, second.right) - max(first.left, second.left)
