"""The interface behind `decode.composer`: from one score for each word to the answer's spans."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Bool
from ml_collections import ConfigDict

from msmrc_jax.errors import InputError
from msmrc_jax.tasks.extractive.compose import SpanChoice
from msmrc_jax.tasks.scores import PassageScores
from msmrc_jax.text.words import runs


class SpanComposer(abc.ABC):
    """Chooses the words of a passage that make the multi-span reader's answer.

    `self.settings` has the keys of the config's `decode` section, the composer's own options, and
    `language` if `data.language` is set.
    """

    # The composer's own settings, with their defaults. `decode.composer_options` changes them.
    options: ClassVar[Mapping[str, bool | int | float | str]] = {}

    def __init__(self, settings: ConfigDict) -> None:
        self.settings = settings

    @abc.abstractmethod
    def choose(self, passage: PassageScores) -> Bool[np.ndarray, " words"]:
        """Returns, for each word, whether it is in the answer. Adjacent words become one span."""

    def choose_batch(self, passages: Sequence[PassageScores]) -> list[SpanChoice]:
        """Returns the spans of each passage. Override it where a batch can be done faster."""
        choices = []
        for passage in passages:
            chosen = np.asarray(self.choose(passage))
            if chosen.dtype != bool or chosen.shape != (len(passage.words),):
                raise InputError(
                    f"{type(self).__name__}.choose must return one boolean for each of the"
                    f" {len(passage.words)} words, not {chosen.dtype} of shape {chosen.shape}"
                )
            choices.append(SpanChoice(runs(chosen)))
        return choices

    def tuning_grid(self) -> list[dict[str, Any]]:
        """Returns the settings that tuning should try: the composer's options, or `decode` keys."""
        return []
