import itertools

import jax
import numpy as np

from msmrc_jax.devices.platforms import platform_of
from msmrc_jax.inference.generation import Memory, SearchPool
from msmrc_jax.models.generator import Searcher
from msmrc_jax.models.search import Generated


def generator_of(model, params, rules, valid_ids=None):
    """A function from rows, each of one sequence, to what the pool generates for them."""
    searcher = Searcher(model, rules, valid_ids or model.architecture.vocab_size)
    pool = SearchPool(searcher, platform_of())
    encode = jax.jit(lambda params, rows: model.apply({"params": params}, *rows, method="encode"))
    params = jax.device_put(params)

    def generate(rows):
        is_real = rows[3] > 0
        bounds = itertools.pairwise([0, *is_real.sum(1).cumsum()])
        indices = [np.arange(start, stop) for start, stop in bounds]
        vectors = jax.device_put(np.asarray(encode(params, rows))[is_real])
        memory = Memory(vectors, rows[0][is_real], indices)
        found = pool.search(params, pool.step_params(params), memory)
        return Generated(*(np.array([row[name][0] for row in found]) for name in Generated._fields))

    return generate
