"""A float32 matrix product with operands rounded to bfloat16, for CPUs that are faster so.

XLA uses their bfloat16 instructions only for row-major operands and a float32 result. So the
gradient is written out, with transposes that are carried out and not folded into the product.
"""

import jax
import jax.numpy as jnp
from jax.experimental.layout import Layout, with_layout_constraint
from jaxtyping import Array, Float

_Inputs = Float[Array, "tokens inputs"]
_Kernel = Float[Array, "inputs outputs"]
_Outputs = Float[Array, "tokens outputs"]


@jax.custom_vjp
def rounded_matmul(x: _Inputs, kernel: _Kernel) -> _Outputs:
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
