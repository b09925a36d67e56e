"""Greedy and beam search over any function from tokens to logits.

Both give what transformers' `generate` gives. A group is one question, with all of its beams.
Each group has its own position, so one that has ended can be replaced while the others go on.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from msmrc_jax.models.drafting import draft

Beams = Int[Array, "groups beams"]
Positions = Int[Array, " groups"]
Logits = Float[Array, "groups beams vocab"]
# (cache, tokens, parents, positions) -> (logits, cache). Each token continues the beam that
# `parents` names in the call before, and the function reorders its own cache, however it likes.
# With one beam, further tokens are a draft. They follow the first, and the next call may undo them.
Step = Callable[[Any, Beams, Beams, Positions], tuple[Logits, Any]]
Lengths = Int[Array, " groups"]
Tree = TypeVar("Tree")

_VOCABULARY_BLOCK = 128


class Rules(NamedTuple):
    """The settings of a search. Every output is forced to start with `prefix`.

    A search stops once its best hypothesis is certain, unless it `wants_all` the beams' too.
    No output starts with `null_ids`, with which a model says that it has no answer.
    """

    prefix: tuple[int, ...]
    end_id: int
    beams: int
    max_new_tokens: int
    length_penalty: float = 1.0
    early_stopping: bool = False
    wants_all: bool = False
    null_ids: tuple[int, ...] = ()

    @property
    def forced(self) -> tuple[int, ...]:
        """What the decoder reads, in one pass, to give the probability of the null answer."""
        return self.prefix + self.null_ids[:-1]


class Generated(NamedTuple):
    """Hypotheses. One that does not exist has a score of minus infinity."""

    tokens: Int[Array, "*batch max_new_tokens"]  # No prefix or end token; 0 past the length.
    lengths: Int[Array, "*batch"]
    finished: Bool[Array, "*batch"]  # False where the limit cut the answer off.
    scores: Float[Array, "*batch"]  # Log probability / (length with the end token) ** penalty.


class Search(NamedTuple):
    """The state of a search. All zeros is a search in which no group is active."""

    cache: Any  # Whatever the `Step` function keeps.
    source: Int[Array, "groups m"] | None  # The model's input, from which drafts are copied.
    positions: Positions  # Of `last`, counted from the start of the prefix.
    last: Beams  # The token that each live beam feeds to the next step.
    parents: Beams  # The beam of the previous step that each continues.
    tokens: Int[Array, "groups beams max_new_tokens"]
    log_probs: Float[Array, "groups beams"]  # Of the live beams, best first.
    ended: Generated  # [groups, beams]: the best ended hypotheses, best first.
    active: Bool[Array, " groups"]
    null_log_probs: Float[Array, "groups null_ids"] | None = None  # Each given those before it.

    @property
    def best(self) -> Generated:
        return Generated(*(field[:, 0] for field in self.ended))

    @property
    def outputs(self) -> dict[str, Array]:
        """What a composer reads: the fields of `ended`, and any `null_log_probs`."""
        null = {} if self.null_log_probs is None else {"null_log_probs": self.null_log_probs}
        return self.ended._asdict() | null


class _Candidates(NamedTuple):
    """Beams extended by one token, likeliest first."""

    log_probs: Float[Array, "groups candidates"]
    parents: Int[Array, "groups candidates"]
    last: Int[Array, "groups candidates"]


def begin(cache: Any, active: Bool[Array, " groups"], rules: Rules) -> Search:
    """The state before the first step."""
    zeros = jnp.zeros((len(active), rules.beams), jnp.int32)
    tokens = jnp.zeros((*zeros.shape, rules.max_new_tokens), jnp.int32)
    impossible = jnp.full(zeros.shape, -jnp.inf, jnp.float32)
    return Search(
        cache=cache,
        source=None,
        positions=zeros[:, 0],
        last=zeros + rules.prefix[0],
        parents=zeros,
        tokens=tokens,
        # The beams start equal, so only one may live.
        log_probs=impossible.at[:, 0].set(0),
        ended=Generated(tokens, zeros, jnp.ones(zeros.shape, bool), impossible),
        active=active,
    )


def null_log_probs(
    logits: Float[Array, "groups forced vocab"], rules: Rules
) -> Float[Array, "groups null_ids"]:
    """The state's `null_log_probs`, from the logits after each of `rules.forced`."""
    count = len(rules.null_ids)
    return jax.nn.log_softmax(logits[:, -count:])[:, jnp.arange(count), jnp.array(rules.null_ids)]


