"""Builds a backbone's generator, and joins it to the search."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from msmrc_jax.errors import InputError
from msmrc_jax.models.architecture import Architecture, Numerics
from msmrc_jax.models.attention import mask_bias
from msmrc_jax.models.bart import Bart
from msmrc_jax.models.encoder_decoder import EncoderDecoder
from msmrc_jax.models.search import Beams, Generated, beam_search, greedy_search
from msmrc_jax.models.seq2seq import Seq2Seq
from msmrc_jax.models.t5 import T5

Generator = EncoderDecoder | Seq2Seq


def build_generator(architecture: Architecture, numerics: Numerics) -> Generator:
    if not architecture.generative:
        return Seq2Seq(architecture, numerics)
    return (T5 if architecture.family == "t5" else Bart)(architecture, numerics)


def generate(
    model: Generator,
    params: Mapping[str, Any],
    memory: Float[Array, "groups m width"],
    memory_mask: Bool[Array, "groups m"],
    *,
    prefix: Sequence[int],
    end_id: int,
    beams: int,
    max_new_tokens: int,
    length_penalty: float = 1.0,
    valid_ids: int | None = None,
) -> Generated:
    """Decodes one answer for each group. The keyword arguments are static under `jax.jit`.

    Ids from `valid_ids` up are never emitted: T5 has more embeddings than its tokenizer has ids.
    A group whose memory is all masked is filler, and comes back empty at no cost in steps.
    """
    a = model.architecture
    forced = len(prefix) - 1
    if beams < 1 or max_new_tokens < 1:
        raise InputError(f"Beams and new tokens must be at least 1: got {beams}, {max_new_tokens}.")
    if a.generative and forced + max_new_tokens > a.max_length:
        raise InputError(
            f"This model can generate at most {a.max_length - forced} tokens, not {max_new_tokens}."
        )
    apply: Any = functools.partial(model.apply, {"params": params})
    memory_mask = jnp.asarray(memory_mask, bool)
    cache = apply(memory, memory_mask, beams, forced + max_new_tokens, method="start")
    zeros = jnp.zeros((len(memory), beams), jnp.int32)
    for position in range(forced):
        _, cache = apply(cache, zeros + prefix[position], zeros, position, method="step")

    def step(
        cache: Any, tokens: Beams, parents: Beams, index: Int[Array, ""]
    ) -> tuple[Float[Array, "groups beams vocab"], Any]:
        logits, cache = apply(cache, tokens, parents, forced + index, method="step")
        if valid_ids is not None:
            logits += mask_bias(jnp.arange(logits.shape[-1]) < valid_ids)
        return logits, cache

    search: Any = greedy_search if beams == 1 else functools.partial(beam_search, beams=beams)
    return search(
        step,
        cache,
        memory_mask.any(-1),
        start_id=prefix[-1],
        end_id=end_id,
        max_new_tokens=max_new_tokens,
        length_penalty=length_penalty,
    )
