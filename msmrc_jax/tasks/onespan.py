"""Point at one span: the first paper's baseline, and what public SQuAD checkpoints do."""

import numpy as np

from msmrc_jax.dataset.packing import Row
from msmrc_jax.models.heads import TokenHead
from msmrc_jax.tasks.base import Reading
from msmrc_jax.tasks.extractive import ExtractiveTask
from msmrc_jax.text.compose import best_pointer_span
from msmrc_jax.text.windows import Passage, Window, stitch


class OneSpan(ExtractiveTask):
    def heads(self) -> dict[str, TokenHead]:
        return {"pointer": TokenHead(2, self.architecture.width)} | super().heads()

    def _read(self, passage: Passage, windows: list[Window], outputs: list[Row]) -> Reading:
        logits = stitch(windows, [row["pointer"] for row in outputs]).astype(np.float64)
        first, stop, score = best_pointer_span(
            logits[:, 0], logits[:, 1], self.config.decode.max_span_length
        )
        starts, ends = np.exp(logits - np.logaddexp.reduce(logits)).T
        inside = np.cumsum(starts) * np.cumsum(ends[::-1])[::-1]
        # Against the first token, which stands for "no answer here".
        null = min(outputs[window.row]["pointer"][0].sum() for window in windows)
        return Reading(
            passage.words,
            passage.word_means(inside),
            confidence=float(score - null),
            best_span=passage.words_over(first, stop),
        )
