"""`msmrc sweep`: trains each run, and with test data evaluates it and prints the papers' tables."""

import argparse
import contextlib
import gc
import io
import json
import logging

from msmrc_jax import storage
from msmrc_jax.cli import flags
from msmrc_jax.config.sweeps import SweepRun, SweepTable, load_sweep, load_table
from msmrc_jax.dataset.reading import fingerprint, read_examples
from msmrc_jax.errors import InputError

logger = logging.getLogger(__name__)


def sweep(arguments: argparse.Namespace) -> None:
    all_runs = load_sweep(arguments.config, arguments.overrides)
    runs = [run for run in all_runs if arguments.only in (None, str(run.number), run.name)]
    if not runs:
        raise InputError(
            f"the sweep has no run {arguments.only!r}; give an index from 0 to {len(all_runs) - 1},"
            " or a name that --list prints"
        )
    if not arguments.list:
        table = load_table(arguments.config)
        _run_each(runs, arguments.workdir, table._replace(test=arguments.test or table.test))
        return
    listing = [
        {
            "index": sweep_run.number,
            "name": sweep_run.name,
            "workdir": sweep_run.folder(arguments.workdir),
            "overrides": sweep_run.overrides,
        }
        for sweep_run in runs
    ]
    print(json.dumps(listing))


def _run_each(runs: list[SweepRun], workdir: str, table: SweepTable) -> None:
    """A run that fails on its own settings, such as a rate that diverges, stops no other."""
    import jax

    from msmrc_jax import experiment
    from msmrc_jax.cli.analysis import print_paper_tables
    from msmrc_jax.tasks.registry import check_names
    from msmrc_jax.training import preemption

    for sweep_run in runs:
        check_names(sweep_run.config)
    if table.test:
        fingerprint(table.test)  # Misses the file now, and not after training.
    failures = []
    for position, sweep_run in enumerate(runs, 1):
        logger.info("Run %d of %d: %s", position, len(runs), sweep_run.name)
        try:
            experiment.train(sweep_run.config, sweep_run.folder(workdir))
            if table.test:
                _evaluate(sweep_run, sweep_run.folder(workdir), table)
        except InputError as error:
            # Several processes can go on together only if all of them met the error.
            if len(runs) == 1 or jax.process_count() > 1:
                raise
            logger.warning("%s failed: %s", sweep_run.name, error)
            failures.append(f"{sweep_run.name}: {error}")
        if position < len(runs) and preemption.came_too_late():
            raise SystemExit(preemption.EXIT_STATUS)
        gc.collect()  # Frees this run's arrays on the device before the next needs the room.
    if table.test and jax.process_index() == 0:
        print_paper_tables(storage.as_path(workdir), only=table.name)
    if failures:
        raise InputError(f"{len(failures)} of {len(runs)} runs failed. The first was {failures[0]}")


def _evaluate(run: SweepRun, folder: str, table: SweepTable) -> None:
    """Saves the run's figures under each of its decodings, unless they are saved already."""
    from msmrc_jax.cli.evaluating import evaluate
    from msmrc_jax.evaluation.evaluating import SELECTED, has_several_passages, labelled, saved

    examples = list(read_examples(table.test))
    has_sentences = any(example.well_formed_answers for example in examples)
    is_well_formed = has_sentences and run.config.data.references != "answers"
    references = "well_formed" if is_well_formed else "answers"
    selects = table.selected_passage and has_several_passages(
        labelled(examples, references, table.test)
    )
    line = ["evaluate", folder, table.test, "--save", "--no-abstain", f"--references={references}"]
    line += ["--selected-passage"] * selects
    work = (fingerprint(table.test) + SELECTED * selects, references, False)
    done = [
        earlier.settings
        for earlier in saved(storage.as_path(folder))
        if (earlier.fingerprint, earlier.references, earlier.abstain) == work
    ]
    for decoding in run.decodings:
        wanted = {f"decode.{name}": value for name, value in decoding.items()}
        if not any(wanted.items() <= settings.items() for settings in done):
            changes = [f"--{name.replace('_', '-')}={value}" for name, value in decoding.items()]
            with contextlib.redirect_stdout(io.StringIO()):  # The table has the figures.
                evaluate(flags.parse([*line, *changes]))
