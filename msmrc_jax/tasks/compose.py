"""A task's last part: from the model's outputs to `Scores`, and from those to an `Answer`."""

import abc
from collections.abc import Sequence
from typing import Any

from msmrc_jax.answer import Answer
from msmrc_jax.dataset.packing import Row
from msmrc_jax.tasks.features import Features, TaskPart
from msmrc_jax.tasks.scores import Scores


class Composer(TaskPart, abc.ABC):
    """Turns a model's outputs into answers. It may be pickled and run in a worker process.

    The work has two steps, so that tuning can try many settings on scores that are computed once.
    """

    @abc.abstractmethod
    def scores(self, features: Features, outputs: list[Row]) -> Scores:
        """Returns one question's scores.

        `outputs` has an entry for each of `features.rows`: the arrays that `Model.predict` gave for
        it, by name.
        """

    @abc.abstractmethod
    def answers(self, batch: Sequence[Scores], settings: Any) -> list[Answer]:
        """Returns the best answer to each question. The caller decides whether to abstain.

        `settings` is a `SpanDecoding` or a `GeneratorDecoding`. `batch` may be empty. An answer's
        `confidence` is the model's own estimate of its overlap with the truth, which the caller
        calibrates. One with a `reason` is refused for that reason, unless the user never abstains.
        """

    def alternatives(self, scores: Scores, settings: Any) -> list[Answer]:
        """Returns other answers to a question, in any order and each with its `confidence`.

        The caller drops repeats, and keeps no more than `settings.top_k` in all.
        """
        return []

    def tuning_grid(self) -> list[dict[str, Any]]:
        """Returns the changes to the `decode` settings that tuning should try."""
        return []
