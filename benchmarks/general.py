"""One reader on six kinds of question. It must have been trained on short and long answers.

    python benchmarks/general.py MODEL FOLDER

FOLDER holds the dev files that `DATA_SETS` names. The results page says what each is.
"""

import argparse
import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from msmrc_jax import Reader, read_examples
from msmrc_jax.evaluation.evaluating import all_figures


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


def figure_cell(figures: dict[str, Any], metric: str) -> str:
    bounds = figures["intervals"].get(metric)
    return f"{figures[metric]:.1f}" + (" ({:.1f} to {:.1f})".format(*bounds) if bounds else "")


def cells_of(reader: Reader, folder: Path, data_set: DataSet) -> list[str]:
    """A data set's figure, the reader's refusals when it may abstain, and its calibration error."""
    examples = [
        dataclasses.replace(example, style=data_set.style)
        for example in read_examples(folder / data_set.file)
    ]
    scores = list(reader.score_stream(examples))
    is_refused = np.array([answer.text is None for answer in reader.decide(scores, reader.policy)])
    has_answer = np.array([bool(example.answers) for example in examples])
    answers = reader.decide(scores, reader.policy_for(data_set.abstain))
    figures = all_figures(answers, examples, "answers", generative=False)
    return [
        data_set.metric,
        figure_cell(figures, data_set.metric),
        f"{is_refused[has_answer].sum()} of {has_answer.sum()}",
        f"{is_refused[~has_answer].sum()} of {(~has_answer).sum()}",
        figure_cell(figures, "calibration_error"),
    ]


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    flags.add_argument("model")
    flags.add_argument("folder", type=Path)
    args = flags.parse_args()
    reader = Reader.load(args.model)
    print("| Data | Metric | Value | Answerable, refused | Unanswerable, refused | Error |")
    for title, data_set in DATA_SETS.items():
        cells = [title, *cells_of(reader, args.folder, data_set)]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
