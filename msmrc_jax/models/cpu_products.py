"""Float32 matrix products that are faster on a CPU than the plain one."""

import jax
import jax.numpy as jnp
from jax.experimental.layout import Layout, with_layout_constraint
from jaxtyping import Array, Float

_Inputs = Float[Array, "tokens inputs"]
_Kernel = Float[Array, "inputs outputs"]
_Outputs = Float[Array, "tokens outputs"]


def few_rows_matmul(x: _Inputs, kernel: _Kernel) -> _Outputs:
    """For a `kernel` that is the transpose of a stored array.

    XLA copies a product's right operand into blocks at every call, which for a few rows takes
    longer than the arithmetic. So the kernel goes on the left, and barriers keep it there.
    """
    barrier = jax.lax.optimization_barrier
    transposed: Float[Array, "outputs tokens"] = barrier(kernel.T @ barrier(x.T))
    return transposed.T


@jax.custom_vjp
def rounded_matmul(x: _Inputs, kernel: _Kernel) -> _Outputs:
    """Rounds the operands to bfloat16, for CPUs that have instructions for it.

    XLA uses those only for row-major operands and a float32 result. So the gradient is written
    out, with transposes that are carried out and not folded into the product.
    """
    output, _ = _forward(x, kernel)
    return output


def _forward(x: _Inputs, kernel: _Kernel) -> tuple[_Outputs, tuple[_Inputs, _Kernel]]:
    x = x.astype(jnp.bfloat16)
    kernel = kernel.astype(jnp.bfloat16)
    return _product(x, kernel), (x, kernel)


def _backward(saved: tuple[_Inputs, _Kernel], d_output: _Outputs) -> tuple[_Inputs, _Kernel]:
    x, kernel = saved
    d_output = d_output.astype(jnp.bfloat16)
    d_x = _product(d_output, kernel.T)
    inputs, outputs = kernel.shape
    # Of the two ways to the kernel's gradient, this takes the one that transposes less.
    d_kernel = _product(x.T, d_output) if inputs <= outputs else _product(d_output.T, x).T
    return d_x, d_kernel


rounded_matmul.defvjp(_forward, _backward)


def _product(left: Float[Array, "m k"], right: Float[Array, "k n"]) -> Float[Array, "m n"]:
    result = jnp.matmul(_row_major(left), _row_major(right), preferred_element_type=jnp.float32)
    return _row_major(result)


def _row_major(matrix: Float[Array, "m n"]) -> Float[Array, "m n"]:
    return with_layout_constraint(matrix, Layout(major_to_minor=(0, 1)))
