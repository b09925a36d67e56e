"""Local attention on any back end, in time and memory that grow in proportion to the length.

A row is cut into blocks of queries. Each becomes a short row of its own, with the keys that are
within reach of it. The band is then the same small bias for every block.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped

from msmrc_jax.models.attention import inputs
from msmrc_jax.models.attention.inputs import Bias, Keys, LocalMask, Queries, SegmentMask


def attend(
    queries: Queries,
    keys: Keys,
    values: Keys,
    mask: LocalMask,
    back_end: Callable[[Queries, Keys, Keys, SegmentMask, Bias], Queries],
) -> Queries:
    rows, length, heads, head_width = queries.shape
    block = 2 * mask.reach
    margin = mask.reach
    if length <= block + 2 * margin:  # Blocks would save nothing.
        block = length
        margin = 0
    block_mask = SegmentMask(
        _blocks(mask.segments, block, 0), _blocks(mask.segments, block, margin)
    )
    output = back_end(
        _blocks(queries, block, 0),
        _blocks(keys, block, margin),
        _blocks(values, block, margin),
        block_mask,
        _band(heads, block, margin, mask.reach),
    )
    return output.reshape(rows, -1, heads, head_width)[:, :length]


def _blocks(
    array: Shaped[Array, "rows length ..."], block: int, margin: int
) -> Shaped[Array, "rows*blocks block+2*margin ..."]:
    """Each block, with `margin` tokens of its neighbours on both sides. Padding is 0."""
    rows, _, *rest = array.shape
    blocks = inputs.pad_to_multiple(array, block, axis=1).reshape(rows, -1, block, *rest)
    if margin:
        nothing = jnp.zeros_like(blocks[:, :1, :margin])
        before = jnp.concatenate([nothing, blocks[:, :-1, -margin:]], axis=1)
        after = jnp.concatenate([blocks[:, 1:, :margin], nothing], axis=1)
        blocks = jnp.concatenate([before, blocks, after], axis=2)
    return blocks.reshape(-1, block + 2 * margin, *rest)


def _band(heads: int, block: int, margin: int, reach: int) -> Float[Array, "heads q k"]:
    distances = np.arange(-margin, block + margin) - np.arange(block)[:, None]
    band = np.where(np.abs(distances) <= reach, 0, inputs.MASKED_IN_KERNEL).astype(np.float32)
    return jnp.broadcast_to(band, (heads, *band.shape))
