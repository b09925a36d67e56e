"""Fits an answer's score and its confidence to labelled questions, by logistic regression.

Each fit is drawn toward the estimate that needs no tuning, so a few questions change it little.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
import scipy.optimize
from jaxtyping import Float

from msmrc_jax.config.answering import Calibration
from msmrc_jax.dataset.supervision import yes_or_no
from msmrc_jax.evaluation.confidence import overlaps
from msmrc_jax.inference import decide
from msmrc_jax.inference.decide import Policy
from msmrc_jax.tasks.compose import Composer
from msmrc_jax.tasks.scores import Scores, sigmoid

# The L2 penalties on the ranker's weight, the reader's and the bias. Logits span tens of units.
_SCORE_RIDGE = np.array([10.0, 10.0, 1.0])
_CONFIDENCE_RIDGE = 1.0
# With fewer answerable or unanswerable questions, the score keeps its prior.
_MIN_OF_EACH_KIND = 30
# Among ten passages on its topic, so many answerable questions may be refused. On MS MARCO, that
# takes a bar which the second share of single supporting passages would miss.
_REFUSED_IN_A_CROWD = 0.07
_REFUSED_ALONE = 0.2


def with_score_fit(batch: Sequence[Scores], policy: Policy, step: int | None) -> Policy:
    """Calibrates the score, on questions that have a passage with some text.

    Both kinds of question weigh as much as the rarer one, so the fit does not learn their shares.
    """
    weights = decide.prior_weights(batch[0])
    truth = np.array([bool(scores.example.answers) for scores in batch])
    rarer = min(truth.sum(), (~truth).sum())
    threshold = 0.5
    crowd_weight = 0.0
    lift = 0.0
    # A generator's null answer is retaught on made-up questions, whose passages are off the topic.
    knows_near_misses = policy.null_answer and not batch[0].beams
    if rarer >= _MIN_OF_EACH_KIND:
        lift = _long_style_lift(batch) if policy.null_answer else 0.0
        fitted = _logistic_regression(
            inputs=np.array([(*decide.score_signals(scores, lift), 1.0) for scores in batch]),
            targets=truth,
            row_weights=rarer / np.where(truth, truth.sum(), (~truth).sum()),
            prior=np.array(weights),
            ridge=_SCORE_RIDGE,
            bounds=[(0, None), (0, None), (None, None)],  # No logit may count against answering.
        )
        weights = decide.ScoreWeights(*fitted.tolist())
    elif not batch[0].relevance and not policy.null_answer:
        threshold = 0.0  # The logit of a reader that only ever saw answers is no ground to refuse.
    # Unanswerable rows with one passage each don't show how high the best of ten ranks by chance.
    crowded = sum(decide.crowd(scores) > 0 for scores in batch if not scores.example.answers)
    knows_crowds = min(rarer, crowded) >= _MIN_OF_EACH_KIND
    if batch[0].relevance and not knows_near_misses and not knows_crowds:
        answerable = [scores for scores in batch if scores.example.answers]
        crowd_weight = _crowd_weight(answerable, weights, lift)
    fit = Calibration(*weights, threshold, None, policy.decoding.ranker, step, crowd_weight, lift)
    return dataclasses.replace(policy, calibration=fit)


def _long_style_lift(batch: Sequence[Scores]) -> float:
    """How much lower a null answer's margin is for long answers, whose ends are less certain."""
    margins: dict[bool, list[float]] = {False: [], True: []}
    for scores in batch:
        if scores.example.answers:
            margins[scores.wants_long].append(decide.score_signals(scores)[1])
    if min(map(len, margins.values())) < _MIN_OF_EACH_KIND:
        return 0.0
    return max(float(np.median(margins[False]) - np.median(margins[True])), 0.0)


def _crowd_weight(answerable: Sequence[Scores], weights: decide.ScoreWeights, lift: float) -> float:
    """How far a crowd raises the bar for the score's logit, judged with no unanswerable row."""
    best = np.array([weights.logit(*decide.score_signals(scores, lift)) for scores in answerable])
    crowds = np.array([decide.crowd(scores) for scores in answerable])
    is_crowded = crowds > 0
    if is_crowded.sum() >= _MIN_OF_EACH_KIND:
        weight = np.quantile(best[is_crowded] / crowds[is_crowded], _REFUSED_IN_A_CROWD)
    elif len(best) >= _MIN_OF_EACH_KIND:
        weight = np.quantile(best, _REFUSED_ALONE) / np.log(decide.MAX_CROWD)
    else:
        weight = 0.0
    return max(float(weight), 0.0)


def with_confidence_fit(batch: Sequence[Scores], composer: Composer, policy: Policy) -> Policy:
    """Fits confidence to the ROUGE-L of the answers that a calibrated policy composes."""
    assert policy.calibration
    rows = []
    agreements = []
    texts = []
    references = []
    for scores, answer in zip(batch, composer.answers(batch, policy.decoding), strict=True):
        wanted = scores.example.answers or ()
        # ROUGE-L can't tell whether a quoted sentence decides a yes/no question.
        if answer.text and (not yes_or_no(wanted) or yes_or_no([answer.text])):
            rows.append(decide.confidence_signals(scores, answer, policy))
            agreements.append(decide.agreement(scores, answer, policy))
            texts.append(answer.text)
            references.append(wanted)
    if not rows:
        return policy
    names = list(rows[0])
    # Confidence is the fit times the agreement, so the fit is to their ratio.
    row_weights = np.array(agreements)
    weights = _logistic_regression(
        inputs=np.array([list(row.values()) for row in rows]),
        targets=overlaps(texts, references) / row_weights.clip(min=1e-6),
        row_weights=row_weights,
        prior=np.array([decide.PRIOR_CONFIDENCE_WEIGHTS.get(name, 0.0) for name in names]),
        ridge=np.full(len(names), _CONFIDENCE_RIDGE),
        bounds=[(0 if name in ("product", "composer", "score") else None, None) for name in names],
    )
    by_name = dict(zip(names, weights.tolist(), strict=True))
    fit = dataclasses.replace(policy.calibration, confidence_weights=by_name)
    return dataclasses.replace(policy, calibration=fit)


def _logistic_regression(
    inputs: Float[np.ndarray, "questions signals"],
    targets: Float[np.ndarray, " questions"],
    row_weights: Float[np.ndarray, " questions"],
    prior: Float[np.ndarray, " signals"],
    ridge: Float[np.ndarray, " signals"],
    bounds: Sequence[tuple[float | None, float | None]],
) -> Float[np.ndarray, " signals"]:
    """With a penalty of `ridge` on each weight's squared distance from `prior`."""

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = inputs @ weights
        errors = np.logaddexp(0, logits) - targets * logits
        slopes = row_weights * (sigmoid(logits) - targets)
        loss = row_weights @ errors + ridge @ (weights - prior) ** 2 / 2
        return loss, inputs.T @ slopes + ridge * (weights - prior)

    return scipy.optimize.minimize(loss_and_gradient, prior, jac=True, bounds=bounds, tol=1e-12).x
