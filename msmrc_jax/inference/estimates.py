"""How sure an answer is: its `score`, that there is one, and its `confidence`, that this is it."""

import math
from typing import NamedTuple

import numpy as np

from msmrc_jax.answer import Answer
from msmrc_jax.config.answering import Calibration
from msmrc_jax.tasks.scores import PassageScores, Scores, logit, sigmoid
from msmrc_jax.text.excerpts import whole, wording
from msmrc_jax.text.words import runs

# Until tuning has fitted them, an answer's confidence is the signal "product" alone.
PRIOR_CONFIDENCE_WEIGHTS = {"product": 1.0}
# Beyond this, a logit says only that the model is as sure as it can be.
_MAX_LOGIT = 6.0


class ScoreWeights(NamedTuple):
    """A score is the sigmoid of the ranker's logit, the reader's and 1, with these weights."""

    ranker: float
    reader: float
    bias: float


def prior_weights(scores: Scores) -> ScoreWeights:
    """The weights with no tuning, toward which tuning is drawn too."""
    if not scores.relevance:
        return ScoreWeights(0.0, 1.0, 0.0)
    if scores.has_null_answer:
        # A ranker knows when a passage is beside the point, and a reader when it lacks the fact.
        return ScoreWeights(0.4, 0.2, -1.2)
    return ScoreWeights(1.0, 0.0, 0.0)


def score_signals(scores: Scores) -> tuple[float, float]:
    """The ranker's logit and the reader's, for the passage that gives the answer."""
    best = scores.ranking()[0]
    reader = scores.passages[best].confidence if scores.confidence is None else scores.confidence
    return scores.relevance.get(best, 0.0), reader


def score(scores: Scores, calibration: Calibration | None) -> float:
    """The estimated probability that the passages hold an answer."""
    if not scores.passages:
        return 0.0
    ranker, reader = score_signals(scores)
    prior = prior_weights(scores)
    total = prior.ranker * ranker + prior.reader * reader + prior.bias
    if fit := calibration:
        # Where the reader prefers its null answer, no fit is more willing to answer than the prior.
        ceiling = logit(fit.threshold) + total if scores.has_null_answer and reader < 0 else np.inf
        total = min(fit.ranker_weight * ranker + fit.reader_weight * reader + fit.bias, ceiling)
    return round(float(sigmoid(total)), 6)


def confidence(scores: Scores, answer: Answer, style: str, fit: Calibration | None) -> float:
    """The estimated ROUGE-L of an answer that has its `score`, and its composer's `confidence`."""
    signals = confidence_signals(scores, answer, style)
    weights = (fit and fit.confidence_weights) or PRIOR_CONFIDENCE_WEIGHTS
    total = sum(weight * signals[name] for name, weight in weights.items())
    return round(float(sigmoid(total)) * agreement(scores, answer), 4)


def confidence_signals(scores: Scores, answer: Answer, style: str) -> dict[str, float]:
    """What tells how good an answer is, if its passage is the right one."""
    is_yes_no = answer.text in ("Yes", "No")
    return {
        "product": logit(answer.confidence * answer.score),
        "composer": _bounded(logit(answer.confidence)),
        "score": _bounded(logit(answer.score)),
        "length": math.log1p(len((answer.text or "").split())),
        "yes_no": float(is_yes_no),
        "composer_on_yes_no": is_yes_no * _bounded(logit(answer.confidence)),
        "long_style": float((scores.example.style or style) == "long"),
        "bias": 1.0,
    }


def agreement(scores: Scores, answer: Answer) -> float:
    """How far the passages that rank alike give this answer, each counting by its likelihood."""
    if not answer.spans or scores.confidence is not None:  # A generator reads all at once.
        return 1.0
    cited = {span.passage for span in answer.spans}
    rivals = scores.rivals()
    if cited.issuperset(rivals):
        return 1.0
    voters = sorted(cited.union(rivals))
    log_weights = np.array([_log_likelihood(scores, index) for index in voters])
    votes = [
        1.0 if index in cited else _similarity(answer, scores.passages[index], scores)
        for index in voters
    ]
    return float(np.average(votes, weights=np.exp(log_weights - log_weights.max())))


def _log_likelihood(scores: Scores, index: int) -> float:
    """A passage in which the reader finds no answer disagrees with none."""
    if not scores.relevance or not scores.has_null_answer:
        return scores.merit(index)
    return scores.relevance[index] - float(np.logaddexp(0, -scores.passages[index].confidence))


def _similarity(answer: Answer, rival: PassageScores, scores: Scores) -> float:
    """The share of the shorter answer's terms that the other has, leaving out the question's."""
    if answer.text in ("Yes", "No") and rival.yes_no:
        return float(answer.text == rival.yes_no)
    given = set(wording(scores.example.question))
    text = rival.words.text
    theirs: set[str] = set()
    for words in runs(rival.word_scores >= rival.word_scores.max() / 2):
        start, end = whole(text, *rival.words.char_range(*words))
        theirs.update(wording(text[start:end]))
    ours = set(wording(answer.text or ""))
    if theirs - given and ours - given:
        theirs -= given
        ours -= given
    our_numbers, their_numbers = (
        {term for term in side if any(map(str.isdigit, term))} for side in (ours, theirs)
    )
    if our_numbers - their_numbers and their_numbers - our_numbers:
        return 0.0
    return len(ours & theirs) / max(min(len(ours), len(theirs)), 1)


def _bounded(value: float) -> float:
    return min(max(value, -_MAX_LOGIT), _MAX_LOGIT)
