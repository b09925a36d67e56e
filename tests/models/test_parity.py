"""Our models against transformers, on small random checkpoints."""

import functools

import jax
import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers
from flax.traverse_util import flatten_dict
from transformers.models.deberta_v2.modeling_deberta_v2 import build_relative_position
from transformers.models.t5.modeling_t5 import T5Attention

from msmrc_jax.artifacts.exports import export_model
from msmrc_jax.artifacts.pretrained import (
    load_backbone,
    read_architecture,
    save_backbone,
)
from msmrc_jax.artifacts.stored import open_model
from msmrc_jax.models.architecture import Numerics
from msmrc_jax.models.families import deberta, family_of
from msmrc_jax.models.families.t5 import distance_buckets
from msmrc_jax.models.generator import build_generator
from msmrc_jax.models.search import Rules
from msmrc_jax.tasks.registry import task_parts
from msmrc_jax.tasks.task import Task
from tests.models.generating import generator_of
from tests.models.packing import pack, sequences
from tests.tiny import ENCODERS, make_checkpoint

VARIANTS = {
    **{family: (family, {}) for family in ENCODERS},
    "flan": ("t5", {"num_decoder_layers": 1}),
    "t5": ("t5", {"feed_forward_proj": "relu", "tie_word_embeddings": True}),
    "bart": ("bart", {"scale_embedding": True}),
}


def load(folder):
    architecture = read_architecture(folder)
    return architecture, load_backbone(folder, architecture)


def load_theirs(folder, architecture):
    auto = transformers.AutoModelForSeq2SeqLM if architecture.generative else transformers.AutoModel
    model, report = auto.from_pretrained(folder, output_loading_info=True)
    assert not [name for name in report["missing_keys"] if "pooler" not in name]
    assert not report["unexpected_keys"]
    return model.eval()


def torch_inputs(architecture, rows):
    tokens, types, _, segments = (torch.tensor(x).long() for x in rows)
    typed = {"token_type_ids": types} if architecture.family in ("bert", "electra") else {}
    return {"input_ids": tokens, "attention_mask": segments, **typed}


@pytest.mark.parametrize("variant", VARIANTS)
def test_outputs_and_gradients_match(tmp_path, variant):
    family, overrides = VARIANTS[variant]
    folder = make_checkpoint(tmp_path, family, **overrides)
    a, params = load(folder)
    theirs = load_theirs(folder, a)
    rows = pack([[s] for s in sequences(24, 9)], 24, a.pad_id)
    targets, _, positions, owners = pack([[s] for s in sequences(5, 20, seed=1)], 20, a.pad_id)
    real = (owners if a.generative else rows[3])[..., None] > 0
    size = a.vocab_size if a.generative else a.width
    probe = np.random.default_rng(0).normal(0, 0.1, (*real.shape[:2], size)).astype("f4") * real

    def loss(params):
        if a.generative:
            model = build_generator(a, Numerics()).bind({"params": params})
            out = model.decode(model.encode(*rows), rows[3], targets, positions, owners)[..., :size]
        else:
            out = family_of(a).module(a, Numerics()).apply({"params": params}, *rows)
        return (out * probe).sum(), out

    gradients, out = jax.jit(jax.grad(loss, has_aux=True))(params)
    extra = {"decoder_input_ids": torch.tensor(targets).long()} if a.generative else {}
    expected = theirs(**torch_inputs(a, rows), **extra)[0]
    np.testing.assert_allclose(out * real, expected.detach().numpy() * real, atol=1e-4)

    # Their gradients, written as a checkpoint, come back under our names.
    (expected * torch.tensor(probe)).sum().backward()
    named = theirs.named_parameters(remove_duplicate=False)
    tensors = {name: p.grad.numpy() for name, p in named if p.grad is not None}
    safetensors.numpy.save_file(tensors, tmp_path / "gradients")
    (tmp_path / "gradients").replace(folder / "model.safetensors")
    gradients = flatten_dict(gradients, sep="/")
    for path, gradient in flatten_dict(load_backbone(folder, a), sep="/").items():
        if path != "lm_head/bias":  # A buffer in transformers.
            np.testing.assert_allclose(gradients[path], gradient, atol=1e-4, err_msg=path)


@pytest.mark.parametrize("variant", VARIANTS)
def test_transformers_reads_what_we_save_and_we_read_what_it_saves(tmp_path, variant):
    family, overrides = VARIANTS[variant]
    a, params = load(make_checkpoint(tmp_path / "first", family, **overrides))
    save_backbone(tmp_path / "ours", a, params)
    original, saved = load_theirs(tmp_path / "first", a), load_theirs(tmp_path / "ours", a)
    inputs = torch_inputs(a, pack([sequences(9)], 9))
    if a.generative:
        inputs["decoder_input_ids"] = inputs["input_ids"]
    assert torch.equal(saved(**inputs)[0], original(**inputs)[0])

    saved.save_pretrained(tmp_path / "theirs", max_shard_size="40KB")
    assert (tmp_path / "theirs" / "model.safetensors.index.json").exists()
    again, reloaded = load(tmp_path / "theirs")
    assert again == a
    jax.tree.map(np.testing.assert_array_equal, reloaded, params)


