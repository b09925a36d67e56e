"""`msmrc check`: describes a data file, and lists its faults."""

import argparse
import json
from typing import Any

from msmrc_jax.cli import flags, output
from msmrc_jax.evaluation.inspection import inspect
from msmrc_jax.table import Table, title


def run(arguments: argparse.Namespace) -> int:
    """Returns 1 if some record could not be read."""
    description = inspect(arguments.data, **flags.layout(arguments))
    faults = description["faults"]
    if arguments.json:
        print(json.dumps(description))
    else:
        tables = [str(Table(rows)) for rows in _tables(description) if rows]
        print(output.escape_controls("\n\n".join([*tables, "\n".join(faults)])).rstrip())
    return 1 if faults else 0


def _tables(description: dict[str, Any]) -> list[list[dict[str, Any]]]:
    counts = {name: value for name, value in description.items() if isinstance(value, int)}
    ceilings = description["rouge_l_ceiling"]
    return [
        [{"format": description["format"], **counts, "faults": len(description["faults"])}],
        [{"answer_kind": kind, "percent": share} for kind, share in description["shares"].items()],
        [{"labels": title(name), "rouge_l_ceiling": ceilings[name]} for name in ceilings],
        [{"length": title(name), **sizes} for name, sizes in description["lengths"].items()],
    ]
