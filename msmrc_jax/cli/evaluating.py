"""`msmrc evaluate`: answers labelled data, and scores the answers."""

import argparse
import contextlib
import dataclasses
import logging
import sys

from tqdm import tqdm

from msmrc_jax.cli import answering, destinations, flags, output
from msmrc_jax.dataset.reading import fingerprint, read_examples
from msmrc_jax.devices import hosts
from msmrc_jax.errors import InputError
from msmrc_jax.evaluation import evaluating

logger = logging.getLogger(__name__)


def evaluate(arguments: argparse.Namespace) -> None:
    destinations.check_distinct(arguments.output, arguments.per_example)
    abstain = not arguments.no_abstain
    data_fingerprint = fingerprint(arguments.data) if arguments.save else ""
    all_examples = list(read_examples(arguments.data, **flags.layout(arguments)))
    examples = evaluating.labelled(all_examples, arguments.references, arguments.data)
    data_name = arguments.data
    if arguments.selected_passage and evaluating.has_several_passages(examples):
        examples = evaluating.with_selected_passage(examples, arguments.data)
        data_name += ", selected passage"
        data_fingerprint += evaluating.SELECTED

    with contextlib.ExitStack() as stack:
        # Opened first, so that a wrong name is refused before the long part.
        answers_file, scores_file = (
            stack.enter_context(answering.opened_by_first(name, arguments)) if name else None
            for name in (arguments.output, arguments.per_example)
        )
        reader = stack.enter_context(answering.load_reader(arguments, arguments.data))
        model = reader.model
        if arguments.save and not model.is_writable:
            raise InputError(f"{arguments.model} is not your own run or export; leave out --save")
        stream = reader.answer_stream(examples, abstain=abstain)
        bar = tqdm(stream, "Answering", len(examples), unit=" questions", disable=None)
        # A copy drops the word scores, which take more memory than the data.
        answers = [dataclasses.replace(answer) for answer in bar]
        figures = evaluating.all_figures(
            answers,
            examples,
            arguments.references,
            model.spec.generative,
            per_example=bool(scores_file or arguments.save),
            generic_rouge=arguments.generic_rouge,
            language=model.spec.language or None,
        )
        question_rows = figures.pop("examples", [])
        if answers_file:
            answers_file.writelines(output.record_line(answer.to_dict()) for answer in answers)
        if scores_file:
            scores_file.writelines(map(output.record_line, question_rows))

    shown_in = sys.stderr if arguments.json else sys.stdout
    for example, answer in zip(examples[: arguments.show_answers], answers, strict=False):
        print(output.highlighted(example, answer, shown_in), file=shown_in)
    figures["unlabelled"] = len(all_examples) - len(examples)
    output.print_figures(figures, arguments.json)
    has_sentences = any(example.well_formed_answers for example in examples)
    if has_sentences and arguments.references == "answers" and model.decoding.style == "long":
        logger.info("Scored against the plain answers. For sentences: --references=well_formed")

    if arguments.save and model.folder and hosts.is_first():
        passage_count = sum(len(example.passages) for example in examples)
        evaluation = evaluating.Evaluation(
            data=data_name,
            fingerprint=data_fingerprint,
            references=arguments.references,
            abstain=abstain,
            passages_per_question=passage_count / len(examples),
            step=model.step,
            settings=model.settings(),
            figures=figures,
        )
        question_scores = evaluating.QuestionScores.from_rows(question_rows)
        evaluating.save(model.folder, evaluation, question_scores)
