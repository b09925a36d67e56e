"""Score every word, and compose the answer from several spans (Zhang et al.)."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from ml_collections import ConfigDict

from msmrc_jax.answer import Answer
from msmrc_jax.cache import default_cache_dir
from msmrc_jax.data.packing import Row
from msmrc_jax.data.windows import Passage, Window, stitch
from msmrc_jax.models.heads import TokenHead
from msmrc_jax.spans import compose, labels
from msmrc_jax.spans.parsing import Parser
from msmrc_jax.tasks import base
from msmrc_jax.tasks.base import Reading, Scores
from msmrc_jax.tasks.extractive import ExtractiveTask

_THRESHOLDS = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7)


class MultiSpan(ExtractiveTask):
    def heads(self) -> dict[str, TokenHead]:
        heads = {"words": TokenHead(1)}
        if self.config.loss.boundary_weight:
            heads["pointer"] = TokenHead(2)
        return heads | super().heads()

    def before_decoding(self, batch: Sequence[Scores], settings: ConfigDict) -> None:
        """Parses the sentences whose trees can change an answer."""
        if settings.composer != "syntactic":
            return
        readings = [
            scores.readings[index]
            for scores in batch
            for index in scores.ranking()[: settings.answer_passages]
        ]
        requests = [
            (reading.words, sorted(_needs_tree(reading, settings) - reading.constituents.keys()))
            for reading in readings
        ]
        found = parser(settings.parser).constituents(requests)
        for reading, trees in zip(readings, found, strict=True):
            reading.constituents.update(trees)

    def decode(self, scores: Scores, settings: ConfigDict) -> Answer:
        answer = super().decode(scores, settings)
        if settings.composer != "syntactic":
            return answer
        readings = [scores.readings[i] for i in scores.ranking()[: settings.answer_passages]]
        unparsed = sum(
            r.constituents[s] is None for r in readings for s in _needs_tree(r, settings)
        )
        warning = f"{unparsed} sentence(s) too long to parse were composed from n-grams"
        return Answer(answer.text, spans=answer.spans, warnings=(warning,) if unparsed else ())

    def sweep(self) -> list[dict[str, Any]]:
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

    def _read(self, passage: Passage, windows: list[Window], outputs: list[Row]) -> Reading:
        logits = stitch(windows, [row["words"] for row in outputs])[:, 0]
        word_scores = passage.word_means(base.sigmoid(logits))
        return Reading(passage.words, word_scores, base.logit(word_scores.max()))

    def _choose(self, reading: Reading, settings: ConfigDict) -> list[tuple[int, int]]:
        scores, sentences = reading.word_scores, reading.words.sentences
        if settings.composer == "expected_overlap":
            marked = compose.compose_expected_overlap(
                scores, settings.length_weight, settings.run_charge
            )
        elif settings.composer == "ngram":
            marked = compose.compose_ngrams(scores, sentences, settings.n_max, settings.threshold)
        else:
            marked = compose.compose_constituents(
                scores,
                sentences,
                {s: reading.constituents[s] for s in _needs_tree(reading, settings)},
                settings.alpha,
                settings.threshold,
                settings.n_max,
            )
        return labels.runs(marked)


@functools.cache
def parser(model: str) -> Parser:
    """Fails at once if Stanza or the model is missing, though it loads them only when needed."""
    found = Parser(model, default_cache_dir() / "parses")
    found.check()
    return found


def _needs_tree(reading: Reading, settings: ConfigDict) -> set[int]:
    sentences = reading.words.sentences
    return set(
        compose.sentences_to_parse(
            reading.word_scores, sentences, settings.alpha, settings.threshold
        )
    )
