"""What a generator reads of a long input, and what becomes of the text that it says."""

import collections

import numpy as np
import pytest

from msmrc_jax import Example, Reader
from msmrc_jax.artifacts.stored import open_weights
from msmrc_jax.dataset.supervision import training_examples
from msmrc_jax.inference.decide import Policy, decide
from tests.tiny import make_checkpoint

ROOMY = {"model__max_length": 256, "model__max_question_length": 48}
PASSAGES = [
    "The city is old, from 1987.[4] on.",
    "A river is near. The well is not deep. It has water.",
]
FILLER = "People are in the city. "
FACT = "The well is 42 metres deep."


def features_of(task, example):
    return task.featurizer.features(example, range(len(example.passages)))


def answer_to(task, question, *beams, abstain=True, null=None):
    """The answer of a model with no rationale head, whose search ends with these texts."""
    features = features_of(task, Example(question, PASSAGES))
    ids = [task.tokenizer.encode(text, mid_text=True).ids if text else [] for text in beams]
    search = {
        "tokens": np.array([np.resize(row, 60) for row in ids], int),
        "lengths": np.array([len(row) for row in ids]),
        "finished": np.ones(len(ids), bool),
        "scores": np.full(len(ids), -0.1),
    }
    if null:
        search["null_log_probs"] = np.log([null / 0.9, 0.9])
    scores = task.composer.scores(features, [search])
    scores.has_null_answer = bool(null)
    return decide([scores], task.composer, Policy(task.decoding, None, bool(null), abstain))[0]


@pytest.fixture(scope="module")
def task(toy):
    return toy.task("reag", "t5", decode__top_k=3, decode__yes_no=False, **ROOMY)


@pytest.mark.parametrize(
    "passages",
    [
        [FILLER * 3] * 200 + [FACT],
        [FILLER * 300 + FACT + " " + FILLER * 300],
        [FILLER.replace(".", "") * 300 + ". " + FACT],
    ],
)
def test_the_part_that_is_like_the_question_is_read_labelled_and_cited(task, passages):
    features = features_of(task, Example("how deep is the well", passages, ["42 metres"]))
    (row,) = task.featurizer.label(features, collections.Counter())
    assert len(row["tokens"]) <= 256 and FACT in task.tokenizer.decode(row["tokens"])
    assert task.tokenizer.decode(row["tokens"][row["rationale"]]) == "42 metres"
    assert features.warnings

    ids = row["target_tokens"][None, :-1]
    output = {"tokens": ids, "lengths": np.array([ids.size]), "finished": [True], "scores": [-0.1]}
    output["rationale"] = 2.0 * row["rationale"][:, None] - 1
    (answer,) = task.composer.answers([task.composer.scores(features, [output])], task.decoding)
    (span,) = answer.spans
    assert (span.passage, span.start) == (len(passages) - 1, passages[-1].index("42"))


@pytest.mark.parametrize("useless", ["", "what is near the well", "the well", "What is deep?"])
def test_a_blank_or_an_echo_is_never_the_answer(task, useless):
    question = "What is near the well?"
    answer = answer_to(task, question, useless, "A river")
    assert (answer.text, answer.alternatives) == ("A river", ())
    assert "repeated the question" in answer_to(task, question, useless).reason
    forced = answer_to(task, question, useless, abstain=False)
    assert forced.text and forced.text in PASSAGES[1] and forced.reason is None


def test_a_choice_may_be_answered_with_the_questions_words(task):
    assert answer_to(task, "Is the city old or new?", "old").text == "old"


@pytest.mark.parametrize("text", ["Paris", "the moon", "198"])
def test_an_answer_that_cites_nothing_is_refused_but_for_the_papers(toy, task, text):
    assert answer_to(task, "What is near?", text).text is None
    assert answer_to(task, "What is near?", text, abstain=False).text == text
    papers = toy.task("reag", "t5", decode__lexical_check=False, **ROOMY)
    assert answer_to(papers, "What is near?", text).text == text


