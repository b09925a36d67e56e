"""A model that was trained on several passages in a row still reads them so."""

import itertools
import random
from pathlib import Path

import numpy as np
import pytest

from msmrc_jax import Example, Reader, read_examples, score
from tests.toy import FILLER

RECIPES = Path(__file__).parents[1] / "releases" / "version_2_recipes"


@pytest.fixture(scope="module")
def reader():
    return Reader.load(RECIPES / "joint_export")


def test_joint_rows_hold_every_passage_after_a_token_that_opens_it(reader):
    joint = reader.task.featurizer
    rng = random.Random(0)
    for _ in range(20):
        lengths = rng.choices([1, 5, 20, 55, 90], k=5)
        texts = [" ".join(rng.choices(FILLER, k=length)) for length in lengths]
        features = joint.features(Example("how deep", texts), range(5))
        rows = features.rows
        assert max(len(row["tokens"]) for row in rows) <= reader.model.spec.max_length
        for index, passage in features.passages.items():
            tokens = features.token_outputs(index, rows, "tokens")
            assert tokens.tolist() == passage.pieces.ids.tolist()
            for window in features.windows[index]:
                assert rows[window.row]["tokens"][window.offset - 1] == joint.frame.before[0]


def test_the_order_of_the_passages_leaves_no_trace(reader):
    joint = reader.task.featurizer
    example = Example("how deep", ["the well", "4 of 7", "in the city"])
    first, *others = (joint.features(example, order) for order in itertools.permutations(range(3)))
    assert len(first.rows) == 1
    assert all(np.array_equal(f.rows[0]["tokens"], first.rows[0]["tokens"]) for f in others)


def test_the_model_ranks_and_reads_in_one_row_as_version_0_1_did():
    reader = Reader.load(RECIPES / "joint_export", joining="plain")
    examples = [example for example in read_examples(RECIPES / "dev.jsonl") if example.answers]
    answers = reader.answer_batch(examples, abstain=False)
    assert score(answers, examples)["rouge_l"] == pytest.approx(83.673, abs=1e-3)
    ranked_first = [
        e.selected[np.argmax(a.relevance)] for e, a in zip(examples, answers, strict=True)
    ]
    assert (sum(ranked_first), len(examples)) == (39, 49)
