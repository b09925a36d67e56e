"""Files of rows and columns: delimited text, Excel workbooks and Parquet."""

import csv
import datetime
import functools
import itertools
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

from msmrc_jax.errors import InputError
from msmrc_jax.formats import tables
from msmrc_jax.formats.files import MAX_RECORD_CHARS, TOO_LARGE, DataFile, Row
from msmrc_jax.formats.names import Columns

MAX_WORKBOOK_BYTES = 1 << 30  # unzipped; openpyxl holds all of a workbook's text in memory
_DELIMITERS = ",\t;|"

IsHeader = Callable[[list[str]], bool]
NoHeader = Callable[[list[list[str]]], InputError]  # Takes the rows that were tried.


def delimited(file: DataFile, columns: Columns) -> Iterator[Row]:
    """CSV or TSV."""
    rows = cells_under_header(file, *_header_rules(file, columns))
    yield from tables.records(next(rows), rows, file.name, columns)


def cells_under_header(file: DataFile, is_header: IsHeader, no_header: NoHeader) -> Iterator[Row]:
    """The header, then the rows below. The delimiter is whichever one makes a header appear."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_CHARS))
    with file.text() as stream:
        lines = _lines(stream, file.name)
        head = list(itertools.islice(lines, tables.HEADER_ROWS))
        start, delimiter, header = _find_header(head, file.name, is_header, no_header)
        yield Row(start + 1, header)
        yield from _cells(
            itertools.chain(head[start + 1 :], lines),
            first_line=start + 2,
            delimiter=delimiter,
            # Spaces after a delimiter belong to the cell, unless the header is typed that way too.
            skipinitialspace=all(name.startswith(" ") for name in header[1:]),
        )


def delimiter_of(file: DataFile, columns: Columns) -> str:
    with file.text() as stream:
        head = list(itertools.islice(_lines(stream, file.name), tables.HEADER_ROWS))
    return _find_header(head, file.name, *_header_rules(file, columns))[1]


def _header_rules(file: DataFile, columns: Columns) -> tuple[IsHeader, NoHeader]:
    is_header = functools.partial(tables.is_header, columns=columns)
    return is_header, functools.partial(tables.no_header, file.name)


def _lines(stream: IO[str], name: str) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: stream.readline(MAX_RECORD_CHARS + 1), ""), 1):
        if len(line) > MAX_RECORD_CHARS:
            raise InputError(f"{name}:{number}: {TOO_LARGE}")
        yield line


def _find_header(
    head: list[str], name: str, is_header: IsHeader, no_header: NoHeader
) -> tuple[int, str, list[str]]:
    if not any(line.strip() for line in head):
        raise InputError(f"{name}: the file holds no records")
    seen = []
    for (index, line), delimiter in itertools.product(enumerate(head), _DELIMITERS):
        cells = next(csv.reader([line[:50_000]], delimiter=delimiter), [])
        if is_header(cells):
            return index, delimiter, cells
        seen.append(cells)
    raise no_header(seen[: 5 * len(_DELIMITERS)])


def _cells(lines: Iterable[str], first_line: int, **dialect: Any) -> Iterator[Row]:
    reader = csv.reader(lines, strict=True, **dialect)
    while True:
        line = first_line + reader.line_num
        try:
            yield Row(line, next(reader))
        except StopIteration:
            return
        except csv.Error as error:
            fix = "put a cell that holds quotes in quotes, and double those inside it"
            yield Row(line, None, f"broken quoting ({error}); {fix}")


def workbook(file: DataFile, columns: Columns) -> Iterator[Row]:
    """The one sheet of an xlsx file that has our columns. Lines are the sheet's row numbers."""
    import openpyxl

    with file.binary() as stream:
        try:
            size = sum(part.file_size for part in zipfile.ZipFile(stream).infolist())
            if size > MAX_WORKBOOK_BYTES:
                raise InputError(f"{file.name}: over the limit of 1 GiB unzipped; save it as CSV")
            with warnings.catch_warnings(action="ignore"):  # about styles, which we don't use
                book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            header, body = _find_sheet(book.worksheets, file.name, columns)
            yield from tables.records(header, body, file.name, columns)
        except InputError:
            raise
        except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise
            raise InputError(
                f"{file.name}: not a readable xlsx workbook ({error}); save it as xlsx or CSV"
            ) from None


def _find_sheet(sheets: list[Any], name: str, columns: Columns) -> tuple[Row, Iterator[Row]]:
    found, seen = {}, []
    for sheet in sheets:
        sheet.reset_dimensions()  # some programs record a wrong size, which would hide rows
        rows = (Row(n, list(map(_shown, cells))) for n, cells in enumerate(sheet.iter_rows(), 1))
        for row in itertools.islice(rows, tables.HEADER_ROWS):
            if tables.is_header(row.record, columns):
                found[sheet.title] = (row, rows)
                break
            seen.append(row.record)
    if len(found) > 1:
        raise InputError(f"{name}: the sheets {list(found)} all hold questions; keep one to a file")
    if not found:
        raise tables.no_header(name, seen[:5])
    return next(iter(found.values()))


def _shown(cell: Any) -> str:
    """A cell as text: Excel stores a typed 8% as 0.08, and 42 as a number."""
    value = cell.value
    if value is None or isinstance(value, bool):
        return "" if value is None else str(value).upper()
    if isinstance(value, int | float):
        if cell.number_format.endswith("%"):
            return f"{100 * value:.15g}%"
        if re.fullmatch(r"0+", cell.number_format) and value == int(value):
            return str(int(value)).zfill(len(cell.number_format))
        return str(value) if isinstance(value, int) else f"{value:.15g}"
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(value).replace("_x000D_", "").replace("\r\n", "\n")


def parquet(file: DataFile) -> Iterator[Row]:
    """One record for each row, numbered from 1."""
    import pyarrow
    import pyarrow.parquet

    with file.binary() as stream:
        try:
            table = pyarrow.parquet.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
            batches = table.iter_batches(batch_size=256, use_threads=False)
            records = (record for batch in batches for record in batch.to_pylist())
            yield from itertools.starmap(Row, enumerate(records, 1))
        except pyarrow.ArrowException as error:
            raise InputError(f"{file.name}: damaged Parquet ({error}); export it again") from None