def test_an_answer_that_is_part_of_a_word_is_cited(task):
    answer = answer_to(task, "When was it built?", "1987")
    assert answer.text == answer.spans[0].text == "1987"


def test_a_bare_yes_is_said_only_if_allowed(toy, task):
    quoted = answer_to(task, "Is the well deep?", "yes")
    assert quoted.text == quoted.spans[0].text == "The well is not deep." and quoted.warnings
    said = answer_to(
        toy.task("reag", "t5", decode__yes_no=True, **ROOMY), "Is the well deep?", "no"
    )
    assert (said.text, said.spans[0].text) == ("no", quoted.text)


@pytest.mark.parametrize("text", ["Yes, the well is deep.", "yes. It is deep", "No - it has water"])
def test_a_sentence_that_opens_with_a_verdict_obeys_the_same_rule(toy, task, text):
    assert answer_to(task, "Is the well deep?", text).text == "The well is not deep."
    allowed = toy.task("reag", "t5", decode__yes_no=True, **ROOMY)
    assert answer_to(allowed, "Is the well deep?", text).text == text


@pytest.mark.parametrize("text", ["No one is near", "No. 5 is near", "no-fly is near"])
def test_a_no_that_is_no_verdict_stays(task, text):
    assert answer_to(task, "What is by the well?", text, abstain=False).text == text


def test_a_refusal_inside_a_sentence_is_a_refusal(toy):
    settings = {"model__null_answer": "yes", "model__max_answer_length": 40, "decode__top_k": 3}
    task = toy.task("reag", "t5", **settings, **ROOMY)
    beams = ["The well is unanswerable.", "A river"]
    assert "unanswerable" in answer_to(task, "What is near?", *beams, null=0.1).reason
    assert answer_to(task, "What is near?", *beams, null=0.1, abstain=False).text in "".join(
        PASSAGES
    )
    answer = answer_to(task, "What is near?", *beams[::-1], null=0.1)
    assert (answer.text, answer.alternatives) == ("A river", ())


def test_the_null_answer_refuses_above_its_threshold_and_is_taught(toy):
    task = toy.task("reag", "t5", model__null_answer="yes", model__max_answer_length=20, **ROOMY)
    assert answer_to(task, "What is near?", "A river", null=0.29).text == "A river"
    assert answer_to(task, "What is near?", "A river", null=0.31).text is None
    features = features_of(task, Example("how deep", [FILLER], []))
    (row,) = task.featurizer.label(features, collections.Counter())
    assert task.tokenizer.decode(row["target_tokens"]) == "unanswerable"
    assert task.tokenizer.decode(row["tokens"]).endswith("how deep?")
    assert not row["rationale_weights"].any()


def test_the_null_answer_is_taught_with_no_negatives(toy):
    sampled = {"data__sample_passages": True, "data__negatives": 0, "data__unanswerable_share": 1.0}
    task = toy.task("reag", "t5", model__null_answer="yes", **sampled, **ROOMY)
    examples = [
        Example("how deep", ["It is 42 metres deep.", "It is old."], ["42 metres"]),
        Example("how wide", ["A river is near.", "So is a town."], []),
    ]
    taught = training_examples(examples, task.featurizer.sampling(), collections.Counter())
    assert [(one.question, one.answers, len(read)) for one, read in taught] == [
        ("how deep", ("42 metres",), 1),
        ("how deep", (), 1),
        ("how wide", (), 1),
    ]


def test_only_trying_a_model_tells_flan_from_a_t5_with_the_same_files(tmp_path):
    plain = make_checkpoint(tmp_path / "a", "t5", vocab_size=32128, feed_forward_proj="relu")
    assert open_weights(plain).spec.null_answer == "no"
    lookalike = make_checkpoint(tmp_path / "flan-t5", "t5", vocab_size=32128)
    assert open_weights(lookalike).spec.null_answer == "auto"
    reader = Reader.load(lookalike, beams=1, max_answer_length=12)
    assert reader.model.spec.null_answer == "no" and not reader.policy.null_answer
