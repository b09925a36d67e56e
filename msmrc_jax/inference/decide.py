"""From scores to answers, with no model: refuse or compose, and say how sure the answer is.

Its `score` estimates that there is an answer, and its `confidence` that this is it.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from msmrc_jax.answer import Answer, in_context
from msmrc_jax.config.answering import Calibration, Decoding
from msmrc_jax.tasks.compose import Composer
from msmrc_jax.tasks.scores import PassageScores, Scores, is_guess, logit, sigmoid
from msmrc_jax.text.excerpts import only_function_words, whole, wording
from msmrc_jax.text.words import runs

# An answer with less confidence is refused, unless the threshold on the score is set low too.
_MIN_CONFIDENCE = 0.1
_MIN_ALTERNATIVE_CONFIDENCE = 0.02
# Until tuning has fitted them, an answer's confidence is the signal "product" alone.
PRIOR_CONFIDENCE_WEIGHTS = {"product": 1.0}
# Beyond this, a logit says only that the model is as sure as it can be.
_MAX_LOGIT = 6.0
# A passage is on a question's topic above this logit. More of them than this count no further.
_ON_TOPIC = -6.0
MAX_CROWD = 10
# A softmax of relevance over this best foretells which passage MS MARCO's people answered from.
_RELEVANCE_TEMPERATURE = 2.0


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
    all_estimates = [estimated_score(scores, policy.calibration) for scores in batch]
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
    return dataclasses.replace(answer, confidence=_confidence(scores, answer, policy))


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
    logits = scores.passage_logits()
    values = sigmoid(np.array(list(logits.values())))
    passages = scores.example.passages
    texts = [passages[index] for index in logits]  # A copy was not read, but ranks the same.
    return tuple(map(dict(zip(texts, values.round(6).tolist(), strict=True)).get, passages))


class ScoreWeights(NamedTuple):
    """A score is the sigmoid of the ranker's logit, the reader's and 1, with these weights."""

    ranker: float
    reader: float
    bias: float

    def logit(self, ranker: float, reader: float) -> float:
        return self.ranker * ranker + self.reader * reader + self.bias


def prior_weights(scores: Scores) -> ScoreWeights:
    """The weights with no tuning, toward which tuning is drawn too."""
    if not scores.relevance:
        return ScoreWeights(0.0, 1.0, 0.0)
    if scores.has_null_answer:
        # A ranker knows when a passage is beside the point, and a reader when it lacks the fact.
        return ScoreWeights(0.4, 0.2, -1.2)
    return ScoreWeights(1.0, 0.0, 0.0)


def score_signals(scores: Scores, long_style_lift: float = 0.0) -> tuple[float, float]:
    """The ranker's logit and the reader's, for the passage that gives the answer."""
    best = scores.ranking()[0]
    reader = scores.passages[best].confidence if scores.confidence is None else scores.confidence
    return scores.relevance.get(best, 0.0), reader + long_style_lift * scores.wants_long


def crowd(scores: Scores) -> float:
    """The log of the number of passages on the topic. The best of many ranks high by chance."""
    count = sum(relevance > _ON_TOPIC for relevance in scores.relevance.values())
    return math.log(min(max(count, 1), MAX_CROWD))


def estimated_score(scores: Scores, calibration: Calibration | None) -> float:
    """The estimated probability that the passages hold an answer."""
    if not scores.passages:
        return 0.0
    ranker, reader = score_signals(scores, calibration.long_style_lift if calibration else 0.0)
    total = prior_weights(scores).logit(ranker, reader)
    if fit := calibration:
        # Where the reader prefers its null answer, no fit is more willing to answer than the prior.
        ceiling = logit(fit.threshold) + total if scores.has_null_answer and reader < 0 else np.inf
        fitted = ScoreWeights(fit.ranker_weight, fit.reader_weight, fit.bias)
        total = min(fitted.logit(ranker, reader), ceiling)
        total -= fit.crowd_weight * crowd(scores)
    return round(float(sigmoid(total)), 6)


def _confidence(scores: Scores, answer: Answer, policy: Policy) -> float:
    """The estimated ROUGE-L of an answer that has its composer's `confidence`."""
    fit = policy.calibration
    signals = confidence_signals(scores, answer, policy)
    weights = (fit and fit.confidence_weights) or PRIOR_CONFIDENCE_WEIGHTS
    total = sum(weight * signals[name] for name, weight in weights.items())
    return round(float(sigmoid(total)) * agreement(scores, answer, policy), 4)


