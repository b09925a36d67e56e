"""`msmrc answer` and `msmrc serve`, and the reader that other commands open too."""

import argparse
import contextlib
import itertools
import logging
import os
import shlex
from collections.abc import Iterable, Iterator
from typing import TextIO

import jax
from tqdm import tqdm

from msmrc_jax.answer import Answer
from msmrc_jax.artifacts.stored import open_model
from msmrc_jax.asking import Asker
from msmrc_jax.cli import destinations, flags, output
from msmrc_jax.cli.asking import open_asker
from msmrc_jax.cli.journal import Entry, Journal, journal_of
from msmrc_jax.dataset.reading import Fault, fingerprint, read_records
from msmrc_jax.devices import hosts
from msmrc_jax.errors import InputError
from msmrc_jax.example import NO_ANSWER, Example
from msmrc_jax.formats.names import parse_columns
from msmrc_jax.inference.networks import Runtime
from msmrc_jax.inference.reader import Reader, open_reader

logger = logging.getLogger(__name__)

Record = Example | Fault
Result = tuple[Example, Answer] | Fault
_KEY_VARIABLE = "MSMRC_API_KEY"
_DOCUMENT_SUFFIXES = (".md", ".markdown", ".rst", ".html", ".htm", ".pdf", ".docx")


def answer(arguments: argparse.Namespace) -> int:
    """Returns 1 if some record could not be read."""
    records = _records(arguments)
    # Read before the model loads, so that a wrong file name is reported at once.
    records = itertools.chain(list(itertools.islice(records, 1)), records)
    is_one_question = arguments.question is not None
    with opened_by_first(arguments.output, arguments) as file:
        default_style = "text" if is_one_question and file.isatty() else "jsonl"
        style = arguments.output_format or default_style
        reader = load_reader(arguments, arguments.input)
        journal = journal_of(arguments, reader.model, style)
        resumed, had_faults = _copy_earlier_entries(journal, file)
        with reader:
            remaining = itertools.islice(_checked(records, reader, arguments.input), resumed, None)
            results = _results(reader, remaining, abstain=not arguments.no_abstain)
            entries = (_entry(result, style, file) for result in results)
            recorded = journal.recording(entries, resumed) if journal else entries
            # None shows the bar only where standard error is a terminal.
            hide_bar = True if is_one_question or file.isatty() else None
            bar = tqdm(recorded, "Answering", unit=" questions", initial=resumed, disable=hide_bar)
            _, has_faults = _write(bar, file)
    if journal:
        journal.remove()
    return 1 if had_faults or has_faults else 0


def _records(arguments: argparse.Namespace) -> Iterator[Record]:
    if arguments.input is not None:
        if arguments.passage:
            raise InputError("--passage goes with --question; a file's records hold their own")
        if os.path.isdir(arguments.input) or arguments.input.lower().endswith(_DOCUMENT_SUFFIXES):
            command = shlex.join(["msmrc", "ask", arguments.input, "--question", "TEXT"])
            raise InputError(f"--input takes a file of questions. To ask documents, run: {command}")
        return read_records(arguments.input, **flags.layout(arguments))
    if not arguments.passage:
        raise InputError("--question needs at least one --passage TEXT to read")
    return iter([Example(arguments.question, arguments.passage)])


def _checked(records: Iterator[Record], reader: Reader, name: str | None) -> Iterator[Record]:
    """Makes a fault of each record that asks what this model can't give, such as a style."""
    for number, record in enumerate(records, 1):
        try:
            yield record if isinstance(record, Fault) else reader.check(record)
        except InputError as error:
            assert record.id is not None
            yield Fault(record.id, f"{name}, record {number}: {error}")


def _results(reader: Reader, records: Iterator[Record], abstain: bool) -> Iterator[Result]:
    """Each example with its answer, and each fault, in the file's order.

    One stream answers the whole file, reading ahead so that tokenising overlaps with the device.
    """
    in_order, read_ahead = itertools.tee(records)
    examples = (record for record in read_ahead if isinstance(record, Example))
    answers = reader.answer_stream(examples, abstain=abstain)
    for record in in_order:
        yield record if isinstance(record, Fault) else (record, next(answers))
    # If reading ahead met an error, the stream raises it after its last answer.
    next(answers, None)


