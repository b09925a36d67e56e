"""`msmrc answer`."""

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
from msmrc_jax.inference.pipeline import CHUNK

logger = logging.getLogger(__name__)


def run(arguments: argparse.Namespace) -> int:
    records = _records(arguments)
    # Read before the model loads, so that a wrong file name is reported at once.
    chunk, failed = list(itertools.islice(records, CHUNK)), False
    with answering.destination(arguments.output, [arguments.input, arguments.model]) as file:
        reader, _ = answering.open_reader(arguments, arguments.input)
        in_terminal = arguments.question is not None and file.isatty()
        style = arguments.output_format or ("text" if in_terminal else "jsonl")
        quiet = arguments.question is not None or file.isatty() or None
        with tqdm(desc="Answering", unit=" questions", disable=quiet) as bar:
            while chunk:
                examples = [record for record in chunk if isinstance(record, Example)]
                answers = iter(reader.answer_batch(examples, abstain=not arguments.no_abstain))
                for record in chunk:
                    if isinstance(record, Fault):
                        failed = True
                        _write_fault(file, style, record)
                    else:
                        _write_answer(file, style, record, next(answers))
                file.flush()
                bar.update(len(chunk))
                chunk = list(itertools.islice(records, CHUNK))
    return int(failed)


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
    if style == "marco":
        output.write_record(
            file, {"query_id": fault.id, "answers": [NO_ANSWER], "error": fault.message}
        )
    elif style == "jsonl":
        output.write_record(file, Answer(None, id=fault.id).to_dict() | {"error": fault.message})
