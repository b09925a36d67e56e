"""`msmrc tables`: the papers' tables with a folder's runs in them, or two groups compared."""

import argparse
import json
import logging
from pathlib import Path
from typing import Any

from msmrc_jax import storage
from msmrc_jax.analysis.paper_tables import SELECTION, paper_tables
from msmrc_jax.analysis.run_groups import compare_groups
from msmrc_jax.cli import output
from msmrc_jax.table import Table, with_interval

logger = logging.getLogger(__name__)

_LEGEND = """Ours is the mean ± standard deviation over seeds. Published figures are in brackets.
A quoted system is another group's, and is not built here.
A star marks data that is not the paper's split, where the figures can't be compared."""


def run(arguments: argparse.Namespace) -> None:
    folder = storage.as_path(arguments.folder)
    if arguments.compare:
        _print_comparisons(compare_groups(folder, *arguments.compare), arguments.json)
    else:
        _print_paper_tables(folder, arguments.json)


def _print_paper_tables(folder: Path, as_json: bool) -> None:
    tables = paper_tables(folder)
    data_names = {row["data"] for table in tables for row in table["rows"] if "data" in row}
    if not data_names:
        logger.warning("%s holds no finished run with figures.", folder)
    if not data_names or SELECTION in data_names:
        logger.warning("To report a run on other rows: msmrc evaluate RUN DATA --save")
    if as_json:
        print(json.dumps({"tables": tables}))
        return
    print(_LEGEND, end="\n\n")
    for table in tables:
        markdown = repr(Table([_cells(row, table["metrics"]) for row in table["rows"]]))
        for paragraph in filter(None, [f"## {table['title']}", markdown, table["note"]]):
            print(output.escape_controls(paragraph), end="\n\n")


def _cells(row: dict[str, Any], metrics: list[str]) -> dict[str, str]:
    """One row of a paper's table as text. A figure reads like `61.0 ± 0.3 [61.2]`."""
    cells = {"system": row["system"]}
    for metric in metrics:
        mean = row.get("mean", {}).get(metric)
        deviation = row.get("deviation", {}).get(metric)
        parts = [
            "" if mean is None else f"{mean:.1f}",
            "" if deviation is None else f"± {deviation:.1f}",
            f"[{row['published'][metric]}]" if row["published"] else "",
        ]
        cells[metric] = " ".join(filter(None, parts))
    if row["status"] != "run":
        return cells | {"runs": row["status"], "scored on": ""}
    star = "" if row["comparable"] else " *"
    return cells | {"runs": ", ".join(row["runs"]), "scored on": row["data"] + star}


def _print_comparisons(comparisons: list[dict[str, Any]], as_json: bool) -> None:
    groups = [comparison[side] for comparison in comparisons for side in ("first", "second")]
    if any(len(group["seeds"]) == 1 for group in groups):
        logger.warning("A group has one seed, so its interval leaves out the luck of training.")
    if as_json:
        print(json.dumps({"comparisons": comparisons}))
        return
    for comparison in comparisons:
        abstention = "" if comparison["abstain"] else ", never abstaining"
        lines = [
            f"{comparison['data']}: {comparison['questions']:,} questions, scored against"
            f" {comparison['references']}{abstention}"
        ]
        for side in ("first", "second"):
            seeds = ", ".join(map(str, comparison[side]["seeds"]))
            lines.append(f"{side} (seeds {seeds}): {'  '.join(comparison[side]['runs'])}")
        print(output.escape_controls("\n".join(lines)), end="\n\n")
        rows = [
            {"metric": name, "first": figures["first"], "second": figures["second"]}
            | with_interval("difference", figures["difference"], [figures["low"], figures["high"]])
            for name, figures in comparison["metrics"].items()
        ]
        print(Table(rows), end="\n\n")
