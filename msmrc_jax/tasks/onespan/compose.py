"""Finds the span with the best start and end logits."""

import numpy as np

from msmrc_jax.dataset.packing import Row
from msmrc_jax.tasks.extractive.compose import ExtractiveComposer
from msmrc_jax.tasks.scores import PassageScores
from msmrc_jax.text.compose import best_pointer_span
from msmrc_jax.text.windows import Passage, Window, stitch


class OneSpanComposer(ExtractiveComposer):
    def score_passage(
        self, passage: Passage, windows: list[Window], outputs: list[Row]
    ) -> PassageScores:
        logits = stitch(windows, [row["pointer"] for row in outputs]).astype(np.float64)
        first, stop, score = best_pointer_span(
            logits[:, 0], logits[:, 1], self.config.decode.max_span_length
        )
        starts, ends = np.exp(logits - np.logaddexp.reduce(logits)).T
        inside = np.cumsum(starts) * np.cumsum(ends[::-1])[::-1]
        # Against the first token, which stands for "no answer here".
        null = min(outputs[window.row]["pointer"][0].sum() for window in windows)
        return PassageScores(
            passage.words,
            passage.word_means(inside),
            confidence=float(score - null),
            best_span=passage.words_over(first, stop),
        )
