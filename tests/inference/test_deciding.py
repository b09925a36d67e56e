"""When an answer is refused, and how passages that agree or disagree move its confidence."""

import dataclasses
import types

import numpy as np
import pytest

from msmrc_jax import Answer, Example, Reader
from msmrc_jax.config.answering import Calibration, SpanDecoding
from msmrc_jax.inference.decide import Policy, decide
from msmrc_jax.tasks.scores import PassageScores, Scores
from msmrc_jax.tasks.spans.compose import OneSpanComposer
from msmrc_jax.text.words import split_words
from tests.inference.models import MULTISPAN

LENIENT = Calibration(0, 1, bias=5, threshold=0.5, confidence_weights=None, ranker="", step=None)
POLICY = Policy(SpanDecoding(), calibration=None, null_answer=False, keep_context=False)
GC_AUTO = "gc.auto defaults to 6700 objects"
PACK_LIMIT = "gc.autoPackLimit defaults to 50 objects"


def scored(question, *passages, has_null_answer=True):
    """Each passage is its text, the word that the reader points at, its relevance and margin."""
    example = Example(question, [text for text, *_ in passages])
    scores = Scores(example, has_null_answer=has_null_answer)
    for index, (text, word, relevance, margin) in enumerate(passages):
        words = split_words(text)
        place = words.keys.index(word)
        word_scores = np.eye(len(words))[place]
        scores.passages[index] = PassageScores(words, word_scores, margin, (place, place + 1))
        scores.relevance[index] = relevance
    return scores


def answer_to(scores, **decoding):
    spec = types.SimpleNamespace(architecture=None, language="")
    composer = OneSpanComposer(spec, SpanDecoding(), None, None)
    policy = dataclasses.replace(POLICY, decoding=SpanDecoding(**decoding), null_answer=True)
    return decide([scores], composer, policy)[0]


@pytest.mark.parametrize(
    ("chosen", "relevance", "margin", "abstains"),
    [
        ({}, {}, -3, False),
        ({}, {0: 3}, -3, False),
        ({"decoding": SpanDecoding(abstain_threshold=0.5)}, {}, -3, True),
        ({"null_answer": True}, {}, -0.1, True),
        ({"null_answer": True}, {}, 0.1, False),
        ({"null_answer": True}, {0: 4.3}, -3.1, True),
        ({"null_answer": True}, {0: 9}, -3.1, False),  # As for a long answer, which it never saw.
        ({"null_answer": True, "calibration": LENIENT}, {0: 4.3}, -3.1, True),
        ({"null_answer": True}, {0: -3}, 3, True),
        ({"null_answer": True, "calibration": LENIENT}, {}, -0.1, True),
        ({"null_answer": True, "calibration": LENIENT}, {}, 0.1, False),
        ({"calibration": dataclasses.replace(LENIENT, threshold=0.9)}, {}, -3, True),
    ],
)
def test_when_a_reader_abstains(chosen, relevance, margin, abstains):
    policy = dataclasses.replace(POLICY, **chosen)
    passages = {0: PassageScores(None, None, margin)}
    scores = Scores(Example("q", "p"), passages, relevance, has_null_answer=policy.null_answer)
    composer = types.SimpleNamespace(answers=lambda batch, _: [Answer("p")] * len(batch))
    (answer,) = decide([scores], composer, policy)
    assert (answer.text is None, bool(answer.reason)) == (abstains, abstains)


@pytest.mark.parametrize(
    ("confidence", "chosen", "abstains"),
    [
        (0.05, {}, True),
        (0.2, {}, False),
        (0.05, {"abstain": False}, False),
        (0.05, {"decoding": SpanDecoding(abstain_threshold=0)}, False),
        (0.0, {}, False),  # A plugin's composer that gives no estimate.
    ],
)
def test_an_answer_of_next_to_no_confidence_is_refused(confidence, chosen, abstains):
    scores = Scores(Example("q", "p", id=7), {0: PassageScores(None, None, 9)})
    composer = types.SimpleNamespace(answers=lambda *_: [Answer("p", confidence=confidence)])
    (answer,) = decide([scores], composer, dataclasses.replace(POLICY, **chosen))
    assert (answer.text is None, "confidence" in (answer.reason or "")) == (abstains, abstains)
    assert answer.id == 7 and answer.score > 0.99


def test_passages_that_rank_alike_and_disagree_share_the_confidence():
    question = "default value of gc.auto"
    best = (PACK_LIMIT, "50", 9.0, 12)
    alone = answer_to(scored(question, best))
    assert alone.text == "50" and alone.confidence > 0.95

    torn = answer_to(scored(question, best, (GC_AUTO, "6700", 8.5, 12)), top_k=2)
    share = np.exp(9 / 2) / (np.exp(9 / 2) + np.exp(8.5 / 2))
    assert torn.confidence == pytest.approx(alone.confidence * share, abs=1e-3)
    (other,) = torn.alternatives
    assert other.text == "6700"
    assert other.confidence == pytest.approx(alone.confidence * (1 - share), abs=1e-3)


def test_a_rival_in_which_no_word_stands_out_does_not_agree_by_holding_the_answer():
    scores = scored(
        "the limit", (PACK_LIMIT, "50", 9.0, 12), ("we met 50 years ago", "50", 9.0, 12)
    )
    agreed = answer_to(scores).confidence
    scores.passages[1].word_scores = np.full(5, 0.1)
    assert answer_to(scores).confidence == pytest.approx(agreed / 2, abs=1e-3)


@pytest.mark.parametrize(
    "other",
    [
        ("the limit on packs is 50", "50", 8.9, 12),
        (GC_AUTO, "6700", -6.0, 12),
        (GC_AUTO, "6700", 8.9, -12),
    ],
    ids=["agrees", "ranks far lower", "holds no answer"],
)
def test_no_other_passage_lowers_the_confidence(other):
    best = (PACK_LIMIT, "50", 9.0, 12)
    alone = answer_to(scored("the limit", best))
    assert answer_to(scored("the limit", best, other)).confidence == pytest.approx(
        alone.confidence, abs=1e-3
    )


@pytest.mark.parametrize(("relevance", "text"), [(8.0, "6700"), (5.0, None)])
def test_a_rival_answers_where_the_best_passage_has_no_answer(relevance, text):
    scores = scored("gc.auto", (PACK_LIMIT, "50", 9.0, -14), (GC_AUTO, "6700", relevance, 12))
    assert answer_to(scores).text == text


@pytest.mark.parametrize("ranker", ["model", str(MULTISPAN)], ids=["own", "cross-encoder"])
def test_copies_of_a_passage_change_nothing(ranker):
    reader = Reader.load(MULTISPAN, ranker=ranker)
    first, second = "the 3 well and 8 in water", "river 5 on at 6 the"
    once = reader.answer("how deep", [first, second], top_k=3, abstain=False)
    copied = reader.answer("how deep", [first, second] * 4, top_k=3, abstain=False)
    assert copied == dataclasses.replace(once, relevance=once.relevance * 4)


def test_without_yes_and_no_the_deciding_sentence_has_a_confidence():
    text = "The tool reads archives. It is quite fast. Encryption is not supported."
    words = split_words(text)
    passage = PassageScores(words, np.full(len(words), 0.01), 9, yes_no="Yes")
    scores = Scores(Example("is encryption supported", text), {0: passage}, {0: 9.0})
    answer = answer_to(scores)
    assert answer.text == answer.spans[0].text == "Encryption is not supported."
    assert 0.6 < answer.confidence < 1
