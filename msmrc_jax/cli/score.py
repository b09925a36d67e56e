"""`msmrc score`."""

import argparse
from typing import Any

from msmrc_jax.cli import flags, output
from msmrc_jax.evaluation.intervals import paired_bootstrap
from msmrc_jax.evaluation.metrics import Measurements, measure
from msmrc_jax.evaluation.scoring import score


def run(arguments: argparse.Namespace) -> None:
    def scored(predictions: str) -> dict[str, Any]:
        return score(
            predictions,
            arguments.data,
            reference_kind=arguments.references,
            per_example=True,
            generic_rouge=arguments.generic_rouge,
            **flags.layout(arguments),
        )

    result = scored(arguments.predictions)
    rows = result.pop("examples")
    if arguments.baseline:
        baseline = scored(arguments.baseline)["examples"]
        result["minus_baseline"] = paired_bootstrap(_measured(rows), _measured(baseline))
    if arguments.per_example:
        inputs = [arguments.predictions, arguments.data, arguments.baseline]
        with output.destination(arguments.per_example, inputs) as file:
            for row in rows:
                output.write_record(file, row)
    output.print_figures(result, arguments.json)


def _measured(rows: list[dict[str, Any]]) -> Measurements:
    return measure([row["answer"] for row in rows], [row["references"] for row in rows])
