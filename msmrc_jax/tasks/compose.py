"""A task's last part: from the model's outputs to `Scores`, and from those to an `Answer`."""

import abc
from collections.abc import Sequence
from typing import Any

from ml_collections import ConfigDict

from msmrc_jax.answer import Answer
from msmrc_jax.dataset.packing import Row
from msmrc_jax.models.architecture import Architecture
from msmrc_jax.tasks.features import Features
from msmrc_jax.tasks.scores import Scores
from msmrc_jax.text.tokenizer import Tokenizer


class Composer(abc.ABC):
    """Turns outputs into answers. It imports no JAX and can be pickled."""

    def __init__(
        self, config: ConfigDict, architecture: Architecture, tokenizer: Tokenizer
    ) -> None:
        self.config = config
        self.architecture = architecture
        self.tokenizer = tokenizer

    @abc.abstractmethod
    def scores(self, features: Features, outputs: list[Row]) -> Scores:
        """One question's scores, from the model's outputs for each of its rows."""

    @abc.abstractmethod
    def answers(self, batch: Sequence[Scores], settings: ConfigDict) -> list[Answer]:
        """The best answer to each question, under the `decode` settings. It never abstains."""

    def tuning_grid(self) -> list[dict[str, Any]]:
        """The `decode` settings that tuning should try."""
        return []
