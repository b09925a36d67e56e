"""`msmrc check`: describes a data file, and lists its faults."""

import argparse
import json
from typing import Any

from msmrc_jax.cli import flags, output
from msmrc_jax.evaluation.inspection import inspect
from msmrc_jax.table import Table, title

_PERCENTILES = ("median", "90%", "99%", "longest")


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
    counts = {name: value for name, value in description.items() if isinstance(value, int)}
    tables = [
        [{"format": description["format"], **counts, "faults": len(faults)}],
        [{"answer_kind": kind, "percent": share} for kind, share in description["shares"].items()],
        [
            {"labels": title(labels), "rouge_l_ceiling": ceiling}
            for labels, ceiling in description["rouge_l_ceiling"].items()
        ],
        [
            {"length": title(name), **dict(zip(_PERCENTILES, sizes.values(), strict=True))}
            for name, sizes in description["lengths"].items()
        ],
    ]
    print(*(Table(rows) for rows in tables if rows), sep="\n\n")
    if faults:
        print()
        print(*map(output.escape_controls, faults), sep="\n")
