"""`msmrc sweep`: trains or resumes each run that a config file's `get_sweep()` lists."""

import argparse
import json
import logging

from msmrc_jax.config.sweeps import SweepRun, load_sweep
from msmrc_jax.errors import InputError

logger = logging.getLogger(__name__)


def run(arguments: argparse.Namespace) -> None:
    runs = load_sweep(arguments.config, arguments.overrides)
    chosen = _chosen(runs, arguments.only)
    folders = [f"{arguments.workdir.rstrip('/')}/{sweep_run.name}" for sweep_run in runs]
    if arguments.list:
        listing = [
            {
                "index": index,
                "name": runs[index].name,
                "workdir": folders[index],
                "overrides": runs[index].overrides,
            }
            for index in chosen
        ]
        print(json.dumps(listing))
        return

    # Imported late, so that listing the runs does not wait for JAX.
    from msmrc_jax.experiment import train

    failures = []
    for index in chosen:
        logger.info("Run %d of %d: %s", index + 1, len(runs), runs[index].name)
        try:
            train(runs[index].config, folders[index])
        except InputError as error:
            if len(chosen) == 1:
                raise
            # One rate that diverges must not cost the rest of the sweep.
            logger.warning("%s failed: %s", runs[index].name, error)
            failures.append(f"{runs[index].name}: {error}")
    if failures:
        raise InputError(f"{len(failures)} of {len(runs)} runs failed. The first was {failures[0]}")


def _chosen(runs: list[SweepRun], only: str | None) -> list[int]:
    """The indices of the runs that `--only` leaves."""
    indices = [index for index, run in enumerate(runs) if only in (None, str(index), run.name)]
    if not indices:
        raise InputError(
            f"the sweep has no run {only!r}; give an index from 0 to {len(runs) - 1}, or a name"
            " that --list prints"
        )
    return indices
