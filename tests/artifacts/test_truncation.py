"""`model.layers`, against the lower layers of the whole model under transformers."""

import numpy as np
import pytest

from msmrc_jax import InputError, Reader, train
from msmrc_jax.artifacts.exports import export_model
from msmrc_jax.artifacts.stored import kept_architecture, open_model


@pytest.mark.parametrize("family", ["bert", "modernbert"])
def test_a_cut_backbone_trains_answers_and_exports_its_lower_layers(toy, tmp_path, family):
    torch = pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    config = toy.config(
        family=family,
        head="relevance",
        model__layers=1,
        train__steps=1,
        train__learning_rate=1e-9,
        data__dev="none",
    )
    run = train(config, tmp_path / "run")
    export_model(open_model(str(run)), tmp_path / "export")
    answer = Reader.load(tmp_path / "export").answer("the well", ["the city well"], abstain=False)
    assert answer.spans

    load = transformers.AutoModel.from_pretrained
    exported = load(tmp_path / "export")
    whole = load(config.model.backbone)
    layers = whole.layers if family == "modernbert" else whole.encoder.layer
    del layers[1:]
    tokens = torch.arange(5, 15)[None]
    with torch.no_grad():
        np.testing.assert_allclose(exported(tokens)[0], whole(tokens)[0], atol=1e-5)


@pytest.mark.parametrize(("layers", "keeps_heads"), [(0, True), (2, True), (1, False)])
def test_the_heads_go_with_the_top_layer(toy, layers, keeps_heads):
    config = toy.config(head="pointer", model__layers=layers)
    backbone = open_model(config.model.backbone)
    kept = kept_architecture(backbone.spec.architecture, layers)
    assert ("pointer" in backbone.params_up_to(kept.layers)) == keeps_heads


@pytest.mark.parametrize(
    ("task", "family", "layers", "cause"),
    [("multispan", "bert", 3, "has only 2"), ("reag", "t5", 1, "has a decoder")],
)
def test_a_cut_that_cannot_be_made_is_refused(toy, tmp_path, task, family, layers, cause):
    with pytest.raises(InputError, match=cause):
        train(toy.config(task, family, model__layers=layers), tmp_path / "run")
