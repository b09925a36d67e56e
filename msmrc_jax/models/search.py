"""Greedy and beam search over any function from tokens to logits.

Both give what transformers' `generate` gives. Each group has its own position, so one that has
ended can be replaced while the others go on.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

Beams = Int[Array, "groups beams"]
Positions = Int[Array, " groups"]
Logits = Float[Array, "groups beams vocab"]
# (cache, tokens, parents, positions) -> (logits, cache). Each token continues the beam that
# `parents` names in the call before, and the function reorders its own cache, however it likes.
Step = Callable[[Any, Beams, Beams, Positions], tuple[Logits, Any]]

_BLOCK = 128


class Rules(NamedTuple):
    prefix: tuple[int, ...]
    end_id: int
    beams: int
    max_new_tokens: int
    length_penalty: float = 1.0
    early_stopping: bool = False


class Generated(NamedTuple):
    tokens: Int[Array, "groups max_new_tokens"]  # No prefix or end token; 0 past the length.
    lengths: Int[Array, " groups"]
    finished: Bool[Array, " groups"]  # False where the limit cut the answer off.
    scores: Float[Array, " groups"]  # Log probability / (length with the end token) ** penalty.


class Search(NamedTuple):
    """All zeros is a search in which no group is active."""

    cache: Any
    positions: Positions  # Of `last`, counted from the start of the prefix.
    last: Beams
    parents: Beams
    tokens: Int[Array, "groups beams max_new_tokens"]
    log_probs: Float[Array, "groups beams"]  # Of the live beams, best first.
    ended_scores: Float[Array, "groups beams"]  # Of the best ended hypotheses, best first.
    best: Generated
    active: Bool[Array, " groups"]


def begin(cache: Any, active: Bool[Array, " groups"], rules: Rules) -> Search:
    zeros = jnp.zeros((len(active), rules.beams), jnp.int32)
    tokens = jnp.zeros((*zeros.shape, rules.max_new_tokens), jnp.int32)
    never = jnp.full(zeros.shape, -jnp.inf, jnp.float32)
    return Search(
        cache=cache,
        positions=zeros[:, 0],
        last=zeros + rules.prefix[0],
        parents=zeros,
        tokens=tokens,
        # The beams start equal, so only one may live.
        log_probs=never.at[:, 0].set(0),
        ended_scores=never,
        best=Generated(tokens[:, 0], zeros[:, 0], ~active, never[:, 0]),
        active=active,
    )


def advance(step: Step, search: Search, rules: Rules, left: Int[Array, ""] | int = 0) -> Search:
    """Searches until at most `left` groups are active. The others' `best` is then final."""
    choose = _greedy if rules.beams == 1 else _beam

    def once(s: Search) -> Search:
        logits, cache = step(s.cache, s.last, s.parents, s.positions)
        s, length = s._replace(cache=None), s.positions + 2 - len(rules.prefix)
        chosen = choose(s, logits, jnp.maximum(length, 1), rules)
        if len(rules.prefix) > 1:
            given = jnp.asarray(rules.prefix).at[s.positions + 1].get(mode="clip")
            forced = s._replace(last=jnp.broadcast_to(given[:, None], s.last.shape))
            chosen = _select(length > 0, chosen, forced)
        active = chosen.active & (length < rules.max_new_tokens)
        chosen = chosen._replace(positions=s.positions + 1, active=active)
        return _select(s.active, chosen, s)._replace(cache=cache)

    return jax.lax.while_loop(lambda s: s.active.sum() > left, once, search)


def _greedy(s: Search, logits: Logits, length: Positions, rules: Rules) -> Search:
    top, tokens = _likeliest(logits, 1)
    last, log_probs = tokens[..., 0], s.log_probs + top[..., 0]
    ends = last[:, 0] == rules.end_id
    scores = log_probs[:, 0] / length ** float(rules.length_penalty)
    best = _hypothesis(s.best.tokens, last[:, 0], ends, scores, length)
    return s._replace(last=last, log_probs=log_probs, best=best, active=~ends)


