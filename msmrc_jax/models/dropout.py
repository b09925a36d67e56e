"""Dropout whose mask is a hash of the key and each element's index.

Such a mask costs a few integer operations, where Threefry costs more than the layer that it
masks. It also fuses with its neighbours, so that a backward pass need not store it.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

# 2**32 over the golden ratio, which spreads consecutive indices over all 32 bits.
_INDEX_MULTIPLIER = 0x9E3779B1


def keep_mask(key: Array, shape: tuple[int, ...], rate: float) -> Bool[Array, "..."]:
    """True for the elements to keep. Indices are global, so sharding does not change the mask."""
    key_words = jax.random.key_data(key)
    bits = jnp.broadcast_to(key_words[0], shape)
    stride = _INDEX_MULTIPLIER
    for axis in reversed(range(len(shape))):
        bits += jax.lax.broadcasted_iota(jnp.uint32, shape, axis) * np.uint32(stride)
        stride = stride * shape[axis] % 2**32
    # MurmurHash3's finaliser. The key's second word enters midway, or the masks of two keys would
    # be shifted copies of each other. The last shift changes only low bits, so it is left out.
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B) + key_words[-1]
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits >= np.uint32(rate * 2**32)


def drop(x: Float[Array, "*shape"], key: Array, rate: float) -> Float[Array, "*shape"]:
    return jnp.where(keep_mask(key, x.shape, rate), x * (1 / (1 - rate)), 0)
