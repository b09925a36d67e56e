"""The interface behind `decode.composer`: from one score for each word to the answer's spans."""

import abc
import dataclasses
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jaxtyping import Bool

from msmrc_jax.config.key import Key
from msmrc_jax.config.keys import KEYS
from msmrc_jax.errors import InputError
from msmrc_jax.tasks.scores import PassageScores
from msmrc_jax.text.words import runs


class SpanChoice(NamedTuple):
    """The `(first, stop)` ranges of a passage's words that go into the answer, in order."""

    ranges: list[tuple[int, int]]
    warning: str = ""


@dataclasses.dataclass(eq=False)
class SpanComposer(abc.ABC):
    """Chooses the words of a passage that make the multi-span reader's answer."""

    # A span reader's `decode` keys, the composer's own options, and `language`.
    settings: SimpleNamespace

    # The composer's own settings, with their defaults. `decode.composer_options` changes them.
    options: ClassVar[Mapping[str, bool | int | float | str]] = {}
    # The `decode` keys that it reads. A reader refuses those of other composers. None is all.
    reads: ClassVar[tuple[str, ...] | None] = None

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

    @classmethod
    def read_options(cls, name: str, pairs: Sequence[str]) -> dict[str, Any]:
        """Every option's value, given the `NAME=VALUE` pairs of `decode.composer_options`."""
        options = dict(cls.options)
        for pair in pairs:
            option, _, value = (part.strip() for part in pair.partition("="))
            if option not in options:
                known = ", ".join(options) or "none"
                raise InputError(f"composer {name!r} has no option {option!r}; it has {known}")
            key = Key(f"the option {option} of composer {name!r}", cls.options[option], "")
            options[option] = key.check(value)
        return options

    def as_decode_keys(self, name: str, trial: Mapping[str, Any]) -> dict[str, Any]:
        """Spells one entry of the tuning grid as `decode` keys, which a model can store."""
        decode_keys: dict[str, Any] = {"composer": name}
        pairs = [f"{option}={getattr(self.settings, option)}" for option in self.options]
        for setting, value in trial.items():
            if key := KEYS.get(f"decode.{setting}"):
                decode_keys[setting] = key.check(value)
            else:
                pairs.append(f"{setting}={value}")
        if options := self.read_options(name, pairs):
            decode_keys["composer_options"] = tuple(f"{k}={value}" for k, value in options.items())
        return decode_keys
