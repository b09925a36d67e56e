"""CSV and TSV. The delimiter is whichever one makes a header appear."""

import csv
import functools
import itertools
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple

from msmrc_jax.errors import InputError
from msmrc_jax.formats import tables
from msmrc_jax.formats.files import MAX_RECORD_CHARS, TOO_LARGE, DataFile, FileRecord
from msmrc_jax.formats.names import Columns

# Spreadsheets quote the cells of a TSV as they do in CSV. Scripts mostly treat quotes as text.
Quoting = Literal["always", "never", "either"]

_DELIMITERS = ",\t;|"
_MAX_HEADER_CHARS = 50_000
# A TSV that stops, with no line break, in a cell whose quotes are still open.
_OPEN_QUOTES_AT_END = re.compile(r'(^|\t)"([^"\t\r\n]|"[^"\t]*+")*+\Z')

logger = logging.getLogger(__name__)


class _Header(NamedTuple):
    cells: list[str]
    delimiter: str
    first_line: int
    last_line: int


def recognise(file: DataFile, columns: Columns) -> str:
    """Any other text is tried as a table."""
    head = list(itertools.islice(_lines(file), tables.HEADER_ROWS))
    if "\0" in "".join(head)[:16]:
        raise InputError(f"{file.name}: not a text, xlsx or Parquet file; check the path")
    is_header = functools.partial(tables.is_header, columns=columns)
    header = _find_header(head, file.name, is_header, tables.WANTED_HEADER)
    return "tsv" if header.delimiter == "\t" else "csv"


def read(file: DataFile, columns: Columns, quoting: Quoting = "always") -> Iterator[FileRecord]:
    is_header = functools.partial(tables.is_header, columns=columns)
    rows = cells_under_header(file, is_header, tables.WANTED_HEADER, quoting)
    return tables.read_table(rows, file.name, columns)


def cells_under_header(
    file: DataFile, is_header: Callable[[list[str]], bool], wanted: str, quoting: Quoting = "always"
) -> Iterator[FileRecord]:
    """Yields the cells of the header, which errors describe as `wanted`, and of each row below."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_CHARS))
    lines = _lines(file)
    head = list(itertools.islice(lines, tables.HEADER_ROWS))
    header = _find_header(head, file.name, is_header, wanted)
    yield FileRecord(header.first_line, header.cells)

    width = len(header.cells)
    full_rows = 0
    has_short_rows = False
    body = itertools.chain(head[header.last_line :], lines)
    for row, row_lines in _parse(body, header, quoting):
        if quoting == "either" and header.delimiter == "\t" and (row.fault or len(row_lines) > 1):
            yield from _with_quotes_as_text(row, row_lines, width)
            continue
        if not row.fault and "".join(row.record).strip():
            is_short = len(row.record) < width
            if is_short and not has_short_rows and not row_lines[-1].endswith(("\n", "\r")):
                row = _cut_off(row, width, full_rows, file.name)
            has_short_rows |= is_short
            full_rows += not is_short
        yield row


def _lines(file: DataFile) -> Iterator[str]:
    with file.text(newline="") as stream:
        for number, line in enumerate(iter(lambda: stream.readline(MAX_RECORD_CHARS + 1), ""), 1):
            if len(line) > MAX_RECORD_CHARS:
                raise InputError(f"{file.name}:{number}: {TOO_LARGE}")
            yield line


def _find_header(
    head: list[str], name: str, is_header: Callable[[list[str]], bool], wanted: str
) -> _Header:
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
    raise tables.no_header(name, tried[: 5 * len(_DELIMITERS)], wanted)


def _parse(
    lines: Iterable[str], header: _Header, quoting: Quoting
) -> Iterator[tuple[FileRecord, list[str]]]:
    """Yields each row with the lines that it came from. Broken quoting fails only its own row."""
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
        yield row, list(itertools.islice(to_keep, reader.line_num - lines_before))


def _with_quotes_as_text(row: FileRecord, lines: list[str], width: int) -> list[FileRecord]:
    """Reads a TSV row's quotes as text if they can't be quoting. Both readings make it a fault."""
    split_lines = [line.rstrip("\r\n").split("\t") for line in lines]
    filled_lines = [cells for cells in split_lines if any(cells)]
    if not all(_could_be_row(cells, width) for cells in filled_lines):
        return [row]
    if row.fault and not _OPEN_QUOTES_AT_END.search(lines[-1]):
        return [FileRecord(line, cells) for line, cells in enumerate(split_lines, row.line)]
    if row.fault or sum(len(cells) == width for cells in filled_lines) < 2:
        return [row]
    fault = (
        f"this is one row with line breaks in a quoted cell, or {len(filled_lines)} rows whose "
        "quotes are text; add --format csv for the first, or --format plain_tsv"
    )
    return [FileRecord(row.line, None, fault)]


def _could_be_row(cells: list[str], width: int) -> bool:
    cells_with_words = sum(bool(re.search(r"\w", cell)) for cell in cells)
    return cells_with_words > 1 and len(cells) <= width


def _cut_off(row: FileRecord, width: int, full_rows: int, name: str) -> FileRecord:
    """Reports a last row that lacks both cells and a line break, as a cut-off file's does."""
    doubt = (
        f"the file ends after {len(row.record)} of this row's {width} cells, so it may be cut off; "
        "copy it again, or if the row is whole, end it with a line break"
    )
    if full_rows > 1:  # One full row does not show that the file never leaves cells out.
        return row._replace(fault=doubt)
    logger.warning("%s:%d: %s", name, row.line, doubt)
    return row
