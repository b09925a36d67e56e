"""What a run's folder says of its training."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from msmrc_jax import storage
from msmrc_jax.analysis.table import Table
from msmrc_jax.artifacts.stored import is_run
from msmrc_jax.errors import InputError
from msmrc_jax.training.logs import read_log

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def training_log(run: str | os.PathLike[str], split: str = "train") -> Table:
    """The logged lines of "train" or "dev", also while the run trains."""
    if split not in ("train", "dev"):
        raise InputError(f"a run logs no split called {split!r}; use train or dev")
    return Table([line for line in read_log(_folder(run)) if line.pop("split") == split])


def plot_training(run: str | os.PathLike[str], *names: str) -> "Figure":
    """Logged figures over the steps, such as "beta" or "rouge_l". By default, each loss."""
    train, dev = training_log(run), training_log(run, "dev")
    losses = [name for row in train.rows[:1] for name in row if name.endswith("_loss")]
    figure = Table(train.rows + dev.rows).plot("step", *names or losses or ["loss"])
    if losses and not names:  # Their sizes differ a hundredfold.
        figure.axes[0].set_yscale("log", nonpositive="mask")
    return figure


def checkpoints(run: str | os.PathLike[str]) -> Table:
    """The steps that the run has kept, with the dev figures of those that were evaluated."""
    from msmrc_jax.artifacts.checkpoints import saved_steps

    figures = {line["step"]: line for line in training_log(run, "dev").rows}
    return Table([figures.get(step, {"step": step}) for step in saved_steps(_folder(run))])


def _folder(run: str | os.PathLike[str]) -> Path:
    folder = storage.as_path(run)
    if not is_run(folder):
        raise InputError(f"{run} is not a run's folder; exports and public models have no logs")
    return folder
