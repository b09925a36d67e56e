"""Excel workbooks. One sheet holds the table, and its row numbers stand in for lines."""

import itertools
import logging
import re
import warnings
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

from msmrc_jax.errors import InputError, is_infrastructure_fault
from msmrc_jax.formats import number_formats, tables
from msmrc_jax.formats.files import DataFile, FileRecord
from msmrc_jax.formats.names import Columns

MAX_WORKBOOK_BYTES = 1 << 30  # Unzipped. openpyxl holds all of a workbook's text in memory.
_MAX_ROWS = 1 << 20  # Excel's own limit.
_ESCAPED_CONTROL_CHARACTER = re.compile(r"_x00([01][0-9A-F])_")
_SENTENCE = re.compile(r"\w[.!。！]$|(\S\s+\S+){3}")

logger = logging.getLogger(__name__)


def read(file: DataFile, columns: Columns, needs_passages: bool = True) -> Iterator[FileRecord]:
    """Yields the records of the one sheet that has our columns."""
    with file.binary() as stream:
        try:
            book = _Workbook(stream, file.name)
            title, header = _find_table(book, file.name, columns, needs_passages)
            rows = _merged(book.rows(title), book.merges(title), header, file.name, columns)
            yield from tables.read_table(rows, file.name, columns)
        except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise.
            if isinstance(error, InputError) or is_infrastructure_fault(error):
                raise
            if error.__context__ and is_infrastructure_fault(error.__context__):
                raise error.__context__ from None  # zipfile calls any failed read a bad file.
            raise InputError(
                f"{file.name}: not a readable xlsx workbook ({error}); save it as xlsx or CSV"
            ) from None


class _Workbook:
    """Streams a workbook's cells. It is open twice, since openpyxl gives a formula or its value."""

    def __init__(self, stream: Any, name: str) -> None:
        from openpyxl.reader.excel import ExcelReader, load_workbook

        self._reader = ExcelReader(stream, read_only=True, data_only=True)
        if sum(part.file_size for part in self._reader.archive.infolist()) > MAX_WORKBOOK_BYTES:
            raise InputError(f"{name}: over the limit of 1 GiB unzipped; save it as CSV")
        with warnings.catch_warnings(action="ignore"):  # About features that we don't use.
            self._reader.read()
            self._formulas = load_workbook(stream, read_only=True)
        self.sheets = {sheet.title: sheet for sheet in self._reader.wb.worksheets}
        # XlsxWriter stores 0 for every formula, and asks for the workbook to be calculated.
        settings = self._reader.archive.read(self._reader.parser.workbook_part_name)
        self._stand_ins = (None, 0) if b'fullCalcOnLoad="1"' in settings else (None,)

    def rows(self, title: str) -> Iterator[FileRecord]:
        """Yields each row's texts, with None for a formula that has no stored value."""
        sheets = (self.sheets[title], self._formulas[title])
        for sheet in sheets:
            sheet.reset_dimensions()  # Some programs state them wrongly.
        above = ()
        for number, (cells, formulas) in enumerate(zip(*sheets, strict=True), 1):
            if number > _MAX_ROWS:
                raise ValueError(f"a sheet has more than {_MAX_ROWS:,} rows")
            if cells or above:  # One blank row stands for a gap.
                yield FileRecord(number, list(map(self._text, cells, formulas)))
            above = cells

    def merges(self, title: str) -> list[Any]:
        """Returns the sheet's merged ranges, which openpyxl leaves out when it streams."""
        from openpyxl.worksheet.cell_range import CellRange

        parts = {sheet.name: part.target for sheet, part in self._reader.parser.find_sheets()}
        merges = []
        for _, element in ElementTree.iterparse(self._reader.archive.open(parts[title])):
            if element.tag.endswith("mergeCell"):
                merges.append(CellRange(element.attrib["ref"]))
            element.clear()
        return merges

    def _text(self, cell: Any, formula: Any) -> str | None:
        value = cell.value
        if formula.data_type == "f" and cell.data_type == "n" and value in self._stand_ins:
            return None
        if value is None or isinstance(value, bool):
            return "" if value is None else str(value).upper()
        if isinstance(value, str):
            return _ESCAPED_CONTROL_CHARACTER.sub(lambda match: chr(int(match[1], 16)), value)
        return number_formats.shown(value, cell.number_format)


