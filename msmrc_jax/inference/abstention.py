"""Estimates whether a question can be answered from its passages, and abstains if not."""

import dataclasses

from msmrc_jax.artifacts.metadata import Calibration
from msmrc_jax.tasks.scores import Scores, sigmoid


@dataclasses.dataclass(frozen=True)
class Abstention:
    """What a model knows about when to give no answer.

    Attributes:
        calibration: The weights that tuning gave to the ranker's and the reader's logits.
        null_answer: Whether the reader was trained to say that a passage holds no answer.
        user_threshold: Whether the user chose the threshold, which then always applies.
    """

    calibration: Calibration | None = None
    null_answer: bool = False
    user_threshold: bool = False

    def answerability(self, scores: Scores) -> float:
        """The estimated probability that the passages hold an answer."""
        if not scores.passages:
            return 0.0
        relevance, confidence = signals(scores)
        if weights := self.calibration:
            logit = weights.relevance * relevance + weights.confidence * confidence + weights.bias
        elif not scores.relevance:
            logit = confidence
        elif self.null_answer:
            logit = min(relevance, confidence)  # Either of the two may refuse.
        else:
            logit = relevance
        return round(float(sigmoid(logit)), 6)

    def reason(self, scores: Scores, answerability: float, threshold: float) -> str | None:
        """The reason to give no answer from passages that have text, if there is one."""
        # On its own, the logit of a reader that only ever saw answers is no ground to abstain.
        is_reliable = self.calibration or scores.relevance or self.null_answer
        if (is_reliable or self.user_threshold) and answerability < threshold:
            return f"the score is below the threshold of {threshold:g}"
        return None


def signals(scores: Scores) -> tuple[float, float]:
    """The logits that answerability is estimated from: the ranker's, and the reader's."""
    relevance = max(scores.relevance.values(), default=0.0)
    if scores.confidence is not None:
        return relevance, scores.confidence
    best_passage = scores.passages[scores.ranking()[0]]
    return relevance, best_passage.confidence