def advance(
    step: Step,
    search: Search,
    rules: Rules,
    max_active: Int[Array, ""] | int = 0,
    draft_length: int = 0,
) -> Search:
    """Searches until at most `max_active` groups are active. The others' `ended` is then final.

    A greedy search may check `draft_length` guessed tokens at each step, which changes no result.
    """

    def one_step(state: Search) -> Search:
        tokens = state.last
        if draft_length:
            guess = draft(state.source, state.best.tokens, state.best.lengths, draft_length)
            tokens = jnp.concatenate([tokens, guess.tokens], axis=1)
        logits, cache = step(state.cache, tokens, state.parents, state.positions)
        # The cache is set aside, so that the selections below do not copy it.
        state = state._replace(cache=None)
        if draft_length:
            return _follow_draft(state, tokens, logits, rules)._replace(cache=cache)
        return extend(state, logits, rules)._replace(cache=cache)

    return jax.lax.while_loop(lambda state: state.active.sum() > max_active, one_step, search)


def extend(state: Search, logits: Logits, rules: Rules) -> Search:
    """Moves each active group on by one token, given the logits after its `last`."""
    choose = _greedy_step if rules.beams == 1 else _beam_step
    next_positions = state.positions + 1
    # The number of new tokens, with this step's. It is 0 or less inside the prefix.
    length = next_positions - len(rules.prefix) + 1
    logits = _without_null_answer(state, logits, length, rules)
    extended = choose(state, logits, jnp.maximum(length, 1), rules)
    if len(rules.prefix) > 1:
        extended = _select(length > 0, extended, _force_prefix(state, next_positions, rules))
    active = extended.active & (length < rules.max_new_tokens)
    extended = extended._replace(positions=next_positions, active=active)
    return _select(state.active, extended, state)


def _follow_draft(
    first: Search, tokens: Int[Array, "groups t"], logits: Logits, rules: Rules
) -> Search:
    """Extends each group for as long as it chooses the very tokens that the decoder was fed."""

    def one_token(index: Int[Array, ""], state: Search) -> Search:
        has_come_here = state.positions == first.positions + index
        is_right = has_come_here & (state.last[:, 0] == tokens[:, index])
        return _select(is_right, extend(state, logits[:, index][:, None], rules), state)

    return jax.lax.fori_loop(0, tokens.shape[1], one_token, first)


def _force_prefix(state: Search, positions: Positions, rules: Rules) -> Search:
    """Gives every beam the prefix's token at its group's position."""
    tokens = jnp.asarray(rules.prefix).at[positions].get(mode="clip")
    return state._replace(last=jnp.broadcast_to(tokens[:, None], state.last.shape))


def _without_null_answer(state: Search, logits: Logits, length: Lengths, rules: Rules) -> Logits:
    """Takes the null answer's probability from the token that leads on to it.

    Banning that token would turn "unsalted" into "salted", since "unanswerable" starts the same.
    """
    if state.null_log_probs is None:
        return logits
    null_ids = jnp.asarray(rules.null_ids)
    places = jnp.arange(1, len(null_ids) + 1)
    said = (state.ended.tokens if rules.beams == 1 else state.tokens)[..., : len(null_ids)]
    is_on_its_way = jnp.all(said == null_ids, axis=-1, where=places < length[:, None, None])
    is_on_its_way &= length[:, None] <= len(null_ids)
    rest = jnp.sum(state.null_log_probs, axis=-1, where=places > length[:, None], keepdims=True)
    change = jnp.where(is_on_its_way, jnp.log(-jnp.expm1(rest)), 0)
    return logits.at[jnp.arange(len(length)), :, null_ids.at[length - 1].get(mode="clip")].add(
        change
    )


def _greedy_step(state: Search, logits: Logits, length: Lengths, rules: Rules) -> Search:
    token_log_probs, tokens = _top_tokens(logits, 1)
    last = tokens[..., 0]
    log_probs = state.log_probs + token_log_probs[..., 0]
    ended = _hypotheses(state.ended.tokens, last, log_probs, length, rules)
    return state._replace(last=last, log_probs=log_probs, ended=ended, active=~ended.finished[:, 0])


def _beam_step(state: Search, logits: Logits, length: Lengths, rules: Rules) -> Search:
    """Extends every beam by one token. Some candidates end, and the best of the rest live on."""
    candidates = _best_candidates(logits, state.log_probs)
    state = _record_ended(state, candidates, length, rules)
    state = _keep_live(state, candidates, length, rules)
    return state._replace(active=_can_improve(state, length, rules))


