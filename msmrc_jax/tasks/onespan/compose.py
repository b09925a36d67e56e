"""Finds the span with the best start and end logits."""

import numpy as np
from jaxtyping import Float

from msmrc_jax.dataset.packing import Row
from msmrc_jax.tasks.extractive.compose import ExtractiveComposer
from msmrc_jax.tasks.features import Features
from msmrc_jax.tasks.scores import PassageScores


class OneSpanComposer(ExtractiveComposer):
    """Answers with the pointer's best span, widened to whole words."""

    def score_passage(self, features: Features, index: int, outputs: list[Row]) -> PassageScores:
        passage = features.passages[index]
        logits = features.token_outputs(index, outputs, "pointer").astype(np.float64)
        max_length = self.config.decode.max_span_length
        first, stop, span_logit = best_pointer_span(logits[:, 0], logits[:, 1], max_length)

        # A token is in the span if that starts at or before it, and ends at or after it.
        start_probabilities, end_probabilities = np.exp(logits - np.logaddexp.reduce(logits)).T
        in_span = np.cumsum(start_probabilities) * np.cumsum(end_probabilities[::-1])[::-1]

        # A row's first token stands for "no answer in this window".
        rows = [outputs[window.row] for window in features.windows[index]]
        no_answer_logit = min(row["pointer"][0].sum() for row in rows)
        return PassageScores(
            passage.words,
            passage.word_means(in_span),
            confidence=float(span_logit - no_answer_logit),
            best_span=passage.words_over(first, stop),
        )


def best_pointer_span(
    start_logits: Float[np.ndarray, " tokens"],
    end_logits: Float[np.ndarray, " tokens"],
    max_length: int,
) -> tuple[int, int, float]:
    """Returns `(first, stop, sum)` for the span with the highest sum of start and end logit.

    It has at most `max_length` tokens. Ties go to the earliest, then the shortest. The passage must
    not be empty.
    """
    width = min(max_length, len(end_logits))
    padded_ends = np.concatenate([end_logits, np.full(width - 1, -np.inf)])
    ends_by_start = np.lib.stride_tricks.sliding_window_view(padded_ends, width)
    first = int(np.argmax(start_logits + ends_by_start.max(axis=1)))
    last = first + int(ends_by_start[first].argmax())
    return first, last + 1, float(start_logits[first] + padded_ends[last])
