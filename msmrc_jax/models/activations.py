"""Activation functions, under the names that transformers gives them, and their recomputing."""

import functools
import math
from collections.abc import Callable
from typing import Any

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


def recomputed(function: Callable[..., Array]) -> Callable[..., Array]:
    """Like `jax.checkpoint`: the backward pass saves only the arguments, and runs `function` again.

    `jax.checkpoint` rounds what it saves in an operation of its own, which on a GPU reads and
    writes each argument once more.
    """
    wrapped = jax.custom_vjp(function)

    def forward(*arguments: Any) -> tuple[Array, tuple[Any, ...]]:
        return function(*arguments), arguments

    def backward(arguments: tuple[Any, ...], d_output: Array) -> tuple[Any, ...]:
        # Without the barrier, the compiler would reuse the forward pass's values after all.
        arguments, d_output = jax.lax.optimization_barrier((arguments, d_output))
        _, pull_back = jax.vjp(function, *arguments)
        return pull_back(d_output)

    wrapped.defvjp(forward, backward)
    return wrapped
