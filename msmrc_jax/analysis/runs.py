"""What a run's folder says of its settings and its training. No other analysis reads a config."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msmrc_jax import storage
from msmrc_jax.analysis.table import Chart, Table
from msmrc_jax.artifacts.hub import METADATA_FILE
from msmrc_jax.artifacts.metadata import read_metadata
from msmrc_jax.artifacts.stored import is_run
from msmrc_jax.config.key import Trait
from msmrc_jax.config.keys import KEYS, values_without
from msmrc_jax.config.loading import flatten, resolve
from msmrc_jax.errors import InputError
from msmrc_jax.evaluation import evaluating
from msmrc_jax.training.logs import read_log


@dataclasses.dataclass(frozen=True)
class Run:
    """A run or an export. Its settings are held by their dotted keys."""

    name: str  # Its path under the folder that was searched.
    folder: Path
    family: str
    selected_by: str | None  # The dev figure that chose its checkpoint, once training has finished.
    config: dict[str, Any]  # All that it was trained with.
    decoding: dict[str, Any]  # What it answers with, after any tuning.
    untuned_decoding: dict[str, Any]
    recipe: list[Any]  # Equal for runs that differ only in their seed.

    @classmethod
    def read(cls, name: str, folder: Path) -> "Run":
        metadata = read_metadata(folder)
        record = metadata.training
        settings = metadata.settings()
        config = flatten(record.as_config() if record else resolve(settings))
        training = values_without(config, Trait.FREE_ON_RESUME) | {"seed": None}
        return cls(
            name=name,
            folder=folder,
            family=metadata.spec.architecture.family,
            selected_by=record.selects_by if record and record.finished else None,
            config=config,
            decoding=settings,
            untuned_decoding={key: config[key] for key in settings},
            recipe=[training, record and record.data],
        )

    def overrides(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Those of an evaluation's `settings` that depart from the model's own."""
        return evaluating.departures(settings, self.decoding)


def parse_settings(texts: Mapping[str, str]) -> dict[str, Any]:
    """Turns each dotted key's text into its value, and refuses a misspelt key."""
    resolve({key: "" for key in texts if key not in KEYS})
    return {key: KEYS[key].check(text) for key, text in texts.items()}


def find_runs(root: Path) -> list[Run]:
    """The runs and exports in `root`, and up to three levels below it."""
    if not root.is_dir():
        raise InputError(f"{root} is not a folder; name the one that holds your runs")
    return [
        Run.read(folder.relative_to(root).as_posix() if folder != root else root.name, folder)
        for folder in _model_folders(root, depth=3)
    ]


def _model_folders(folder: Path, depth: int) -> list[Path]:
    if (folder / METADATA_FILE).is_file():
        return [folder]
    children = storage.children(folder) if depth else []
    visible = [child for child in children if child.is_dir() and not child.name.startswith(".")]
    return [found for child in visible for found in _model_folders(child, depth - 1)]


def whole_log(run: str | os.PathLike[str]) -> Table:
    """Returns the logged lines of both splits."""
    if not is_run(storage.as_path(run)):
        raise InputError(f"{run} is not a run's folder; exports and public models have no logs")
    return Table(read_log(storage.as_path(run)))


def training_log(run: str | os.PathLike[str], split: str = "train") -> Table:
    """Returns the logged lines of "train" or "dev". It works while the run still trains."""
    if split not in ("train", "dev"):
        raise InputError(f"a run logs no split called {split!r}; use train or dev")
    return Table([line for line in whole_log(run).rows if line.pop("split") == split])


def plot_training(run: str | os.PathLike[str], *names: str) -> Chart:
    """Draws logged figures, such as "beta" or "rouge_l", over the steps. By default, each loss."""
    log = whole_log(run)
    return log.plot("step", *names) if names else plot_losses(log)


def plot_losses(log: Table) -> Chart:
    losses = [name for name in log.columns if name.endswith("_loss")]
    figure = log.plot("step", *(losses or ["loss"]))
    if losses:  # They differ a hundredfold in size.
        figure.axes[0].set_yscale("log", nonpositive="mask")
    return figure


def checkpoints(run: str | os.PathLike[str]) -> Table:
    """Returns the steps that the run has kept, with the dev figures of those that have any."""
    from msmrc_jax.artifacts.checkpoints import saved_steps  # Orbax takes seconds to import.

    figures = {line["step"]: line for line in training_log(run, "dev").rows}
    return Table([figures.get(step, {"step": step}) for step in saved_steps(storage.as_path(run))])
