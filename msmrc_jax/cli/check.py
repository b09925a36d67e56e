"""`msmrc check`."""

import argparse
import json

from msmrc_jax.cli import flags, output
from msmrc_jax.evaluation.inspection import inspect


def run(arguments: argparse.Namespace) -> int:
    result = inspect(arguments.data, **flags.layout(arguments))
    if arguments.json:
        print(json.dumps(result))
        return int(bool(result["faults"]))
    counts = [[name, value] for name, value in result.items() if isinstance(value, int)]
    output.print_table(["format", result["format"]], [*counts, ["faults", len(result["faults"])]])
    tables = [
        (["answers", "% of labelled"], result["shares"].items()),
        (["labels", "ROUGE-L ceiling"], result["rouge_l_ceiling"].items()),
        (
            ["length", "median", "90%", "99%", "longest"],
            [[name, *found.values()] for name, found in result["lengths"].items()],
        ),
    ]
    for header, rows in tables:
        if rows:
            print()
            output.print_table(header, rows, decimals=1)
    if result["faults"]:
        print("", *map(output.inert, result["faults"]), sep="\n")
    return int(bool(result["faults"]))
