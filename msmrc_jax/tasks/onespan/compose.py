"""Finds the span with the best start and end logits."""

import numpy as np
from jaxtyping import Bool

from msmrc_jax.dataset.packing import Row
from msmrc_jax.tasks.extractive.compose import ExtractiveComposer
from msmrc_jax.tasks.extractive.pointer import best_pointer_span, in_span_probabilities, point
from msmrc_jax.tasks.features import Features
from msmrc_jax.tasks.scores import PassageScores, PieceScores
from msmrc_jax.text.words import runs


class OneSpanComposer(ExtractiveComposer):
    """Answers with the pointer's best span."""

    def score_passage(self, features: Features, index: int, outputs: list[Row]) -> PassageScores:
        passage = features.passages[index]
        logits = features.token_outputs(index, outputs, "pointer")
        best = point(logits, features, index, outputs, self.config.decode.max_span_length)
        in_span = in_span_probabilities(logits)
        return PassageScores(
            passage.words,
            passage.word_means(in_span),
            confidence=best.margin,
            best_span=passage.words_over(best.first, best.stop),
            pieces=PieceScores(passage, in_span, logits),
        )

    def next_span(
        self, passage: PassageScores, is_free: Bool[np.ndarray, " words"]
    ) -> tuple[int, int] | None:
        if passage.pieces is None or passage.pieces.pointer is None:
            return super().next_span(passage, is_free)
        tokenized = passage.pieces.passage
        max_length = self.config.decode.max_span_length
        candidates = []
        for first_word, stop_word in runs(is_free):
            offset = int(tokenized.first[first_word])
            logits = passage.pieces.pointer[offset : tokenized.stop[stop_word - 1]]
            first, stop, logit = best_pointer_span(logits[:, 0], logits[:, 1], max_length)
            candidates.append((logit, tokenized.words_over(offset + first, offset + stop)))
        return max(candidates)[1] if candidates else None
