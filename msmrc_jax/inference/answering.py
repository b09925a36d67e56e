"""From scores to answers: abstains or composes, and adds confidence, relevance and alternatives."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
from ml_collections import ConfigDict

from msmrc_jax.answer import Answer, in_context
from msmrc_jax.inference import confidence
from msmrc_jax.inference.abstention import Abstention
from msmrc_jax.tasks.compose import Composer
from msmrc_jax.tasks.scores import Scores, sigmoid
from msmrc_jax.text.words import terms


@dataclasses.dataclass(frozen=True)
class Answering:
    """All that turns scores into answers, apart from the task's composer."""

    settings: ConfigDict  # The config's `decode` section.
    abstention: Abstention
    confidence_weights: Mapping[str, float]
    abstain: bool
    # Whether an answer keeps its passages and word scores, to show itself in a notebook.
    keep_context: bool = True

    def answers(self, composer: Composer, batch: Sequence[Scores]) -> list[Answer]:
        """One answer for each question. Those that it abstains on are not composed."""
        estimates = list(map(self.abstention.answerability, batch))
        reasons = list(map(self._reason_to_abstain, batch, estimates))
        accepted = [scores for scores, reason in zip(batch, reasons, strict=True) if not reason]
        composed = iter(composer.answers(accepted, self.settings))

        answers = []
        for scores, estimate, reason in zip(batch, estimates, reasons, strict=True):
            answer = Answer(None, reason=reason) if reason else next(composed)
            answer = self._with_estimates(scores, answer, estimate)
            answer = dataclasses.replace(
                answer,
                warnings=(*scores.warnings, *answer.warnings),
                alternatives=self._alternatives(composer, scores, answer),
                relevance=_relevance(scores),
            )
            answers.append(in_context(answer, scores.context()) if self.keep_context else answer)
        return answers

    def scores_and_answers(
        self, composer: Composer, batch: Sequence[Scores]
    ) -> list[tuple[Scores, Answer]]:
        return list(zip(batch, self.answers(composer, batch), strict=True))

    def _reason_to_abstain(self, scores: Scores, estimate: float) -> str | None:
        if not scores.passages:
            return "no passage has any text"
        if not self.abstain:
            return None
        return self.abstention.reason(scores, estimate, self.settings.abstain_threshold)

    def _with_estimates(self, scores: Scores, answer: Answer, answerability: float) -> Answer:
        """Gives a composer's answer its id, its score and its final confidence."""
        answer = dataclasses.replace(answer, id=scores.example.id, score=answerability)
        if answer.text is None:
            return answer
        signals = confidence.confidence_signals(scores, answer, self.settings.style)
        estimate = confidence.estimate(signals, self.confidence_weights)
        return dataclasses.replace(answer, confidence=estimate)

    def _alternatives(self, composer: Composer, scores: Scores, best: Answer) -> tuple[Answer, ...]:
        """The best answers that differ from `best` and from each other. None outranks `best`."""
        if self.settings.top_k == 1 or not scores.passages:
            return ()
        candidates = [
            self._with_estimates(scores, answer, best.score)
            for answer in composer.alternatives(scores, self.settings)
            if answer.text
        ]
        ceiling = 1.0 if best.text is None else best.confidence
        seen = {_wording(best.text or "")}
        alternatives = []
        for answer in sorted(candidates, key=lambda answer: -answer.confidence):
            wording = _wording(answer.text or "")
            if wording not in seen:
                seen.add(wording)
                capped = min(answer.confidence, ceiling)
                alternatives.append(dataclasses.replace(answer, confidence=capped))
        return tuple(alternatives[: self.settings.top_k - 1])


def _wording(text: str) -> tuple[str, ...]:
    """What two answers must share to be the same: all but case, punctuation and articles."""
    return tuple(term for term in terms(text) if term not in ("a", "an", "the"))


def _relevance(scores: Scores) -> tuple[float | None, ...]:
    """The ranker's view of each passage, or with no ranker, the reader's."""
    logits = scores.relevance or {index: scores.merit(index) for index in scores.passages}
    values = sigmoid(np.array(list(logits.values())))
    probabilities = dict(zip(logits, values.round(6).tolist(), strict=True))
    return tuple(map(probabilities.get, range(len(scores.example.passages))))
