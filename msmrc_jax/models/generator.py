"""Builds a backbone's generator, and joins it to the search."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, cast

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from msmrc_jax.errors import InputError
from msmrc_jax.models import search
from msmrc_jax.models.architecture import Architecture, Numerics
from msmrc_jax.models.drafting import MAX_DRAFT_LENGTH
from msmrc_jax.models.encoder_decoder import EncoderDecoder
from msmrc_jax.models.families import family_of
from msmrc_jax.models.search import Logits, Rules, Search
from msmrc_jax.models.seq2seq import Seq2Seq

Generator = EncoderDecoder | Seq2Seq
PADDING = -1


def build_generator(architecture: Architecture, numerics: Numerics) -> Generator:
    """The backbone itself if it has a decoder, and otherwise its encoder with an LSTM."""
    if not architecture.generative:
        return Seq2Seq(architecture, numerics)
    return cast(EncoderDecoder, family_of(architecture).module(architecture, numerics))


@dataclasses.dataclass(frozen=True)
class Searcher:
    """Searches for a generator's best output, given its encoder's output (the memory).

    Ids from `valid_ids` up are never emitted: T5 has more embeddings than its tokenizer has ids.
    """

    model: Generator
    rules: Rules
    valid_ids: int

    def __post_init__(self) -> None:
        architecture = self.model.architecture
        wanted = self.rules.max_new_tokens
        room = architecture.max_length - len(self.rules.prefix) + 1
        if architecture.generative and wanted > room:
            raise InputError(f"This model can generate at most {room} tokens, not {wanted}.")

    def begin(
        self,
        params: Mapping[str, Any],
        memory: Float[Array, "groups m width"],
        source: Int[Array, "groups m"],
    ) -> Search:
        """Starts a search for each group's input tokens. One with only `PADDING` is not active."""
        mask = source != PADDING
        steps = len(self.rules.prefix) - 1 + self.rules.max_new_tokens
        variables = {"params": params}
        cache = self.model.apply(variables, memory, mask, self.rules.beams, steps, method="start")
        state = search.begin(cache, mask.any(-1), self.rules)
        state = state._replace(source=jnp.where(mask, source, self.rules.end_id))
        if not self.rules.null_ids:
            return state

        # One beam is enough. The compiler projects the memory's keys once for both caches.
        forced = jnp.tile(jnp.array(self.rules.forced), (len(mask), 1))
        one_beam = self.model.apply(variables, memory, mask, 1, forced.shape[1], method="start")
        logits, _ = self.step(params, one_beam, forced, state.parents[:, :1], state.positions)
        return state._replace(null_log_probs=search.null_log_probs(logits, self.rules))

    def advance(
        self, params: Mapping[str, Any], state: Search, max_active: Int[Array, ""], draft_rows: int
    ) -> Search:
        """Searches until at most `max_active` groups are active."""
        step = functools.partial(self.step, params)
        draft_length = self.draft_length(len(state.active), draft_rows)
        return search.advance(step, state, self.rules, max_active, draft_length)

    def draft_length(self, groups: int, rows: int) -> int:
        """The longest draft with which a step has at most `rows` tokens. An LSTM checks none."""
        if self.rules.beams > 1 or not self.model.architecture.generative:
            return 0
        return min(max(rows // groups - 1, 0), MAX_DRAFT_LENGTH)

    def step(self, params: Mapping[str, Any], *inputs: Any) -> tuple[Logits, Any]:
        """With `params` given, a `search.Step`."""
        outputs = self.model.apply({"params": params}, *inputs, self.valid_ids, method="step")
        return cast(tuple[Logits, Any], outputs)
