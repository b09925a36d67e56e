"""`msmrc answer`: one result for each record, in order, in constant memory."""

import argparse
import itertools
import logging
from collections.abc import Iterable, Iterator
from typing import TextIO

from tqdm import tqdm

from msmrc_jax.answer import Answer
from msmrc_jax.cli import answering, flags, output
from msmrc_jax.cli.journal import Entry, Journal, journal_of
from msmrc_jax.dataset.reading import Fault, read_records
from msmrc_jax.devices import hosts
from msmrc_jax.errors import InputError
from msmrc_jax.example import NO_ANSWER, Example
from msmrc_jax.inference.reader import Reader

logger = logging.getLogger(__name__)

Result = tuple[Example, Answer] | Fault


def run(arguments: argparse.Namespace) -> int:
    """Returns 1 if some record could not be read."""
    records = _records(arguments)
    # Read before the model loads, so that a wrong file name is reported at once.
    records = itertools.chain(list(itertools.islice(records, 1)), records)
    is_one_question = arguments.question is not None
    with answering.opened_by_first(arguments.output, arguments) as file:
        default_style = "text" if is_one_question and file.isatty() else "jsonl"
        style = arguments.output_format or default_style
        reader = answering.open_reader(arguments, arguments.input)
        journal = journal_of(arguments, reader.model, style)
        resumed, had_faults = _copy_earlier_entries(journal, file)
        with reader:
            remaining = itertools.islice(records, resumed, None)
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


def _records(arguments: argparse.Namespace) -> Iterator[Example | Fault]:
    if arguments.input is not None:
        if arguments.passage:
            raise InputError("--passage goes with --question; a file's records hold their own")
        return read_records(arguments.input, **flags.layout(arguments))
    if not arguments.passage:
        raise InputError("--question needs at least one --passage TEXT to read")
    return iter([Example(arguments.question, arguments.passage)])


def _results(reader: Reader, records: Iterator[Example | Fault], abstain: bool) -> Iterator[Result]:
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
        text = output.highlighted(example.question, example.passages, answer, file)
        return Entry(f"{text}\n", is_fault=False)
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
