import itertools
import random

import numpy as np
import pytest

from msmrc_jax import Example, InputError, Reader, read_examples, score, train
from msmrc_jax.dataset.supervision import Counts
from tests.toy import FILLER


def random_example(rng):
    texts = [" ".join(rng.choices(FILLER, k=rng.choice([1, 5, 20, 55, 90]))) for _ in range(5)]
    where = rng.randrange(5)
    texts[where] += " 4 of 7"
    return Example("how deep", texts, ["4 7"], selected=[index == where for index in range(5)])


@pytest.mark.parametrize("null_answer", ["no", "yes"])
def test_joint_rows_hold_the_tokens_and_labels_of_separate_ones(toy, null_answer):
    joint = toy.task(model__joint_passages=True, model__null_answer=null_answer).featurizer
    rng = random.Random(0)
    for _ in range(20):
        example = random_example(rng)
        features = joint.features(example, range(5))
        rows = joint.label(features, Counts())
        assert max(len(row["tokens"]) for row in rows) <= 64
        for index, passage in features.passages.items():
            tokens = features.token_outputs(index, rows, "tokens")
            assert tokens.tolist() == passage.pieces.ids.tolist()
            labelled = tokens[features.token_outputs(index, rows, "word_labels")]
            is_selected = example.selected[index]
            answer = joint.tokenizer.encode("4 7").ids.tolist() if is_selected else []
            assert labelled.tolist() == answer
            is_taught = features.token_outputs(index, rows, "word_mask")
            assert set(is_taught) == {is_selected or null_answer == "yes"}
            for window in features.windows[index]:
                marker = window.offset - 1
                assert rows[window.row]["tokens"][marker] == joint.frame.before[0]
                assert rows[window.row]["relevant"][marker] == is_selected
        for row in rows:
            assert not (row["relevance_weight"] * row["in_passage"]).any()
            assert row["start"] == 0 or row["word_labels"][row["start"]]
        assert any(row["start"] for row in rows)


def test_the_order_of_the_passages_leaves_no_trace(toy):
    joint = toy.task(model__joint_passages=True).featurizer
    example = Example("how deep", ["the well", "4 of 7", "in the city"])
    first, *others = (joint.features(example, order) for order in itertools.permutations(range(3)))
    assert len(first.rows) == 1
    assert all(np.array_equal(f.rows[0]["tokens"], first.rows[0]["tokens"]) for f in others)


def test_a_model_learns_to_rank_and_read_in_one_row(toy, tmp_path):
    config = toy.config(
        family="modernbert", model__joint_passages=True, train__evaluate_every=0, train__tune=False
    )
    examples = list(read_examples(toy.test))
    answers = Reader.load(train(config, tmp_path)).answer_batch(examples, abstain=False)
    assert score(answers, examples)["rouge_l"] > 85
    ranked_first = [
        e.selected[np.argmax(a.relevance)] for e, a in zip(examples, answers, strict=True)
    ]
    assert np.mean(ranked_first) > 0.85


def test_a_generator_is_refused(toy):
    with pytest.raises(InputError, match="joint_passages is for"):
        toy.config("reag", "t5", model__joint_passages=True)
