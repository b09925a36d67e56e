"""`msmrc evaluate`."""

import argparse
import contextlib
import dataclasses
import sys

from tqdm import tqdm

from msmrc_jax.cli import answering, flags, output
from msmrc_jax.dataset.reading import fingerprint, read_examples
from msmrc_jax.devices import hosts
from msmrc_jax.errors import InputError
from msmrc_jax.evaluation import evaluating
from msmrc_jax.tasks.registry import TASKS


def run(arguments: argparse.Namespace) -> None:
    kind, abstain = arguments.references, not arguments.no_abstain
    digest = fingerprint(arguments.data) if arguments.save else ""
    everything = list(read_examples(arguments.data, **flags.layout(arguments)))
    examples = evaluating.labelled(everything, kind, arguments.data)
    with contextlib.ExitStack() as stack:
        inputs = [arguments.data, arguments.model]
        answers_file, scores_file = (
            path and stack.enter_context(answering.destination(path, inputs))
            for path in (arguments.output, arguments.per_example)
        )
        reader, model = answering.open_reader(arguments, arguments.data)
        if arguments.save and model.folder is None:
            raise InputError(f"{arguments.model} is not your own run or export; leave out --save")
        stream = reader.answer_stream(examples, abstain=abstain)
        bar = tqdm(stream, "Answering", len(examples), unit=" questions", disable=None)
        # A copy sheds the word scores, which take more memory than the data.
        answers = [dataclasses.replace(answer) for answer in bar]
        result = evaluating.all_figures(
            answers,
            examples,
            kind,
            TASKS[model.metadata.config.task].generative,
            per_example=bool(scores_file),
            generic_rouge=arguments.generic_rouge,
        )
        for answer in answers if answers_file else ():
            output.write_record(answers_file, answer.to_dict())
        for scored in result.pop("examples", ()):
            output.write_record(scores_file, scored)
    file = sys.stderr if arguments.json else sys.stdout
    for example, answer in zip(examples[: arguments.show_answers], answers, strict=False):
        print(output.highlighted(example.question, example.passages, answer, file), file=file)
    result["unlabelled"] = len(everything) - len(examples)
    output.print_figures(result, arguments.json)
    if arguments.save and model.folder and hosts.is_first():
        settings = evaluating.decoding_keys(
            model.metadata.settings(flags.reader_settings(arguments))
        )
        passages = sum(len(example.passages) for example in examples) / len(examples)
        record = arguments.data, digest, kind, abstain, passages, model.step, settings, result
        evaluating.save(model.folder, evaluating.Evaluation(*record))
