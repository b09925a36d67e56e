"""What the rationale does beyond the paper: its losses, and its part in choosing an answer."""

import collections
import dataclasses
import itertools
import json

import jax
import numpy as np
import pytest

from msmrc_jax import Example, InputError, Reader, read_examples, train
from msmrc_jax.artifacts.stored import open_weights
from msmrc_jax.dataset import packing
from msmrc_jax.tasks.generators.compose import best_overlap_span
from msmrc_jax.tasks.generators.evidence import evidence
from msmrc_jax.tasks.scores import PassageScores, Scores
from msmrc_jax.text.lexical import changes_negation
from msmrc_jax.text.words import split_words

ROOMY = {"model__max_length": 256, "model__max_question_length": 48}
SWITCHES = {
    "loss__rationale": "word",
    "loss__rationale_boundary_weight": 1,
    "decode__rationale": "expected_overlap",
    "decode__pointer_weight": 0.3,
}
WELL = Example("how deep is the well", ["the well is 40 deep and the river is 7 deep"], ["40 deep"])


def rows_of(task, example):
    features = task.featurizer.features(example, range(len(example.passages)))
    return features, task.featurizer.label(features, collections.Counter())


def scores_of(task, example, beams):
    """The scores of a model that ends with these beams, and whose rationale is its label."""
    features, rows = rows_of(task, example)
    ids = [task.tokenizer.encode(text, mid_text=True).ids for text in beams]
    search = {
        "tokens": np.array([np.resize(row, 40) for row in ids]),
        "lengths": np.array([len(row) for row in ids]),
        "finished": np.ones(len(ids), bool),
        "scores": np.log(list(beams.values())),
    }
    outputs = [{"rationale": 8.0 * row["rationale"][:, None] - 4, **search} for row in rows]
    return task.composer.scores(features, outputs)


def answer_of(task, example, beams, **settings):
    decode = dataclasses.replace(task.decoding, **settings)
    return task.composer.answers([scores_of(task, example, beams)], decode)[0]


def test_the_span_of_highest_expected_overlap_equals_brute_force():
    rng = np.random.default_rng(0)
    for _ in range(200):
        scores = rng.random(rng.integers(1, 12)) ** 3

        def ratio(span, scores=scores):
            return scores[slice(*span)].sum() / (span[1] - span[0] + 0.7 * scores.sum())

        best = max(map(ratio, itertools.combinations(range(len(scores) + 1), 2)))
        assert ratio(best_overlap_span(scores, 0.7)) == pytest.approx(best)


@pytest.mark.parametrize("drifted", ["the well is 41 deep", "the well is not 40 deep", "Lake Orm"])
def test_a_supported_beam_is_preferred(toy, drifted):
    task = toy.task("reag", "t5", **ROOMY)
    beams = {drifted: 0.5, "the well is 40 deep": 0.1}
    assert answer_of(task, WELL, beams).text == drifted
    assert answer_of(task, WELL, beams, prefer_supported=True).text == "the well is 40 deep"
    assert answer_of(task, WELL, {drifted: 0.5}, prefer_supported=True).text == drifted


@pytest.mark.parametrize(
    ("answer", "changes"),
    [
        ("Dogs are allowed in the greenhouse", True),
        ("Dogs aren't allowed in the greenhouse", False),
        ("No, dogs are allowed only outside", False),
        ("the greenhouse", False),
        ("The cafe is never open on Sundays", True),
        ("The cafe is open on Sundays", False),
    ],
)
def test_a_lost_or_added_negation_is_found(answer, changes):
    words = split_words("Dogs are not allowed in the greenhouse. The cafe is open on Sundays.")
    assert changes_negation(answer, "What is allowed?", {0: words}) == changes


def test_an_alternative_cites_its_own_words(toy):
    task = toy.task("reag", "t5", **ROOMY)
    scores = scores_of(task, WELL, {"40 deep": 0.5, "the river is 7": 0.2})
    others = task.composer.alternatives(scores, task.decoding)
    assert [(a.text, a.spans[0].start) for a in others] == [("40 deep", 12), ("the river is 7", 24)]


@pytest.mark.parametrize("fusion", [False, True])
@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("flan", "Read this and answer the question\n\n{passage}\n\n{question}"),
        ("Q: {question} Text: {passage} A:", "Q: {question} Text: {passage} A:"),
    ],
)
def test_a_prompt_gives_the_tokens_that_transformers_gives(toy, prompt, expected, fusion):
    import transformers

    task = toy.task("reag", "t5", model__prompt=prompt, model__fusion=fusion, **ROOMY)
    _, (row,) = rows_of(task, WELL)
    text = expected.format(question=WELL.question, passage=WELL.passages[0])
    theirs = transformers.AutoTokenizer.from_pretrained(toy.checkpoint("t5"))
    assert row["tokens"].tolist() == theirs(" ".join(text.split()))["input_ids"]
    assert task.tokenizer.decode(row["tokens"][row["rationale"]]) == "40 deep"


