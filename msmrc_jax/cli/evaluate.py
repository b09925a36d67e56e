"""`msmrc evaluate`."""

import argparse
import contextlib
import sys

from tqdm import tqdm

from msmrc_jax.cli import answering, flags, output
from msmrc_jax.data.reading import read_examples
from msmrc_jax.errors import InputError
from msmrc_jax.evaluation.abstention import abstention_figures
from msmrc_jax.evaluation.drift import drift_figures
from msmrc_jax.evaluation.scoring import references_of, score_examples
from msmrc_jax.tasks.registry import TASKS


def run(arguments: argparse.Namespace) -> None:
    kind = arguments.references
    everything = list(read_examples(arguments.data, **flags.layout(arguments)))
    examples = [example for example in everything if references_of(example, kind) is not None]
    if not examples:
        wanted = "answers" if kind == "answers" else "well-formed answers"
        raise InputError(f"{arguments.data} has no {wanted} to score against; use `msmrc answer`")
    with contextlib.ExitStack() as stack:
        inputs = [arguments.data, arguments.model]
        answers_file, scores_file = (
            path and stack.enter_context(answering.destination(path, inputs))
            for path in (arguments.output, arguments.per_example)
        )
        reader, model = answering.open_reader(arguments, arguments.data)
        stream = reader.answer_stream(examples, abstain=not arguments.no_abstain)
        answers = list(tqdm(stream, "Answering", len(examples), unit=" questions", disable=None))
        result = score_examples(
            [answer.text for answer in answers],
            examples,
            reference_kind=kind,
            per_example=True,
            generic_rouge=arguments.generic_rouge,
            spans=[answer.spans for answer in answers],
        )
        for answer, scored in zip(answers, result.pop("examples"), strict=True):
            if answers_file:
                output.write_record(answers_file, answer.to_dict())
            if scores_file:
                output.write_record(scores_file, scored)
    file = sys.stderr if arguments.json else sys.stdout
    for example, answer in zip(examples[: arguments.show_answers], answers, strict=False):
        print(output.highlighted(example.question, example.passages, answer, file), file=file)
    result["unlabelled"] = len(everything) - len(examples)
    answerable = [bool(references_of(example, kind)) for example in examples]
    result |= abstention_figures([answer.score for answer in answers], answerable)
    if TASKS[model.card.config.task].generative:
        result |= drift_figures(answers, examples, kind)
    output.print_figures(result, arguments.json)
