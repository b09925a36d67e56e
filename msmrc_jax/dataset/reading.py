"""The one way in for data: a file in any layout, or a named split, becomes Examples."""

import dataclasses
import hashlib
from collections.abc import Iterator, Mapping

from msmrc_jax.dataset.marco_splits import BUILDER_VERSION, parse_split
from msmrc_jax.errors import InputError
from msmrc_jax.example import Example
from msmrc_jax.formats import layouts
from msmrc_jax.formats.files import DataFile, Row, Source
from msmrc_jax.formats.names import Columns, check_columns, has_field
from msmrc_jax.formats.records import id_of, to_example

# These are often written on one line, so a fault also gives its record's number.
_DOCUMENTS = ("json", "columns", "squad", "quoref", "multispanqa")


@dataclasses.dataclass(frozen=True)
class Fault:
    """A record that can't be read. The message is "file:line: cause and fix"."""

    id: str | int
    message: str


def read_examples(
    source: Source,
    *,
    format: str | None = None,
    columns: Columns | None = None,
    encoding: str | None = None,
) -> Iterator[Example]:
    """Streams a file or named split, and raises InputError at the first bad or repeated record.

    `format` overrides the recognised layout. `columns` maps our fields to the file's own names,
    as in `{"question": "Prompt"}`. A record without an id gets its number, counted from 1.
    """
    for item in read_records(
        source, format=format, columns=columns, encoding=encoding, unique_ids=True
    ):
        if isinstance(item, Fault):
            raise InputError(item.message)
        yield item


def read_records(
    source: Source,
    *,
    format: str | None = None,
    columns: Columns | None = None,
    encoding: str | None = None,
    unique_ids: bool = False,
) -> Iterator[Example | Fault]:
    """Like `read_examples`, but gives a Fault in the place of each bad record and goes on.

    Memory does not grow with the file, unless `unique_ids` asks for repeated ids to be faults.
    """
    name = DataFile(source).name
    columns = check_columns(columns)
    format = format or detect_format(source, columns=columns, encoding=encoding)
    first_lines: dict[str, int] = {}
    for number, row in enumerate(read_rows(source, format, columns, encoding), 1):
        try:
            if row.fault:
                raise InputError(row.fault)
            example = to_example(row.record, columns, number, quoref=format == "quoref")
            if unique_ids:
                if (key := str(example.id)) in first_lines:
                    raise InputError(
                        f"the id {example.id!r} was already used on line {first_lines[key]}; "
                        "give each question its own"
                    )
                first_lines[key] = row.line
        except InputError as error:
            found = id_of(row.record, columns)
            place = f" (record {number})" if format in _DOCUMENTS else ""
            yield Fault(number if found is None else found, f"{name}:{row.line}: {error}{place}")
        else:
            yield example


def read_rows(
    source: Source, format: str | None, columns: Columns, encoding: str | None = None
) -> Iterator[Row]:
    """The records as the source holds them. A file with none is an error."""
    if split := parse_split(source):
        from msmrc_jax.dataset.marco_builder import split_rows

        yield from split_rows(split)
        return
    file = DataFile(source, encoding)
    row = None
    unseen = list(columns)
    for row in layouts.read_rows(file, format or layouts.detect(file, columns), columns):
        if unseen and isinstance(row.record, Mapping):
            unseen = [field for field in unseen if not has_field(row.record, field, columns)]
        yield row
    if row is None:
        raise InputError(f"{file.name}: the file holds no records")
    if unseen:  # a misspelt name must not pass for a file with no labels
        raise InputError(
            f"{file.name}: no record has {columns[unseen[0]]!r}; correct --column {unseen[0]}=NAME"
        )


def detect_format(
    source: Source, *, columns: Columns | None = None, encoding: str | None = None
) -> str:
    """The name of the layout that the readers would use, or "msmarco" for a named split."""
    if parse_split(source):
        return "msmarco"
    return layouts.detect(DataFile(source, encoding), check_columns(columns))


def fingerprint(source: Source) -> str:
    """A hash of the content, which stays the same when the file is moved or touched."""
    if split := parse_split(source):
        return hashlib.sha256(f"{split} {BUILDER_VERSION}".encode()).hexdigest()
    file = DataFile(source)
    if file.is_pipe:
        raise InputError(f"{file.name}: a pipe can be read only once; save it to a file")
    digest = hashlib.sha256()
    with file.binary() as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
