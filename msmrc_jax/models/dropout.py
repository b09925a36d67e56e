"""Dropout from a counter hash: on a CPU, Threefry costs more than the layers that it masks."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float


def keep_mask(key: Array, shape: tuple[int, ...], rate: float) -> Bool[Array, "..."]:
    """A function of the key and each element's global index, so the same on any mesh."""
    words = jax.random.key_data(key)
    bits, stride = jnp.broadcast_to(words[0], shape), 0x9E3779B1
    for axis in reversed(range(len(shape))):
        bits += jax.lax.broadcasted_iota(jnp.uint32, shape, axis) * np.uint32(stride)
        stride = stride * shape[axis] % 2**32
    # MurmurHash3's finaliser. The second word enters midway, or the masks of two keys would be
    # shifted copies of each other. Its last shift changes only low bits, so it is left out.
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B) + words[-1]
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits >= np.uint32(rate * 2**32)


def dropout(
    module: nn.Module, x: Float[Array, "*shape"], rate: float, train: bool
) -> Float[Array, "*shape"]:
    """Draws its key from the module's "dropout" stream."""
    if not train or rate == 0:
        return x
    return jnp.where(keep_mask(module.make_rng("dropout"), x.shape, rate), x * (1 / (1 - rate)), 0)
