"""Streams the cells of an xlsx file as the text that a spreadsheet program shows.

This is the only module that uses openpyxl's internal sheet parser. Its public streaming interface
hides merged cells, can't tell an uncalculated formula from a blank, and counts through every empty
row up to the last one that a sheet names.
"""

import contextlib
import datetime
import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element
from xml.parsers import expat

from msmrc_jax.errors import InputError
from msmrc_jax.formats.files import DataFile

MAX_WORKBOOK_BYTES = 1 << 30  # Unzipped. openpyxl holds all of a workbook's text in memory.
_ESCAPED_CONTROL_CHARACTER = re.compile(r"_x00([01][0-9A-F])_")


class SheetRow(NamedTuple):
    """A row's number from 1, its cells, and the columns from 0 whose formulas have no value."""

    number: int
    cells: list[str]
    uncalculated: set[int]


class Merge(NamedTuple):
    """A block of merged cells. Rows count from 1 and columns from 0, and both ends are included."""

    first_row: int
    last_row: int
    first_column: int
    last_column: int


class Sheet:
    """One worksheet of an open workbook."""

    def __init__(self, worksheet: Any, awaits_calculation: bool) -> None:
        self.title: str = worksheet.title
        self._worksheet = worksheet
        self._awaits_calculation = awaits_calculation

    def rows(self) -> Iterator[SheetRow]:
        """Yields the rows that hold anything, each up to its last cell that is not empty."""
        from openpyxl.cell.read_only import ReadOnlyCell
        from openpyxl.worksheet._reader import WorkSheetParser

        book = self._worksheet.parent
        with self._worksheet._get_source() as source:
            parser = WorkSheetParser(
                source,
                self._worksheet._shared_strings,
                data_only=True,
                epoch=book.epoch,
                date_formats=book._date_formats,
                timedelta_formats=book._timedelta_formats,
            )
            parse_cell = parser.parse_cell
            parser.parse_cell = lambda xml: (parse_cell(xml), self._is_uncalculated(xml))
            for number, cells in parser.parse():
                texts = {}
                uncalculated = set()
                for cell, is_uncalculated in cells:
                    if is_uncalculated:
                        uncalculated.add(cell["column"] - 1)
                    elif cell["value"] not in (None, ""):
                        texts[cell["column"] - 1] = _shown(ReadOnlyCell(self._worksheet, **cell))
                if texts or uncalculated:
                    width = max(texts, default=-1) + 1
                    yield SheetRow(number, [texts.get(i, "") for i in range(width)], uncalculated)

    def merges(self) -> list[Merge]:
        """Returns the merged blocks. They are stored after the rows, so this reads the sheet."""
        from openpyxl.utils import range_boundaries

        merges = []

        def start_element(tag: str, attributes: dict[str, str]) -> None:
            if tag.endswith("mergeCell"):
                left, top, right, bottom = range_boundaries(attributes["ref"])
                merges.append(Merge(top, bottom, left - 1, right - 1))

        parser = expat.ParserCreate()
        parser.StartElementHandler = start_element
        with self._worksheet._get_source() as source:
            parser.ParseFile(source)
        return merges

    def _is_uncalculated(self, cell: Element) -> bool:
        namespace = cell.tag.removesuffix("c")
        if cell.find(f"{namespace}f") is None:
            return False
        stored = cell.findtext(f"{namespace}v")
        if not stored:
            return cell.get("t") not in ("str", "inlineStr")  # A formula may give empty text.
        # XlsxWriter stores 0 for every formula, and asks for the workbook to be calculated.
        return stored == "0" and self._awaits_calculation


@contextlib.contextmanager
def open_sheets(file: DataFile) -> Iterator[list[Sheet]]:
    """Opens a workbook. Failures while reading it become InputErrors."""
    import openpyxl

    with file.binary() as stream:
        try:
            archive = zipfile.ZipFile(stream)
            if sum(part.file_size for part in archive.infolist()) > MAX_WORKBOOK_BYTES:
                raise InputError(f"{file.name}: over the limit of 1 GiB unzipped; save it as CSV")
            with warnings.catch_warnings(action="ignore"):  # About styles, which we don't use.
                book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            awaits_calculation = any(
                b'fullCalcOnLoad="1"' in archive.read(part)
                for part in archive.namelist()
                if part.endswith("/workbook.xml")
            )
            yield [Sheet(worksheet, awaits_calculation) for worksheet in book.worksheets]
        except InputError:
            raise
        except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise.
            raise InputError(
                f"{file.name}: not a readable xlsx workbook ({error}); save it as xlsx or CSV"
            ) from None


def _shown(cell: Any) -> str:
    """Returns a cell as text. Excel stores a typed 8% as 0.08, and 42 as a number."""
    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        if cell.number_format.endswith("%"):
            return f"{100 * value:.15g}%"
        if re.fullmatch(r"0+", cell.number_format) and value == int(value):
            return str(int(value)).zfill(len(cell.number_format))
        return str(value) if isinstance(value, int) else f"{value:.15g}"
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return _ESCAPED_CONTROL_CHARACTER.sub(lambda match: chr(int(match[1], 16)), str(value))
