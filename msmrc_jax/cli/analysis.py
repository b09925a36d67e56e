"""`msmrc report` writes a page on one model, and `msmrc tables` gathers a folder of runs."""

import argparse
import json
import logging
from pathlib import Path
from typing import Any

from msmrc_jax import storage
from msmrc_jax.analysis.comparison import compare_groups, difference_table
from msmrc_jax.analysis.paper_tables import SELECTION, paper_tables, table_as_text
from msmrc_jax.analysis.report import report as report_page
from msmrc_jax.analysis.study import Study
from msmrc_jax.artifacts.stored import is_run
from msmrc_jax.cli import destinations, flags, output
from msmrc_jax.dataset.reading import read_examples
from msmrc_jax.evaluation.evaluating import labelled

logger = logging.getLogger(__name__)

_LEGEND = """Ours is the mean ± standard deviation over seeds. Published figures are in brackets.
A quoted system is another group's, and is not built here.
A star marks data that is not the paper's split, where the figures can't be compared.
A dagger marks a recipe that departs from the paper's, in the settings that are listed."""


def report(arguments: argparse.Namespace) -> None:
    examples = list(read_examples(arguments.data, **flags.layout(arguments)))
    with destinations.opened(arguments.output, arguments) as file:
        study = Study(
            arguments.model,
            labelled(examples, arguments.references, arguments.data),
            step=arguments.step,
            revision=arguments.revision,
            limit=arguments.limit,
            references=arguments.references,
            abstain=not arguments.no_abstain,
            **flags.reader_settings(arguments),
        )
        run_folder = arguments.model if is_run(storage.as_path(arguments.model)) else None
        file.write(report_page(study, arguments.data, run_folder, arguments.show_answers))
    logger.info("Wrote %s.", arguments.output)


def tables(arguments: argparse.Namespace) -> None:
    folder = storage.as_path(arguments.folder)
    if arguments.compare:
        _print_comparisons(compare_groups(folder, *arguments.compare), arguments.json)
    else:
        print_paper_tables(folder, arguments.json)


def print_paper_tables(folder: Path, as_json: bool = False, only: str | None = None) -> None:
    """`only` is the name of one table, or empty for those that have a run."""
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
        has_run = any("data" in row for row in table["rows"])
        if only is None or (table["id"] == only if only else has_run):
            print(output.escape_controls(table_as_text(table)), end="\n\n")


def _print_comparisons(comparisons: list[dict[str, Any]], as_json: bool) -> None:
    if any(len(found[side]["seeds"]) == 1 for found in comparisons for side in ("first", "second")):
        logger.warning("A group has one seed, so its interval leaves out the luck of training.")
    if as_json:
        print(json.dumps({"comparisons": comparisons}))
        return
    for comparison in comparisons:
        heading = "{data}: {questions:,} questions, against {references}".format(**comparison)
        lines = [heading if comparison["abstain"] else f"{heading}, never abstaining"]
        for side in ("first", "second"):
            seeds = ", ".join(map(str, comparison[side]["seeds"]))
            lines.append(f"{side} (seeds {seeds}): {'  '.join(comparison[side]['runs'])}")
        print(output.escape_controls("\n".join(lines)), end="\n\n")
        print(difference_table(comparison["metrics"]), end="\n\n")