def _find_table(
    book: _Workbook, name: str, columns: Columns, needs_passages: bool
) -> tuple[str, FileRecord]:
    """Returns the title and header of the one sheet that holds questions."""
    tops: dict[str, list[list[str]]] = {}  # Each sheet's rows, down to its header.
    headers = {}
    for title in book.sheets:
        filled = (row for row in book.rows(title) if any(row.record))
        tops[title] = []
        for line, texts, _ in itertools.islice(filled, tables.HEADER_ROWS):
            tops[title].append(cells := [text or "" for text in texts])
            if tables.is_header(cells, columns, needs_passages):
                headers[title] = FileRecord(line, cells)
                break
    if not headers:
        wanted = tables.WANTED_HEADER if needs_passages else tables.WANTED_QUESTIONS
        raise tables.no_header(name, [cells for top in tops.values() for cells in top][:5], wanted)
    if len(headers) > 1:
        raise InputError(f"{name}: the sheets {[*headers]} all hold questions; keep one to a file")
    ((table_title, header),) = headers.items()

    field_of = tables.Header(header, name, columns).field_of_column
    for title, top in tops.items():
        if title == table_title or not top or book.sheets[title].sheet_state != "visible":
            continue
        rows = ({field_of.get(i): cell for i, cell in enumerate(cells) if cell} for cells in top)
        first = next((row for row in rows if {"question", "passages"} <= row.keys()), {})
        if _SENTENCE.search(first.get("passages", "")[:1000]):
            raise InputError(
                f"{name}: the sheet {title!r} seems to hold more questions, but has no header; "
                f"move them to {table_title!r}, or hide the sheet if they are not questions"
            )
        logger.warning("%s: the sheet %r has no header, and is not read", name, title)
    return table_title, header


def _merged(
    rows: Iterator[FileRecord], merges: list[Any], header: FileRecord, name: str, columns: Columns
) -> Iterator[FileRecord]:
    """Yields the header and the rows below it, with a merged cell repeated in all its rows."""
    names = dict(enumerate(header.record))
    merges_by_row: dict[int, list[Any]] = {}
    for merge in merges:
        merges_by_row.setdefault(merge.min_row, []).append(merge)
        # A name that is merged over several columns is numbered: "Passages", "Passages 2".
        if merge.min_row == header.line and (stem := names.get(merge.min_col - 1)):
            for number, column in enumerate(range(merge.min_col, merge.max_col), 2):
                names[column] = f"{stem} {number}"
    header = FileRecord(header.line, [names.get(column, "") for column in range(max(names) + 1)])
    yield header

    field_of = tables.Header(header, name, columns).field_of_column
    open_merges: list[tuple[Any, str | None]] = []  # Each with its text.
    for number, texts, _ in (row for row in rows if row.line > header.line):
        cells = texts + [""] * (len(header.record) - len(texts))
        open_merges = [(merge, text) for merge, text in open_merges if merge.max_row >= number]
        for merge in merges_by_row.get(number, []):
            if merge.min_col - 1 in field_of:
                open_merges.append((merge, cells[merge.min_col - 1]))
        line = number
        for merge, text in open_merges if any(texts) else ():
            cells[merge.min_col - 1] = text
            if field_of[merge.min_col - 1] == "question":
                line = merge.min_row  # Rows that start on one line are joined into one question.
        row = FileRecord(line, [cell or "" for cell in cells])
        if uncalculated := [header.record[column] for column in field_of if cells[column] is None]:
            fix = "recalculate and save the workbook in a spreadsheet program"
            fault = f"the formula under {uncalculated[0]!r} has no stored value; {fix}"
            row = FileRecord(number, row.record, fault)
        yield row
