"""Recomputing a function in the backward pass, with no copy of its inputs."""

from collections.abc import Callable
from typing import Any

import jax
from jaxtyping import Array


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