@pytest.mark.parametrize("fusion", [False, True])
def test_a_long_passage_never_pushes_the_question_out_of_a_prompt(toy, fusion):
    task = toy.task("reag", "t5", model__prompt="{passage} {question}", model__fusion=fusion)
    features = task.featurizer.features(Example("how deep", ["the river " * 200]), [0])
    for row in features.rows:
        assert len(row["tokens"]) <= 64 and task.tokenizer.decode(row["tokens"]).endswith(
            "how deep"
        )


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ("{question}", "one {question} and one {passage}"),
        ("a b " * 50 + "{question}{passage}", "room"),
    ],
)
def test_a_bad_prompt_is_refused(toy, prompt, message):
    with pytest.raises(InputError, match=message):
        toy.task("reag", "t5", model__prompt=prompt)


def test_input_that_the_tokenizer_loses_gets_a_warning(toy):
    task = toy.task("reag", "t5", **ROOMY)
    example = Example("北京在哪里", ["the well is 40 µm deep", "北京在中国"], ["40"])
    assert scores_of(task, example, {"40": 0.5}).warnings == [
        "the tokenizer can't represent 100% of the letters of the question",
        "the tokenizer can't represent 100% of the letters of passage 1",
    ]


def test_the_rationales_losses_equal_their_formulas_and_only_they_teach_the_head(toy):
    task = toy.task("reag", "t5", model__dropout=0, model__attention_dropout=0, **SWITCHES)
    _, (row,) = rows_of(task, WELL)
    length = len(row["tokens"])
    places = packing.pack([packing.Unit((length,), len(row["target_tokens"]))], 64, 16)
    batch = packing.collate(places, lambda _: row, packing.Shape(1, 1, 64, 16), row)
    key = jax.random.key(0)
    params = jax.jit(task.model.init)(key) | open_weights(toy.checkpoint("t5")).params
    params["feedback"] = {"vector": jax.random.normal(key, (task.architecture.width,))}

    @jax.jit
    def measured(params):
        gradients = jax.grad(lambda p: task.model.loss(p, batch, key)["generation"].total)(params)
        return (
            task.model.predict(params, batch)["token"],
            task.model.loss(params, batch, key),
            gradients,
        )

    outputs, losses, gradients = jax.device_get(measured(params))
    scores = 1 / (1 + np.exp(-outputs["rationale"][0, :length, 0]))
    squared = ((scores - row["rationale"]) ** 2)[row["in_passage"]].sum()
    assert tuple(losses["rationale"]) == pytest.approx((0.25 * squared, 1), rel=1e-4)
    pointer = outputs["pointer"][0, :length]
    normalizers = np.logaddexp.reduce(pointer[[0, *np.flatnonzero(row["in_passage"])]])
    marked = np.flatnonzero(row["rationale"])
    expected = (normalizers.sum() - pointer[marked[0], 0] - pointer[marked[-1], 1]) / 2
    assert tuple(losses["boundary"]) == pytest.approx((expected, 1), rel=1e-4)
    assert gradients["feedback"]["vector"].any()
    assert not any(leaf.any() for leaf in jax.tree.leaves(gradients["rationale"]))


def test_a_generator_with_every_switch_trains_tunes_and_answers(toy, tmp_path):
    config = toy.config(
        "reag",
        "t5",
        **SWITCHES,
        model__fusion=True,
        data__sample_passages=True,
        data__negatives=1,
        decode__prefer_supported=True,
        train__evaluate_every=0,
    )
    run = train(config, tmp_path / "run")
    counts = json.loads((run / "data_counts.json").read_text())
    assert counts["negative passages"] == counts["questions to train on"]

    examples = [e for e in read_examples(toy.test) if e.answers != ("Yes",)][:8]
    answers = Reader.load(run).answer_batch(examples, abstain=False, top_k=3)
    cited = [e.selected[a.spans[0].passage] for e, a in zip(examples, answers, strict=True)]
    assert np.mean(cited) > 0.8
    for answer in answers:
        texts = [answer.text, *(other.text for other in answer.alternatives)]
        assert len(set(texts)) == len(texts) > 1
    first_only = Reader.load(run, read_passages=1).answer_batch(examples, abstain=False, top_k=3)
    assert all(answer.relevance[1:] == (None, None) for answer in first_only)


@pytest.mark.parametrize(
    ("answer", "marked", "expected"),
    [
        ("The well is 42 metres deep.", ". The well is", ["well is 42 metres"]),
        ("The well is 42 metres deep.", "The city is old", ["42 metres"]),
        ("It is 42 metres.", "The moat is", ["moat is 42 metres"]),
        ("It is old and wide.", "The city is", ["city is old", "wide"]),
        ("The well is very large.", "The well is", []),
    ],
)
def test_the_citation_bears_out_the_answer_wherever_the_rationale_fell(answer, marked, expected):
    text = "The city is old. The well is 42 metres deep. The moat is 42 metres wide."
    words = split_words(text)
    span = words.word_range(text.index(marked), text.index(marked) + len(marked))
    word_scores = np.full(len(words), 0.1)
    word_scores[span[0] + 1 : span[1]] = 0.9
    passage = PassageScores(words, word_scores, 0.0, best_span=span)
    scores = Scores(Example("how deep is the well", text), {0: passage})
    assert [span.text for span in evidence(scores, answer)] == expected
