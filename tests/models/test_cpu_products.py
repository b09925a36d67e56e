"""The rounded product, against NumPy's exact product of rounded operands."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from msmrc_jax.models.cpu_products import rounded_matmul


def rounded(array):
    return array.astype(jnp.bfloat16).astype(np.float64)


@pytest.mark.parametrize("sizes", [(1, 8, 8), (5, 1, 7), (7, 5, 1), (96, 32, 160), (96, 160, 32)])
def test_the_product_and_its_gradients_round_only_their_operands(sizes):
    tokens, inputs, outputs = sizes
    random = np.random.default_rng(0)
    x = random.standard_normal((tokens, inputs), np.float32)
    kernel = random.standard_normal((inputs, outputs), np.float32)
    d_output = random.standard_normal((tokens, outputs), np.float32)

    @jax.jit
    def both_passes(x, kernel, d_output):
        output, pull_back = jax.vjp(rounded_matmul, x, kernel)
        return output, *pull_back(d_output)

    expected = (
        rounded(x) @ rounded(kernel),
        rounded(d_output) @ rounded(kernel).T,
        rounded(x).T @ rounded(d_output),
    )
    for ours, exact in zip(both_passes(x, kernel, d_output), expected, strict=True):
        assert ours.dtype == jnp.float32
        np.testing.assert_allclose(ours, exact, atol=1e-4)
