"""What training needs of the newer encoders: frozen layers, remat, bfloat16 and sharding."""

import types

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from msmrc_jax import Example, Reader, train
from msmrc_jax.artifacts.exports import export_model
from msmrc_jax.artifacts.stored import open_model
from msmrc_jax.devices import sharding
from msmrc_jax.models.architecture import Numerics
from msmrc_jax.models.families import architecture_from_config, family_of
from msmrc_jax.tasks.model import dummy_inputs
from msmrc_jax.training.optimizer import trainable
from tests.models.packing import pack, sequences

NEWER = ["electra", "deberta", "modernbert"]
DEBERTA_XSMALL = {
    "model_type": "deberta-v2",
    "hidden_size": 384,
    "num_attention_heads": 6,
    "intermediate_size": 1536,
    "relative_attention": True,
    "share_att_key": True,
    "position_biased_input": False,
    "norm_rel_ebd": "layer_norm",
    "pos_att_type": "p2c|c2p",
    "position_buckets": 256,
}


@pytest.mark.parametrize("family", NEWER)
def test_freezing_a_layer_freezes_all_that_lies_below_it(toy, family):
    task = toy.task("onespan", family, train__frozen_share=0.5)
    learns = trainable(task, open_model(toy.checkpoint(family)).params)
    parts = {path[1] for path, does in flatten_dict(learns).items() if does}
    assert parts == ({"layer_1", "norm"} if family == "modernbert" else {"layer_1"})


@pytest.mark.parametrize("family", NEWER)
def test_random_weights_have_a_checkpoints_shapes_and_train_in_bfloat16_with_remat(toy, family):
    model = open_model(toy.checkpoint(family))
    architecture = model.spec.architecture
    encoder = family_of(architecture).module(architecture, Numerics("bfloat16", remat=True))
    params = jax.eval_shape(encoder.init, jax.random.key(0), *dummy_inputs())["params"]
    assert jax.tree.map(np.shape, params) == jax.tree.map(np.shape, model.params["backbone"])

    def total(params):
        rows = pack([sequences(20, 9)], 32)
        out = encoder.apply({"params": params}, *rows, True, rngs={"dropout": jax.random.key(0)})
        assert out.dtype == "bfloat16"
        return out.astype("float32").sum()

    gradients = jax.eval_shape(jax.grad(total), params)
    assert {str(leaf.dtype) for leaf in jax.tree.leaves(gradients)} == {"float32"}


@pytest.mark.parametrize(
    "config", [{"model_type": "electra"}, DEBERTA_XSMALL, {"model_type": "modernbert"}]
)
def test_every_large_parameter_is_sharded_at_real_sizes(config):
    architecture = architecture_from_config(config | {"num_hidden_layers": 2})
    encoder = family_of(architecture).module(architecture, Numerics())
    params = jax.eval_shape(encoder.init, jax.random.key(0), *dummy_inputs())["params"]
    mesh = types.SimpleNamespace(shape={"data": 1, "fsdp": 4, "tensor": 2}, size=8)
    # It raises for a large parameter that no rule matches.
    sharding.check_parameters({"backbone": params}, architecture, mesh)


def test_an_earlier_deberta_is_refused():
    with pytest.raises(ValueError, match="DeBERTa-v3"):
        architecture_from_config(DEBERTA_XSMALL | {"conv_kernel_size": 3})


@pytest.mark.full
@pytest.mark.parametrize("family", NEWER)
def test_a_reader_trains_exports_and_answers(toy, tmp_path, family):
    run = train(toy.config("multispan", family, train__evaluate_every=0), tmp_path / "run")
    export_model(open_model(run), tmp_path / "export")
    passages = ["the well of the city", "at 4 in the 7 river"]
    assert Reader.load(tmp_path / "export").answer("how deep", passages).text == "4 7"


def test_a_reader_takes_its_own_window(toy):
    folder = toy.checkpoint("modernbert", "pointer")
    passage = "the well is deep . " * 130
    windows = (
        {"max_length": 1024},
        {"max_length": 64, "window_overlap": 8, "max_question_length": 8},
    )
    for settings, rows in zip(windows, (1, 13), strict=True):
        task = Reader.load(folder, null_answer="no", **settings).task
        assert len(task.featurizer.features(Example("who", [passage]), [0]).rows) == rows
