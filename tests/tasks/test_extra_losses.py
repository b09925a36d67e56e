import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from msmrc_jax import Example, InputError, Loss, register_loss
from msmrc_jax.dataset import packing
from msmrc_jax.tasks.registry import check_names
from msmrc_jax.training.step import gradients
from tests.plugins import forgetting_plugins

# No dropout, so that gradients can be compared, and only one head, so that they compile quickly.
SMALL = {
    "model__dropout": 0,
    "model__attention_dropout": 0,
    "model__relevance_head": False,
    "model__yes_no_head": False,
}
KEY = jax.random.key(0)


@pytest.fixture(autouse=True)
def registered():
    def first_feature(forward):
        return Loss.weighted(forward.hidden[..., 0] ** 2, forward.batch["in_passage"])

    with forgetting_plugins():
        register_loss("first_feature")(first_feature)
        yield


def batch_of(task):
    """Two rows, with passages of different lengths."""
    rows = []
    for passage in ("the 4", "the people of the city at 4"):
        example = Example("how", [passage], ["4"], selected=[True])
        rows += task.featurizer.label(task.featurizer.features(example, [0]), collections.Counter())
    places = [packing.Place(index, 0, index, 0, 0, 0) for index in range(len(rows))]
    shape = packing.Shape(2, 1, 48, 8 if task.spec.generative else 0)
    return packing.collate(places, lambda place: rows[place.unit], shape, rows[0])


def traced_losses(task):
    params = jax.eval_shape(task.model.init, KEY)
    return jax.eval_shape(task.model.loss, params, batch_of(task), KEY)


@pytest.mark.parametrize(
    ("name", "family", "own_loss"),
    [
        ("multispan", "bert", "word"),
        ("onespan", "bert", "boundary"),
        ("reag", "t5", "generation"),
        ("seq2seq", "bert", "generation"),
    ],
)
def test_every_task_takes_an_extra_loss(toy, name, family, own_loss):
    task = toy.task(name, family, loss__extra="first_feature=0.3")
    losses = traced_losses(task)
    assert {own_loss, "first_feature"} <= losses.keys()
    coefficients = task.model.coefficients(0.0)
    assert losses.keys() <= coefficients.keys() and coefficients["first_feature"] == 0.3


def test_an_extra_loss_adds_its_weighted_mean_and_gradient_with_microbatches(toy):
    plain = toy.task("onespan", **SMALL)
    extra = toy.task("onespan", loss__extra="first_feature=3", train__microbatches=2, **SMALL)
    batch = batch_of(plain)
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(plain.model.init, KEY)
    params = jax.tree.map(lambda array: rng.normal(0, 0.3, array.shape).astype("float32"), shapes)

    def by_definition(params):
        forward = plain.model.forward(params, batch, KEY)
        own = sum(loss.total / loss.weight for loss in plain.model.task_losses(forward).values())
        mean = jnp.mean(forward.hidden[..., 0] ** 2, where=batch["in_passage"] > 0)
        return own + 3 * mean, mean

    def in_training(params):
        learns = jax.tree.map(lambda _: True, params)
        coefficients = extra.model.coefficients(0.0)
        return gradients(extra.model, params, learns, None, batch, KEY, coefficients, 1)

    (total, mean), expected = jax.jit(jax.value_and_grad(by_definition, has_aux=True))(params)
    found, metrics = jax.device_get(jax.jit(in_training)(params))
    assert metrics["first_feature_loss"] == pytest.approx(float(mean), rel=1e-4)
    assert metrics["loss"] == pytest.approx(float(total), rel=1e-4)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), found, expected)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda forward: forward.logits["words"], "asks for 'words'. This task's logits are"),
        (lambda forward: forward.hidden.mean(), "must return a Loss of two scalars"),
    ],
)
def test_a_faulty_loss_is_explained(toy, function, message):
    register_loss("faulty")(function)
    with pytest.raises(InputError, match=f"the loss 'faulty' {message}"):
        traced_losses(toy.task("onespan", loss__extra="faulty=1"))


@pytest.mark.parametrize(
    ("name", "family", "replaced", "factor"),
    [("multispan", "bert", "word", 1.0), ("reag", "t5", "rationale", 0.25)],
)
def test_a_registered_loss_replaces_the_word_loss(toy, name, family, replaced, factor):
    register_loss("constant")(lambda forward: Loss(jnp.array(6.0), jnp.array(2.0)))
    task = toy.task(name, family, loss__word="constant", loss__rationale="word", **SMALL)
    shapes = jax.eval_shape(task.model.init, KEY)
    params = jax.tree.map(lambda array: np.zeros(array.shape, "float32"), shapes)
    losses = jax.jit(task.model.loss)(params, batch_of(task), KEY)
    assert losses[replaced] == (6 * factor, 2) and "constant" not in losses


def test_an_unknown_word_loss_is_refused_before_training(toy):
    with pytest.raises(InputError, match=r"loss.word must be .*cross_entropy.*Did you mean 'squar"):
        check_names(toy.config(loss__word="square"))
