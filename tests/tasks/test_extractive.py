import collections
import dataclasses

import jax
import numpy as np
import pytest

from msmrc_jax import Example, InputError
from msmrc_jax.dataset import packing
from tests.toy import example_of


def labelled(task, example, selected=None):
    selected = selected or [True] * len(example.passages)
    features = task.featurizer.features(
        dataclasses.replace(example, selected=selected), range(len(selected))
    )
    counts = collections.Counter()
    return features, task.featurizer.label(features, counts), counts


def oracle_answer(task, example, **settings):
    """The answer of a model whose word scores are its training labels."""
    features, rows, _ = labelled(task, example)
    scores = task.composer.scores(
        features, [{"words": 16.0 * r["word_labels"][:, None] - 8} for r in rows]
    )
    decode = dataclasses.replace(task.decoding, **settings)
    return task.composer.answers([scores], decode)[0], features


@pytest.mark.parametrize("composer", ["expected_overlap", "ngram"])
@pytest.mark.parametrize("family", ["bert", "roberta"])
@pytest.mark.parametrize(
    "name",
    [
        "blank-shifts-index",
        "offsets-unicode",
        "number-surface",
        "no-spaces",
        "t5-code-and-names",
        "literal-specials",
        "repeated-trigram",
        "label-tie",
        "question-too-long",
    ],
)
def test_oracle_scores_give_the_gold_answer(toy, cases, name, family, composer):
    example = example_of(cases[name])
    answer, features = oracle_answer(toy.task(family=family), example, composer=composer)
    (span,) = answer.spans
    assert (
        answer.text == example.answers[0] == example.passages[span.passage][span.start : span.end]
    )
    assert all(len(row["tokens"]) <= 64 for row in features.rows)


def test_an_answer_across_a_window_edge_is_one_span_at_any_length(toy, cases):
    example = example_of(cases["window-sweep"])
    for length in range(32, 65):
        task = toy.task(model__max_length=length)
        answer, features = oracle_answer(task, example)
        assert max(len(row["tokens"]) for row in features.rows) == length
        assert len(features.rows) > 3
        assert [span.text for span in answer.spans] == list(example.answers)


def test_a_long_question_is_cut_and_flagged(toy):
    features = toy.task().featurizer.features(Example("how " * 99, ["the well"]), [0])
    assert features.warnings == ["the question was cut from 99 tokens to 12"]
    assert features.rows[0]["in_passage"].sum() == 2


def test_question_words_are_never_labelled(toy, cases):
    example = example_of(cases["label-question-words"])
    _, rows, counts = labelled(toy.task(), example)
    assert not any((row["word_labels"] & ~row["in_passage"]).any() for row in rows)
    assert counts["passages labelled with part of the answer only"] == 1
    assert oracle_answer(toy.task(), example)[0].text == "sack will weigh 25 kilos."


def test_gold_spans_outrank_alignment(toy):
    example = Example("how", ["4 at the well, 4 at the river"], ["4"], gold_spans=[(0, 15, 16)])
    assert [span.start for span in oracle_answer(toy.task(), example)[0].spans] == [15]


def test_yes_and_no_go_to_their_head_or_are_counted_as_empty(toy, cases):
    example = example_of(cases["label-yes-no"])
    _, (row,), counts = labelled(toy.task(), example)
    assert (row["answer_kind"], row["span_weight"], counts["yes/no answers"]) == (2, 0, 1)
    _, (row,), counts = labelled(toy.task(model__yes_no_head=False), example)
    assert row["span_weight"] == 1 and not row["word_labels"].any()
    assert counts["passages with no word of the answer"] == 1


def test_a_null_answer_is_taught_on_the_passages_that_were_not_selected(toy):
    example = Example("is it", ["the well " * 40, "the city " * 40], ["Yes"])
    for null_answer, weight in (("no", 0), ("yes", 1)):
        task = toy.task(model__null_answer=null_answer)
        features, rows, _ = labelled(task, example, [True, False])
        assert {rows[window.row]["answer_kind"].item() for window in features.windows[0]} == {1}
        others = [rows[window.row] for window in features.windows[1]]
        assert len(others) > 1
        for name in ("span_weight", "boundary_weight", "kind_weight"):
            assert sum(row[name] for row in others) == pytest.approx(weight)
        for row in others:
            assert (row["start"], row["end"], row["word_labels"].any()) == (0, 0, False)
            assert (row["word_mask"] == row["in_passage"] * weight).all()
            assert not weight or row["answer_kind"] == 0


def test_one_span_is_trained_on_the_best_rouge_span_and_decodes_it(toy):
    task = toy.task("onespan")
    example = Example(
        "how", ["the well is 42 metres in the river of deep water"], ["42 metres deep"]
    )
    features, (row,), _ = labelled(task, example)
    logits = np.zeros((len(row["tokens"]), 2))
    logits[row["start"], 0] = logits[row["end"], 1] = 9
    # The question scores higher still, but is not a candidate.
    logits[1] = 20
    scores = task.composer.scores(features, [{"pointer": logits}])
    assert task.composer.answers([scores], task.decoding)[0].text == "42 metres"


