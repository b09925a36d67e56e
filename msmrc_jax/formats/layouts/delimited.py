"""CSV and TSV. The delimiter is whichever one makes a header appear."""

import csv
import functools
import itertools
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Literal, NamedTuple

from msmrc_jax.errors import InputError
from msmrc_jax.formats import tables
from msmrc_jax.formats.files import MAX_RECORD_CHARS, TOO_LARGE, DataFile, FileRecord
from msmrc_jax.formats.names import Columns

IsHeader = Callable[[list[str]], bool]
NoHeader = Callable[[list[list[str]]], InputError]  # Makes the error from the rows that were tried.
# Spreadsheets quote the cells of a TSV as they do in CSV. Scripts mostly treat quotes as text.
Quoting = Literal["always", "never", "either"]

_DELIMITERS = ",\t;|"
_MAX_HEADER_CHARS = 50_000

logger = logging.getLogger(__name__)


class _Header(NamedTuple):
    cells: list[str]
    delimiter: str
    first_line: int
    last_line: int


def recognise(file: DataFile, columns: Columns) -> str:
    """Any other text is tried as a table."""
    if file.start.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{file.name}: an old or encrypted Office file; save it as xlsx or CSV")
    with file.text(newline="") as stream:
        head = list(itertools.islice(_lines(stream, file.name), tables.HEADER_ROWS))
    if "\0" in "".join(head)[:16]:
        raise InputError(f"{file.name}: not a text, xlsx or Parquet file; check the path")
    header = _find_header(head, file, *_header_rules(file, columns))
    return "tsv" if header.delimiter == "\t" else "csv"


def _read(file: DataFile, columns: Columns, quoting: Quoting) -> Iterator[FileRecord]:
    rows = cells_under_header(file, *_header_rules(file, columns), quoting)
    return tables.read_table(rows, file.name, columns)


read_csv = functools.partial(_read, quoting="always")
read_tsv = functools.partial(_read, quoting="either")
read_plain_tsv = functools.partial(_read, quoting="never")


