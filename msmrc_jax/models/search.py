"""Greedy and beam search over any function from tokens to logits.

Both give what transformers' `generate` gives with `early_stopping=False`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

Beams = Int[Array, "groups beams"]
# (cache, tokens, parents, index) -> (logits, cache). Each token continues the beam that `parents`
# names in the call before, and the function reorders its own cache, however it likes.
Step = Callable[[Any, Beams, Beams, Int[Array, ""]], tuple[Float[Array, "groups beams vocab"], Any]]


class Generated(NamedTuple):
    tokens: Int[Array, "groups max_new_tokens"]  # No prefix or end token; 0 past the length.
    lengths: Int[Array, " groups"]
    finished: Bool[Array, " groups"]  # False where the limit cut the answer off.
    scores: Float[Array, " groups"]  # Log probability / (length with the end token) ** penalty.


class _Search(NamedTuple):
    position: Int[Array, ""]
    cache: Any
    last: Beams
    parents: Beams
    tokens: Int[Array, "groups beams max_new_tokens"]
    log_probs: Float[Array, "groups beams"]  # Of the live beams, best first.
    ended_scores: Float[Array, "groups beams"]  # Of the best ended hypotheses, best first.
    best: Generated
    active: Bool[Array, " groups"]


def greedy_search(
    step: Step,
    cache: Any,
    active: Bool[Array, " groups"],
    *,
    start_id: int,
    end_id: int,
    max_new_tokens: int,
    length_penalty: float = 1.0,
) -> Generated:
    """Takes the likeliest token at each step. Groups that are not `active` come back empty."""

    def advance(s: _Search) -> _Search:
        logits, cache = step(s.cache, s.last, s.parents, s.position)
        last = logits.argmax(-1).astype(jnp.int32)
        log_probs = s.log_probs + logits.max(-1) - jax.nn.logsumexp(logits, axis=-1)
        ends = last[:, 0] == end_id
        scores = log_probs[:, 0] / (s.position + 1.0) ** length_penalty
        found = _hypothesis(s.best.tokens, last[:, 0], ends, scores, s.position)
        return s._replace(
            position=s.position + 1,
            cache=cache,
            last=last,
            log_probs=log_probs,
            best=_select(s.active, found, s.best),
            active=s.active & ~ends,
        )

    return _run(advance, cache, active, start_id, 1, max_new_tokens)


def beam_search(
    step: Step,
    cache: Any,
    active: Bool[Array, " groups"],
    *,
    start_id: int,
    end_id: int,
    beams: int,
    max_new_tokens: int,
    length_penalty: float = 1.0,
) -> Generated:
    """The best hypothesis of each group. Groups that are not `active` come back empty."""
    groups = jnp.arange(len(active))

    def advance(s: _Search) -> _Search:
        logits, cache = step(s.cache, s.last, s.parents, s.position)
        log_probs, parents, last = _candidates(logits, s.log_probs)
        length = s.position + 1.0

        # A candidate may end only if it would have had a beam. At the limit they all end.
        ends = last == end_id
        stops = (ends | (length == max_new_tokens))[:, :beams]
        scores = jnp.where(stops, log_probs[:, :beams] / length**length_penalty, -jnp.inf)
        top = groups, scores.argmax(1)
        found = _hypothesis(
            s.tokens[groups, parents[top]], last[top], ends[top], scores[top], s.position
        )
        best = _select(s.active & (found.scores > s.best.scores), found, s.best)
        ended_scores = jax.lax.top_k(jnp.concatenate([s.ended_scores, scores], axis=1), beams)[0]

        log_probs, live = jax.lax.top_k(jnp.where(ends, -jnp.inf, log_probs), beams)
        parents, last = parents[groups[:, None], live], last[groups[:, None], live]
        tokens = s.tokens[groups[:, None], parents].at[:, :, s.position].set(last)

        # transformers' heuristic: stop once the best live beam, as it stands, beats no ended one.
        standing = log_probs[:, 0] / length**length_penalty
        # Also stop once no continuation could beat the best, which saves steps and changes nothing.
        ceiling = jnp.maximum(standing, log_probs[:, 0] / max_new_tokens**length_penalty)
        active = s.active & (standing > ended_scores[:, -1]) & (ceiling > best.scores)
        return _Search(
            s.position + 1, cache, last, parents, tokens, log_probs, ended_scores, best, active
        )

    return _run(advance, cache, active, start_id, beams, max_new_tokens)


def _candidates(
    logits: Float[Array, "groups beams vocab"], log_probs: Float[Array, "groups beams"]
) -> tuple[Float[Array, "groups c"], Int[Array, "groups c"], Int[Array, "groups c"]]:
    """The best continuations, enough to fill the beams even if every beam's best is to end."""
    groups, beams, vocab = logits.shape
    # Shortlisting on raw logits spares a normalised copy of the whole vocabulary.
    each = min(beams + 1, vocab)
    top, tokens = jax.lax.top_k(logits, each)
    # Not a slice of `top`: XLA would no longer recognise the top-k, and would sort everything.
    peak = logits.max(-1, keepdims=True)
    top = top - peak - jnp.log(jnp.exp(logits - peak).sum(-1, keepdims=True))
    top, chosen = jax.lax.top_k((top + log_probs[:, :, None]).reshape(groups, -1), 2 * beams)
    return top, chosen // each, jnp.take_along_axis(tokens.reshape(groups, -1), chosen, axis=1)


def _hypothesis(
    tokens: Int[Array, "groups max_new_tokens"],
    last: Int[Array, " groups"],
    ends: Bool[Array, " groups"],
    scores: Float[Array, " groups"],
    position: Int[Array, ""],
) -> Generated:
    tokens = tokens.at[:, position].set(jnp.where(ends, 0, last))
    return Generated(tokens, position + 1 - ends, ends, scores)


def _select(take: Bool[Array, " groups"], new: Generated, old: Generated) -> Generated:
    return jax.tree.map(lambda a, b: jnp.where(take, a.T, b.T).T, new, old)


def _run(
    advance: Callable[[_Search], _Search],
    cache: Any,
    active: Bool[Array, " groups"],
    start_id: int,
    beams: int,
    max_new_tokens: int,
) -> Generated:
    groups = len(active)
    zeros = jnp.zeros((groups, beams), jnp.int32)
    tokens = jnp.zeros((groups, beams, max_new_tokens), jnp.int32)
    never = jnp.full((groups, beams), -jnp.inf, jnp.float32)
    first = _Search(
        position=jnp.int32(0),
        cache=cache,
        last=zeros + start_id,
        parents=zeros,
        tokens=tokens,
        # The beams start equal, so only one may live.
        log_probs=never.at[:, 0].set(0),
        ended_scores=never,
        best=Generated(tokens[:, 0], zeros[:, 0], ~active, jnp.where(active, never[:, 0], 0)),
        active=active,
    )
    return jax.lax.while_loop(
        lambda s: s.active.any() & (s.position < max_new_tokens), advance, first
    ).best
