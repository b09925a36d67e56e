"""The papers' configs do what docs/methods.md says."""

import collections
import json
from pathlib import Path

import jax
import numpy as np
import pytest

from msmrc_jax import Example, ForwardPass, load_config
from msmrc_jax.artifacts.stored import open_weights
from msmrc_jax.config.loading import flatten
from msmrc_jax.dataset.supervision import training_examples
from msmrc_jax.tasks.registry import build_task

# Every value that multispan_ngram2 had in version 0.1.0, and those in which the others differed.
PAPERS = json.loads(Path(__file__).with_name("paper_configs.json").read_text())


@pytest.mark.parametrize("name", PAPERS)
def test_no_change_of_a_default_reaches_a_papers_config(name):
    values = json.loads(json.dumps(flatten(load_config(name))))
    expected = PAPERS["multispan_ngram2"] | PAPERS[name]
    if values["task"] in ("multispan", "onespan"):
        assert not values["model.yes_no_head"]
        del expected["decode.yes_no"]
    assert {key: values[key] for key in expected} == expected
    assert (values["model.dtype"], values["model.attention_dropout"]) == ("auto", 0.1)


def test_the_full_ranker_is_one_layer_with_cross_entropy_over_all_passages(toy):
    backbone = open_weights(toy.checkpoint("bert"))
    task = build_task(load_config("multispan_full"), backbone.spec.architecture, backbone.tokenizer)
    params = jax.eval_shape(task.model.init, jax.random.key(0))
    assert params.keys() == {"backbone", "words", "relevance"}
    assert params["relevance"].keys() == {"out"}

    passages = [f"the well {digit}" for digit in range(10)]
    examples = [
        Example("how deep", passages, ["4"], selected=[digit == 4 for digit in range(10)]),
        Example("who", passages, [], selected=[False] * 10),
    ]
    counts = collections.Counter()
    rows = []
    for example, order in training_examples(examples, task.featurizer.sampling(), counts):
        assert sorted(order) == list(range(10))
        rows += task.featurizer.label(task.featurizer.features(example, order), counts)
    batch = {
        name: np.array([row[name] for row in rows]) for name in ("relevant", "relevance_weight")
    }
    assert (len(rows), batch["relevant"].sum()) == (20, 1)

    logits = np.linspace(-2, 2, 20)
    forward = ForwardPass(params, batch, None, {"relevance": logits[:, None]})
    loss = task.model.task_losses(forward)["relevance"]
    probabilities = 1 / (1 + np.exp(-logits))
    expected = -np.log(np.where(batch["relevant"], probabilities, 1 - probabilities)).mean()
    assert float(loss.total / loss.weight) == pytest.approx(expected, rel=1e-5)
