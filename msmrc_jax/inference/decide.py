"""From scores to answers, with no model: refuse or compose, and say how sure the answer is."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from msmrc_jax.answer import Answer, in_context
from msmrc_jax.config.answering import Calibration, Decoding
from msmrc_jax.tasks.compose import Composer
from msmrc_jax.tasks.scores import Scores, logit, sigmoid
from msmrc_jax.text.words import terms

# Until tuning has fitted them, an answer's confidence is the signal "product" alone.
UNCALIBRATED_WEIGHTS = {"product": 1.0}
# Beyond this, a logit says only that the model is as sure as it can be.
_MAX_LOGIT = 6.0


@dataclasses.dataclass(frozen=True)
class Policy:
    """All that decides an answer, besides its scores."""

    decoding: Decoding
    calibration: Calibration | None
    null_answer: bool  # Whether the reader was trained to say that a passage holds no answer.
    abstain: bool = True
    # Whether an answer keeps its passages and word scores, to show itself in a notebook.
    keep_context: bool = True


class Signals(NamedTuple):
    """The logits that answerability is estimated from."""

    ranker: float
    reader: float


def decide(batch: Sequence[Scores], composer: Composer, policy: Policy) -> list[Answer]:
    """One answer for each question. Those that are refused are not composed."""
    estimates = [answerability(scores, policy) for scores in batch]
    reasons = [_reason_to_refuse(*pair, policy) for pair in zip(batch, estimates, strict=True)]
    accepted = [scores for scores, reason in zip(batch, reasons, strict=True) if not reason]
    composed = iter(composer.answers(accepted, policy.decoding))

    answers = []
    for scores, estimate, reason in zip(batch, estimates, reasons, strict=True):
        answer = Answer(None, reason=reason) if reason else next(composed)
        answer = _with_estimates(scores, answer, estimate, policy)
        answer = dataclasses.replace(
            answer,
            warnings=(*scores.warnings, *answer.warnings),
            alternatives=_alternatives(scores, answer, composer, policy),
            relevance=_relevance(scores),
        )
        answers.append(in_context(answer, scores.context()) if policy.keep_context else answer)
    return answers


def answerability(scores: Scores, policy: Policy) -> float:
    """The estimated probability that the passages hold an answer."""
    if not scores.passages:
        return 0.0
    ranker, reader = answerability_signals(scores)
    if fit := policy.calibration:
        total = fit.ranker_weight * ranker + fit.reader_weight * reader + fit.bias
    elif not scores.relevance:
        total = reader
    elif policy.null_answer:
        total = min(ranker, reader)  # Either of the two may refuse.
    else:
        total = ranker
    return round(float(sigmoid(total)), 6)


def answerability_signals(scores: Scores) -> Signals:
    ranker = max(scores.relevance.values(), default=0.0)
    if scores.confidence is not None:
        return Signals(ranker, scores.confidence)
    return Signals(ranker, scores.passages[scores.ranking()[0]].confidence)


def confidence_signals(scores: Scores, answer: Answer, style: str) -> dict[str, float]:
    """The signals of an answer that has its `score`, and its composer's `confidence`."""
    merits = np.array(list(scores.relevance.values() or map(scores.merit, scores.passages)))
    log_odds = 0.0
    log_share = 0.0
    if answer.spans and scores.confidence is None:  # A generator reads all passages at once.
        merit = scores.merit(answer.spans[0].passage)
        log_odds = min(merit - scores.merit(scores.ranking()[0]), 0.0)
        log_share = merit - float(np.logaddexp.reduce(merits))
    is_yes_no = answer.text in ("Yes", "No")
    return {
        "product": logit(answer.confidence * answer.score * math.exp(log_odds)),
        "composer": _bounded(logit(answer.confidence)),
        "score": _bounded(logit(answer.score)),
        "passage_share": _bounded(log_share),
        "length": math.log1p(len((answer.text or "").split())),
        "yes_no": float(is_yes_no),
        "composer_on_yes_no": is_yes_no * _bounded(logit(answer.confidence)),
        "long_style": float((scores.example.style or style) == "long"),
        "bias": 1.0,
    }


def _reason_to_refuse(scores: Scores, estimate: float, policy: Policy) -> str | None:
    if not scores.passages:
        return "no passage has any text"
    threshold = policy.decoding.abstain_threshold
    if threshold is None and policy.calibration:
        threshold = policy.calibration.threshold
    # On its own, the logit of a reader that only ever saw answers is no ground to refuse.
    if threshold is None and (scores.relevance or policy.null_answer):
        threshold = 0.5
    if policy.abstain and threshold is not None and estimate < threshold:
        return f"the score is below the threshold of {threshold:g}"
    return None


def _with_estimates(scores: Scores, answer: Answer, estimate: float, policy: Policy) -> Answer:
    """Gives a composer's answer its id, its score and its final confidence."""
    answer = dataclasses.replace(answer, id=scores.example.id, score=estimate)
    if answer.text is None:
        return answer
    signals = confidence_signals(scores, answer, policy.decoding.style)
    weights = policy.calibration and policy.calibration.confidence_weights
    total = sum(
        weight * signals[name] for name, weight in (weights or UNCALIBRATED_WEIGHTS).items()
    )
    return dataclasses.replace(answer, confidence=round(float(sigmoid(total)), 4))


def _alternatives(
    scores: Scores, best: Answer, composer: Composer, policy: Policy
) -> tuple[Answer, ...]:
    """The best answers that differ from `best` and from each other. None outranks `best`."""
    if policy.decoding.top_k == 1 or not scores.passages:
        return ()
    candidates = [
        _with_estimates(scores, answer, best.score, policy)
        for answer in composer.alternatives(scores, policy.decoding)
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
    return tuple(alternatives[: policy.decoding.top_k - 1])


def _wording(text: str) -> tuple[str, ...]:
    """What two answers must share to be the same: all but case, punctuation and articles."""
    return tuple(term for term in terms(text) if term not in ("a", "an", "the"))


def _relevance(scores: Scores) -> tuple[float | None, ...]:
    """The ranker's view of each passage, or with no ranker, the reader's."""
    logits = scores.relevance or {index: scores.merit(index) for index in scores.passages}
    values = sigmoid(np.array(list(logits.values())))
    probabilities = dict(zip(logits, values.round(6).tolist(), strict=True))
    return tuple(map(probabilities.get, range(len(scores.example.passages))))


def _bounded(value: float) -> float:
    return min(max(value, -_MAX_LOGIT), _MAX_LOGIT)
