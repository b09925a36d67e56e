"""Reads a PDF's columns, headings and tables from where its text stands, and in which font."""

import collections
import contextlib
import ctypes
import functools
import itertools
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pypdfium2
import pypdfium2.raw as pdfium

from msmrc_jax.documents.blocks import Block
from msmrc_jax.documents.lines import BULLET, MAX_HEADING_WORDS, Cell, Line, blocks_of
from msmrc_jax.errors import InputError

MAX_PAGES = 10_000
# These five are in font sizes.
_SAME_LINE = 0.6
_MAX_PITCH = 1.6
_MAX_CELL_HEIGHT = 10
_MAX_LETTER_WIDTH = 0.56
_MIN_LETTER_WIDTH = 0.33
_MIN_LINES = 5  # Of a column of text, or of a table of contents.
_PROSE_WORDS = 6

# PDFium writes U+FFFE for a hyphen that ends a line, and then no line break.
_LINE = re.compile(r"[^\s\ufffe](?:[^\r\n\ufffe]*[^\s\ufffe])?\ufffe?")
_GAP = re.compile(r" ?(?:\. ?){4,}(?=[^\s.])| +")  # Spaces, or a leader of dots.
_CONTENTS_LINE = re.compile(r"(?:\. ?){4}(\d+)\s*$", re.MULTILINE)
_ASTRAL = re.compile("[\U00010000-\U0010ffff]")
_BOLD = re.compile(rb"bold|black|demi|medi\b|bx\d", re.IGNORECASE)
_MONOSPACED = re.compile(rb"mono|monl|courier|consol|menlo|tt\d+$", re.IGNORECASE)
_ONLY_MARKER = re.compile(rf"{BULLET}|o|\$|\(?\w{{1,3}}[.)]|\d+(\.\d+){{2,}}")
_TITLE = re.compile(r"(?=.*[^\W\d]{3})\w.*[^.,;]")
_PAGE_NUMBER = re.compile(r"\W*(page )?(#|[ivx]+)( ?(of|/) ?#)?\W*", re.IGNORECASE)


class _Run(NamedTuple):
    """A cell with its baseline and its font."""

    cell: Cell
    y: float
    size: float
    is_bold: bool
    is_code: bool


_Row = list[_Run]  # From the left.


def read_pdf(path: Path) -> list[Block]:
    with pypdfium2.PdfDocument(path) as document:
        if len(document) > MAX_PAGES:
            raise InputError(f"it has {len(document):,} pages; the limit is {MAX_PAGES:,}")
        pages = []
        for page in document:
            with contextlib.closing(page), contextlib.closing(page.get_textpage()) as text_page:
                runs = list(_TextPage(text_page).runs())
                pages.append([row for column in _columns(runs) for row in _rows(column)])
    if not any(pages):
        raise InputError("it has no text, so it may be a scan; run OCR on it")
    _drop_margins(pages)
    blocks = blocks_of(_lines(pages), "\f")
    return [block._replace(text=_mended(block.text)) for block in blocks]


