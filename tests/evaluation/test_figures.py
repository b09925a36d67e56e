import itertools

import numpy as np
import pytest

from msmrc_jax import Answer, Example
from msmrc_jax.answer import Span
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
