"""Excel workbooks. One sheet holds the table, and its row numbers stand in for lines."""

import itertools
from collections.abc import Iterator

from msmrc_jax.errors import InputError
from msmrc_jax.formats import tables
from msmrc_jax.formats.files import DataFile, FileRecord
from msmrc_jax.formats.names import Columns
from msmrc_jax.formats.preview import Preview
from msmrc_jax.formats.xlsx import Merge, Sheet, SheetRow, open_sheets


def recognise(preview: Preview) -> bool:
    return preview.start.startswith(b"PK\x03\x04")


def read(file: DataFile, columns: Columns) -> Iterator[FileRecord]:
    """Yields the records of the one sheet that has our columns."""
    with open_sheets(file) as sheets:
        sheet, header = _find_table(sheets, file.name, columns)
        merges = sheet.merges()
        names = _column_names(header, merges)
        table = tables.Table(FileRecord(header.number, names), file.name, columns)
        rows = (row for row in sheet.rows() if row.number > header.number)
        merges_below = [merge for merge in merges if merge.first_row > header.number]
        yield from table.records(_cells(rows, merges_below, table))


def _find_table(sheets: list[Sheet], name: str, columns: Columns) -> tuple[Sheet, SheetRow]:
    found = []
    tried = []
    for sheet in sheets:
        for row in itertools.islice(sheet.rows(), tables.HEADER_ROWS):
            if tables.is_header(row.cells, columns):
                found.append((sheet, row))
                break
            tried.append(row.cells)
    if len(found) > 1:
        titles = [sheet.title for sheet, _ in found]
        raise InputError(f"{name}: the sheets {titles} all hold questions; keep one to a file")
    if not found:
        raise tables.no_header(name, tried[:5])
    return found[0]


def _column_names(header: SheetRow, merges: list[Merge]) -> list[str]:
    """A name that is merged over several columns is numbered: "Passages", "Passages 2"."""
    names = dict(enumerate(header.cells))
    for merge in merges:
        if merge.first_row == header.number and names.get(merge.first_column):
            for number, column in enumerate(
                range(merge.first_column + 1, merge.last_column + 1), 2
            ):
                names[column] = f"{names[merge.first_column]} {number}"
    return [names.get(column, "") for column in range(max(names) + 1)]


def _cells(
    rows: Iterator[SheetRow], merges: list[Merge], table: tables.Table
) -> Iterator[FileRecord]:
    """Yields each row's cells, with a cell that is merged downwards repeated in all its rows."""
    used_columns = table.used_columns()
    merges_by_row: dict[int, list[Merge]] = {}
    for merge in merges:
        if merge.first_column in used_columns:
            merges_by_row.setdefault(merge.first_row, []).append(merge)

    open_merges: list[tuple[Merge, SheetRow]] = []  # Each with the row that holds its value.
    for row in rows:
        open_merges = [(merge, top) for merge, top in open_merges if merge.last_row >= row.number]
        open_merges += [(merge, row) for merge in merges_by_row.get(row.number, [])]
        line = row.number
        cells = row.cells + [""] * (len(table.names) - len(row.cells))
        uncalculated = row.uncalculated & used_columns.keys()
        for merge, top in open_merges:
            column = merge.first_column
            cells[column] = top.cells[column] if column < len(top.cells) else ""
            uncalculated |= top.uncalculated & {column}
            if used_columns[column] == "question":
                line = top.number  # Rows that start on the same line are joined into one question.
        if uncalculated:
            fault = (
                f"the formula under {table.names[min(uncalculated)]!r} has no stored value; "
                "recalculate and save the workbook in a spreadsheet program"
            )
            yield FileRecord(row.number, cells, fault)
        elif row.cells:
            yield FileRecord(line, cells)
