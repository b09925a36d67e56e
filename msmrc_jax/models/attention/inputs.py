"""What every attention back end takes: the arrays' layout, the masks, and dropout.

Sequences are packed into rows. A token's segment id says which sequence of its row it belongs
to, counting from 1, and padding has the id 0.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from msmrc_jax.models.dropout import keep_mask

# Finite, so that a query with nothing to attend to gets an average and not NaN.
MASKED = -1e9
# For fused kernels: far below any real logit, exact in bfloat16, and safe to subtract in float32.
MASKED_IN_KERNEL = -(2.0**15)

Queries = Float[Array, "rows q heads d"]
Keys = Float[Array, "rows k heads d"]
# Only the unfused back ends take one for each row.
Bias = Float[Array, "*rows heads #q k"]


class SegmentMask(NamedTuple):
    """Each query attends to the keys that have its segment id.

    In an encoder, both are the same ids. In cross-attention, the keys' are the encoder's.
    """

    query_segments: Int[Array, "rows q"]
    key_segments: Int[Array, "rows k"]

    def allowed(self) -> Bool[Array, "rows q k"]:
        return self.query_segments[:, :, None] == self.key_segments[:, None, :]


class CausalMask(NamedTuple):
    """A decoder's mask: each token attends to its own sequence, up to itself."""

    segments: Int[Array, "rows length"]

    def allowed(self) -> Bool[Array, "rows q k"]:
        return jnp.tril(SegmentMask(self.segments, self.segments).allowed())


class DenseMask(NamedTuple):
    """Any other mask, such as that of a decoder's cache."""

    visible: Bool[Array, " rows #q k"]

    def allowed(self) -> Bool[Array, " rows #q k"]:
        return self.visible


Mask = SegmentMask | CausalMask | DenseMask


class LocalMask(NamedTuple):
    """Each token attends to its own sequence, as far as `reach` tokens on each side.

    No back end sees one: `local.attend` turns it into a `SegmentMask` and a bias.
    """

    segments: Int[Array, "rows length"]
    reach: int


class Dropout(NamedTuple):
    """Dropout on the attention weights. Every back end drops the same ones for a key."""

    key: Array
    rate: float

    def keep(self, shape: tuple[int, ...]) -> Bool[Array, "rows heads q k"]:
        return keep_mask(self.key, shape, self.rate)


def mask_bias(allowed: Bool[Array, "*shape"]) -> Float[Array, "*shape"]:
    """What to add to logits so that softmax gives no weight to those that are not allowed."""
    return jnp.where(allowed, jnp.float32(0), jnp.float32(MASKED))


def pad_to_multiple(array: Array, multiple: int, axis: int, fill: float = 0) -> Array:
    """Pads the end of one axis."""
    padding = [(0, 0)] * array.ndim
    padding[axis] = (0, -array.shape[axis] % multiple)
    return jnp.pad(array, padding, constant_values=fill)
