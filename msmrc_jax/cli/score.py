"""`msmrc score`: scores a file of answers against references. It needs no model."""

import argparse
from typing import Any

from msmrc_jax.cli import destinations, flags, output
from msmrc_jax.evaluation.intervals import paired_bootstrap
from msmrc_jax.evaluation.metrics import Measurements, measure
from msmrc_jax.evaluation.scoring import score


def run(arguments: argparse.Namespace) -> None:
    figures = _score(arguments.predictions, arguments)
    question_rows = figures.pop("examples")
    if arguments.baseline:
        baseline_rows = _score(arguments.baseline, arguments)["examples"]
        figures["minus_baseline"] = paired_bootstrap(
            _measurements(question_rows), _measurements(baseline_rows)
        )
    if arguments.per_example:
        with destinations.opened(arguments.per_example, arguments) as file:
            for row in question_rows:
                output.write_record(file, row)
    output.print_figures(figures, arguments.json)


def _score(predictions: str, arguments: argparse.Namespace) -> dict[str, Any]:
    return score(
        predictions,
        arguments.data,
        reference_kind=arguments.references,
        per_example=True,
        generic_rouge=arguments.generic_rouge,
        language=arguments.language,
        **flags.layout(arguments),
    )


def _measurements(question_rows: list[dict[str, Any]]) -> Measurements:
    answers = [row["answer"] for row in question_rows]
    return measure(answers, [row["references"] for row in question_rows])
