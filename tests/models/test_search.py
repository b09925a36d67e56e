"""The search alone, on a toy model whose logits are looked up by the whole history."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from msmrc_jax.models.search import beam_search, greedy_search

pytestmark = pytest.mark.smoke

VOCAB, STEPS, END, START, GROUPS = 4, 4, 0, 1, 40
LOGITS = np.random.default_rng(0).normal(0, 1.5, (GROUPS, 2 * VOCAB**STEPS, VOCAB)).astype("f4")


def search(function, logits=LOGITS, active=(True,) * GROUPS, calls=None, **settings):
    def step(histories, tokens, parents, index):
        if calls is not None:
            jax.debug.callback(calls.append, index)
        histories = jnp.take_along_axis(histories, parents, axis=1) * VOCAB + tokens
        return jnp.asarray(logits)[np.arange(GROUPS)[:, None], histories], histories

    empty = np.zeros((GROUPS, settings.get("beams", 1)), np.int32)
    settings.update(start_id=START, end_id=END, max_new_tokens=STEPS)
    return jax.device_get(jax.jit(lambda: function(step, empty, jnp.array(active), **settings))())


def exhaustive(logits, penalty):
    log_probs = logits - np.log(np.exp(logits).sum(-1, keepdims=True))
    scored = {}
    for tokens in itertools.product(range(VOCAB), repeat=STEPS):
        length = [*tokens, END].index(END)
        scored_tokens, history, total = tokens[: length + 1], START, 0
        for token in scored_tokens:
            total += log_probs[history, token]
            history = history * VOCAB + token
        scored[tokens[:length]] = total / len(scored_tokens) ** penalty
    return max(scored.items(), key=lambda item: item[1])


@pytest.mark.parametrize("penalty", [0.0, 1.0])
def test_a_wide_beam_equals_exhaustive_search(penalty):
    out = search(beam_search, beams=128, length_penalty=penalty)
    assert len(set(out.lengths)) >= 4
    for group in range(GROUPS):
        tokens, score = exhaustive(LOGITS[group], penalty)
        assert out.tokens[group].tolist() == [*tokens] + [0] * (STEPS - len(tokens))
        assert (out.lengths[group], out.finished[group]) == (len(tokens), len(tokens) < STEPS)
        assert out.scores[group] == pytest.approx(score, abs=1e-5)


def test_one_beam_equals_greedy_search():
    greedy = search(greedy_search)
    assert 0 < greedy.finished.sum() < GROUPS
    for ours, expected in zip(search(beam_search, beams=1), greedy, strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("function", "settings"), [(greedy_search, {}), (beam_search, {"beams": 2})]
)
def test_filler_does_not_delay_the_exit(function, settings):
    logits, calls = LOGITS.copy(), []
    logits[0, :, END], logits[1:, :, END] = 30, -30
    out = search(function, logits, np.arange(GROUPS) == 0, calls, **settings)
    jax.effects_barrier()
    assert len(calls) == 1
    assert out.finished.all()
    assert not out.lengths.any()
    assert np.isfinite(out.scores).all()
