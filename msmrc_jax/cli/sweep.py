"""`msmrc sweep`: trains or resumes each run that a config file's `get_sweep()` lists."""

import argparse
import gc
import json
import logging

from msmrc_jax.config.sweeps import SweepRun, load_sweep
from msmrc_jax.errors import InputError

logger = logging.getLogger(__name__)


def run(arguments: argparse.Namespace) -> None:
    all_runs = load_sweep(arguments.config, arguments.overrides)
    runs = _chosen(all_runs, arguments.only)
    if not arguments.list:
        _train_each(runs, arguments.workdir)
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


def _chosen(runs: list[SweepRun], only: str | None) -> list[SweepRun]:
    chosen = [run for run in runs if only in (None, str(run.number), run.name)]
    if not chosen:
        raise InputError(
            f"the sweep has no run {only!r}; give an index from 0 to {len(runs) - 1}, or a name"
            " that --list prints"
        )
    return chosen


def _train_each(runs: list[SweepRun], workdir: str) -> None:
    """A run that fails on its own settings, such as a rate that diverges, stops no other."""
    # Imported late, so that listing the runs does not wait for JAX.
    import jax

    from msmrc_jax.experiment import train
    from msmrc_jax.tasks.registry import check_names
    from msmrc_jax.training import preemption

    for sweep_run in runs:
        check_names(sweep_run.config)
    failures = []
    for position, sweep_run in enumerate(runs, 1):
        logger.info("Run %d of %d: %s", position, len(runs), sweep_run.name)
        try:
            train(sweep_run.config, sweep_run.folder(workdir))
        except InputError as error:
            # Several processes can go on together only if all of them met the error.
            if len(runs) == 1 or jax.process_count() > 1:
                raise
            logger.warning("%s failed: %s", sweep_run.name, error)
            failures.append(f"{sweep_run.name}: {error}")
        if position < len(runs) and preemption.came_too_late():
            raise SystemExit(preemption.EXIT_STATUS)
        gc.collect()  # Frees this run's arrays on the device before the next needs the room.
    if failures:
        raise InputError(f"{len(failures)} of {len(runs)} runs failed. The first was {failures[0]}")