def confidence_signals(scores: Scores, answer: Answer, policy: Policy) -> dict[str, float]:
    """What tells how good an answer is, if its passage is the right one."""
    fit = policy.calibration
    # Other passages count by whether they agree, and not by their number.
    score = estimated_score(scores, fit and dataclasses.replace(fit, crowd_weight=0.0))
    is_yes_no = answer.text in ("Yes", "No")
    return {
        "product": logit(answer.confidence * score),
        "composer": _bounded(logit(answer.confidence)),
        "score": _bounded(logit(score)),
        "length": math.log1p(len((answer.text or "").split())),
        "yes_no": float(is_yes_no),
        "composer_on_yes_no": is_yes_no * _bounded(logit(answer.confidence)),
        "long_style": float(scores.wants_long),
        "bias": 1.0,
    }


def agreement(scores: Scores, answer: Answer, policy: Policy) -> float:
    """How far the best passages give this answer, each counting by its likelihood."""
    if not answer.spans or scores.confidence is not None:  # A generator reads all at once.
        return 1.0
    cited = {span.passage for span in answer.spans}
    # Behind a cross-encoder, `top_k` decides which others were read, and must not move this.
    has_read_all = policy.decoding.ranker == "model" and scores.relevance
    rivals = scores.ranking()[:MAX_CROWD] if has_read_all else scores.rivals()
    if cited.issuperset(rivals):
        return 1.0
    voters = sorted(cited.union(rivals))
    log_weights = np.array([_log_likelihood(scores, index) for index in voters])
    ours = set(wording(answer.text or ""))
    given = set(wording(scores.example.question))
    votes = [
        1.0 if index in cited else _similarity(answer, ours, given, scores.passages[index])
        for index in voters
    ]
    return float(np.average(votes, weights=np.exp(log_weights - log_weights.max())))


def _log_likelihood(scores: Scores, index: int) -> float:
    """A passage in which the reader finds no answer disagrees with none."""
    if not scores.relevance:
        return scores.merit(index)
    log_likelihood = scores.relevance[index] / _RELEVANCE_TEMPERATURE
    if scores.has_null_answer:
        log_likelihood -= float(np.logaddexp(0, -scores.passages[index].confidence))
    return log_likelihood


def _similarity(answer: Answer, ours: set[str], given: set[str], rival: PassageScores) -> float:
    """The share of the shorter answer's terms that the other has.

    `ours` are the terms of `answer`. Those `given` in the question are left out.
    """
    if answer.text in ("Yes", "No") and rival.yes_no:
        return float(answer.text == rival.yes_no)
    chosen = runs(rival.word_scores >= rival.word_scores.max() / 2)
    if is_guess(rival, chosen):  # The whole passage is no answer, and so shares none.
        return 0.0
    text = rival.words.text
    theirs: set[str] = set()
    for words in chosen:
        start, end = whole(text, *rival.words.char_range(*words))
        theirs.update(wording(text[start:end]))
    if theirs - given and ours - given:
        theirs, ours = theirs - given, ours - given
    our_numbers, their_numbers = (
        {term for term in side if any(map(str.isdigit, term))} for side in (ours, theirs)
    )
    if our_numbers - their_numbers and their_numbers - our_numbers:
        return 0.0
    return len(ours & theirs) / max(min(len(ours), len(theirs)), 1)


def _bounded(value: float) -> float:
    return min(max(value, -_MAX_LOGIT), _MAX_LOGIT)