class _TextPage:
    """Asks PDFium about few characters, since a call for each would take ten times as long."""

    def __init__(self, page: pypdfium2.PdfTextPage) -> None:
        self._page = page.raw
        self._text = _ASTRAL.sub("\\g<0>\0", page.get_text_range())  # PDFium counts these twice.
        self._has_every_character = len(self._text) == page.count_chars()
        self._box = pdfium.FS_RECTF()
        self._matrix = pdfium.FS_MATRIX()
        self._name = ctypes.create_string_buffer(128)
        self._is_turned = False

    def runs(self) -> Iterator[_Run]:
        numbers = list(map(int, _CONTENTS_LINE.findall(self._text)))
        is_contents = len(numbers) >= _MIN_LINES and numbers == sorted(numbers)
        for line in _LINE.finditer(self._text):
            if is_contents and _CONTENTS_LINE.search(line[0]):
                continue
            start, end = line.span()
            run = self._run(start, end)
            width = run.cell.right - run.cell.left
            is_dense = 0 < width < _MAX_LETTER_WIDTH * run.size * (end - start)
            pieces = pdfium.FPDFText_CountRects(self._page, self._index(start), end - start)
            is_whole = is_dense and pieces < 2 and ".." not in line[0].replace(" ", "")
            edges = [] if is_whole or run.is_code else self._wide_gaps(start, end, run.size)
            if edges:
                yield from map(self._run, [start, *edges[1::2]], [*edges[::2], end])
            else:
                yield run

    def _wide_gaps(self, start: int, end: int, size: float) -> list[int]:
        """The start and the end of each, in one list."""
        edges: list[int] = []
        left = self._extent(start)[0]
        for gap in _GAP.finditer(self._text, start + 1, end):
            # Most gaps are ruled out by where the words on their two sides begin.
            least_right = left + _MIN_LETTER_WIDTH * size * (gap.start() - start)
            start = gap.end()
            left = self._extent(start)[0]
            least_gap = _cell_gap(self._text[gap.start() - 1], self._text[start]) * size
            if not -size < left - least_right < least_gap:
                width = left - self._extent(gap.start() - 1)[1]
                # A line may jump back to another column. Hebrew and Arabic go back a little.
                edges += () if -3 * size < width < least_gap else gap.span()
        return edges

    def _run(self, start: int, end: int) -> _Run:
        matrix = self._matrix
        pdfium.FPDFText_GetMatrix(self._page, self._index(start), matrix)
        self._is_turned = matrix.b > abs(matrix.a)  # As on many a landscape page.
        baseline = -matrix.e if self._is_turned else matrix.f
        points = pdfium.FPDFText_GetFontSize(self._page, self._index(start))
        size = round(2 * points * math.hypot(matrix.c, matrix.d)) / 2
        cell = Cell(self._text[start:end], self._extent(start)[0], self._extent(end - 1)[1])
        is_bold, is_code = self._style(start)
        ends_bold, ends_in_code = self._style(end - 1) if is_bold or is_code else (False, False)
        return _Run(cell, baseline, size, is_bold and ends_bold, is_code and ends_in_code)

    def _extent(self, offset: int) -> tuple[float, float]:
        box = self._box
        pdfium.FPDFText_GetLooseCharBox(self._page, self._index(offset), box)
        return (box.bottom, box.top) if self._is_turned else (box.left, box.right)

    def _style(self, offset: int) -> tuple[bool, bool]:
        name = self._name
        pdfium.FPDFText_GetFontInfo(self._page, self._index(offset), name, len(name), None)
        return _font_style(name.value)

    def _index(self, offset: int) -> int:
        if self._has_every_character:
            return offset
        return pdfium.FPDFText_GetCharIndexFromTextIndex(self._page, offset)


@functools.lru_cache(maxsize=256)
def _font_style(font: bytes) -> tuple[bool, bool]:
    """Whether it is bold, and whether it is monospaced. Every run of text asks."""
    return bool(_BOLD.search(font)), bool(_MONOSPACED.search(font))


def _columns(runs: list[_Run]) -> Iterator[list[_Run]]:
    """Parts two columns of prose, between any lines that span both. Keeps the file's order."""
    left = min((run.cell.left for run in runs), default=0)
    width = max((run.cell.right for run in runs), default=0) - left
    gutter = left + 0.48 * width
    prose = [run.cell for run in runs if run.cell.text.count(" ") >= _PROSE_WORDS]
    on_left = sum(0 < gutter + 0.03 * width - cell.right < 0.12 * width for cell in prose)
    on_right = sum(0 < cell.left - gutter < 0.08 * width for cell in prose)
    if min(on_left, on_right) < _MIN_LINES:
        yield runs
        return
    for _, grouped in itertools.groupby(
        runs, lambda run: run.cell.left < gutter < run.cell.right - 0.05 * width
    ):
        band = list(grouped)
        yield [run for run in band if run.cell.left <= gutter]
        yield [run for run in band if run.cell.left > gutter]


def _rows(runs: list[_Run]) -> list[_Row]:
    """A table is mostly written cell by cell, so a run that is up and to the right starts one."""
    rows: list[_Row] = []
    for run in runs:
        row = rows[-1] if rows else [run]
        last = row[-1]
        rise = (run.y - last.y) / (max(last.size, run.size) or 1)
        gap = run.cell.left - last.cell.right
        if rows and gap > -run.size and -_SAME_LINE < rise < _MAX_CELL_HEIGHT:
            is_number = run.is_bold and last.cell.text.replace(".", "").isdecimal()
            is_marker = is_number or _ONLY_MARKER.fullmatch(last.cell.text)
            is_near = gap < _cell_gap(last.cell.text[-1], run.cell.text[0]) * run.size
            if rise < _SAME_LINE and (is_near or is_marker):
                row[-1] = _joined(last, run)
            else:
                _gather_first_cell(rows, run)
                rows[-1].append(run)
        elif len(row) > 1 and -_MAX_PITCH < rise < 0 and run.cell.left > row[-2].cell.right:
            row[-1] = _joined(last, run)
        else:
            rows.append([run])
    return rows


def _gather_first_cell(rows: list[_Row], beside: _Run) -> None:
    """Joins the last rows, if they turn out to be the lines of one cell."""
    top = 2 * beside.y - rows[-1][0].y + _SAME_LINE * beside.size  # The next cell may be centred.
    y = rows[-1][0].y
    while len(rows) > 1 and len(rows[-1]) == len(rows[-2]) == 1:
        (above,) = rows[-2]
        if not y < above.y < min(top, y + _MAX_PITCH * above.size):
            return
        if above.cell.right > beside.cell.left:
            return
        y = above.y
        rows[-2:] = [[_joined(above, rows[-1][0])]]


