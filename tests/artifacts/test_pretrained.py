"""Finding, reading and writing checkpoints."""

import dataclasses
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

from msmrc_jax import load_config
from msmrc_jax.artifacts.hub import resolve
from msmrc_jax.artifacts.pretrained import (
    load_backbone,
    load_heads,
    read_architecture,
    release_pages,
    save_backbone,
)
from msmrc_jax.artifacts.stored import open_model
from msmrc_jax.errors import InputError
from msmrc_jax.models.architecture import Architecture
from msmrc_jax.models.families import architecture_from_config
from msmrc_jax.text.tokenizer import Tokenizer
from tests.tiny import FAMILIES, make_checkpoint

pytestmark = pytest.mark.smoke


def load(folder):
    architecture = read_architecture(folder)
    return architecture, load_backbone(folder, architecture)


def rewrite(folder, change):
    path = folder / "model.safetensors"
    safetensors.numpy.save_file(change(safetensors.numpy.load(path.read_bytes())), path)


def assert_same(first, second):
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), first, second)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_backbone_survives_saving(tmp_path, family):
    architecture, params = load(make_checkpoint(tmp_path / "first", family))
    assert len(params["tokens"]["embedding"]) % 128 == 0 != architecture.vocab_size % 128
    assert Architecture(**json.loads(json.dumps(dataclasses.asdict(architecture)))) == architecture
    save_backbone(tmp_path / "second", architecture, params)
    again, reloaded = load(tmp_path / "second")
    assert again == architecture
    assert_same(reloaded, params)
    assert load_heads(tmp_path / "second", again) == {}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_checkpoints_tokenizer_reads_unknown_words_as_transformers_does(tmp_path, family):
    import transformers

    folder = make_checkpoint(tmp_path, family)
    ours = Tokenizer.load(folder)
    text = "the quixotic well is 42 metres deep"
    ids = ours.encode(text).ids.tolist()
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    assert ids == theirs.encode(text, add_special_tokens=False)
    assert len(ids) > len(text.split()) and ours.decode(ids) == text


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float16])
def test_half_precision_and_legacy_names_load(tmp_path, dtype):
    _, params = load(make_checkpoint(tmp_path, "bert"))

    def legacy(name):
        return "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")

    rewrite(tmp_path, lambda tensors: {legacy(n): x.astype(dtype) for n, x in tensors.items()})
    assert_same(load(tmp_path)[1], jax.tree.map(lambda x: x.astype(dtype).astype("f4"), params))


def test_tying_comes_from_the_tensors_and_scaling_from_the_config(tmp_path):
    make_checkpoint(tmp_path, "t5")
    config = json.loads((tmp_path / "config.json").read_text())
    config.update(tie_word_embeddings=True, scale_decoder_outputs=False)
    (tmp_path / "config.json").write_text(json.dumps(config))
    architecture, params = load(tmp_path)
    assert (architecture.tied, architecture.scale_output, "lm_head" in params) == (
        False,
        False,
        True,
    )
    rewrite(
        tmp_path, lambda tensors: {**tensors, "lm_head.weight": tensors["shared.weight"].copy()}
    )
    architecture, params = load(tmp_path)
    assert (architecture.tied, architecture.scale_output, "lm_head" in params) == (
        True,
        False,
        False,
    )
    save_backbone(tmp_path / "saved", architecture, params)
    assert load(tmp_path / "saved")[0] == architecture


def test_a_lost_output_head_is_not_replaced_by_the_embeddings(tmp_path):
    make_checkpoint(tmp_path, "t5")
    rewrite(tmp_path, lambda tensors: {n: x for n, x in tensors.items() if "lm_head" not in n})
    with pytest.raises(InputError, match=r"lm_head\.weight .* is missing"):
        load(tmp_path)


def test_a_classifier_with_several_labels_is_no_relevance_head(tmp_path):
    architecture, _ = load(make_checkpoint(tmp_path, "bert", head="relevance"))
    assert "relevance" in load_heads(tmp_path, architecture)
    two = {"classifier.weight": np.ones((2, 32), "f4"), "classifier.bias": np.ones(2, "f4")}
    rewrite(tmp_path, lambda tensors: {**tensors, **two})
    assert load_heads(tmp_path, architecture) == {}


