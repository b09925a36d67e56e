"""One forward pass of an encoder over one long row, beside transformers."""

from functools import partial

import numpy as np
from jaxtyping import Int

from benchmarks.speed import harness
from benchmarks.speed.harness import OURS, Round, Work
from benchmarks.speed.options import Options

# The short row is a tenth of the long one, so that their costs show how the cost grows.
_SHORT_SHARE = 0.1
# The sides compare the hidden states of this many tokens, and fail past this median difference.
_COMPARED_TOKENS = 64
_MAX_DIFFERENCE = 1e-3


def compare(options: Options) -> None:
    short_length = int(np.ceil(options.context * _SHORT_SHARE))
    for length in (short_length, options.context):
        loaders = {
            OURS: partial(_ours, options.long_encoder, length),
            "transformers": partial(_transformers, options.long_encoder, length),
        }
        records = harness.race(loaders, options.rounds)
        harness.print_rates(f"One row of {length:,} tokens", "Tokens", records)
        ours, theirs = (record.rounds[-1].output for record in records.values())
        difference = np.median(np.abs(ours - theirs).max(axis=-1))
        finding = f"The median token's hidden state differs by {difference:.1e}."
        harness.require_agreement(difference < _MAX_DIFFERENCE, finding)


def _ours(name: str, length: int) -> Work:
    import jax

    from msmrc_jax.artifacts.stored import open_model
    from msmrc_jax.devices.numerics import choose_numerics
    from msmrc_jax.models.families import family_of

    model = open_model(name)
    architecture = model.metadata.architecture
    numerics = choose_numerics(model.metadata.config, architecture)
    encode = jax.jit(family_of(architecture).module(architecture, numerics).apply)
    variables = jax.device_put({"params": model.params["backbone"]})

    def work(number: int) -> Round:
        tokens = _random_tokens(number, length, architecture.vocab_size)
        types = np.zeros_like(tokens)
        positions = np.arange(length)[None]
        segments = np.ones_like(tokens)
        hidden = np.asarray(encode(variables, tokens, types, positions, segments))
        return Round(length, hidden[0, -_COMPARED_TOKENS:])

    return work


def _transformers(name: str, length: int) -> Work:
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32).eval()

    @torch.inference_mode()
    def work(number: int) -> Round:
        tokens = _random_tokens(number, length, model.config.vocab_size)
        hidden = model(torch.from_numpy(tokens)).last_hidden_state.numpy()
        return Round(length, hidden[0, -_COMPARED_TOKENS:])

    return work


def _random_tokens(seed: int, length: int, vocab_size: int) -> Int[np.ndarray, "1 length"]:
    return np.random.default_rng(seed).integers(vocab_size, size=(1, length))
