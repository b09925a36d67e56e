"""`msmrc check`: describes a data file, and lists its faults."""

import argparse
import json
from typing import Any

from msmrc_jax.cli import flags, output
from msmrc_jax.evaluation.inspection import inspect


def run(arguments: argparse.Namespace) -> int:
    """Returns 1 if some record could not be read."""
    description = inspect(arguments.data, **flags.layout(arguments))
    if arguments.json:
        print(json.dumps(description))
    else:
        _print_tables(description)
    return 1 if description["faults"] else 0


def _print_tables(description: dict[str, Any]) -> None:
    faults = description["faults"]
    counts = [[name, value] for name, value in description.items() if isinstance(value, int)]
    output.print_table(["format", description["format"]], [*counts, ["faults", len(faults)]])
    lengths = [[name, *quantiles.values()] for name, quantiles in description["lengths"].items()]
    tables = [
        (["answers", "% of labelled"], description["shares"].items()),
        (["labels", "ROUGE-L ceiling"], description["rouge_l_ceiling"].items()),
        (["length", "median", "90%", "99%", "longest"], lengths),
    ]
    for header, rows in tables:
        if rows:
            print()
            output.print_table(header, rows, decimals=1)
    if faults:
        print()
        print(*map(output.escape_controls, faults), sep="\n")
