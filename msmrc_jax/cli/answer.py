"""`msmrc answer`: one result for each record, in order, in constant memory."""

import argparse
import itertools
import logging
from collections.abc import Iterator
from typing import TextIO

from tqdm import tqdm

from msmrc_jax.answer import Answer
from msmrc_jax.cli import answering, flags, output
from msmrc_jax.dataset.reading import Fault, read_records
from msmrc_jax.errors import InputError
from msmrc_jax.example import NO_ANSWER, Example
from msmrc_jax.inference.reader import Reader

logger = logging.getLogger(__name__)


def run(arguments: argparse.Namespace) -> int:
    """Returns 1 if some record could not be read."""
    records = _records(arguments)
    # Read before the model loads, so that a wrong file name is reported at once.
    first_record = list(itertools.islice(records, 1))
    has_faults = False
    is_one_question = arguments.question is not None
    with answering.opened_by_first(arguments.output, arguments) as file:
        default_style = "text" if is_one_question and file.isatty() else "jsonl"
        style = arguments.output_format or default_style
        # None shows the bar only where standard error is a terminal.
        hide_bar = True if is_one_question or file.isatty() else None
        reader, _ = answering.open_reader(arguments, arguments.input)
        with reader:
            all_records = itertools.chain(first_record, records)
            results = _results(reader, all_records, abstain=not arguments.no_abstain)
            for result in tqdm(results, "Answering", unit=" questions", disable=hide_bar):
                if isinstance(result, Fault):
                    has_faults = True
                    _write_fault(file, style, result)
                else:
                    _write_answer(file, style, *result)
                file.flush()
    return 1 if has_faults else 0


def _results(
    reader: Reader, records: Iterator[Example | Fault], abstain: bool
) -> Iterator[tuple[Example, Answer] | Fault]:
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


def _records(arguments: argparse.Namespace) -> Iterator[Example | Fault]:
    if arguments.input is not None:
        if arguments.passage:
            raise InputError("--passage goes with --question; a file's records hold their own")
        return read_records(arguments.input, **flags.layout(arguments))
    if not arguments.passage:
        raise InputError("--question needs at least one --passage TEXT to read")
    return iter([Example(arguments.question, arguments.passage)])


def _write_answer(file: TextIO, style: str, example: Example, answer: Answer) -> None:
    if style == "text":
        print(output.highlighted(example.question, example.passages, answer, file), file=file)
    elif style == "marco":
        text = NO_ANSWER if answer.text is None else answer.text
        output.write_record(file, {"query_id": answer.id, "answers": [text]})
    else:
        output.write_record(file, answer.to_dict())


def _write_fault(file: TextIO, style: str, fault: Fault) -> None:
    logger.warning("%s", fault.message)
    error = {"error": fault.message}
    if style == "marco":
        output.write_record(file, {"query_id": fault.id, "answers": [NO_ANSWER]} | error)
    elif style == "jsonl":
        output.write_record(file, Answer(None, id=fault.id).to_dict() | error)
