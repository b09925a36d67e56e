"""A BERT encoder with an LSTM decoder and no attention, after Sutskever et al. (2014)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from msmrc_jax.models.families import family_of
from msmrc_jax.models.heads import VocabularyHead
from msmrc_jax.models.layers import Block, Ids, LayerStyle, make_norm

# The cell and the output, side by side, in float32.
State = Float[Array, "*batch 2*width"]


class Lstm(Block):
    """Embeddings in, and vectors for the output head out."""

    def setup(self) -> None:
        width = self.architecture.width
        dtype = self.numerics.dtype
        # Named as an MLP's matrices are, so that they are sharded alike.
        self.up = nn.Dense(4 * width, dtype=dtype)
        self.gate = nn.Dense(4 * width, use_bias=False, dtype=dtype)
        self.down = nn.Dense(width, dtype=dtype)
        self.input_norm = make_norm(self.architecture, self.numerics, LayerStyle())
        self.output_norm = make_norm(self.architecture, self.numerics, LayerStyle())

    def project_input(
        self, x: Float[Array, "*batch width"], train: bool
    ) -> Float[Array, "*batch 4*width"]:
        return self.up(self.dropout(self.input_norm(x), train))

    def advance(self, state: State, projected: Float[Array, "*batch 4*width"]) -> State:
        cell, output = jnp.split(state, 2, axis=-1)
        gates = (projected + self.gate(output)).astype(jnp.float32)
        input_gate, forget_gate, output_gate, candidate = jnp.split(gates, 4, axis=-1)
        # The 1 makes an untrained cell remember the question.
        cell = jax.nn.sigmoid(forget_gate + 1) * cell
        cell += jax.nn.sigmoid(input_gate) * jnp.tanh(candidate)
        return jnp.concatenate([cell, jax.nn.sigmoid(output_gate) * jnp.tanh(cell)], axis=-1)

    def project_output(self, state: State, train: bool) -> Float[Array, "*batch width"]:
        output = self.dropout(jnp.split(state, 2, axis=-1)[1], train)
        return self.output_norm(self.down(output))


class Seq2Seq(Block):
    """Has `EncoderDecoder`'s methods. The decoder shares the encoder's pretrained embeddings."""

    def setup(self) -> None:
        self.encoder = family_of(self.architecture).module(self.architecture, self.numerics)
        self.decoder = Lstm(self.architecture, self.numerics)
        self.lm_head = VocabularyHead(self.architecture)

    def __call__(
        self, tokens: Ids, types: Ids, positions: Ids, segments: Ids
    ) -> Float[Array, "rows length vocab"]:
        memory = self.encode(tokens, types, positions, segments)
        return self.decode(memory, segments, tokens, positions, segments)

    def encode(
        self, tokens: Ids, types: Ids, positions: Ids, segments: Ids, train: bool = False
    ) -> Float[Array, "rows length width"]:
        return self.encoder(tokens, types, positions, segments, train)

    def decode(
        self,
        memory: Float[Array, "groups m width"],
        memory_segments: Int[Array, "groups m"],
        inputs: Int[Array, "groups t"],
        positions: Int[Array, "groups t"],
        segments: Int[Array, "groups t"],
        train: bool = False,
    ) -> Float[Array, "groups t vocab"]:
        def advance(lstm: Lstm, state: State, step: tuple[Array, ...]) -> tuple[State, State]:
            projected, initial, position = step
            # Targets are packed, so the state starts afresh at each one's first token.
            state = jnp.where(position[:, None] == 0, initial, state)
            state = lstm.advance(state, projected)
            return state, state

        initial = _initial_state(memory, segments[:, :, None] == memory_segments[:, None])
        projected = self.decoder.project_input(self.encoder.tokens(inputs), train)
        scan = nn.scan(
            advance,
            variable_broadcast="params",
            split_rngs={"params": False},
            in_axes=1,
            out_axes=1,
        )
        _, states = scan(self.decoder, initial[:, 0], (projected, initial, positions))
        return self._logits(states, train)

    def start(
        self,
        memory: Float[Array, "groups m width"],
        memory_mask: Bool[Array, "groups m"],
        beams: int,
        steps: int,
    ) -> State:
        return _initial_state(memory, memory_mask[:, None]).repeat(beams, axis=1)

    def step(
        self,
        cache: State,
        tokens: Int[Array, "groups beams"],
        parents: Int[Array, "groups beams"],
        positions: Int[Array, " groups"],
        valid_ids: int,
    ) -> tuple[Float[Array, "groups beams vocab"], State]:
        state = jnp.take_along_axis(cache, parents[:, :, None], axis=1)
        state = self.decoder.advance(
            state, self.decoder.project_input(self.encoder.tokens(tokens), False)
        )
        return self._logits(state, False, valid_ids), state

    def _logits(
        self, states: State, train: bool, valid_ids: int | None = None
    ) -> Float[Array, "groups t vocab"]:
        x = self.decoder.project_output(states.reshape(-1, states.shape[-1]), train)
        logits = self.lm_head(x, self.encoder.tokens.embedding, valid_ids)
        return logits.reshape(*states.shape[:2], -1)


def _initial_state(
    memory: Float[Array, "groups m width"], visible: Bool[Array, "groups t m"]
) -> State:
    """The state that each target starts from: the first vector that it may see, which is [CLS]."""
    first = visible.argmax(-1)
    summary = jnp.take_along_axis(memory, first[:, :, None], axis=1).astype(jnp.float32)
    return jnp.concatenate([summary, jnp.tanh(summary)], axis=-1)
