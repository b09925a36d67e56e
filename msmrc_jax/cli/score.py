"""`msmrc score`: scores a file of answers against references. It needs no model."""

import argparse
from typing import Any

from msmrc_jax.cli import destinations, flags, output
from msmrc_jax.evaluation.differences import system_differences
from msmrc_jax.evaluation.metrics import Measurements, measure
from msmrc_jax.evaluation.scoring import score


def run(arguments: argparse.Namespace) -> None:
    options = flags.layout(arguments) | {"reference_kind": arguments.references}
    metrics = {"generic_rouge": arguments.generic_rouge, "language": arguments.language}
    figures = score(arguments.predictions, arguments.data, per_example=True, **options, **metrics)
    rows = figures.pop("examples")
    if arguments.baseline:
        baseline = score(arguments.baseline, arguments.data, per_example=True, **options)
        differences = system_differences(_measured(rows), _measured(baseline["examples"]))
        figures["minus_baseline"] = {
            name: [found.difference, found.low, found.high] for name, found in differences.items()
        }
    if arguments.per_example:
        with destinations.opened(arguments.per_example, arguments) as file:
            file.writelines(map(output.record_line, rows))
    output.print_figures(figures, arguments.json)


def _measured(rows: list[dict[str, Any]]) -> Measurements:
    return measure([row["answer"] for row in rows], [row["references"] for row in rows])
