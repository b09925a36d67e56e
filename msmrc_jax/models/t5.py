"""T5 1.0, 1.1 and Flan: relative positions, and a norm after the last layer."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from msmrc_jax.models.attention import Bias
from msmrc_jax.models.dropout import dropout
from msmrc_jax.models.encoder_decoder import EncoderDecoder, Stack
from msmrc_jax.models.layers import Hidden, table


def distance_buckets(
    distances: Int[Array, "q k"], buckets: int, max_distance: int, causal: bool
) -> Int[Array, "q k"]:
    """Near keys have a bucket each, and far ones share buckets that widen geometrically."""
    if causal:
        offset, distances = jnp.zeros_like(distances), jnp.maximum(-distances, 0)
    else:
        buckets //= 2
        offset, distances = (distances > 0) * buckets, jnp.abs(distances)
    exact = buckets // 2
    # Edges are found on the host: a device's logarithm may round a distance on an edge either way.
    wide = np.ceil(np.geomspace(exact, max_distance, buckets - exact, endpoint=False) - 1e-6)
    edges = np.concatenate([np.arange(1, exact), wide]).astype(np.int32)
    return offset + (distances[..., None] >= edges).sum(-1)


class T5Stack(Stack):
    def setup(self) -> None:
        super().setup()
        self.distances = table(self.architecture.position_buckets, self.architecture.heads)

    def before(self, x: Hidden, positions: Int[Array, " tokens"], train: bool) -> Hidden:
        return dropout(self, x.astype(self.numerics.dtype), self.numerics.dropout, train)

    def after(self, x: Hidden, train: bool) -> Hidden:
        return dropout(self, self.norm(x), self.numerics.dropout, train)

    def add_distances(self, bias: Bias, distances: Int[Array, "q k"]) -> Bias:
        a = self.architecture
        buckets = distance_buckets(distances, a.position_buckets, a.max_distance, self.causal)
        return bias + self.distances(buckets).transpose(2, 0, 1)


class T5(EncoderDecoder):
    stack = T5Stack
