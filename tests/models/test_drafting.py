"""Drafts save passes of the decoder, and change no answer."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from msmrc_jax.models import search
from msmrc_jax.models.drafting import draft

pytestmark = pytest.mark.smoke

VOCAB, STEPS, END, GROUPS, HISTORIES = 5, 12, 0, 16, 101


@pytest.mark.parametrize("xp", [np, jnp])
@pytest.mark.parametrize(
    ("answer", "expected", "matched"),
    [
        ([5], [6, 7], 1),
        ([7, 5], [8, 9], 2),
        ([9, 5], [6, 7], 1),  # The source does not wrap around.
        ([5, 8], [9, 9], 2),
        ([5, 4], None, 0),
        ([], None, 0),
    ],
)
def test_a_draft_follows_the_longest_match(xp, answer, expected, matched):
    padded = xp.array([answer + [7] * (4 - len(answer))])
    found = draft(xp.array([[5, 6, 7, 5, 8, 9]]), padded, xp.array([len(answer)]), 2)
    assert found.matched.tolist() == [matched]
    assert expected is None or found.tokens.tolist() == [expected]


@functools.partial(jax.jit, static_argnums=(2, 3))
def greedy(table, source, rules, draft_length):
    """Searches a model that looks its logits up by all that it was fed. Also counts the passes."""

    def step(cache, tokens, parents, positions):
        fed, passes = cache
        groups = jnp.arange(GROUPS)[:, None]
        slots = positions[:, None] + jnp.arange(tokens.shape[1])
        fed = fed.at[groups, slots].set(tokens)
        histories = (fed * jnp.arange(1, fed.shape[1] + 1) ** 2).cumsum(1) % HISTORIES
        return table[groups, histories[groups, slots]], (fed, passes + 1)

    state = search.begin((jnp.zeros((GROUPS, 2 * STEPS), int), 0), jnp.ones(GROUPS, bool), rules)
    if rules.null_ids:
        forced = jnp.tile(jnp.array(rules.forced), (GROUPS, 1))
        logits, _ = step(state.cache, forced, state.parents, state.positions)
        state = state._replace(null_log_probs=search.null_log_probs(logits, rules))
    state = search.advance(step, state._replace(source=source), rules, draft_length=draft_length)
    return state.best, state.cache[1]


@pytest.mark.parametrize(("prefix", "null_ids"), [((1,), ()), ((1, 2), (2, 3))])
@settings(max_examples=25)
@given(seed=st.integers(0, 2**32), noise=st.sampled_from([0, 0.2, 1]))
def test_drafting_equals_plain_greedy_search(prefix, null_ids, seed, noise):
    rng = np.random.default_rng(seed)
    table = rng.normal(0, 1, (GROUPS, HISTORIES, VOCAB)).astype("f4")
    table[..., END] -= 1
    rules = search.Rules(prefix, END, 1, STEPS, null_ids=null_ids)
    random = rng.integers(0, VOCAB, (GROUPS, STEPS))
    expected, plain_passes = greedy(table, random, rules, 0)

    source = np.where(rng.random(random.shape) < noise, random, expected.tokens)
    found, passes = greedy(table, source, rules, 3)
    jax.tree.map(np.testing.assert_allclose, found, expected)
    assert passes <= plain_passes - (noise == 0)