def _joined(first: _Run, second: _Run) -> _Run:
    left = min(first.cell.left, second.cell.left)
    right = max(first.cell.right, second.cell.right)
    cell = Cell(f"{first.cell.text} {second.cell.text}", left, right)
    return max(first, second, key=lambda run: len(run.cell.text))._replace(cell=cell, y=second.y)


def _cell_gap(before: str, after: str) -> float:
    """The least gap between cells, in font sizes. Justified prose has wide spaces of its own."""
    return 1.1 if after.islower() or not before.isalnum() else 0.65


def _drop_margins(pages: list[list[_Row]]) -> None:
    """Removes page numbers, and running headers and footers: rows at an edge that pages repeat."""
    edges = [dict(_edge_rows(rows)) for rows in pages]
    counts = collections.Counter(key for edge in edges for key in edge.values())
    title_size = max((row[0].size for row in pages[0]), default=0)
    for rows, edge in zip(pages, edges, strict=True):
        for index, (text, height) in sorted(edge.items(), reverse=True):
            is_running = counts[text, height] >= (2 if "#" in text or len(pages) < 6 else 3)
            is_first = rows is pages[0] and index == 0
            is_title = is_first and rows[0][0].size == title_size > rows[-1][0].size
            if (is_running and not is_title) or _PAGE_NUMBER.fullmatch(text):
                del rows[index]


def _edge_rows(rows: list[_Row]) -> Iterator[tuple[int, tuple[str, int]]]:
    """The rows that stand apart at the top or bottom, each with its wording and rough height."""
    order = sorted(range(len(rows)), key=lambda index: rows[index][0].y)
    for edge in (order[:4], order[:-5:-1]):
        runs = [rows[index][0] for index in edge]
        is_gap = [
            abs(outer.y - inner.y) > 2 * inner.size for outer, inner in itertools.pairwise(runs)
        ]
        for position, index in enumerate(edge):
            text = re.sub(r"\d+", "#", " ".join([run.cell.text for run in rows[index]]))
            if any(is_gap[position:]) or (position == 0 and text == "#"):
                yield index, (text, round(rows[index][0].y / 4))


def _lines(pages: list[list[_Row]]) -> Iterator[Line]:
    """Judges sizes and spaces against the document's most common ones."""
    letters: collections.Counter[float] = collections.Counter()
    pitches: collections.Counter[int] = collections.Counter()
    for rows in pages:
        for (upper, *_), (run, *_) in itertools.pairwise([*rows[:1], *rows]):
            letters[run.size] += len(run.cell.text)
            # Only a line that goes on with a sentence tells the space within a paragraph.
            pitches[round(upper.y - run.y)] += run.cell.text[0].islower() and upper.y > run.y
    body_size = max(letters, key=letters.__getitem__, default=0)
    pitch = max(pitches, key=pitches.__getitem__, default=0) or 1.2 * body_size

    above = None
    for page, rows in enumerate(pages, 1):
        right = max((row[-1].cell.right for row in rows), default=0)
        for row in rows:
            run = row[0]
            is_apart = above is None or _is_apart(above, run, pitch / (body_size or 1), right)
            level = _heading_level(run, body_size) if len(row) == 1 else 0
            is_code = run.is_code and len(row) == 1 and not level
            yield Line([run.cell for run in row], page, is_apart, level, is_code)
            above = run


def _is_apart(above: _Run, run: _Run, spacing: float, right: float) -> bool:
    """`spacing` is a paragraph's pitch in font sizes, and `right` is the page's margin."""
    ends_sentence = above.cell.text[-1] in ".?!:"
    if above.y < run.y:  # A new page or column.
        return ends_sentence or not run.cell.text[0].islower()
    if above.y - run.y > 1.2 * spacing * max(above.size, run.size):
        return True
    is_short = above.cell.right < 0.8 * right and above.cell.right < run.cell.right - 5 * run.size
    return is_short and not run.is_code and (ends_sentence or run.cell.text[0].isupper())


def _heading_level(run: _Run, body_size: float) -> int:
    """The larger its type, the lower its level. 0 is no heading."""
    stands_out = run.size > 1.12 * body_size or (run.is_bold and run.size >= body_size)
    text = run.cell.text
    if not stands_out or text.count(" ") >= MAX_HEADING_WORDS or not _TITLE.fullmatch(text):
        return 0
    return max(1, round(200 - 2 * run.size))


def _mended(text: str) -> str:
    """Joins a word broken at a line's end. Before a capital or a digit, the hyphen stays."""
    text = re.sub(r"\ufffe ?(?=[a-z])", "", text).replace("\ufffe ", "-").replace("\ufffe", "-")
    return text.replace("\0", "")
