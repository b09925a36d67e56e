"""`msmrc tables`."""

import argparse
import json
import logging
from typing import Any

from msmrc_jax import storage
from msmrc_jax.analysis.paper_tables import SELECTION, paper_tables
from msmrc_jax.analysis.table import Table
from msmrc_jax.cli import output

logger = logging.getLogger(__name__)

_LEGEND = """Ours is the mean ± standard deviation over seeds. Published figures are in brackets.
A quoted system is another group's, and is not built here.
A star marks data that is not the paper's split, where the figures can't be compared."""


def run(arguments: argparse.Namespace) -> None:
    tables = paper_tables(storage.as_path(arguments.folder))
    sources = {row.get("data") for table in tables for row in table["rows"]} - {None}
    if not sources:
        logger.warning("%s holds no finished run with figures.", arguments.folder)
    if not sources or SELECTION in sources:
        logger.warning("To report a run on other rows: msmrc evaluate RUN DATA --save")
    if arguments.json:
        print(json.dumps({"tables": tables}))
        return
    print(_LEGEND, end="\n\n")
    for table in tables:
        lines = repr(Table([_cells(row, table["metrics"]) for row in table["rows"]]))
        print(
            output.inert("\n\n".join(filter(None, [f"## {table['title']}", lines, table["note"]])))
        )
        print()


def _cells(row: dict[str, Any], metrics: list[str]) -> dict[str, str]:
    cells = {"system": row["system"]}
    for metric in metrics:
        mean, deviation = (row.get(name, {}).get(metric) for name in ("mean", "deviation"))
        parts = [
            "" if mean is None else f"{mean:.1f}",
            "" if deviation is None else f"± {deviation:.1f}",
            f"[{row['published'][metric]}]" if row["published"] else "",
        ]
        cells[metric] = " ".join(filter(None, parts))
    if row["status"] != "run":
        return cells | {"runs": row["status"], "scored on": ""}
    data = row["data"] + " *" * (not row["comparable"])
    return cells | {"runs": ", ".join(row["runs"]), "scored on": data}