def _best_candidates(logits: Logits, log_probs: Float[Array, "groups beams"]) -> _Candidates:
    """Twice as many as there are beams, which fills them even if every beam's best is to end."""
    groups, beams, vocab = logits.shape
    # At most one of a beam's tokens is the end token.
    per_beam = min(beams + 1, vocab)
    token_log_probs, tokens = _top_tokens(logits, per_beam)
    totals = (token_log_probs + log_probs[:, :, None]).reshape(groups, -1)
    best_totals, chosen = jax.lax.top_k(totals, 2 * beams)
    last = jnp.take_along_axis(tokens.reshape(groups, -1), chosen, axis=1)
    return _Candidates(best_totals, parents=chosen // per_beam, last=last)


def _record_ended(state: Search, candidates: _Candidates, length: Lengths, rules: Rules) -> Search:
    """Merges the candidates that stop at this step into `ended`."""
    # A candidate may end only if it would have had a beam. At the limit they all stop.
    log_probs, parents, last = (field[:, : rules.beams] for field in candidates)
    groups = jnp.arange(len(length))[:, None]
    found = _hypotheses(state.tokens[groups, parents], last, log_probs, length, rules)
    stops = found.finished | (length == rules.max_new_tokens)[:, None]
    found = found._replace(scores=jnp.where(stops, found.scores, -jnp.inf))

    both = jax.tree.map(lambda *fields: jnp.concatenate(fields, axis=1), state.ended, found)
    _, kept = jax.lax.top_k(both.scores, rules.beams)
    return state._replace(ended=jax.tree.map(lambda field: field[groups, kept], both))


def _keep_live(state: Search, candidates: _Candidates, length: Lengths, rules: Rules) -> Search:
    """Makes the likeliest candidates that do not end the new beams."""
    live_log_probs = jnp.where(candidates.last == rules.end_id, -jnp.inf, candidates.log_probs)
    log_probs, kept = jax.lax.top_k(live_log_probs, rules.beams)
    groups = jnp.arange(len(length))[:, None]
    parents = candidates.parents[groups, kept]
    last = candidates.last[groups, kept]
    is_new = jnp.arange(rules.max_new_tokens) == length[:, None, None] - 1
    tokens = jnp.where(is_new, last[..., None], state.tokens[groups, parents])
    return state._replace(last=last, parents=parents, tokens=tokens, log_probs=log_probs)


def _can_improve(state: Search, length: Lengths, rules: Rules) -> Bool[Array, " groups"]:
    """Whether each group's search should go on."""
    penalty = float(rules.length_penalty)
    best_live = state.log_probs[:, 0]
    worst_ended = state.ended.scores[:, -1]
    # transformers' heuristic: stop once the best live beam, as it stands, beats no ended one.
    score_now = best_live / length**penalty
    active = score_now > worst_ended
    if not rules.wants_all:
        # Also stop once no continuation could beat the best, which saves steps.
        best_possible = jnp.maximum(score_now, best_live / rules.max_new_tokens**penalty)
        active &= best_possible > state.ended.scores[:, 0]
    if rules.early_stopping:
        active &= jnp.isinf(worst_ended)
    return active


def _top_tokens(
    logits: Logits, count: int
) -> tuple[Float[Array, "groups beams count"], Int[Array, "groups beams count"]]:
    """Each beam's highest log probabilities, and their tokens.

    The best `count` tokens lie in the `count` blocks of the vocabulary with the highest maxima,
    and a maximum is far cheaper than a top-k. So only those blocks are searched.
    """
    *beams, vocab = logits.shape
    block_size = _VOCABULARY_BLOCK if vocab % _VOCABULARY_BLOCK == 0 else vocab
    blocks = logits.reshape(*beams, -1, block_size)
    maxima = blocks.max(-1)
    _, best_blocks = jax.lax.top_k(maxima, min(count, vocab // block_size))
    shortlist = jnp.take_along_axis(blocks, best_blocks[..., None], axis=2).reshape(*beams, -1)
    top_logits, in_shortlist = jax.lax.top_k(shortlist, count)
    block_of_token = jnp.take_along_axis(best_blocks, in_shortlist // block_size, axis=2)
    tokens = block_of_token * block_size + in_shortlist % block_size
    # Not a slice of `top_logits`: XLA would no longer recognise the top-k, and would sort it all.
    peak = maxima.max(-1, keepdims=True)
    log_total = jnp.log(jnp.exp(logits - peak).sum(-1, keepdims=True))
    return top_logits - peak - log_total, tokens


def _hypotheses(
    tokens: Int[Array, "groups beams max_new_tokens"],
    last: Beams,
    log_probs: Float[Array, "groups beams"],
    length: Lengths,
    rules: Rules,
) -> Generated:
    """`tokens` followed by `last`, unless that is the end token."""
    ends = last == rules.end_id
    is_new = jnp.arange(rules.max_new_tokens) == length[:, None, None] - 1
    tokens = jnp.where(is_new & ~ends[..., None], last[..., None], tokens)
    scores = log_probs / length[:, None] ** float(rules.length_penalty)
    return Generated(tokens, length[:, None] - ends, ends, scores)


def _select(take_new: Bool[Array, " groups"], new: Tree, old: Tree) -> Tree:
    """For each group, its part of `new` or of `old`. Groups are every array's first axis."""

    def select(new: Array, old: Array) -> Array:
        return jnp.where(take_new.reshape(-1, *[1] * (new.ndim - 1)), new, old)

    return jax.tree.map(select, new, old)
