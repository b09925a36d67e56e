import collections
import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.pallas import tpu as pallas_tpu
from jax.sharding import AbstractMesh

from msmrc_jax import Example, InputError, read_examples
from msmrc_jax.artifacts.stored import open_model
from msmrc_jax.dataset import packing
from msmrc_jax.devices import sharding
from msmrc_jax.models import fused_attention
from msmrc_jax.models.attention import attend, segment_bias
from msmrc_jax.training import plan, throughput
from msmrc_jax.training.state import check_mesh, parameter_shapes
from msmrc_jax.training.step import gradients
from tests.processes import METHODS

NO_DROPOUT = {"model__dropout": 0, "model__attention_dropout": 0}


def uneven_batch(toy, task):
    """Twelve groups: seven questions, some with no rationale, and then filler."""
    examples = list(read_examples(toy.test))[:5]
    examples += [Example("is it", ["the well"], [word], selected=[True]) for word in ("No", "Yes")]
    rows = []
    for example in examples[::-1]:
        features = task.features(example, [example.selected.index(True)])
        rows += task.label(features, collections.Counter())
    places = packing.pack_apart([packing.Unit((len(row["tokens"]),)) for row in rows], 32)
    shape = packing.Shape(12, 1, 32, 8 * task.generative)
    return packing.collate(places, lambda place: rows[place.unit], shape, rows[0])


def gradient_of(task, batch, shards=1):
    params = jax.jit(task.init)(jax.random.key(0))
    params["backbone"] = open_model(task.config.model.backbone).params["backbone"]
    anchor = jax.tree.map(lambda array: 1.5 * array, task.anchor(params))

    def compute(params, anchor, batch):
        coefficients = task.coefficients(0.5)
        return gradients(task, params, anchor, batch, jax.random.key(0), coefficients, shards)

    return jax.jit(sharding.logical_axes(sharding.data_parallel_mesh())(compute))(
        params, anchor, batch
    )


def assert_close(ours, theirs):
    assert max(np.abs(array).max() for array in jax.tree.leaves(theirs[0])) > 0.01
    jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=2e-5), ours, theirs)


@pytest.mark.parametrize(("name", "family"), METHODS)
def test_accumulated_gradients_are_the_whole_batchs(toy, name, family):
    whole, parts = (toy.task(name, family, train__microbatches=n, **NO_DROPOUT) for n in (1, 3))
    batch = uneven_batch(toy, whole)

    def in_each_microbatch(array):
        return array.any(1).reshape(2, 3, 2).sum((0, 2)).tolist()

    assert in_each_microbatch(batch["segments"]) == [3, 2, 2]
    labelled = batch["rationale_weights" if name == "reag" else "span_weight"]
    assert in_each_microbatch(labelled) == [1, 2, 2]
    assert_close(gradient_of(parts, batch, shards=2), gradient_of(whole, batch))


@pytest.mark.parametrize(
    ("name", "family"),
    [("multispan", "bert"), pytest.param("reag", "bart", marks=pytest.mark.full)],
)
def test_the_gpu_kernels_inputs_give_the_same_gradients(toy, monkeypatch, name, family):
    """JAX's own portable implementation stands in for cuDNN."""
    portable, calls = jax.nn.dot_product_attention, []

    def stand_in(*arrays, implementation, **options):
        calls.append(implementation)
        return portable(*arrays, **options)

    monkeypatch.setattr(jax.nn, "dot_product_attention", stand_in)
    plain, fused = (
        toy.task(name, family, model__fused_attention=on, **NO_DROPOUT) for on in (0, 1)
    )
    batch = uneven_batch(toy, plain)
    assert_close(gradient_of(fused, batch), gradient_of(plain, batch))
    assert set(calls) == {"cudnn"}


@pytest.mark.full
def test_the_tpu_kernel_gives_the_same_gradients_when_interpreted():
    inputs = jax.random.normal(jax.random.key(0), (3, 1, 2, 40, 64)) / 3
    segments = jnp.repeat(jnp.array([[1, 2, 0]]), np.array([25, 10, 5]), axis=1)

    def gradient(function):
        return jax.grad(lambda x: jnp.sin(function(*x)).sum())(inputs)

    with pallas_tpu.force_tpu_interpret_mode():
        fused = gradient(functools.partial(fused_attention.tpu_kernel, segments=segments))
    plain = gradient(lambda *x: attend(*x, segment_bias(segments, segments), None))
    np.testing.assert_allclose(fused, plain, atol=1e-4)


@pytest.mark.parametrize(
    ("family", "overrides", "platform", "reason"),
    [
        ("t5", NO_DROPOUT, "tpu", "position bias"),
        ("bart", {}, "tpu", "no dropout"),
        ("bart", NO_DROPOUT, "cpu", "for a CPU"),
        ("bart", NO_DROPOUT, "gpu", "bfloat16"),
    ],
)
def test_fused_attention_is_refused_with_a_reason(toy, family, overrides, platform, reason):
    task = toy.task("reag", family, model__fused_attention=True, **overrides)
    assert reason in fused_attention.obstacle(task.architecture, task.numerics, platform)
    with pytest.raises(InputError, match=r"model\.fused_attention can't be used"):
        check_mesh(task, sharding.data_parallel_mesh())


def test_a_mesh_that_leaves_a_large_parameter_whole_is_refused(toy):
    task = toy.task("seq2seq", "roberta")
    shapes = parameter_shapes(task)

    def check(sizes, params=shapes):
        sharding.check_parameters(params, task.architecture, AbstractMesh(sizes, sharding.AXES))

    check((3, 4, 2))
    with pytest.raises(InputError, match=r"stay unsharded, since mesh\.fsdp \(3\) does not divide"):
        check((1, 3, 1))
    with pytest.raises(InputError, match="4 attention heads"):
        check((1, 1, 8))
    with pytest.raises(InputError, match=r"new/kernel .* no sharding rule"):
        check((1, 2, 1), shapes | {"new": {"kernel": np.zeros((32, 64))}})
    with pytest.raises(InputError, match=r"train\.batch_size \(16\) does not fit"):
        check_mesh(toy.task(train__microbatches=17), sharding.data_parallel_mesh())


@pytest.mark.parametrize(("name", "family"), METHODS)
def test_the_flops_formula_agrees_with_the_compilers_count(toy, name, family):
    small = toy.task(name, family, **NO_DROPOUT)
    wide = dataclasses.replace(small.architecture, width=512, head_width=128, mlp_width=2048)
    task = type(small)(small.config, wide, small.tokenizer)
    batch = plan.full_batch(task, 1)

    def loss(params):
        return sum(term.total for term in task.loss(params, batch, jax.random.key(0)).values())

    counted = jax.jit(jax.grad(loss)).lower(parameter_shapes(task)).cost_analysis()["flops"]
    work = throughput.work_done(task, batch)
    assert work["model_flops"] == pytest.approx(counted, rel=0.04)
    assert work["padding_share"] == 0
