"""One reader on six kinds of question, and whether it tells an answer's style by the text's case.

    python benchmarks/general.py MODEL FOLDER

FOLDER holds the dev files that `DATA_SETS` names. The results page says what each is.
"""

import argparse
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from msmrc_jax import Answer, Example, read_examples
from msmrc_jax.artifacts.stored import open_model
from msmrc_jax.config.source import knows_styles
from msmrc_jax.devices.cpu import keep_freed_memory
from msmrc_jax.evaluation.confidence import confidence_figures
from msmrc_jax.evaluation.evaluating import all_figures
from msmrc_jax.evaluation.intervals import mean_interval
from msmrc_jax.evaluation.metrics import measure
from msmrc_jax.inference.pipeline import Pipeline
from msmrc_jax.inference.reader import open_pipeline
from msmrc_jax.tasks.spans.evidence import best_pointer_span
from msmrc_jax.tasks.model import Params
from msmrc_jax.tasks.scores import Scores
from msmrc_jax.text.casing import lower_cased


class DataSet(NamedTuple):
    file: str
    style: str
    metric: str
    abstain: bool = False


DATA_SETS = {
    "MS MARCO, one passage": DataSet("marco/one_passage_dev.jsonl", "long", "rouge_l"),
    "MS MARCO, ten passages": DataSet("marco/all_passages_dev.jsonl", "long", "rouge_l"),
    "SQuAD 2.0": DataSet("squad2/dev.json", "short", "f1", abstain=True),
    "BoolQ": DataSet("boolq/dev.jsonl", "short", "exact_match"),
    "MultiSpanQA": DataSet("multispanqa/valid.json", "short", "span_f1"),
    "FairytaleQA": DataSet("fairytaleqa/dev.jsonl", "long", "rouge_l"),
}
CASE_QUESTIONS = 100


def references_of(batch: Sequence[Scores]) -> list[Sequence[str]]:
    return [scores.example.answers or () for scores in batch]


def figure_cell(figures: dict[str, Any], metric: str) -> str:
    if metric not in figures["intervals"]:
        return f"{figures[metric]:.1f}"
    low, high = figures["intervals"][metric]
    return f"{figures[metric]:.1f} ({low:.1f} to {high:.1f})"


def print_row(title: str, pipeline: Pipeline, batch: list[Scores]) -> list[Answer]:
    """Prints a data set's figures, and returns the answers that its confidence is judged on."""
    data_set = DATA_SETS[title]
    answers = pipeline.answers(batch, abstain=data_set.abstain)
    examples = [scores.example for scores in batch]
    figures = all_figures(answers, examples, "answers", generative=False)
    is_refused = np.array([answer.text is None for answer in pipeline.answers(batch, abstain=True)])
    has_answer = np.array([bool(example.answers) for example in examples])
    cells = [
        title,
        data_set.metric,
        figure_cell(figures, data_set.metric),
        f"{is_refused[has_answer].sum()} of {has_answer.sum()}",
        f"{is_refused[~has_answer].sum()} of {(~has_answer).sum()}",
        f"{figures['confidence_gap']:.1f}",
        f"{figures['calibration_error']:.1f}",
    ]
    print("|", " | ".join(cells), "|", flush=True)
    return answers


def pointer_text(scores: Scores, max_length: int) -> str:
    """The one span that the pointer alone would answer with."""
    index = scores.ranking()[0]
    pieces = scores.passages[index].pieces
    assert pieces is not None and pieces.pointer is not None
    first, stop, _ = best_pointer_span(pieces.pointer[:, 0], pieces.pointer[:, 1], max_length)
    return scores.span(index, *pieces.passage.words_over(first, stop)).text


def print_gain_over_pointer(pipeline: Pipeline, batch: list[Scores]) -> None:
    references = references_of(batch)
    composed = [answer.text for answer in pipeline.answers(batch, abstain=False)]
    pointed = [pointer_text(scores, pipeline.settings.max_span_length) for scores in batch]
    gains = measure(composed, references).rouge_l - measure(pointed, references).rouge_l
    mean, low, high = mean_interval((100 * gains).tolist())
    print(f"ROUGE-L over that of the pointer's one span: {mean:+.1f} ({low:.1f} to {high:.1f})")


def print_lengths(pipeline: Pipeline, params: Params, examples: Sequence[Example]) -> None:
    """Prints the answers' mean length in each style, with and without the text's capitals."""
    lowered = [
        Example(lower_cased(example.question), list(map(lower_cased, example.passages)))
        for example in examples
    ]
    print("| Words in an answer | short | long |")
    for title, variant in {"As written": examples, "In lower case": lowered}.items():
        cells = [title]
        for style in ("short", "long"):
            styled = [dataclasses.replace(example, style=style) for example in variant]
            answers = pipeline.answer_stream(params, styled, abstain=False)
            cells.append(f"{np.mean([len((answer.text or '').split()) for answer in answers]):.1f}")
        print("|", " | ".join(cells), "|")


def print_tables(pipeline: Pipeline, batches: dict[str, list[Scores]]) -> None:
    print("| Data | Metric | Value | Answerable, refused | Unanswerable, refused | Gap | Error |")
    answers = []
    references = []
    for title, batch in batches.items():
        answers += print_row(title, pipeline, batch)
        references += references_of(batch)
    together = confidence_figures(answers, references)
    print("| All | | | | | {confidence_gap:.1f} | {calibration_error:.1f} |".format(**together))
    print_gain_over_pointer(pipeline, batches["FairytaleQA"])


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    flags.add_argument("model")
    flags.add_argument("folder", type=Path)
    args = flags.parse_args()
    keep_freed_memory()
    model = open_model(args.model)
    pipeline = open_pipeline(model, {})
    params = pipeline.place(model.params)

    has_styles = knows_styles(model.metadata.config)
    batches = {}
    for title, data_set in DATA_SETS.items():
        examples = read_examples(args.folder / data_set.file)
        style = data_set.style if has_styles else None
        styled = [dataclasses.replace(example, style=style) for example in examples]
        batches[title] = pipeline.scores(params, styled)
    print_tables(pipeline, batches)
    if not has_styles:
        return

    answerable = [scores.example for scores in batches["SQuAD 2.0"] if scores.example.answers]
    stride = max(len(answerable) // CASE_QUESTIONS, 1)
    print_lengths(pipeline, params, answerable[::stride][:CASE_QUESTIONS])


if __name__ == "__main__":
    main()
