"""Checks a fused attention kernel against the reference, before a process first relies on it."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from msmrc_jax.devices import hosts
from msmrc_jax.devices.platforms import platform_of
from msmrc_jax.models import attention
from msmrc_jax.models.attention.inputs import SegmentMask

_HEADS = 2
# Two packed sequences with padding, one sequence with none, and an empty row. The length is long
# enough for a kernel to use its largest blocks.
_SEGMENT_LENGTHS = ((200, 150, 162), (512, 0, 0), (0, 0, 512))
# Cross-attention has the case in which some cuDNN versions give NaN: 192 keys, and in the second
# row padding queries that match none of them.
_CROSS_KEY_LENGTHS = ((80, 60, 52), (192, 0, 0), (0, 0, 192))
_CROSS_QUERY_LENGTHS = ((12, 10, 10), (20, 0, 12), (0, 0, 32))
_SEGMENT_IDS = (1, 2, 0)
# Of an array's norm. Rounding to bfloat16 gives under 1%, and a wrong mask or scale over 10%.
_TOLERANCE = 0.03
_RESULTS = ("output", "query gradient", "key gradient", "value gradient", "bias gradient")


@functools.cache
def kernel_fault(
    kernel: str,
    dtype: str,
    head_width: int,
    with_bias: bool,
    cross: bool = False,
    deterministic: bool = False,
) -> str | None:
    """What is wrong with the kernel on any host's devices, or None if it works on all.

    `cross` checks it with few queries, as a decoder has. It is compiled as the training step is:
    on a B200, cuDNN refuses to be `deterministic` with a bias's gradient. All processes must call
    this together, so that they go on to run the same program.
    """
    try:
        fault = _disagreement(kernel, dtype, head_width, with_bias, cross, deterministic)
    except Exception as error:  # Drivers, compilers and JAX each fail in a way of their own.
        first_line = str(error).strip().partition("\n")[0]
        fault = f"{type(error).__name__}: {first_line[:300]}"
    return next(filter(None, hosts.gather(fault)), None)


def _disagreement(
    kernel: str, dtype: str, head_width: int, with_bias: bool, cross: bool, deterministic: bool
) -> str | None:
    query_segments, segments = (
        np.array([np.repeat(_SEGMENT_IDS, row) for row in lengths], np.int32)
        for lengths in (
            (_CROSS_QUERY_LENGTHS, _CROSS_KEY_LENGTHS) if cross else [_SEGMENT_LENGTHS] * 2
        )
    )
    rng = np.random.default_rng(0)
    queries, d_output = rng.normal(size=(2, *query_segments.shape, _HEADS, head_width))
    keys, values = rng.normal(size=(2, *segments.shape, _HEADS, head_width))
    inputs = [array.astype(jnp.dtype(dtype)) for array in (queries / head_width**0.5, keys, values)]
    if with_bias:
        bias = rng.normal(size=(_HEADS, queries.shape[1], keys.shape[1]))
        inputs.append(bias.astype(np.float32))
    mask = SegmentMask(jnp.asarray(query_segments), jnp.asarray(segments))
    # A query that matches no key may get any finite output. A NaN survives the product.
    has_keys = mask.allowed().any(-1)[:, :, None, None].astype(dtype)

    def results(attend: Callable[..., Array], *inputs: Array) -> list[Float[Array, "..."]]:
        def masked(queries: Array, keys: Array, values: Array, bias: Array | None = None) -> Array:
            return attend(queries, keys, values, mask, bias) * has_keys

        output, backward = jax.vjp(masked, *inputs)
        return [output, *backward(jnp.asarray(d_output, output.dtype))]

    options = platform_of().step_options(deterministic)
    fused = jax.jit(functools.partial(results, attention.FUSED[kernel]), compiler_options=options)
    plain = jax.jit(functools.partial(results, attention.UNFUSED["reference"]))
    found = fused(*inputs)
    with jax.default_matmul_precision("highest"):
        expected = plain(*(array.astype(np.float32) for array in inputs))
    for name, ours, reference in zip(_RESULTS, found, expected, strict=False):
        difference = np.asarray(ours, np.float32) - np.asarray(reference)
        error = np.linalg.norm(difference) / np.linalg.norm(reference)
        if not error <= _TOLERANCE:  # Also true for NaN.
            return f"its {name} differs from the reference's by {error:.0%}"
    return None
