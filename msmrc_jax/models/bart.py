"""BART: learned positions, and a norm before the first layer."""

from jaxtyping import Array, Int

from msmrc_jax.models.dropout import dropout
from msmrc_jax.models.encoder_decoder import EncoderDecoder, Stack
from msmrc_jax.models.layers import Hidden, table


class BartStack(Stack):
    def setup(self) -> None:
        super().setup()
        a = self.architecture
        self.positions = table(a.max_length + a.position_offset, a.width)

    def before(self, x: Hidden, positions: Int[Array, " tokens"], train: bool) -> Hidden:
        a = self.architecture
        if a.scale_embedding:
            x *= a.width**0.5
        x = self.norm(x + self.positions(positions + a.position_offset))
        return dropout(self, x, self.numerics.dropout, train)


class Bart(EncoderDecoder):
    stack = BartStack
