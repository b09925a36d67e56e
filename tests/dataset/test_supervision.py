import collections

import pytest

from msmrc_jax import Example
from msmrc_jax.dataset.supervision import (
    AnswerLabeller,
    Sampling,
    support,
    training_examples,
    yes_or_no,
)
from msmrc_jax.text.words import split_words

FERRY = "The ferry leaves from Pier 4."
OTHERS = ["Bicycles travel free on the ferry.", "The weir is made of stone."]


def test_support_is_marked_or_else_inferred_and_counted():
    counts = collections.Counter()
    passages = [OTHERS[0], "", "Pier 4 was painted.", FERRY]
    marked = Example("where does the ferry leave", passages, ["Pier 4"], selected=[1, 0, 0, 0])
    assert support(marked, counts) == ([0], [2, 3]) and not counts
    # Passage 2 holds the words too, so it is no safe negative.
    assert support(Example(marked.question, passages, ["Pier 4"]), counts) == ([3], [0])
    assert counts["supporting passage inferred from the answer"] == 1
    assert support(Example("q", OTHERS, ["a lighthouse keeper"]), counts) == ([], [])
    assert support(Example("q", OTHERS, []), counts) == ([], [0, 1])


def test_a_yes_no_question_is_supported_by_the_passage_that_is_most_like_it():
    passages = [OTHERS[1], FERRY, OTHERS[0]]
    example = Example("Does a bicycle travel free?", passages, ["Yes"])
    ((kept, order),) = training_examples([example], Sampling(5), collections.Counter())
    assert (kept.selected, order) == ((False, False, True), [2, 0, 1])
    unlike_any = Example("Can I swim?", passages, ["No"])
    assert support(unlike_any, collections.Counter()) == ([0, 1, 2], [])


def test_borrowed_negatives_never_hold_the_answer():
    examples = [
        Example("where does the ferry leave from", [FERRY], ["Pier 4"]),
        Example("when does the ferry leave", ["The ferry leaves Pier 4 at noon."], ["at noon"]),
        Example("what is free", OTHERS, ["bicycles"]),
    ]
    counts = collections.Counter()
    chosen = list(training_examples(examples, Sampling(2, 1.0, 1.0), counts))
    (first, order), (made, _) = chosen[:2]
    assert (first.selected, order, made.answers) == ((True, False), [0, 1], ())
    assert sorted([*first.passages[1:], *made.passages]) == OTHERS
    assert (counts["negative passages borrowed"], counts["unanswerable questions made"]) == (2, 3)
    assert chosen == list(training_examples(examples, Sampling(2, 1.0, 1.0), collections.Counter()))


def test_without_a_relevance_head_only_support_is_trained_on():
    examples = [Example("q", [*OTHERS, FERRY], ["Pier 4"]), Example("q", OTHERS, [])]
    counts = collections.Counter()
    assert [order for _, order in training_examples(examples, Sampling(), counts)] == [[2]]
    assert counts["dropped: unanswerable, with nothing to learn from it"] == 1


def test_a_large_number_keeps_every_negative_that_is_not_in_doubt():
    passages = [OTHERS[0], FERRY, "Go to Pier 4.", OTHERS[1]]
    inferred = Example("where does the ferry leave", passages, ["Pier 4"])
    marked = Example("q", passages, ["Pier 4"], selected=[0, 1, 0, 0])
    chosen = training_examples([inferred, marked], Sampling(10_000), collections.Counter())
    assert [order for _, order in chosen] == [[1, 0, 3], [1, 0, 2, 3]]


def test_given_spans_mark_every_word_that_they_touch():
    spans = [(0, 5, 6), (0, 22, 27), (0, 24, 28), (0, 9, 10)]  # The last is only a space.
    labeller = AnswerLabeller(Example("q", [FERRY], ["ferry Pier 4"], gold_spans=spans))
    marks, coverage = labeller.gold_words(0, split_words(FERRY))
    assert (marks.nonzero()[0].tolist(), coverage) == ([1, 4, 5], 1)


def test_a_made_unanswerable_loses_every_passage_with_the_answer():
    unselected = ["Go to Pier 4."] * 4 + list(OTHERS) * 2
    example = Example("q", [FERRY, *unselected], ["Pier 4"], selected=[1] + [0] * 8)
    sampling = Sampling(negatives=4, unanswerable_share=1.0)
    (kept, _), (made, _) = training_examples([example], sampling, collections.Counter())
    assert kept.answers and not made.answers
    assert len(made.passages) < 4 and set(made.passages) <= set(OTHERS)


@pytest.mark.parametrize(
    ("answer", "side"), [("Yes.", "yes"), (" NO", "no"), ("No one", None), ("Yes, it is", None)]
)
def test_yes_or_no(answer, side):
    assert yes_or_no([answer]) == side