def test_a_missing_or_misshapen_tensor_is_named(tmp_path):
    name = "encoder.layer.1.output.dense.bias"
    rewrite(make_checkpoint(tmp_path, "bert"), lambda tensors: {**tensors, name: np.ones(3, "f4")})
    with pytest.raises(InputError, match=rf"{name} .* has shape \(3,\)"):
        load(tmp_path)
    rewrite(tmp_path, lambda tensors: {n: x for n, x in tensors.items() if n != name})
    with pytest.raises(InputError, match=f"{name} .* is missing"):
        load(tmp_path)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_truncated_file_is_named(tmp_path, name):
    path = make_checkpoint(tmp_path, "bert") / name
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match=f"{name} is damaged"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "gpt2"}, "gpt2"),
        ({"model_type": "bert", "position_embedding_type": "relative_key"}, "relative_key"),
        ({"model_type": "bert", "hidden_act": "mish"}, "mish"),
        ({"model_type": "bert", "hidden_size": "wide"}, "hidden_size"),
        ({"model_type": "bert", "hidden_size": 100}, "multiple"),
        ({"model_type": "bart", "decoder_ffn_dim": 8}, "decoder_ffn_dim"),
    ],
)
def test_unsupported_configs_are_refused(config, message):
    with pytest.raises(InputError, match=message):
        architecture_from_config(config)


def test_mt5_is_not_scaled_though_transformers_saves_it_as_tied(tmp_path):
    import transformers

    transformers.MT5Config().save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    assert not architecture_from_config(config).scale_output
    assert architecture_from_config(config | {"model_type": "t5"}).scale_output


def test_mmberts_position_embedding_type_is_accepted():
    config = {"model_type": "modernbert"}
    found = architecture_from_config(config | {"position_embedding_type": "sans_pos"})
    assert found == architecture_from_config(config)


@pytest.mark.parametrize("settings", [{"model.dtype": "float16"}, {"model.attention_dropout": 1.0}])
def test_unsupported_numerics_are_refused(settings):
    with pytest.raises(InputError, match="must be"):
        load_config(None, settings)


def test_folders_that_are_no_checkpoint_are_refused(tmp_path):
    with pytest.raises(InputError, match="is not a folder"):
        open_model(tmp_path / "absent")
    with pytest.raises(InputError, match=r"no config\.json"):
        open_model(tmp_path)
    (make_checkpoint(tmp_path, "bert") / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(InputError, match="never read"):
        open_model(tmp_path)


def test_only_a_complete_cache_spares_the_network(tmp_path, monkeypatch):
    from huggingface_hub import snapshot_download

    def offline(*arguments, **options):
        if options.get("local_files_only"):
            return snapshot_download(*arguments, **options)
        raise ConnectionError("no route")

    repository = tmp_path / "models--someone--tiny"
    snapshot = make_checkpoint(repository / "snapshots" / "abc", "bert")
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("abc")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.snapshot_download", offline)
    assert resolve("someone/tiny") == snapshot
    (snapshot / "model.safetensors").unlink()
    with pytest.raises(InputError, match=r"someone/tiny .*\(no route\)"):
        resolve("someone/tiny")


def test_a_generators_matrices_are_views_that_outlive_their_pages_and_their_file(tmp_path):
    _, params = load(make_checkpoint(tmp_path, "t5"))
    path = tmp_path / "model.safetensors"
    expected = safetensors.numpy.load(path.read_bytes())[
        "encoder.block.1.layer.1.DenseReluDense.wo.weight"
    ]
    path.unlink()
    kernel = params["encoder"]["layer_1"]["mlp"]["down"]["kernel"]
    assert not kernel.flags.writeable
    np.testing.assert_array_equal(kernel, expected.T)
    release_pages(kernel)
    np.testing.assert_array_equal(kernel, expected.T)
