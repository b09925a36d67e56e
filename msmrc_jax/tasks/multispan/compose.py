"""Scores each word of a passage, and lets the composer that the settings name choose among them."""

import dataclasses
from typing import Any

from ml_collections import ConfigDict

from msmrc_jax.config import KEYS
from msmrc_jax.config.key import Key
from msmrc_jax.dataset.packing import Row
from msmrc_jax.errors import InputError
from msmrc_jax.models.architecture import Architecture
from msmrc_jax.tasks.extractive.compose import ExtractiveComposer, SpanChoice
from msmrc_jax.tasks.extractive.pointer import point, with_pointer
from msmrc_jax.tasks.features import Features
from msmrc_jax.tasks.multispan.composers import COMPOSERS
from msmrc_jax.tasks.multispan.span_composer import SpanComposer
from msmrc_jax.tasks.scores import PassageScores, PieceScores, Scores, logit, sigmoid
from msmrc_jax.text.tokenizer import Tokenizer


class MultiSpanComposer(ExtractiveComposer):
    """Answers with the spans that a `SpanComposer` chooses from the word scores."""

    def __init__(
        self, config: ConfigDict, architecture: Architecture, tokenizer: Tokenizer
    ) -> None:
        super().__init__(config, architecture, tokenizer)
        # Held here so that it is pickled too: a worker process has loaded no plugin.
        self._composers = COMPOSERS

    def score_passage(self, features: Features, index: int, outputs: list[Row]) -> PassageScores:
        passage = features.passages[index]
        piece_scores = sigmoid(features.token_outputs(index, outputs, "words")[:, 0])
        word_scores = passage.word_means(piece_scores)
        confidence = logit(word_scores.max())
        pointer = None
        if "pointer" in outputs[0]:
            pointer = features.token_outputs(index, outputs, "pointer")
            if self.config.model.null_answer == "yes":
                max_length = self.config.decode.max_span_length
                confidence = point(pointer, features, index, outputs, max_length).margin
        pieces = PieceScores(passage, piece_scores, pointer)
        return PassageScores(passage.words, word_scores, confidence, pieces=pieces)

    def rescored(self, scores: Scores, settings: ConfigDict) -> Scores:
        if not settings.pointer_weight:
            return scores
        passages = {
            index: with_pointer(passage, settings.pointer_weight)
            for index, passage in scores.passages.items()
        }
        return dataclasses.replace(scores, passages=passages)

    def choose_spans(self, passages: list[PassageScores], settings: ConfigDict) -> list[SpanChoice]:
        return self._span_composer(settings.composer, settings).choose_batch(passages)

    def tuning_grid(self) -> list[dict[str, Any]]:
        """Tries all the built-in composers, or else only the plugin's composer that is in use.

        So tuning never changes whether a model needs a plugin.
        """
        current = self.config.decode.composer
        names = [current]
        if self._composers.is_built_in(current):
            names = [name for name in self._composers if self._composers.is_built_in(name)]
        grid = []
        for name in names:
            composer = self._span_composer(name, self.config.decode)
            grid += [_as_decode_keys(name, composer, trial) for trial in composer.tuning_grid()]
        if self.config.decode.pointer_weight:
            grid += [{"pointer_weight": weight} for weight in (0.1, 0.3, 0.5, 0.7, 0.9)]
        return grid

    def _span_composer(self, name: str, settings: ConfigDict) -> SpanComposer:
        """Makes the named composer, with its own options added to the `decode` settings."""
        composer_class = self._composers[name]
        if language := self.config.data.language:
            settings = ConfigDict(settings.to_dict() | {"language": language})
        options = dict(composer_class.options)
        # Options that were stored for another composer don't hinder one that takes none.
        if not options:
            return composer_class(settings)
        for pair in KEYS["decode.composer_options"].check(settings.composer_options):
            option, _, value = (part.strip() for part in pair.partition("="))
            options[option] = _checked_option(name, composer_class, option, value)
        return composer_class(ConfigDict(settings.to_dict() | options))


def _checked_option(name: str, composer_class: type[SpanComposer], option: str, value: Any) -> Any:
    """Converts the value of a composer's option to the type of its default."""
    if option not in composer_class.options:
        raise InputError(
            f"composer {name!r} has no option {option!r}; it has"
            f" {', '.join(composer_class.options) or 'none'}"
        )
    key = Key(f"the option {option} of composer {name!r}", composer_class.options[option], "")
    return key.check(value)


def _as_decode_keys(name: str, composer: SpanComposer, trial: dict[str, Any]) -> dict[str, Any]:
    """Spells one entry of a composer's tuning grid as `decode` keys, which a model can store."""
    decode_keys: dict[str, Any] = {"composer": name}
    options = {option: composer.settings[option] for option in composer.options}
    for setting, value in trial.items():
        if key := KEYS.get(f"decode.{setting}"):
            decode_keys[setting] = key.check(value)
        else:
            options[setting] = _checked_option(name, type(composer), setting, value)
    if options:
        decode_keys["composer_options"] = [f"{option}={value}" for option, value in options.items()]
    return decode_keys
