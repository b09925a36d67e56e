"""From scores to answers, with no model: refuse or compose, and say how sure the answer is."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from msmrc_jax.answer import Answer, in_context
from msmrc_jax.config.answering import Calibration, Decoding
from msmrc_jax.inference import estimates
from msmrc_jax.tasks.compose import Composer
from msmrc_jax.tasks.scores import Scores, sigmoid
from msmrc_jax.text.excerpts import only_function_words, wording

# An answer with less confidence is refused, unless the threshold on the score is set low too.
_MIN_CONFIDENCE = 0.1
_MIN_ALTERNATIVE_CONFIDENCE = 0.02


@dataclasses.dataclass(frozen=True)
class Policy:
    """All that decides an answer, besides its scores."""

    decoding: Decoding
    calibration: Calibration | None
    null_answer: bool  # Whether the reader was trained to say that a passage holds no answer.
    abstain: bool = True
    # Whether an answer keeps its passages and word scores, to show itself in a notebook.
    keep_context: bool = True


def decide(batch: Sequence[Scores], composer: Composer, policy: Policy) -> list[Answer]:
    """One answer for each question. Those that are refused by their score are not composed."""
    all_estimates = [estimates.score(scores, policy.calibration) for scores in batch]
    reasons = [_reason_to_refuse(*pair, policy) for pair in zip(batch, all_estimates, strict=True)]
    accepted = [scores for scores, reason in zip(batch, reasons, strict=True) if not reason]
    composed = iter(composer.answers(accepted, policy.decoding))

    answers = []
    for scores, estimate, reason in zip(batch, all_estimates, reasons, strict=True):
        proposed = Answer(None, reason=reason) if reason else next(composed)
        if proposed.reason and proposed.text is not None:  # The composer doubts its own answer.
            refusal = Answer(None, reason=proposed.reason)
            proposed = refusal if policy.abstain else dataclasses.replace(proposed, reason=None)
        answer = _with_estimates(scores, proposed, estimate, policy)
        # A plugin's composer may leave the confidence at 0, which is then no estimate.
        if proposed.confidence and answer.confidence < _min_confidence(policy):
            reason = f"the best answer's confidence is only {answer.confidence:.2f}"
            answer = Answer(None, estimate, reason=reason, id=answer.id)
        answer = dataclasses.replace(
            answer,
            warnings=(*scores.warnings, *answer.warnings),
            alternatives=_alternatives(scores, answer, composer, policy),
            relevance=_relevance(scores),
        )
        answers.append(in_context(answer, scores.context()) if policy.keep_context else answer)
    return answers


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


def _min_confidence(policy: Policy) -> float:
    if not policy.abstain:
        return 0.0
    threshold = policy.decoding.abstain_threshold
    return _MIN_CONFIDENCE * (1.0 if threshold is None else min(2 * threshold, 1.0))


def _with_estimates(scores: Scores, answer: Answer, estimate: float, policy: Policy) -> Answer:
    """Gives a composer's answer its id, its score and its final confidence."""
    answer = dataclasses.replace(answer, id=scores.example.id, score=estimate)
    if answer.text is None:
        return answer
    confidence = estimates.confidence(scores, answer, policy.decoding.style, policy.calibration)
    return dataclasses.replace(answer, confidence=confidence)


def _alternatives(
    scores: Scores, best: Answer, composer: Composer, policy: Policy
) -> tuple[Answer, ...]:
    """The best answers that differ from `best` and from each other. None outranks `best`."""
    if policy.decoding.top_k == 1 or not scores.passages:
        return ()
    ceiling = 1.0 if best.text is None else best.confidence
    candidates = []
    for proposed in composer.alternatives(scores, policy.decoding):
        answer = _with_estimates(scores, proposed, best.score, policy)
        is_likely = min(answer.confidence, ceiling) >= _MIN_ALTERNATIVE_CONFIDENCE
        if answer.text and is_likely and not only_function_words(answer.text):
            candidates.append(answer)
    seen = {wording(best.text or "")}
    alternatives = []
    for answer in sorted(candidates, key=lambda answer: -answer.confidence):
        terms = wording(answer.text or "")
        if terms not in seen:
            seen.add(terms)
            capped = min(answer.confidence, ceiling)
            alternatives.append(dataclasses.replace(answer, confidence=capped))
    return tuple(alternatives[: policy.decoding.top_k - 1])


def _relevance(scores: Scores) -> tuple[float | None, ...]:
    """The ranker's view of each passage, or with no ranker, the reader's."""
    logits = scores.relevance or {index: scores.merit(index) for index in scores.passages}
    values = sigmoid(np.array(list(logits.values())))
    passages = scores.example.passages
    texts = [passages[index] for index in logits]  # A copy was not read, but ranks the same.
    return tuple(map(dict(zip(texts, values.round(6).tolist(), strict=True)).get, passages))