@pytest.mark.parametrize("head", ["pointer", "relevance"])
@pytest.mark.parametrize(
    ("family", "overrides"),
    [*((family, {}) for family in ENCODERS), ("modernbert", {"classifier_pooling": "mean"})],
)
@torch.no_grad()
def test_pretrained_heads_match_in_a_packed_row(tmp_path, family, overrides, head):
    folder = make_checkpoint(tmp_path / "public", family, head=head, **overrides)
    model = open_model(folder)
    a = model.spec.architecture
    assert list(model.params) == ["backbone", head]
    first, second = sequences(7, 21)
    rows = pack([[first, second]], 32, a.pad_id)
    batch = dict(zip(("tokens", "types", "positions", "segments"), rows, strict=True))
    batch["first_tokens"] = np.array([[0, 7]])
    task = Task(task_parts(model.spec.task), model.spec, model.decoding, model.tokenizer)
    ours = jax.jit(task.model.predict)(model.params, batch)

    inputs = torch_inputs(a, pack([[second]], 21))
    if head == "relevance":
        theirs = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
        np.testing.assert_allclose(ours["slot"][head][:, 1], theirs(**inputs).logits, atol=1e-4)
        return
    export_model(model, tmp_path / "export")
    for source in (folder, tmp_path / "export"):
        out = transformers.AutoModelForQuestionAnswering.from_pretrained(source)(**inputs)
        expected = np.stack([out.start_logits, out.end_logits], axis=-1)
        np.testing.assert_allclose(ours["token"][head][:, 7:28], expected, atol=1e-4)
    jax.tree.map(np.testing.assert_array_equal, open_model(source).params, model.params)


def test_a_classifier_of_two_labels_is_no_pointer(tmp_path):
    kind = ["ModernBertForSequenceClassification"]
    folder = make_checkpoint(tmp_path, "modernbert", head="pointer", architectures=kind)
    assert list(open_model(folder).params) == ["backbone"]


def test_debertas_distance_buckets_match_at_their_real_size(tmp_path):
    sizes = {"position_buckets": 256, "max_relative_positions": -1}
    a = read_architecture(make_checkpoint(tmp_path, "deberta", **sizes))
    tokens = torch.zeros(600, 1)
    expected = (build_relative_position(tokens, tokens, 256, 512)[0] + 256).clamp(0, 511)
    np.testing.assert_array_equal(deberta.distance_buckets(600, a), expected)


@pytest.mark.parametrize("causal", [False, True])
def test_distance_buckets_match(causal):
    distances = np.arange(-600, 600)[None]
    expected = T5Attention._relative_position_bucket(torch.tensor(distances), not causal, 32, 128)
    np.testing.assert_array_equal(distance_buckets(distances, 32, 128, causal), expected)


@pytest.mark.parametrize(
    ("family", "beams", "penalty", "early"),
    [("t5", 5, 1.0, False), ("t5", 1, 1.0, False), ("bart", 3, 2.0, False), ("t5", 3, 2.0, True)],
)
def test_generation_matches(tmp_path, family, beams, penalty, early):
    """Forty questions of two lengths, so that the pool is refilled, and shrinks both ways."""
    a, params = load(make_checkpoint(tmp_path, family))
    # Larger weights make the output depend on the input.
    params = jax.tree.map(lambda x: x * 3 if x.ndim == 2 else x, params)
    save_backbone(tmp_path, a, params)
    theirs = load_theirs(tmp_path, a)
    rows = pack([[s] for s in sequences(*range(4, 42), 130, 140)], 140, a.pad_id)
    prefix = a.decoder_prefix
    their_generate = functools.partial(
        theirs.generate,
        **torch_inputs(a, rows),
        decoder_input_ids=torch.tensor([prefix] * 40),
        num_beams=beams,
        max_new_tokens=10,
        forced_eos_token_id=None,
        **({"length_penalty": penalty, "early_stopping": early} if beams > 1 else {}),
    )
    # A random model hardly ever ends, so a token that it often emits serves as the end.
    emitted = their_generate()[:, len(prefix) :].tolist()
    end_id = max(range(5, a.vocab_size), key=lambda i: min(sum(i in e for e in emitted), 25))
    expected = their_generate(eos_token_id=end_id)[:, len(prefix) :].tolist()
    rules = Rules(prefix, end_id, beams, 10, penalty, early)
    out = generator_of(build_generator(a, Numerics()), params, rules)(rows)
    assert 0 < out.finished.sum() < 40
    assert out.finished.tolist() == [end_id in tokens for tokens in expected]
    assert [tokens[:n].tolist() for tokens, n in zip(out.tokens, out.lengths, strict=True)] == [
        tokens[: [*tokens, end_id].index(end_id)] for tokens in expected
    ]


@pytest.mark.parametrize("tied", [True, False])
def test_random_t5_weights_have_the_scales_of_transformers(tmp_path, tied):
    sizes = {"d_model": 128, "d_kv": 64, "d_ff": 256, "num_heads": 8, "num_layers": 1}
    config = transformers.T5Config(vocab_size=256, tie_word_embeddings=tied, **sizes)
    torch.manual_seed(0)
    transformers.T5ForConditionalGeneration(config).save_pretrained(tmp_path)
    architecture, theirs = load(tmp_path)
    model = build_generator(architecture, Numerics())
    rows = pack([sequences(24)], 24)
    logits, variables = jax.jit(model.init_with_output)(jax.random.key(0), *rows)
    assert 0.7 < logits.std() < 1.5
    ours = flatten_dict(variables["params"], sep="/")
    for path, weights in flatten_dict(theirs, sep="/").items():
        # transformers gives an unscaled output layer a deviation of 1, and so huge logits.
        if tied or path not in ("tokens/embedding", "lm_head/kernel"):
            assert np.std(ours[path]) == pytest.approx(weights.std(), rel=0.2), path
