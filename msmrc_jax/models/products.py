"""Matrix products that are faster, or more exact, than the plain one."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def few_rows_matmul(
    x: Float[Array, "tokens inputs"], kernel: Float[Array, "inputs outputs"]
) -> Float[Array, "tokens outputs"]:
    """For a CPU, and a `kernel` that is the transpose of a stored array.

    XLA copies a product's right operand into blocks at every call, which for a few rows takes
    longer than the arithmetic. So the kernel goes on the left, and barriers keep it there.
    """
    barrier = jax.lax.optimization_barrier
    transposed: Float[Array, "outputs tokens"] = barrier(kernel.T @ barrier(x.T))
    return transposed.T


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def float32_einsum(subscripts: str, left: Array, right: Array) -> Array:
    """For logits, which need float32. Their gradient does not, and is rounded to the operands'.

    Autodiff alone would run both products of the backward pass in float32, at half the speed.
    """
    return jnp.einsum(subscripts, left, right, preferred_element_type=jnp.float32)


def _forward(subscripts: str, left: Array, right: Array) -> tuple[Array, tuple[Array, Array]]:
    return float32_einsum(subscripts, left, right), (left, right)


def _backward(subscripts: str, operands: tuple[Array, Array], d_result: Array) -> tuple[Array, ...]:
    result, pull_back = jax.vjp(functools.partial(jnp.einsum, subscripts), *operands)
    return pull_back(d_result.astype(result.dtype))


float32_einsum.defvjp(_forward, _backward)
