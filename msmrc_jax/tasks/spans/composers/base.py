"""From one score for each word to the answer's spans: the interface, and our default composer."""

import abc
import dataclasses
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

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


class ExpectedOverlapComposer(SpanComposer):
    """Chooses the set of words with the highest expected overlap with the answer.

    Taking the word scores as probabilities, the expected overlap of a set S is the ratio

        (sum(scores[S]) - run_charge * runs(S)) / (len(S) + length_weight * sum(scores))

    Dinkelbach's method maximises it. Given the best ratio so far, it finds the set with the highest
    sum of `score - ratio`, less the charges. That set has a higher ratio, unless none does.
    """

    reads = ("length_weight", "run_charge")

    def choose(self, passage: PassageScores) -> Bool[np.ndarray, " words"]:
        settings = self.settings
        return compose_expected_overlap(
            passage.word_scores, settings.length_weight, settings.run_charge
        )

    def tuning_grid(self) -> list[dict[str, Any]]:
        # No higher charge is tried: it drops a list's lone word, however sure the model is of it.
        return [{"length_weight": weight, "run_charge": 0.15} for weight in (0.4, 0.7, 1.0, 1.4)]


def compose_expected_overlap(
    scores: Float[np.ndarray, " words"], length_weight: float = 0.7, run_charge: float = 0.15
) -> Bool[np.ndarray, " words"]:
    """Marks the non-empty set of words with the highest expected overlap."""
    scores = np.asarray(scores, np.float64)
    total = float(scores.sum())
    best = np.ones(len(scores), bool)
    if not total > run_charge:
        # No set has a positive ratio, and the whole passage loses least.
        return best
    best_ratio = (total - run_charge) / (len(scores) + length_weight * total)
    while True:
        candidate = _best_runs(scores - best_ratio, run_charge)
        if not candidate.any():
            return best
        overlap = scores[candidate].sum() - run_charge * len(runs(candidate))
        ratio = overlap / (np.count_nonzero(candidate) + length_weight * total)
        if ratio <= best_ratio:
            return best
        best = candidate
        best_ratio = ratio


def _best_runs(gains: Float[np.ndarray, " words"], charge: float) -> Bool[np.ndarray, " words"]:
    """Marks the set of words with the highest sum of gains, less a charge for each run.

    This is Viterbi's algorithm with two states: a word is in the set, or out. Only the difference
    between their best totals matters, which is called the word's lead.
    """
    leads = []
    # What the next word inherits: 0 if it can extend a run, down to -charge if it must start one.
    carried = -charge
    for gain in gains.tolist():
        lead = gain + carried
        leads.append(lead)
        if lead > 0:
            carried = 0.0
        elif lead < -charge:
            carried = -charge
        else:
            carried = lead

    # Backwards, a word that trails by less than the charge joins the run that follows it.
    chosen = []
    is_in = False
    for lead in reversed(leads):
        is_in = lead > (-charge if is_in else 0)
        chosen.append(is_in)
    return np.array(chosen[::-1], bool)
