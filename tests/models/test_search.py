"""The search alone, on a toy model whose logits are looked up by the whole history."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from msmrc_jax.models.search import Rules, advance, begin, null_log_probs

pytestmark = pytest.mark.smoke

VOCAB, STEPS, END, START, GROUPS = 4, 4, 0, 1, 40
LOGITS = np.random.default_rng(0).normal(0, 1.5, (GROUPS, 2 * VOCAB**STEPS, VOCAB)).astype("f4")


def search(
    beams,
    penalty=1.0,
    logits=LOGITS,
    active=(True,) * GROUPS,
    calls=None,
    wants_all=False,
    null_ids=(),
):
    def step(histories, tokens, parents, positions):
        if calls is not None:
            jax.debug.callback(calls.append, positions)
        histories = jnp.take_along_axis(histories, parents, axis=1) * VOCAB + tokens
        return jnp.asarray(logits)[np.arange(GROUPS)[:, None], histories], histories

    rules = Rules((START,), END, beams, STEPS, penalty, wants_all=wants_all, null_ids=null_ids)
    state = begin(np.zeros((GROUPS, beams), np.int32), jnp.array(active), rules)
    if null_ids:
        histories = list(itertools.accumulate(rules.forced, lambda a, b: a * VOCAB + b))
        state = state._replace(null_log_probs=null_log_probs(logits[:, histories], rules))
    state = jax.device_get(jax.jit(lambda: advance(step, state, rules))())
    return state.ended if wants_all else state.best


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
    return sorted(scored.items(), key=lambda item: -item[1])


@pytest.mark.parametrize("penalty", [0.0, 1.0])
def test_a_wide_beam_equals_exhaustive_search(penalty):
    out = search(128, penalty)
    assert len(set(out.lengths)) >= 4
    for group in range(GROUPS):
        tokens, score = exhaustive(LOGITS[group], penalty)[0]
        assert out.tokens[group].tolist() == [*tokens] + [0] * (STEPS - len(tokens))
        assert (out.lengths[group], out.finished[group]) == (len(tokens), len(tokens) < STEPS)
        assert out.scores[group] == pytest.approx(score, abs=1e-5)


def test_a_wide_beam_ends_with_the_best_hypotheses_in_order():
    out = search(128, 0.0, wants_all=True)
    for group in range(GROUPS):
        for rank, (tokens, score) in enumerate(exhaustive(LOGITS[group], 0.0)[:10]):
            assert tuple(out.tokens[group, rank, : out.lengths[group, rank]]) == tokens
            assert out.scores[group, rank] == pytest.approx(score, abs=1e-5)


def test_without_a_null_answer_all_others_keep_their_odds():
    out = search(128, 0.0, wants_all=True, null_ids=(2, 3))
    for group in range(GROUPS):
        others = [item for item in exhaustive(LOGITS[group], 0.0) if item[0][:2] != (2, 3)]
        total = np.logaddexp.reduce([score for _, score in others])
        for rank, (tokens, score) in enumerate(others[:10]):
            assert tuple(out.tokens[group, rank, : out.lengths[group, rank]]) == tokens
            assert out.scores[group, rank] == pytest.approx(score - total, abs=1e-4)
    greedy = search(1, null_ids=(2, 3)).tokens[:, :2].tolist()
    assert [2, 3] in search(1).tokens[:, :2].tolist() and [2, 3] not in greedy
    assert any(first == 2 for first, _ in greedy)


def test_one_beam_takes_the_likeliest_token_at_each_step():
    out = search(1)
    assert 0 < out.finished.sum() < GROUPS
    for group in range(GROUPS):
        tokens, history = [], START
        while len(tokens) < STEPS and (token := LOGITS[group, history].argmax()) != END:
            tokens, history = [*tokens, token], history * VOCAB + token
        assert out.tokens[group, : out.lengths[group]].tolist() == tokens


@pytest.mark.parametrize("beams", [1, 2])
def test_filler_does_not_delay_the_exit(beams):
    logits, calls = LOGITS.copy(), []
    logits[0, :, END], logits[1:, :, END] = 30, -30
    out = search(beams, 1.0, logits, np.arange(GROUPS) == 0, calls)
    jax.effects_barrier()
    assert len(calls) == 1 and out.finished.all() and not out.lengths.any()


def test_the_best_tokens_are_found_wherever_they_lie_in_a_large_vocabulary():
    logits = np.random.default_rng(1).normal(0, 1, (30, 3, 1280)).astype("f4")
    logits[:10, :, 300:304] += 4
    rules = Rules((START,), -1, 3, 1)
    state = begin(None, jnp.ones(30, bool), rules)
    out = jax.jit(lambda given: advance(lambda *_: (given, None), state, rules))(logits)
    np.testing.assert_array_equal(out.last, np.argsort(-logits[:, 0])[:, :3])
    expected = np.sort(jax.nn.log_softmax(logits[:, 0]))[:, :-4:-1]
    np.testing.assert_allclose(out.log_probs, expected, atol=1e-5)
