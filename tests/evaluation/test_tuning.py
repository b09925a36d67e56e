"""Calibrating, allowing yes and no, and counting refusals, on scores that are made by hand."""

import dataclasses
import types

import numpy as np
import pytest

from msmrc_jax import Answer, Example, Reader, score
from msmrc_jax.config.answering import SpanDecoding
from msmrc_jax.evaluation import calibrating, tuning
from msmrc_jax.evaluation.metrics import measure
from msmrc_jax.inference.decide import Policy, decide
from msmrc_jax.tasks.scores import Beam, PassageScores, Scores
from msmrc_jax.text.words import split_words
from tests.inference.models import MULTISPAN

WORDS = split_words("the well is 42")


def question(relevance, margin, answers, has_null_answer=False, **passage):
    scores = PassageScores(WORDS, np.array([0, 0, 0, 1.0]), margin, (3, 4), **passage)
    example = Example("how deep", WORDS.text, answers)
    return Scores(example, {0: scores}, {0: relevance}, has_null_answer=has_null_answer)


def fitted(batch):
    policy = Policy(SpanDecoding(), None, batch[0].has_null_answer, keep_context=False)
    return calibrating.with_score_fit(batch, policy, step=None)


def refuses(policy, scores):
    composer = types.SimpleNamespace(answers=lambda batch, _: [Answer("42")] * len(batch))
    return decide([scores], composer, policy)[0].text is None


@pytest.mark.parametrize(("true", "expected"), [((0.7, 0.2), (0.7, 0.2)), ((0.7, -0.5), None)])
def test_many_questions_give_the_true_weights_unless_one_is_negative(true, expected):
    rng = np.random.default_rng(0)
    inputs = rng.normal(0, 3, (8000, 2))
    truth = rng.random(8000) < 1 / (1 + np.exp(-inputs @ true))
    batch = [question(*row, ["42"] if has else []) for row, has in zip(inputs, truth, strict=True)]
    fit = fitted(batch).calibration
    if expected:
        found = (fit.ranker_weight, fit.reader_weight, fit.bias)
        np.testing.assert_allclose(found, (*expected, 0), atol=0.08)
    else:
        assert fit.ranker_weight > 0.3 and fit.reader_weight == 0


@pytest.mark.parametrize("unanswerable", [0, 3, 60])
def test_easy_unanswerable_questions_do_not_make_a_reader_lenient(unanswerable):
    batch = [question(9, 13, ["42"], has_null_answer=True)] * 100
    batch += [question(-8, -22, [], has_null_answer=True)] * unanswerable
    policy = fitted(batch)
    assert not refuses(policy, question(7, 9, None, has_null_answer=True))
    assert refuses(policy, question(4.3, -3.1, None, has_null_answer=True))
    assert refuses(policy, question(-5, 6, None, has_null_answer=True))


@pytest.mark.parametrize(("long_questions", "lift"), [(40, 4), (10, 0)])
def test_the_long_styles_lower_margins_are_lifted_to_the_short_ones(long_questions, lift):
    def asked(margin, answers, wants_long):
        scores = question(2, margin, answers, has_null_answer=True)
        scores.wants_long = wants_long
        return scores

    batch = [asked(7, ["42"], False), asked(-7, [], False)] * 40
    policy = fitted(batch + [asked(3, ["42"], True)] * long_questions)
    assert policy.calibration.long_style_lift == lift
    assert refuses(policy, asked(-1, None, True)) == (not lift)
    assert refuses(policy, asked(-1, None, False)) and refuses(policy, asked(-6, None, True))


def among(best, *others):
    """An answerable question whose first passage is the best."""
    scores = question(best, 5, ["42"])
    scores.example = Example("how deep", [WORDS.text] + ["other"] * len(others), ["42"])
    scores.relevance |= dict(enumerate(others, 1))
    return scores


def test_the_best_of_ten_passages_must_pass_a_higher_bar_than_one_alone():
    policy = fitted([among(relevance) for relevance in np.linspace(5, 10, 100)])
    assert not refuses(policy, among(1)) and refuses(policy, among(-1))
    assert not refuses(policy, among(1, *[-10] * 9))  # Passages off the topic are no crowd.
    assert refuses(policy, among(5.5, *[0] * 9))
    assert not refuses(policy, among(6.5, *[0] * 9))
    assert not refuses(policy, among(6.5, *[0] * 99))


def test_a_crowd_lowers_the_score_and_not_the_confidence():
    policy = fitted([among(relevance) for relevance in np.linspace(5, 10, 100)])
    sure = Answer("42", confidence=0.8)
    composer = types.SimpleNamespace(answers=lambda batch, _: [sure] * len(batch))
    alone, crowded = decide([among(7), among(7, *[0] * 9)], composer, policy)
    assert crowded.score < 0.8 < alone.score and crowded.confidence == alone.confidence


