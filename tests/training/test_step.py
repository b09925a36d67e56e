import collections
import dataclasses
import functools

import jax
import numpy as np
import pytest
from jax.sharding import AbstractMesh

from msmrc_jax import Example, InputError, read_examples
from msmrc_jax.artifacts.stored import open_model
from msmrc_jax.dataset import packing
from msmrc_jax.devices import platforms, sharding
from msmrc_jax.tasks.registry import build_task
from msmrc_jax.training import plan, throughput
from msmrc_jax.training.optimizer import trainable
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
        features = task.featurizer.features(example, [example.selected.index(True)])
        rows += task.featurizer.label(features, collections.Counter())
    places = [packing.Place(index, 0, index, 0, 0, 0) for index in range(len(rows))]
    shape = packing.Shape(12, 1, 32, 8 * task.spec.generative)
    return packing.collate(places, lambda place: rows[place.unit], shape, rows[0])


def gradient_of(task, batch, shards=1):
    params = jax.jit(task.model.init)(jax.random.key(0))
    params["backbone"] = open_model(task.config.model.backbone).params["backbone"]
    anchor = jax.tree.map(lambda array: 1.5 * array, task.model.teacher_params(params))

    def compute(params, anchor, batch):
        coefficients = task.model.coefficients(0.5)
        learns = trainable(task, params)
        return gradients(
            task.model, params, learns, anchor, batch, jax.random.key(0), coefficients, shards
        )

    return jax.jit(sharding.logical_axes(sharding.make_mesh(task.config.mesh))(compute))(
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
    ("name", "family"), [*METHODS, pytest.param("reag", "bart", marks=pytest.mark.full)]
)
def test_a_gpus_tuning_gives_the_same_gradients_and_dropout(
    toy, pretend_platform, portable_cudnn, name, family
):
    """In float32, so that the comparison is tight; JAX's portable attention stands in for cuDNN."""
    plain = toy.task(name, family)
    batch = uneven_batch(toy, plain)
    expected = gradient_of(plain, batch)
    pretend_platform(platforms.GPU)
    tuned = toy.task(name, family, model__dtype="float32")
    tuned.model.numerics = dataclasses.replace(tuned.model.numerics, fused_attention="gpu")
    assert tuned.model.numerics.joint_projection and tuned.model.numerics.recompute_activation
    assert_close(gradient_of(tuned, batch), expected)
    # Two layers, then the decoder's two cross-attentions, or one trace for the teacher's layers.
    assert len(portable_cudnn) == (4 if tuned.spec.generative else 3)


def test_the_teacher_does_not_run_the_frozen_layers_again(toy):
    def teachers_flops(frozen_share):
        task = toy.task("multispan", "bert", train__frozen_share=frozen_share, **NO_DROPOUT)
        mesh = sharding.make_mesh(task.config.mesh)
        with_teacher, without = (
            plan.trace_step(task, mesh, heads).lower().compile().cost_analysis()["flops"]
            for heads in (["relevance"], [])
        )
        return with_teacher - without

    assert 0 < teachers_flops(0.5) < 0.6 * teachers_flops(0)


@pytest.mark.parametrize(("family", "norm_learns"), [("t5", True), ("bart", False)])
def test_freezing_takes_only_what_lies_below_the_frozen_layers(toy, family, norm_learns):
    task = toy.task("reag", family, train__frozen_share=0.5)
    learns = trainable(task, parameter_shapes(task))["backbone"]
    assert learns["encoder"]["norm"]["scale"] == norm_learns
    assert not any(jax.tree.leaves([learns["tokens"], learns["encoder"]["layer_0"]]))
    assert all(jax.tree.leaves([learns["encoder"]["layer_1"], learns["decoder"]["layer_0"]]))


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
        check_mesh(toy.task(train__microbatches=17), sharding.make_mesh(task.config.mesh))


@pytest.mark.parametrize(("name", "family"), METHODS)
def test_the_flops_formula_agrees_with_the_compilers_count(toy, name, family):
    small = toy.task(name, family, **NO_DROPOUT)
    wide = dataclasses.replace(small.architecture, width=512, head_width=128, mlp_width=2048)
    task = build_task(small.config, wide, small.tokenizer)
    batch = plan.full_batch(task, 1)

    def loss(params):
        return sum(
            term.total for term in task.model.loss(params, batch, jax.random.key(0)).values()
        )

    counted = jax.jit(jax.grad(loss)).lower(parameter_shapes(task)).cost_analysis()["flops"]
    work = throughput.work_done(task, batch)
    assert work["model_flops"] == pytest.approx(counted, rel=0.04)
    assert work["padding_share"] == 0
