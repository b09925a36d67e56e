"""The encoder-decoder that T5 and BART are: they differ only in their `Stack`."""

from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from msmrc_jax.models.architecture import Architecture, Numerics
from msmrc_jax.models.attention import Bias, KeysValues, encoder_mask, mask_bias, segment_bias
from msmrc_jax.models.heads import VocabularyHead
from msmrc_jax.models.layers import Hidden, Ids, layers, norm, table


class Cache(NamedTuple):
    """What the decoder keeps between steps.

    A group's beams share one row of `past`, with a slot for each step and beam. Slots are written
    once and never moved: when the search reorders its beams, only `ancestors` is reordered, and
    masks the slots of other beams. The beams are also the queries of one row of `memory`.

    The steps form a ring, and all groups write at `clock`. So a new group can start at any time.
    """

    clock: Int[Array, ""]
    past: list[KeysValues]
    ancestors: Bool[Array, "groups beams steps*beams"]
    memory: list[KeysValues]
    memory_bias: Bias


class Stack(nn.Module):
    """An encoder or a decoder. Subclasses say how positions enter, and where the norm goes."""

    architecture: Architecture
    numerics: Numerics
    causal: bool

    def setup(self) -> None:
        a = self.architecture
        self.norm = norm(a, self.numerics)
        self.layer = layers(a, self.numerics, a.decoder_layers if self.causal else a.layers)

    def before(self, x: Hidden, positions: Int[Array, " tokens"], train: bool) -> Hidden:
        raise NotImplementedError

    def after(self, x: Hidden, train: bool) -> Hidden:
        return x

    def add_distances(self, bias: Bias, distances: Int[Array, "q k"]) -> Bias:
        """Adds what depends on a key's position less its query's."""
        return bias

    def __call__(
        self,
        x: Hidden,
        positions: Ids,
        segments: Ids,
        memory: Hidden | None,
        memory_bias: Bias | None,
        train: bool,
    ) -> Hidden:
        # A sequence is contiguous in its row, so all rows have the same distances.
        index = jnp.arange(segments.shape[1])
        if self.causal:
            bias = segment_bias(segments, segments, causal=True)
        else:
            bias = encoder_mask(segments, self.numerics, train)
        bias = self.add_distances(bias, index - index[:, None])
        x = self.before(x, positions.ravel(), train)
        for layer in self.layer:
            x = layer(x, bias, memory, memory_bias, train)
        return self.after(x, train)


class EncoderDecoder(nn.Module):
    architecture: Architecture
    numerics: Numerics
    stack: ClassVar[type[Stack]]

    def setup(self) -> None:
        a = self.architecture
        self.tokens = table(a.padded_vocab_size, a.width)
        self.encoder = self.stack(a, self.numerics, causal=False)
        self.decoder = self.stack(a, self.numerics, causal=True)
        self.lm_head = VocabularyHead(a)

    def __call__(
        self, tokens: Ids, types: Ids, positions: Ids, segments: Ids
    ) -> Float[Array, "rows length vocab"]:
        """Touches every parameter, for `init`."""
        memory = self.encode(tokens, types, positions, segments)
        return self.decode(memory, segments, tokens, positions, segments)

    def encode(
        self, tokens: Ids, types: Ids, positions: Ids, segments: Ids, train: bool = False
    ) -> Float[Array, "rows length width"]:
        x = self.encoder(self.tokens(tokens.ravel()), positions, segments, None, None, train)
        return x.reshape(*tokens.shape, -1)

    def decode(
        self,
        memory: Float[Array, "groups m width"],
        memory_owners: Int[Array, "groups m"],
        inputs: Int[Array, "groups t"],
        positions: Int[Array, "groups t"],
        owners: Int[Array, "groups t"],
        train: bool = False,
    ) -> Float[Array, "groups t vocab"]:
        """Each input sees the earlier inputs and the memory that have its owner; 0 is padding."""
        flat, bias = memory.reshape(-1, memory.shape[-1]), segment_bias(owners, memory_owners)
        x = self.decoder(self.tokens(inputs.ravel()), positions, owners, flat, bias, train)
        return self.lm_head(x, self.tokens.embedding).reshape(*inputs.shape, -1)

    def start(
        self,
        memory: Float[Array, "groups m width"],
        memory_mask: Bool[Array, "groups m"],
        beams: int,
        steps: int,
    ) -> Cache:
        """An empty cache, in which a group can take `steps` calls of `step`."""
        a = self.architecture
        groups, flat = len(memory), memory.reshape(-1, a.width)
        empty = jnp.zeros((groups, a.heads, steps * beams, a.head_width), self.numerics.dtype)
        return Cache(
            clock=jnp.int32(0),
            past=[KeysValues(empty, empty)] * a.decoder_layers,
            ancestors=jnp.zeros((groups, beams, steps * beams), bool),
            memory=[layer.cross_attention.project(flat, groups) for layer in self.decoder.layer],
            memory_bias=mask_bias(memory_mask[:, None, None]),
        )

    def step(
        self,
        cache: Cache,
        tokens: Int[Array, "groups beams"],
        parents: Int[Array, "groups beams"],
        positions: Int[Array, " groups"],
        valid_ids: int,
    ) -> tuple[Float[Array, "groups beams vocab"], Cache]:
        """The logits after each token, which continues the last step's beam `parents`."""
        beams = tokens.shape[1]
        steps = cache.ancestors.shape[2] // beams
        slots, first = jnp.arange(steps * beams), cache.clock * beams
        ancestors = jnp.take_along_axis(cache.ancestors, parents[:, :, None], axis=1)
        ancestors |= slots == first + jnp.arange(beams)[:, None]
        bias = mask_bias(ancestors[:, None])
        bias = self.decoder.add_distances(bias, -((cache.clock - slots[None] // beams) % steps))
        x = self.decoder.before(self.tokens(tokens.ravel()), positions.repeat(beams), False)
        past = list(cache.past)
        for i, layer in enumerate(self.decoder.layer):
            x, past[i] = layer.step(x, past[i], first, bias, cache.memory[i], cache.memory_bias)
        logits = self.lm_head(self.decoder.after(x, False), self.tokens.embedding, valid_ids)
        cache = cache._replace(clock=(cache.clock + 1) % steps, past=past, ancestors=ancestors)
        return logits.reshape(*tokens.shape, -1), cache
