"""Activation functions, under the names that transformers gives them."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def gelu(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))


@jax.custom_jvp
def approximate_gelu(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """GELU to within 0.0005, in the tanh form that cuBLAS computes inside a matrix product."""
    return jax.nn.gelu(x, approximate=True)


@approximate_gelu.defjvp
def _exact_gelu_derivative(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # A derivative that shared the tanh would make the compiler write it to memory.
    x = primals[0].astype(jnp.float32)
    cumulative = 0.5 * (1 + jax.lax.erf(x * 0.5**0.5))
    density = jnp.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)
    slope = (cumulative + x * density).astype(tangents[0].dtype)
    return approximate_gelu(*primals), slope * tangents[0]


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": gelu,
    "gelu_new": functools.partial(jax.nn.gelu, approximate=True),
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "tanh": jnp.tanh,
}