def _entry(result: Result, style: str, file: TextIO) -> Entry:
    if isinstance(result, Fault):
        logger.warning("%s", result.message)
        record = result.to_dict()
        if style == "marco":
            record = {"query_id": result.id, "answers": [NO_ANSWER], "error": result.message}
        return Entry("" if style == "text" else output.record_line(record), is_fault=True)
    example, answer = result
    if style == "text":
        return Entry(output.highlighted(example, answer, file) + "\n", is_fault=False)
    record = answer.to_dict()
    if style == "marco":
        text = NO_ANSWER if answer.text is None else answer.text
        record = {"query_id": answer.id, "answers": [text]}
    return Entry(output.record_line(record), is_fault=False)


def _write(entries: Iterable[Entry], file: TextIO) -> tuple[int, bool]:
    """Returns how many entries there were, and whether any is a fault."""
    count = 0
    has_faults = False
    for entry in entries:
        file.write(entry.text)
        file.flush()
        count += 1
        has_faults |= entry.is_fault
    return count, has_faults


def _copy_earlier_entries(journal: Journal | None, file: TextIO) -> tuple[int, bool]:
    """Writes what an earlier try answered. All processes learn what the first one found."""
    with hosts.failing_together():
        written = _write(journal.entries() if journal else [], file)
    count, has_faults = hosts.gather(written)[0]
    if count:
        logger.info("Resuming after the %s records that an earlier try answered.", f"{count:,}")
    return count, has_faults


def serve(arguments: argparse.Namespace) -> None:
    if not arguments.model and not arguments.documents:
        raise InputError("give a MODEL to serve, or --documents PATH")
    try:
        from msmrc_jax.serving import app, server
    except ModuleNotFoundError as error:
        raise InputError(
            f'serving needs {error.name}. In a clone of this project, run: pip install ".[serve]"'
        ) from error

    options = app.Options(
        max_batch=arguments.max_batch,
        max_queue=arguments.max_queue,
        max_body_bytes=arguments.max_body_bytes,
        api_key=_api_key(),
        columns=parse_columns(arguments.column),
        abstain=not arguments.no_abstain,
        has_documents=bool(arguments.documents),
    )
    # A port that is taken is refused before the long part.
    with server.listen(arguments.host, arguments.port) as listener:
        if not options.api_key and not server.is_loopback(listener):
            logger.warning("Anyone who can reach this port may use it; set %s.", _KEY_VARIABLE)
        with _served(arguments) as reader:
            service = server.Server(reader, options)
            service.stop_on_signals()
            logger.info("Listening on %s, and warming up.", server.url_of(listener))
            service.run(listener)


def _served(arguments: argparse.Namespace) -> contextlib.AbstractContextManager[Reader | Asker]:
    if not arguments.documents:
        return load_reader(arguments, data=None)
    return contextlib.nullcontext(open_asker(arguments))


def _api_key() -> str:
    """A variable that is set but blank is more likely a lost secret than a wish for no key."""
    key = os.environ.get(_KEY_VARIABLE)
    if key is not None and not key.strip():
        raise InputError(f"{_KEY_VARIABLE} is blank; give it the key, or unset it to need none")
    return (key or "").strip()


def load_reader(arguments: argparse.Namespace, data: str | None) -> Reader:
    """`data` is the file to answer. Without one, questions come singly and need one device."""
    settings = flags.reader_settings(arguments)
    runtime = Runtime(workers=settings.pop("workers", 0), uses_all_devices=bool(data))
    with hosts.failing_together():
        model = open_model(arguments.model, arguments.step, arguments.revision, settings)
    if data and jax.process_count() > 1:
        if data == "-":
            raise InputError("several processes can't share standard input; name a file")
        work = {"the data": fingerprint(data), "the weights": model.weights_checksum}
        hosts.require_same(work | settings)
    return open_reader(model, runtime, warns_if_uncalibrated=arguments.command != "tune")


def opened_by_first(
    name: str | None, arguments: argparse.Namespace
) -> contextlib.AbstractContextManager[TextIO]:
    """Opens an output in the first process. The others get their muted standard output."""
    return destinations.opened(name if hosts.is_first() else None, arguments)
