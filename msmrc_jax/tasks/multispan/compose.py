"""Composes an answer from word scores: by expected overlap, n-grams or constituents."""

import functools
import itertools
from typing import Any

from ml_collections import ConfigDict

from msmrc_jax.cache import default_cache_dir
from msmrc_jax.dataset.packing import Row
from msmrc_jax.tasks.extractive.compose import Choice, ExtractiveComposer
from msmrc_jax.tasks.scores import PassageScores, logit, sigmoid
from msmrc_jax.text import compose, labels
from msmrc_jax.text.compose_batch import compose_expected_overlap_batch, compose_ngrams_batch
from msmrc_jax.text.parsing import Parser
from msmrc_jax.text.windows import Passage, Window, stitch

_THRESHOLDS = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7)


class MultiSpanComposer(ExtractiveComposer):
    def tuning_grid(self) -> list[dict[str, Any]]:
        grid: list[dict[str, Any]] = [
            {"composer": "expected_overlap", "length_weight": weight, "run_charge": charge}
            for weight, charge in itertools.product((0.4, 0.7, 1.0, 1.4), (0.15, 0.5))
        ]
        grid += [
            {"composer": "ngram", "n_max": n_max, "threshold": threshold}
            for n_max, threshold in itertools.product((1, 2, 3, 4), _THRESHOLDS)
        ]
        if self.config.decode.parser or self.config.decode.composer == "syntactic":
            grid += [
                {"composer": "syntactic", "alpha": alpha, "threshold": threshold}
                for alpha, threshold in itertools.product((0.2, 0.5, 1.0), _THRESHOLDS)
            ]
        return grid

    def score_passage(
        self, passage: Passage, windows: list[Window], outputs: list[Row]
    ) -> PassageScores:
        logits = stitch(windows, [row["words"] for row in outputs])[:, 0]
        word_scores = passage.word_means(sigmoid(logits))
        return PassageScores(passage.words, word_scores, logit(word_scores.max()))

    def choose(self, readings: list[PassageScores], settings: ConfigDict) -> list[Choice]:
        if settings.composer == "syntactic":
            return _choose_constituents(readings, settings)
        scores = [reading.word_scores for reading in readings]
        if settings.composer == "ngram":
            sentences = [reading.words.sentences for reading in readings]
            masks = compose_ngrams_batch(scores, sentences, settings.n_max, settings.threshold)
            return [Choice(labels.runs(mask)) for mask in masks]
        masks = compose_expected_overlap_batch(scores, settings.length_weight, settings.run_charge)
        return [
            Choice(
                compose.without_echoes(labels.runs(mask), reading.word_scores, reading.words.keys)
            )
            for mask, reading in zip(masks, readings, strict=True)
        ]


@functools.cache
def parser(model: str) -> Parser:
    """Fails at once if Stanza or the model is missing, though it loads them only when needed."""
    found = Parser(model, default_cache_dir() / "parses")
    found.check()
    return found


def _choose_constituents(readings: list[PassageScores], settings: ConfigDict) -> list[Choice]:
    """Parses only the sentences whose trees can change an answer."""
    limits = settings.alpha, settings.threshold
    requests = [
        (r.words, compose.sentences_to_parse(r.word_scores, r.words.sentences, *limits))
        for r in readings
    ]
    choices = []
    for reading, trees in zip(
        readings, parser(settings.parser).constituents(requests), strict=True
    ):
        mask = compose.compose_constituents(
            reading.word_scores, reading.words.sentences, trees, *limits, settings.n_max
        )
        unparsed = sum(tree is None for tree in trees.values())
        warning = f"{unparsed} sentence(s) too long to parse fell back to n-grams"
        choices.append(Choice(labels.runs(mask), warning if unparsed else ""))
    return choices
