"""Attention, dropout and packing."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from msmrc_jax.artifacts.pretrained import load_backbone, read_architecture
from msmrc_jax.models.activations import approximate_gelu
from msmrc_jax.models.architecture import Numerics
from msmrc_jax.models.attention.inputs import SegmentMask
from msmrc_jax.models.dropout import keep_mask
from msmrc_jax.models.families.bert import Encoder
from msmrc_jax.models.layers import LayerStyle, MultiHeadAttention
from tests.models.packing import pack, sequences
from tests.tiny import make_checkpoint


@pytest.fixture(scope="module")
def roberta(tmp_path_factory):
    folder = make_checkpoint(tmp_path_factory.mktemp("roberta"), "roberta", num_hidden_layers=1)
    architecture = read_architecture(folder)
    return architecture, {"params": load_backbone(folder, architecture)}


@pytest.mark.smoke
def test_packed_sequences_equal_separate_ones(roberta):
    architecture, variables = roberta
    first, second = sequences(7, 5)
    rows = pack([[first, second], [first], [second], []], 14)
    out = np.asarray(jax.jit(Encoder(architecture, Numerics()).apply)(variables, *rows))
    np.testing.assert_allclose(out[0, :12], np.concatenate([out[1, :7], out[2, :5]]), atol=1e-5)
    assert np.isfinite(out).all()


def test_remat_and_bfloat16_keep_the_gradients(roberta):
    architecture, variables = roberta
    rows = pack([sequences(7, 5), []], 14)

    def gradient(numerics, seed=0):
        def loss(variables):
            rngs = {"dropout": jax.random.key(seed)}
            out = Encoder(architecture, numerics).apply(variables, *rows, True, rngs=rngs)
            assert out.dtype == numerics.dtype
            return out[..., 0].astype(jnp.float32).sum()

        gradients = jax.jit(jax.grad(loss))(variables)
        return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(gradients)])

    plain = gradient(Numerics())
    np.testing.assert_allclose(gradient(Numerics(remat=True)), plain, atol=1e-4)
    assert np.linalg.norm(gradient(Numerics("bfloat16")) - plain) < 0.03 * np.linalg.norm(plain)


def test_attention_dropout_varies_and_is_unbiased(roberta):
    architecture, variables = roberta
    params = {"params": variables["params"]["layer_0"]["attention"]}
    x = np.random.default_rng(0).normal(size=(6, 32)).astype(np.float32)

    def run(key, train):
        module = MultiHeadAttention(architecture, Numerics(attention_dropout=0.5), LayerStyle())
        bound = module.bind(params, rngs={"dropout": key})
        return bound(x, None, SegmentMask(*jnp.ones((2, 1, 6), int)), None, train)

    both = jax.jit(jax.vmap(lambda key: (run(key, True), run(key, False))))
    noisy, exact = jax.device_get(both(jax.random.split(jax.random.key(0), 4000)))
    assert noisy.std(0).min() > 0.03
    np.testing.assert_allclose(noisy.mean(0), exact[0], atol=0.02)


@pytest.mark.smoke
@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_masks_look_independent(rate):
    shape = (4, 256, 256)
    draw = jax.jit(lambda key: keep_mask(key, shape, rate))
    keys = jax.random.split(jax.random.key(0))
    first, second = ((np.asarray(draw(key)) - (1 - rate)) / (rate - rate**2) ** 0.5 for key in keys)
    noise = first.size**-0.5
    assert abs(first.mean()) < 4 * noise
    for axis in (1, 2):
        assert first.sum(axis).var() / 256 == pytest.approx(1, abs=0.2)
    # Correlations at every shift, of a mask with itself and with another key's.
    spectrum = np.fft.rfftn(first)
    own, cross = (
        np.fft.irfftn(spectrum * np.fft.rfftn(other).conj()).ravel() / first.size
        for other in (first, second)
    )
    assert np.abs(own[1:]).max() < 6 * noise
    assert np.abs(cross).max() < 6 * noise


def test_the_approximate_gelu_and_its_slope_are_close_to_gelus():
    x = np.linspace(-8, 8, 2001, dtype=np.float32)

    def value_and_slope(function):
        return jax.jit(jax.vmap(jax.value_and_grad(function)))(x)

    value, slope = value_and_slope(approximate_gelu)
    exact_value, exact_slope = value_and_slope(lambda x: jax.nn.gelu(x, approximate=False))
    np.testing.assert_allclose(value, exact_value, atol=5e-4)
    np.testing.assert_allclose(slope, exact_slope, atol=1e-5)
