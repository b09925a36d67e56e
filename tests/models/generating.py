import jax
import numpy as np

from msmrc_jax.inference.generation import Pool
from msmrc_jax.models.generator import Decoder
from msmrc_jax.models.search import Generated


def generator_of(model, params, rules, valid_ids=None):
    """A function from rows, each of one sequence, to what the pool generates for them."""
    pool = Pool(Decoder(model, rules, valid_ids or model.architecture.vocab_size))
    encode = jax.jit(lambda params, rows: model.apply({"params": params}, *rows, method="encode"))
    params = jax.device_put(params)

    def generate(rows):
        pairs = zip(np.asarray(encode(params, rows)), rows[3], strict=True)
        found = pool.search(params, [memory[segments > 0] for memory, segments in pairs])
        return Generated(*(np.array([row[name] for row in found]) for name in Generated._fields))

    return generate
