"""The search pool, with a decoder whose right output is known."""

import dataclasses
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from msmrc_jax.devices import platforms
from msmrc_jax.inference.generation import Memory, SearchPool
from msmrc_jax.models import search

END = 1
VOCABULARY = 32
RULES = search.Rules(prefix=(0,), end_id=END, beams=1, max_new_tokens=12)


class Copier:
    """Reads its memory backwards from the last real token, until it meets the end token."""

    model = types.SimpleNamespace(architecture=types.SimpleNamespace(width=1))

    def begin(self, params, memory, source):
        mask = source >= 0
        return search.begin((memory[..., 0], mask.sum(-1)), mask.any(-1), RULES)

    def advance(self, params, state, left, draft_rows):
        def step(cache, tokens, parents, positions):
            memory, lengths = cache
            wanted = jnp.take_along_axis(memory, (lengths - 1 - positions)[:, None], axis=1)
            return 50 * jax.nn.one_hot(wanted.astype(int), VOCABULARY), cache

        return search.advance(step, state, RULES, left)


@pytest.mark.parametrize(
    ("tuning", "sizes"), [(platforms.CPU, 3), (platforms.GPU, 2)], ids=["cpu", "gpu"]
)
def test_each_question_gets_its_own_answer_as_the_pool_refills_and_shrinks(tuning, sizes, compiled):
    rng = np.random.default_rng(0)
    answers = [rng.integers(2, VOCABULARY, rng.integers(0, 11)).tolist() for _ in range(60)]
    memories = [[0] * rng.integers(0, 220) + [END, *answer[::-1]] for answer in answers]
    memories.append([])
    # The tokens lie anywhere on the device.
    values = np.concatenate(memories).astype(np.float32)
    order = rng.permutation(len(values))
    vectors = jnp.asarray(values[order.argsort()])[:, None]
    indices = np.split(order, np.cumsum(list(map(len, memories)))[:-1])

    pool = SearchPool(Copier(), dataclasses.replace(tuning, search_pool_sizes=(1, 4, 16)))
    *found, nothing = pool.search({}, {}, Memory(vectors, np.zeros(len(values), int), indices))
    assert [row["tokens"][0, : row["lengths"][0]].tolist() for row in found] == answers
    assert nothing == {}
    assert compiled.count("jit(begin)") == 1  # So later questions joined a search under way.
    assert sizes <= compiled.count("jit(advance)") <= sizes * 2  # There are two lengths of memory.
