import math

import numpy as np
import pytest

from msmrc_jax.errors import InputError
from msmrc_jax.evaluation.intervals import bootstrap, mean_interval, system_differences
from msmrc_jax.evaluation.metrics import measure, rouge_l
from msmrc_jax.evaluation.other_metrics import span_f1, squad_scores


@pytest.mark.parametrize(
    ("case", "prediction", "expected"),
    [
        ("metric-non-latin", None, 1.0),
        ("metric-beta", "two cold streams feed the lake", 0.709302),
        ("metric-punctuation", "the fee is 8", 0.772152),
    ],
)
def test_rouge_cases(cases, case, prediction, expected):
    answers = cases[case]["answers"]
    assert rouge_l(prediction or answers[0], answers) == pytest.approx(expected, abs=1e-6)


def test_only_unanswerable_rows(cases):
    references = [cases["metric-no-answer"]["answers"]]
    summary = measure([None], references).summary()
    assert (summary["answerable"], summary["rouge_l"], summary["answerability_f1"]) == (0, 0, 100)
    assert measure(["unknown"], references).summary()["answerability_f1"] == 0


@pytest.mark.smoke
def test_best_precision_and_recall_come_from_different_references():
    assert rouge_l("b c", ["b", "b c d e"]) == 1
    assert rouge_l("b c", ["b", *(f"x{n}" for n in range(20)), "b c d e"]) == 1


def test_bleu_clips_counts_and_breaks_length_ties_downwards():
    measured = measure(["b b b"], [["b c", "b b c d"]])
    assert measured.correct.tolist() == [[2, 1, 0, 0]]
    assert measured.reference_length.tolist() == [2]
    assert measure(["b"], [["b c"]]).summary()["bleu_1"] == pytest.approx(100 / math.e)


def test_a_subset_scores_as_if_measured_alone():
    texts, references = ["b", None, "c d", "e"], [["b"], ["c"], ["d"], []]
    whole = measure(texts, references)
    assert whole.summary()["answerability_f1"] == pytest.approx(200 / 3)
    assert whole.take([1, 2]).summary() == measure(texts[1:3], references[1:3]).summary()


def test_intervals_have_the_width_that_theory_gives():
    measured = measure(["b", "c"] * 200, [["b"]] * 400)
    expected = (50 - 1.96 * 2.5, 50 + 1.96 * 2.5)
    assert bootstrap(measured)["rouge_l"] == pytest.approx(expected, abs=0.6)
    assert bootstrap(measured) == bootstrap(measured)
    assert mean_interval([*100 * measured.rouge_l, np.nan]) == pytest.approx(
        (50, *expected), abs=0.6
    )


def test_one_question_has_an_interval_of_no_width():
    right = measure(["b"], [["b"]])
    assert bootstrap(right)["rouge_l"] == [100, 100]
    assert system_differences(right, measure(["c"], [["b"]]))["rouge_l"] == (100, 0, 100, 100, 100)


def test_pairing_finds_a_gain_that_separate_intervals_hide():
    worse = measure(["b", "c"] * 200, [["b"]] * 400)
    better = measure(["b"] * 20 + ["b", "c"] * 190, [["b"]] * 400)
    *_, difference, low, high = system_differences(better, worse)["rouge_l"]
    assert 0 < low < difference < high and difference == pytest.approx(2.5)
    assert bootstrap(better)["rouge_l"][0] < bootstrap(worse)["rouge_l"][1]
    with pytest.raises(InputError, match="same questions"):
        system_differences(better, worse.take([0]))


@pytest.mark.parametrize(
    ("prediction", "references", "exact_match", "f1"),
    [
        ("The Weir.", ["mill", "weir"], 1, 1),
        ("old stone weir", ["a weir"], 0, 0.5),
        (None, [], 1, 1),
        (None, ["weir"], 0, 0),
        ("weir", [], 0, 0),
    ],
)
def test_squad(prediction, references, exact_match, f1):
    assert squad_scores(prediction, references) == {"exact_match": exact_match, "f1": f1}


def test_span_f1_is_micro_averaged():
    assert span_f1([["Ann", "the Bo"], ["Cy"]], [["bo", "ann", "Di"], ["Cy Lee"]]) == 4 / 7