def cells_under_header(
    file: DataFile, is_header: IsHeader, no_header: NoHeader, quoting: Quoting = "always"
) -> Iterator[FileRecord]:
    """Yields the header and then each row below it, with a list of cells as the record."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_CHARS))
    with file.text(newline="") as stream:
        lines = _lines(stream, file.name)
        head = list(itertools.islice(lines, tables.HEADER_ROWS))
        header = _find_header(head, file, is_header, no_header)
        yield FileRecord(header.first_line, header.cells)

        body = itertools.chain(head[header.last_line :], lines)
        rows = _parse(body, header, quoting)
        if quoting == "either" and header.delimiter == "\t":
            rows = _with_quotes_as_text(rows, len(header.cells), file.name)
        yield from _checked_for_cut(rows, len(header.cells), file.name)


def _header_rules(file: DataFile, columns: Columns) -> tuple[IsHeader, NoHeader]:
    is_header = functools.partial(tables.is_header, columns=columns)
    return is_header, functools.partial(tables.no_header, file.name)


def _lines(stream: IO[str], name: str) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: stream.readline(MAX_RECORD_CHARS + 1), ""), 1):
        if len(line) > MAX_RECORD_CHARS:
            raise InputError(f"{name}:{number}: {TOO_LARGE}")
        yield line


def _find_header(
    head: list[str], file: DataFile, is_header: IsHeader, no_header: NoHeader
) -> _Header:
    if not any(line.strip() for line in head):
        raise InputError(f"{file.name}: the file holds no records")
    head = [line[:_MAX_HEADER_CHARS] for line in head]
    tried = []
    for start, delimiter in itertools.product(range(len(head)), _DELIMITERS):
        # A quoted name may hold a line break.
        reader = csv.reader(head[start:], delimiter=delimiter, strict=True)
        try:
            cells = next(reader)
        except csv.Error:
            reader = csv.reader([head[start]], delimiter=delimiter)
            cells = next(reader)
        if is_header(cells):
            return _Header(cells, delimiter, start + 1, start + reader.line_num)
        tried.append(cells)
    raise no_header(tried[: 5 * len(_DELIMITERS)])


class _Parsed(NamedTuple):
    """A row, with the lines of the file that it was parsed from."""

    row: FileRecord
    lines: list[str]


def _parse(lines: Iterable[str], header: _Header, quoting: Quoting) -> Iterator[_Parsed]:
    """Parses the lines below the header. A row with broken quoting does not stop the rest."""
    to_parse, to_keep = itertools.tee(lines)
    reader = csv.reader(
        to_parse,
        delimiter=header.delimiter,
        quoting=csv.QUOTE_NONE if quoting == "never" else csv.QUOTE_MINIMAL,
        strict=True,
        # Spaces after a delimiter belong to the cell, unless the header is typed that way too.
        skipinitialspace=all(name.startswith(" ") for name in header.cells[1:]),
    )
    while True:
        lines_before = reader.line_num
        line = header.last_line + lines_before + 1
        try:
            row = FileRecord(line, next(reader))
        except StopIteration:
            return
        except csv.Error as error:
            fix = "put a cell that holds quotes in quotes, and double those inside it"
            row = FileRecord(line, None, f"broken quoting ({error}); {fix}")
        yield _Parsed(row, list(itertools.islice(to_keep, reader.line_num - lines_before)))


def _with_quotes_as_text(rows: Iterable[_Parsed], width: int, name: str) -> Iterator[_Parsed]:
    """Reads a TSV row's quotes as text where they can't be quoting, and refuses doubtful rows."""
    has_warned = False
    for row, lines in rows:
        if not row.fault and len(lines) == 1:
            yield _Parsed(row, lines)
            continue
        split_lines = [line.rstrip("\r\n").split("\t") for line in lines]
        filled_lines = [cells for cells in split_lines if any(cells)]
        lines_are_rows = all(_could_be_row(cells, width) for cells in filled_lines)
        full_lines = sum(len(cells) == width for cells in filled_lines)
        if lines_are_rows and row.fault and not _ends_inside_quotes(lines[-1]):
            if not has_warned:
                notice = "quotes read as text. If no cell is quoted, add --format plain_tsv"
                logger.warning("%s:%d: %s", name, row.line, notice)
                has_warned = True
            for offset, cells in enumerate(split_lines):
                yield _Parsed(FileRecord(row.line + offset, cells), [lines[offset]])
        elif lines_are_rows and not row.fault and full_lines > 1:
            fault = (
                f"this is one row with line breaks in a quoted cell, or {len(filled_lines)} rows "
                "whose quotes are text; add --format csv for the first, or --format plain_tsv"
            )
            yield _Parsed(FileRecord(row.line, None, fault), lines)
        else:
            yield _Parsed(row, lines)


def _could_be_row(cells: list[str], width: int) -> bool:
    cells_with_words = sum(bool(re.search(r"\w", cell)) for cell in cells)
    return cells_with_words > 1 and len(cells) <= width


def _ends_inside_quotes(line: str) -> bool:
    """Whether the file stops, with no line break, in a cell whose quotes are still open."""
    last_cell = line.rpartition("\t")[2]
    is_open = last_cell.startswith('"') and last_cell.count('"') % 2 == 1
    return is_open and not line.endswith(("\n", "\r"))


def _checked_for_cut(rows: Iterable[_Parsed], width: int, name: str) -> Iterator[FileRecord]:
    """Reports a last row that lacks both cells and a line break, as a cut-off file's does."""
    full_rows = 0
    short_rows = 0
    for row, lines in rows:
        if row.fault or not "".join(row.record).strip():
            yield row
            continue
        if len(row.record) >= width:
            full_rows += 1
        elif short_rows or lines[-1].endswith(("\n", "\r")):
            short_rows += 1
        else:
            doubt = (
                f"the file ends after {len(row.record)} of this row's {width} cells, so it may be "
                "cut off; copy it again, or if the row is whole, end it with a line break"
            )
            if full_rows > 1:  # One full row does not show that the file never leaves cells out.
                row = row._replace(fault=doubt)
            else:
                logger.warning("%s:%d: %s", name, row.line, doubt)
        yield row
