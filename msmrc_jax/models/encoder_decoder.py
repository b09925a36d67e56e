"""The encoder-decoder that T5 and BART share. Each supplies its own `Stack`."""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from msmrc_jax.models import layers
from msmrc_jax.models.attention.inputs import Bias, CausalMask, DenseMask, Mask, SegmentMask
from msmrc_jax.models.heads import VocabularyHead
from msmrc_jax.models.layers import Block, Hidden, Ids, KeysValues, LayerStyle, make_embedding


class Cache(NamedTuple):
    """The decoder's key-value cache. A group is one question, with all of its beams.

    `past` has a slot for each position and beam. Reordering beams updates only `ancestors`, an
    attention mask, which avoids copying the cache.
    """

    past: list[KeysValues]
    ancestors: Bool[Array, "groups beams steps*beams"]  # The slots that each beam has written.
    memory: list[KeysValues]  # Of the encoder's output, which a group's beams share.
    memory_mask: Bool[Array, "groups 1 m"]


class Stack(Block):
    """An encoder or a decoder. A subclass says how positions enter, and where `norm` goes."""

    causal: bool
    style: ClassVar[LayerStyle]

    def setup(self) -> None:
        sizes = self.architecture
        count = sizes.decoder_layers if self.causal else sizes.layers
        self.norm = layers.make_norm(sizes, self.numerics, self.style)
        self.layer = layers.make_layers(sizes, self.numerics, self.style, count)

    def before_layers(self, x: Hidden, positions: Int[Array, " tokens"], train: bool) -> Hidden:
        """Turns token embeddings into the first layer's input."""
        raise NotImplementedError

    def after_layers(self, x: Hidden, train: bool) -> Hidden:
        return x

    def position_bias(self, distances: Int[Array, "*rows q k"]) -> Bias | None:
        """The attention bias, given each key's position less its query's."""
        return None

    def __call__(
        self,
        x: Hidden,
        positions: Ids,
        segments: Ids,
        memory: Hidden | None,
        memory_mask: Mask | None,
        train: bool,
    ) -> Hidden:
        mask = CausalMask(segments) if self.causal else SegmentMask(segments, segments)
        # A sequence is contiguous in its row, so all rows have the same distances.
        index = jnp.arange(segments.shape[1])
        bias = self.position_bias(index - index[:, None])
        x = self.before_layers(x, positions.ravel(), train)
        x = layers.run_layers(self.layer, x, mask, bias, memory, memory_mask, train=train)
        return self.after_layers(x, train)


class EncoderDecoder(Block):
    """Trains with `encode` and `decode`, and generates with `encode`, `start` and `step`."""

    stack: ClassVar[type[Stack]]

    def setup(self) -> None:
        sizes = self.architecture
        self.tokens = make_embedding(sizes.padded_vocab_size, sizes.width, self.token_deviation)
        self.encoder = self.stack(sizes, self.numerics, causal=False)
        self.decoder = self.stack(sizes, self.numerics, causal=True)
        self.lm_head = VocabularyHead(sizes, self.stack.style.use_bias, self.numerics.few_rows)

    @property
    def token_deviation(self) -> float:
        """Of random token embeddings."""
        return 0.02

    def __call__(
        self, tokens: Ids, types: Ids, positions: Ids, segments: Ids
    ) -> Float[Array, "rows length vocab"]:
        """Uses every parameter, for `init`."""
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
        memory_segments: Int[Array, "groups m"],
        inputs: Int[Array, "groups t"],
        positions: Int[Array, "groups t"],
        segments: Int[Array, "groups t"],
        train: bool = False,
    ) -> Float[Array, "groups t vocab"]:
        """The next token's logits. An input sees the earlier inputs and memory of its segment."""
        flat_memory = memory.reshape(-1, memory.shape[-1])
        memory_mask = SegmentMask(segments, memory_segments)
        x = self.tokens(inputs.ravel())
        x = self.decoder(x, positions, segments, flat_memory, memory_mask, train)
        return self.lm_head(x, self.tokens.embedding).reshape(*inputs.shape, -1)

    def start(
        self,
        memory: Float[Array, "groups m width"],
        memory_mask: Bool[Array, "groups m"],
        beams: int,
        steps: int,
    ) -> Cache:
        """An empty cache, in which a group can take `steps` calls of `step`."""
        sizes = self.architecture
        groups = len(memory)
        flat_memory = memory.reshape(-1, sizes.width)
        slots = steps * beams
        empty = jnp.zeros((groups, sizes.heads, slots, sizes.head_width), self.numerics.dtype)
        return Cache(
            past=[KeysValues(empty, empty)] * sizes.decoder_layers,
            ancestors=jnp.zeros((groups, beams, slots), bool),
            memory=[
                layer.cross_attention.cache_entries(flat_memory, groups)
                for layer in self.decoder.layer
            ],
            memory_mask=memory_mask[:, None],
        )

    def step(
        self,
        cache: Cache,
        tokens: Int[Array, "groups t"],
        parents: Int[Array, "groups beams"],
        positions: Int[Array, " groups"],
        valid_ids: int,
    ) -> tuple[Float[Array, "groups t vocab"], Cache]:
        """The logits after each token: one for each beam, or one beam's token and then its draft.

        `parents` names the last step's beam that each continues.
        """
        beams = parents.shape[1]
        slots = jnp.arange(cache.ancestors.shape[2])
        new_slots = positions[:, None] * beams + jnp.arange(tokens.shape[1])
        if beams == 1:
            # What is left of a wrong draft lies in later slots, which are written before they show.
            visible = slots <= new_slots[..., None]
        else:
            # A beam sees the slots that its parent saw, and the one that it writes now.
            visible = jnp.take_along_axis(cache.ancestors, parents[:, :, None], axis=1)
            visible |= slots == new_slots[..., None]
            cache = cache._replace(ancestors=visible)
        new_positions = new_slots // beams
        # Beams are at the same position, and share their bias.
        bias = self.decoder.position_bias(slots // beams - new_positions[:, ::beams, None])

        x = self.tokens(tokens.ravel())
        last_position = self.architecture.max_length - 1  # A draft may run past it.
        x = self.decoder.before_layers(x, new_positions.ravel().clip(max=last_position), False)
        mask = DenseMask(visible)
        memory_mask = DenseMask(cache.memory_mask)
        new_past = []
        for layer, past, memory in zip(self.decoder.layer, cache.past, cache.memory, strict=True):
            x, past = layer.step(x, past, new_slots, mask, bias, memory, memory_mask)
            new_past.append(past)
        x = self.decoder.after_layers(x, train=False)
        logits = self.lm_head(x, self.tokens.embedding, valid_ids)
        return logits.reshape(*tokens.shape, -1), cache._replace(past=new_past)