def test_packed_losses_equal_their_definitions(toy):
    task = toy.task(model__dropout=0, model__attention_dropout=0)
    # Drawn by NumPy, since compiling the initialisers would take most of this test's time.
    rng, shapes = np.random.default_rng(0), jax.eval_shape(task.model.init, jax.random.key(0))
    params = jax.tree.map(lambda array: rng.normal(0, 0.3, array.shape).astype("float32"), shapes)
    rows = labelled(task, Example("how", ["the 4 of 7", "a well"], ["4 7"]), [True, False])[1]
    rows += labelled(task, Example("who", ["people in the city"], ["the city"]))[1]

    def batch_of(rows, groups):
        places = packing.pack([packing.Unit((len(row["tokens"]),)) for row in rows], 48, 0)
        shape = packing.Shape(groups, 1, 48, 0)
        return packing.collate(places, lambda place: rows[place.unit], shape, rows[0])

    expected, predict = collections.defaultdict(list), jax.jit(task.model.predict)
    for row in rows:
        place = packing.Place(0, 0, 0, 0, 0, 0)
        out = jax.device_get(predict(params, batch_of([row], 1)))
        out = packing.unpack(out, place, len(row["tokens"]))
        relevant = 1 / (1 + np.exp(-out["relevance"][0]))
        expected["relevance"].append(-np.log(relevant if row["relevant"] else 1 - relevant))
        if row["relevant"]:
            errors = 1 / (1 + np.exp(-out["words"][:, 0])) - row["word_labels"]
            expected["word"].append((errors[row["in_passage"]] ** 2).sum())
            odds = np.exp(out["pointer"])
            odds /= odds[0] + odds[row["in_passage"]].sum(0)
            expected["boundary"].append(-np.log(odds[row["start"], 0] * odds[row["end"], 1]) / 2)
            expected["yes_no"].append(np.log(np.exp(out["yes_no"]).sum()) - out["yes_no"][0])
    terms = jax.jit(task.model.loss)(params, batch_of(rows, 2), jax.random.key(0))
    assert terms.keys() == expected.keys()
    for name, values in expected.items():
        assert tuple(terms[name]) == pytest.approx((sum(values), len(values)), rel=1e-4), name


def test_the_null_anchor_holds_the_margins_that_the_starting_model_had_right(toy):
    task = toy.task(model__null_answer="yes", model__relevance_head=False, model__dropout=0)
    rng, shapes = np.random.default_rng(0), jax.eval_shape(task.model.init, jax.random.key(0))
    start, params = (
        jax.tree.map(lambda array: rng.normal(0, 0.3, array.shape).astype("float32"), shapes)
        for _ in range(2)
    )
    rows = labelled(task, Example("how", ["the 4 of 7", "a well"], ["4 7"]), [True, False])[1]
    places = packing.pack([packing.Unit((len(row["tokens"]),)) for row in rows], 48, 0)
    shape = packing.Shape(1, 1, 48, 0)
    batch = packing.collate(places, lambda place: rows[place.unit], shape, rows[0])

    def margins(params):
        outputs = jax.device_get(jax.jit(task.model.predict)(params, batch))
        for place in sorted(places, key=lambda place: place.unit):
            row = rows[place.unit]
            odds = np.exp(packing.unpack(outputs, place, len(row["tokens"]))["pointer"])
            yield np.log(odds[row["in_passage"]].sum(0) / odds[0]).sum()

    then, now = (np.array(list(margins(weights))) for weights in (start, params))
    was_right = (then > 0) == [True, False]
    assert was_right.sum() == 1
    taught = task.model.add_distillation_targets(task.model.teacher_params(start), batch)
    loss = jax.jit(task.model.loss)(params, taught, jax.random.key(0))["null_anchor"]
    assert tuple(loss) == pytest.approx((((now - then) ** 2)[was_right].sum(), 2), rel=1e-3)


@pytest.mark.parametrize(("task", "family"), [("multispan", "t5"), ("reag", "bert")])
def test_the_wrong_kind_of_backbone_is_refused(toy, task, family):
    with pytest.raises(InputError, match=f"task '{task}' needs a .* is a {family}"):
        toy.task(task, family)


def pointed_answer(task, passage, logits_by_word):
    """The answer of a pointer that gives these words' tokens a start and an end logit."""
    features = task.featurizer.features(Example("how", [passage]), [0])
    starts = features.passages[0].pieces.starts
    outputs = [{"pointer": np.zeros((len(row["tokens"]), 2))} for row in features.rows]
    for window in features.windows[0]:
        in_row = outputs[window.row]["pointer"][window.in_row]
        for place, start in enumerate(starts[window.start : window.stop]):
            in_row[place] = logits_by_word.get(passage[start:].split()[0], 0)
    return task.composer.answers([task.composer.scores(features, outputs)], task.decoding)[0]


def test_no_limit_silently_cuts_a_list(toy):
    towns = "1 " + ", well " * 20 + "and 2"
    logits = {"1": (9, 8), "2": (0, 9)}
    whole = pointed_answer(toy.task("onespan", decode__max_span_length=0), towns, logits)
    assert whole.text == towns and not whole.warnings
    cut = pointed_answer(toy.task("onespan", decode__max_span_length=30), towns, logits)
    assert cut.text == "1" and "max_span_length" in cut.warnings[0]


@pytest.mark.parametrize("between", [40, 200])
def test_a_pointer_does_not_run_from_one_mention_to_the_next(toy, between):
    passage = "7 metres " + "well " * between + "7 deep"
    logits = {"7": (12, 12)}
    answer = pointed_answer(toy.task("onespan", decode__max_span_length=0), passage, logits)
    assert answer.text == "7" and answer.confidence > 0.8
