"""The commands that read data and need no model: `check` and `score`."""

import argparse
import json
from typing import Any

from msmrc_jax.cli import destinations, flags, output
from msmrc_jax.evaluation import scoring
from msmrc_jax.evaluation.intervals import system_differences
from msmrc_jax.evaluation.metrics import Measurements, measure
from msmrc_jax.table import Table, title


def check(arguments: argparse.Namespace) -> int:
    """Returns 1 if some record could not be read."""
    from msmrc_jax.evaluation.inspection import inspect

    description = inspect(arguments.data, **flags.layout(arguments))
    faults = description["faults"]
    if arguments.json:
        print(json.dumps(description))
    else:
        tables = [str(Table(rows)) for rows in _tables(description) if rows]
        print(
            output.escape_controls(
                "\n\n".join([*tables, "\n".join(description["dropped"] + faults)])
            ).rstrip()
        )
    return 1 if faults else 0


def _tables(description: dict[str, Any]) -> list[list[dict[str, Any]]]:
    counts = {name: value for name, value in description.items() if isinstance(value, int)}
    ceilings = description["rouge_l_ceiling"]
    counts |= {name: len(description[name]) for name in ("dropped", "faults")}
    return [
        [{"format": description["format"], **counts}],
        [{"answer_kind": kind, "percent": share} for kind, share in description["shares"].items()],
        [{"labels": title(name), "rouge_l_ceiling": ceilings[name]} for name in ceilings],
        [{"length": title(name), **sizes} for name, sizes in description["lengths"].items()],
    ]


def score(arguments: argparse.Namespace) -> None:
    options = flags.layout(arguments) | {"reference_kind": arguments.references}
    options |= {"references": arguments.data, "per_example": True}
    metrics = {"generic_rouge": arguments.generic_rouge, "language": arguments.language}
    figures = scoring.score(arguments.predictions, **options, **metrics)
    rows = figures.pop("examples")
    if arguments.baseline:
        baseline = scoring.score(arguments.baseline, **options)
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
