import itertools

import numpy as np
import pytest

from msmrc_jax import Answer, Example
from msmrc_jax.answer import Span
from msmrc_jax.evaluation.calibrating import answerability_weights
from msmrc_jax.evaluation.confidence import abstention_figures
from msmrc_jax.evaluation.drift import drift_figures


def test_auroc_is_the_share_of_ordered_pairs():
    rng = np.random.default_rng(0)
    scores, truth = rng.integers(0, 6, 50), rng.random(50) < 0.7
    pairs = [(a > b) + (a == b) / 2 for a, b in itertools.product(scores[truth], scores[~truth])]
    assert abstention_figures(scores, truth)["answerability_auroc"] == pytest.approx(
        100 * np.mean(pairs)
    )
    assert abstention_figures([0.1, 0.2], [True, True]) == {}


def test_calibration_recovers_true_probabilities_and_survives_separable_data():
    rng = np.random.default_rng(0)
    inputs = np.column_stack([rng.normal(0, 3, (20000, 2)), np.ones(20000)])
    truth = rng.random(20000) < 1 / (1 + np.exp(-inputs @ [0.7, 0.2, 1.0]))
    np.testing.assert_allclose(answerability_weights(inputs, truth), [0.7, 0.2, 1.0], atol=0.06)
    apart = np.array([[11.0, 40, 1]] * 8 + [[-11.0, -3, 1]] * 3)
    estimates = 1 / (1 + np.exp(-apart @ answerability_weights(apart, apart[:, 0] > 0)))
    np.testing.assert_allclose(estimates[[0, -1]], [9 / 10, 1 / 5], atol=0.01)


def test_a_logit_that_counts_against_answering_is_left_out():
    rng = np.random.default_rng(0)
    inputs = np.column_stack([rng.normal(0, 3, (2000, 2)), np.ones(2000)])
    truth = rng.random(2000) < 1 / (1 + np.exp(-inputs @ [0.7, -0.5, 1.0]))
    relevance, confidence, _ = answerability_weights(inputs, truth)
    assert relevance > 0.3 and confidence == 0


def test_drift_figures():
    passage = "the tax is 8 percent here"
    rationale = (Span(0, 7, 20, "is 8 percent", 1.0),)
    rows = [
        ("8 percent", Answer("is 8 percent", spans=rationale)),
        ("8 percent", Answer("7")),
        ("No", Answer("Yes, it is")),
        ("No, never", Answer("No")),
        ("8 percent", Answer(None)),
    ]
    examples = [Example("tax", [passage], [reference]) for reference, _ in rows]
    figures = drift_figures([answer for _, answer in rows], examples, "answers")
    assert figures["unsupported_rate"] == 25
    assert (figures["yes_no_questions"], figures["yes_no_flip_rate"]) == (2, 50)
    assert figures["rationale_f1"] == pytest.approx((80 + 0) / 2)
    assert figures["generated_agreement_rouge_l"] == pytest.approx(100)
    assert figures["gold_agreement_rouge_l"] == pytest.approx(100 * 2.44 * (2 / 3) / (2 / 3 + 1.44))
