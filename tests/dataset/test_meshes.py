"""A mesh and a platform keep each step's questions and its loss. They may change the packing."""

import jax
import numpy as np
import pytest

from msmrc_jax.dataset import sources
from msmrc_jax.dataset.batches import BatchPlan
from msmrc_jax.experiment import prepared_store


@pytest.mark.parametrize(("name", "family"), [("multispan", "bert"), ("reag", "t5")])
def test_only_the_packing_depends_on_the_devices(toy, name, family):
    no_dropout = {"model__dropout": 0, "model__attention_dropout": 0}
    task = toy.task(name, family, data__train=toy.test, **no_dropout)
    store = prepared_store(task, sources.fingerprints(task.config))
    one_cpu = BatchPlan(store, batch_size=8, seed=0)
    four_gpus = BatchPlan(
        store, batch_size=8, seed=0, shards=4, length_multiple=64, few_shapes=True
    )
    for step in range(3 * one_cpu.steps_per_epoch):
        np.testing.assert_equal(one_cpu.questions(step), four_gpus.questions(step))
    # Dropout's masks are drawn for the packed arrays, so they change too.
    assert one_cpu.layout(1).shape != four_gpus.layout(1).shape
    assert one_cpu.layout(1).places != four_gpus.layout(1).places

    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(task.model.init, jax.random.key(0))
    params = jax.tree.map(lambda leaf: rng.normal(0, 0.3, leaf.shape).astype(leaf.dtype), shapes)
    loss = jax.jit(task.model.loss)
    first, second = (
        loss(params, plan.batch(1), jax.random.key(0)) for plan in (one_cpu, four_gpus)
    )
    assert all(term.total > 0 for term in first.values())
    np.testing.assert_allclose(jax.tree.leaves(first), jax.tree.leaves(second), rtol=1e-4)