def test_few_answerable_questions_are_refused_where_every_row_has_a_crowd():
    batch = [among(relevance, *[-1] * 9) for relevance in np.linspace(0, 10, 100)]
    policy = fitted(batch)
    assert sum(refuses(policy, scores) for scores in batch) == 7


@pytest.mark.parametrize("others", [0, 9])
def test_a_fit_takes_the_place_of_the_crowds_bar_only_if_unanswerable_rows_had_crowds(others):
    def unanswerable(relevance):
        scores = among(relevance, *[-5] * others)
        scores.example = dataclasses.replace(scores.example, answers=())
        return scores

    batch = [among(relevance, *[-5] * 9) for relevance in np.linspace(4, 10, 100)]
    policy = fitted(batch + [unanswerable(relevance) for relevance in np.linspace(-4, 2, 100)])
    assert not refuses(policy, among(4)) and refuses(policy, among(2))
    assert sum(refuses(policy, scores) for scores in batch) == (0 if others else 7)


@pytest.mark.parametrize("is_generator", [True, False])
def test_a_generators_null_answer_does_not_excuse_it_from_the_crowds_bar(is_generator):
    def with_null_answer(*relevance):
        scores = among(*relevance)
        scores.has_null_answer = True
        scores.beams = [Beam([1], 0.0, 1.0, True)] * is_generator
        return scores

    policy = fitted([with_null_answer(relevance) for relevance in np.linspace(5, 10, 100)])
    assert not refuses(policy, with_null_answer(2))
    assert refuses(policy, with_null_answer(5.5, *[0] * 9)) == is_generator
    assert not refuses(policy, with_null_answer(6.5, *[0] * 9))


def test_a_reader_with_no_ranker_and_no_null_answer_does_not_refuse_by_its_logit():
    batch = [question(0, -3, ["42"]) for _ in range(40)]
    for scores in batch:
        scores.relevance = {}
    assert not refuses(fitted(batch), batch[0])


@pytest.fixture(scope="module")
def reader():
    return Reader.load(MULTISPAN, yes_no=False)


def yes_no_questions(right, wrong):
    """Half of them have the answer yes."""
    batch = []
    for index in range(right + wrong):
        truth, other = ("Yes", "No") if index % 2 else ("No", "Yes")
        said = truth if index < right else other
        batch.append(question(5, 5, [truth], yes_no=said, yes_no_probabilities=(0.5, 0.5)))
    return batch


@pytest.mark.parametrize(
    ("right", "wrong", "chosen", "is_allowed"),
    [(36, 4, [], True), (23, 17, [], False), (6, 0, [], False), (36, 4, ["decode.yes_no"], False)],
)
def test_yes_and_no_need_held_out_evidence(reader, right, wrong, chosen, is_allowed):
    batch = yes_no_questions(right, wrong) + [question(5, 5, ["42"])] * 30
    assert tuning.tune(reader, batch, chosen).model.decoding.yes_no == is_allowed


def test_rows_that_show_guessing_take_yes_and_no_away():
    says_yes = Reader.load(MULTISPAN, yes_no=True)
    assert not tuning.tune(says_yes, yes_no_questions(20, 20), []).model.decoding.yes_no


def test_the_overall_figures_count_refusals():
    references = [["42"], ["42"], ["42"], [], []]
    examples = [Example("q", "p", answers, id=id) for id, answers in enumerate(references)]
    figures = score(dict(enumerate(["42", "7", None, None, "7"])), examples)
    assert figures["rouge_l"] == pytest.approx(100 / 3)
    assert (figures["overall_rouge_l"], figures["wrong_answers"]) == pytest.approx((40, 40))


@pytest.mark.parametrize(
    ("after", "is_worse"),
    [
        (["42", "42", None, None, None], False),
        (["42", "42", "7", "7", None], True),  # One more right answer, and two more wrong ones.
        (["42", "42", None, "7", "7"], True),
    ],
)
def test_a_gain_that_brings_more_wrong_answers_is_worse(after, is_worse):
    references = [["42"], ["42"], ["42"], ["42"], []]
    before = measure(["42", None, None, None, None], references)
    text, found = tuning.change_in_words(before, measure(after, references))
    assert found == is_worse and "right answers from 1 to 2" in text


def test_a_checkpoint_that_answers_everything_is_not_the_best(reader):
    def overall(relevance_without_answer):
        batch = [question(5, 5, ["42"]), question(relevance_without_answer, 5, [])]
        fake = types.SimpleNamespace(
            score_stream=lambda _: batch, decide=reader.decide, policy_for=reader.policy_for
        )
        figures = tuning.Selection([], "overall_rouge_l").measure(fake, step=1)
        assert figures["rouge_l"] == pytest.approx(100)
        return next(iter(figures.values()))

    assert (overall(-9), overall(5)) == pytest.approx((100, 50))
