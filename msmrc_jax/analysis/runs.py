"""What a run's folder says of its training."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msmrc_jax import storage
from msmrc_jax.analysis.table import Table
from msmrc_jax.artifacts.stored import is_run
from msmrc_jax.errors import InputError
from msmrc_jax.training.logs import read_log

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class RunLog(NamedTuple):
    """The lines that a run has logged, for each split."""

    train: Table
    dev: Table


def read_run_log(run: str | os.PathLike[str]) -> RunLog:
    lines = read_log(_run_folder(run))
    splits = [line.pop("split") for line in lines]

    def table(wanted: str) -> Table:
        return Table([line for line, split in zip(lines, splits, strict=True) if split == wanted])

    return RunLog(table("train"), table("dev"))


def training_log(run: str | os.PathLike[str], split: str = "train") -> Table:
    """Returns the logged lines of "train" or "dev". It works while the run still trains."""
    if split not in ("train", "dev"):
        raise InputError(f"a run logs no split called {split!r}; use train or dev")
    log = read_run_log(run)
    return log.train if split == "train" else log.dev


def plot_training(run: str | os.PathLike[str], *names: str) -> "Figure":
    """Draws logged figures, such as "beta" or "rouge_l", over the steps. By default, each loss."""
    return plot_log(read_run_log(run), names)


def plot_log(log: RunLog, names: Sequence[str]) -> "Figure":
    """`plot_training`, for a log that has been read."""
    table = Table(log.train.rows + log.dev.rows)
    if names:
        return table.plot("step", *names)
    losses = [name for row in log.train.rows[:1] for name in row if name.endswith("_loss")]
    if not losses:
        return table.plot("step", "loss")
    figure = table.plot("step", *losses)
    # The losses differ a hundredfold in size.
    figure.axes[0].set_yscale("log", nonpositive="mask")
    return figure


def checkpoints(run: str | os.PathLike[str]) -> Table:
    """Returns the steps that the run has kept, with the dev figures of those that have any."""
    # Orbax takes seconds to import.
    from msmrc_jax.artifacts.checkpoints import saved_steps

    figures = {line["step"]: line for line in training_log(run, "dev").rows}
    steps = saved_steps(_run_folder(run))
    return Table([figures.get(step, {"step": step}) for step in steps])


def _run_folder(run: str | os.PathLike[str]) -> Path:
    folder = storage.as_path(run)
    if not is_run(folder):
        raise InputError(f"{run} is not a run's folder; exports and public models have no logs")
    return folder