def _beam(s: Search, logits: Logits, length: Positions, rules: Rules) -> Search:
    beams, limit, penalty = rules.beams, rules.max_new_tokens, float(rules.length_penalty)
    groups, divisor = jnp.arange(len(length)), length**penalty
    log_probs, parents, last = _candidates(logits, s.log_probs)

    # A candidate may end only if it would have had a beam. At the limit they all end.
    ends = last == rules.end_id
    stops = (ends | (length == limit)[:, None])[:, :beams]
    scores = jnp.where(stops, log_probs[:, :beams] / divisor[:, None], -jnp.inf)
    top = groups, scores.argmax(1)
    found = _hypothesis(s.tokens[groups, parents[top]], last[top], ends[top], scores[top], length)
    best = _select(found.scores > s.best.scores, found, s.best)
    ended_scores = jax.lax.top_k(jnp.concatenate([s.ended_scores, scores], axis=1), beams)[0]

    log_probs, live = jax.lax.top_k(jnp.where(ends, -jnp.inf, log_probs), beams)
    parents, last = parents[groups[:, None], live], last[groups[:, None], live]
    is_new = jnp.arange(limit) == length[:, None, None] - 1
    tokens = jnp.where(is_new, last[..., None], s.tokens[groups[:, None], parents])

    # transformers' heuristic: stop once the best live beam, as it stands, beats no ended one.
    standing = log_probs[:, 0] / divisor
    # Also stop once no continuation could beat the best, which saves steps and changes nothing.
    ceiling = jnp.maximum(standing, log_probs[:, 0] / limit**penalty)
    active = (standing > ended_scores[:, -1]) & (ceiling > best.scores)
    if rules.early_stopping:
        active &= jnp.isinf(ended_scores[:, -1])
    return Search(None, s.positions, last, parents, tokens, log_probs, ended_scores, best, active)


def _candidates(
    logits: Logits, log_probs: Float[Array, "groups beams"]
) -> tuple[Float[Array, "groups c"], Int[Array, "groups c"], Int[Array, "groups c"]]:
    """The best continuations, enough to fill the beams even if every beam's best is to end."""
    groups, beams, vocab = logits.shape
    each = min(beams + 1, vocab)
    top, tokens = _likeliest(logits, each)
    top, chosen = jax.lax.top_k((top + log_probs[:, :, None]).reshape(groups, -1), 2 * beams)
    return top, chosen // each, jnp.take_along_axis(tokens.reshape(groups, -1), chosen, axis=1)


def _likeliest(
    logits: Logits, count: int
) -> tuple[Float[Array, "groups beams count"], Int[Array, "groups beams count"]]:
    """Each beam's best log probabilities, and their tokens.

    They lie in the blocks with the highest maxima, and a maximum is far cheaper than a top-k.
    """
    *beams, vocab = logits.shape
    size = _BLOCK if vocab % _BLOCK == 0 else vocab
    blocks = logits.reshape(*beams, -1, size)
    maxima = blocks.max(-1)
    best_blocks = jax.lax.top_k(maxima, min(count, vocab // size))[1]
    shortlist = jnp.take_along_axis(blocks, best_blocks[..., None], axis=2).reshape(*beams, -1)
    top, places = jax.lax.top_k(shortlist, count)
    tokens = jnp.take_along_axis(best_blocks, places // size, axis=2) * size + places % size
    # Not a slice of `top`: XLA would no longer recognise the top-k, and would sort everything.
    peak = maxima.max(-1, keepdims=True)
    return top - peak - jnp.log(jnp.exp(logits - peak).sum(-1, keepdims=True)), tokens


def _hypothesis(
    tokens: Int[Array, "groups max_new_tokens"],
    last: Int[Array, " groups"],
    ends: Bool[Array, " groups"],
    scores: Float[Array, " groups"],
    length: Positions,
) -> Generated:
    is_new = jnp.arange(tokens.shape[1]) == length[:, None] - 1
    tokens = jnp.where(is_new & ~ends[:, None], last[:, None], tokens)
    return Generated(tokens, length - ends, ends, scores)


def _select(take: Bool[Array, " groups"], new: Any, old: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(take, a.T, b.T).T, new, old)
