"""`msmrc ask`: answers questions from a folder of documents."""

import argparse
import functools
import itertools
import logging
import shutil
import textwrap
from collections.abc import Iterator, Sequence
from typing import TextIO

from tqdm import tqdm

from msmrc_jax.asking import Asker, Ranking, Reply
from msmrc_jax.cli import destinations, flags, output
from msmrc_jax.dataset.reading import Fault
from msmrc_jax.documents.index import Documents
from msmrc_jax.documents.quotes import Quote
from msmrc_jax.errors import InputError
from msmrc_jax.example import Example
from msmrc_jax.formats import layouts, tables
from msmrc_jax.formats.files import DataFile, FileRecord
from msmrc_jax.formats.layouts import delimited, workbook
from msmrc_jax.formats.names import Columns, parse_columns
from msmrc_jax.formats.records import id_of, question_fields

logger = logging.getLogger(__name__)

_QUESTIONS_AT_ONCE = 8
_MAX_WIDTH = 100


def ask(arguments: argparse.Namespace) -> int:
    """Returns 1 if some question could not be read."""
    # Read before the documents, so that a wrong file is reported at once.
    records = list(_questions(arguments))
    is_one_question = arguments.question is not None
    with destinations.opened(arguments.output, arguments) as file:
        default_style = "text" if is_one_question and file.isatty() else "jsonl"
        style = arguments.output_format or default_style
        asker = open_asker(arguments)
        hide_bar = True if is_one_question or file.isatty() else None
        waiting = iter(tqdm(records, "Asking", unit=" questions", disable=hide_bar))
        chunk_size = _QUESTIONS_AT_ONCE if style == "jsonl" else 1
        while chunk := list(itertools.islice(waiting, chunk_size)):
            for text in _outputs(asker, chunk, style, file, abstain=not arguments.no_abstain):
                print(text, end="", file=file, flush=True)
    return int(any(isinstance(record, Fault) for record in records))


def open_asker(arguments: argparse.Namespace) -> Asker:
    settings = flags.reader_settings(arguments)
    documents = Documents.open(*arguments.documents)
    return Asker(documents, arguments.model, settings, arguments.step, arguments.revision)


def _questions(arguments: argparse.Namespace) -> Iterator[Example | Fault]:
    if arguments.input is None:
        yield Example(arguments.question, [], id=1)
        return
    columns = parse_columns(arguments.column)
    file = DataFile(arguments.input, arguments.encoding)
    for number, row in enumerate(_rows(file, arguments.format, columns), 1):
        try:
            if row.fault:
                raise InputError(row.fault)
            yield Example(**question_fields(row.record, columns, default_id=number))
        except InputError as error:
            message = f"{file.name}:{row.line}: {error}"
            logger.warning("%s", message)
            yield Fault(id_of(row.record, columns) or number, message)


def _rows(file: DataFile, format: str | None, columns: Columns) -> Iterator[FileRecord]:
    """Unlike a data file, a table of questions needs no column of passages."""
    is_delimited = file.name.lower().endswith((".csv", ".tsv"))
    format = format or ("csv" if is_delimited else layouts.detect(file, columns))
    if format == "xlsx":
        return workbook.read(file, columns, needs_passages=False)
    if format == "csv":
        is_header = functools.partial(tables.is_header, columns=columns, needs_passages=False)
        cells = delimited.cells_under_header(file, is_header, tables.WANTED_QUESTIONS)
        return tables.read_table(cells, file.name, columns)
    return layouts.read_rows(file, format, columns)


def _outputs(
    asker: Asker, chunk: Sequence[Example | Fault], style: str, file: TextIO, abstain: bool
) -> Iterator[str]:
    rankings = [asker.rank(record) for record in chunk if isinstance(record, Example)]
    if style == "data":
        for example, quotes, _ in rankings:
            row = {"id": example.id, "question": example.question, "answers": example.answers}
            yield output.record_line(row | {"passages": [quote.to_passage() for quote in quotes]})
    elif style == "text":
        for ranking in rankings:
            yield from _conversation(asker, ranking, file, abstain)
    else:
        replies = iter(asker.read(rankings, abstain))
        for record in chunk:
            if isinstance(record, Fault):
                yield output.record_line(Reply(record.id, "").to_dict() | {"error": record.message})
            else:
                yield output.record_line(next(replies).to_dict())


def _conversation(asker: Asker, ranking: Ranking, file: TextIO, abstain: bool) -> Iterator[str]:
    """Shows likely quotes before the reader starts, since it takes seconds."""
    yield f"Q: {output.escape_controls(ranking.example.question)}\n\n"
    if ranking.is_likely:
        yield "".join(_shown(quote, (), file) for quote in ranking.quotes)
    (reply,) = asker.read([ranking], abstain)
    if reply.quotes and not ranking.is_likely:
        yield "".join(_shown(quote, (), file) for quote in reply.quotes)
    if reply.text is not None:
        yield f"A: {output.escape_controls(reply.text)}  (confidence {reply.confidence:.2f})\n\n"
        yield _shown(reply.quotes[0], reply.marks, file)
    elif reply.quotes:
        yield "No short answer is sure enough. The quotes above may hold it.\n\n"
    else:
        yield "A: not in these documents\n\n"


def _shown(quote: Quote, marks: Sequence[tuple[int, int]], file: TextIO) -> str:
    """The quote under its place. Editors and terminals link `file:line`, which a DOCX has not."""
    place = f"{quote.file}:{quote.line}"
    if quote.page:
        place = f"{quote.file}, page {quote.page}"
    elif quote.file.lower().endswith(".docx"):
        place = f"{quote.file}, paragraph {quote.line}"
    # Escaping leaves no control character, so two can stand for the marks while text is wrapped.
    edges = [0, *itertools.chain(*marks), None]
    pieces = [output.escape_controls(quote.text[a:b]) for a, b in itertools.pairwise(edges)]
    text = pieces[0] + "".join(itertools.chain(*zip(itertools.cycle("\x02\x03"), pieces[1:])))
    width = min(shutil.get_terminal_size().columns, _MAX_WIDTH)
    wrapper = textwrap.TextWrapper(
        width, "   ", "   ", break_long_words=False, break_on_hyphens=False
    )
    body = "\n".join(map(wrapper.fill, text.split("\n")))
    opening, closing = output.marks_for(file)
    heading = output.escape_controls(f"{place}  {' > '.join(quote.headings[-2:])}").rstrip()
    return f"{heading}\n{body.translate({2: opening, 3: closing})}\n\n"
