"""From scores to answers: estimates whether each question can be answered, and abstains if not."""

import dataclasses
from collections.abc import Sequence

from ml_collections import ConfigDict

from msmrc_jax.answer import Answer, in_context
from msmrc_jax.artifacts.metadata import Calibration
from msmrc_jax.tasks.compose import Composer
from msmrc_jax.tasks.scores import Scores, sigmoid


@dataclasses.dataclass(frozen=True)
class Answering:
    """All that turns scores into answers, apart from the task's composer."""

    settings: ConfigDict  # The config's `decode` section.
    calibration: Calibration | None
    abstain: bool
    # Whether an answer keeps its passages and word scores, to show itself in a notebook.
    keep_context: bool = True

    def answers(self, composer: Composer, batch: Sequence[Scores]) -> list[Answer]:
        """One answer for each question. Those that it abstains on are not composed."""
        estimates = [self._answerability(scores) for scores in batch]
        reasons = list(map(self._reason_to_abstain, batch, estimates))
        accepted = [scores for scores, reason in zip(batch, reasons, strict=True) if not reason]
        composed = iter(composer.answers(accepted, self.settings))

        answers = []
        for scores, estimate, reason in zip(batch, estimates, reasons, strict=True):
            answer = Answer(None, reason=reason) if reason else next(composed)
            warnings = (*scores.warnings, *answer.warnings)
            answer = dataclasses.replace(
                answer, id=scores.example.id, score=estimate, warnings=warnings
            )
            answers.append(in_context(answer, scores.context()) if self.keep_context else answer)
        return answers

    def scores_and_answers(
        self, composer: Composer, batch: Sequence[Scores]
    ) -> list[tuple[Scores, Answer]]:
        return list(zip(batch, self.answers(composer, batch), strict=True))

    def _answerability(self, scores: Scores) -> float:
        """The estimated probability that the passages hold an answer."""
        if not scores.passages:
            return 0.0
        relevance, confidence = signals(scores)
        if weights := self.calibration:
            logit = weights.relevance * relevance + weights.confidence * confidence + weights.bias
        else:
            logit = relevance if scores.relevance else confidence
        return round(float(sigmoid(logit)), 6)

    def _reason_to_abstain(self, scores: Scores, estimate: float) -> str | None:
        """The reason to give no answer, if there is one."""
        if not scores.passages:
            return "no passage has any text"
        # A reader's raw confidence, with no ranker and no calibration, is no ground to abstain.
        is_reliable = self.calibration or scores.relevance
        threshold = self.settings.abstain_threshold
        if self.abstain and is_reliable and estimate < threshold:
            return f"the score is below the threshold of {threshold:g}"
        return None


def signals(scores: Scores) -> tuple[float, float]:
    """The logits that answerability is estimated from: the ranker's, and the reader's."""
    relevance = max(scores.relevance.values(), default=0.0)
    if scores.confidence is not None:
        return relevance, scores.confidence
    best_passage = scores.passages[scores.ranking()[0]]
    return relevance, best_passage.confidence
