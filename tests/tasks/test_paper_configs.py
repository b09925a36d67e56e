"""The papers' configs do what docs/methods.md says."""

import collections

import jax
import numpy as np
import pytest

from msmrc_jax import Example, ForwardPass, load_config
from msmrc_jax.artifacts.stored import open_model
from msmrc_jax.dataset.negatives import training_examples
from msmrc_jax.tasks.registry import build_task

PAPERS = [
    *("multispan_ngram2", "multispan_ngram4", "multispan_syntactic", "multispan_full"),
    *("onespan_base", "seq2seq_base", "bart_base"),
    *("reag_t5_base", "reag_bart_base", "reag_constant_beta", "reag_no_pretraining"),
    "reag_no_rationale",
]


@pytest.mark.parametrize("name", PAPERS)
def test_a_paper_config_keeps_attention_dropout_in_the_devices_own_type(name):
    model = load_config(name).model
    assert (model.dtype, model.attention_dropout) == ("auto", 0.1)


def test_the_full_ranker_is_one_layer_with_cross_entropy_over_all_passages(toy):
    backbone = open_model(toy.checkpoint("bert"))
    task = build_task(
        load_config("multispan_full"), backbone.metadata.architecture, backbone.tokenizer
    )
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
