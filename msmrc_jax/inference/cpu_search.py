"""A search's steps, arranged for XLA's CPU kernels. It costs a second copy of the decoder.

A step multiplies a few rows by every kernel of the decoder. `few_rows_matmul` does that up to twice
as fast, if the kernels are stored transposed.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax

from msmrc_jax.models.encoder_decoder import EncoderDecoder
from msmrc_jax.models.generator import Searcher
from msmrc_jax.models.search import Logits
from msmrc_jax.tasks.model import Params


def suits(searcher: Searcher) -> bool:
    """Whether this is our own search, over a transformer whose products are in float32."""
    if type(searcher) is not Searcher or not isinstance(searcher.model, EncoderDecoder):
        return False
    return searcher.model.numerics.dtype == "float32"


def transposed(searcher: Searcher) -> Searcher:
    """A searcher whose steps take the parameters that `transpose_kernels` gives."""
    numerics = dataclasses.replace(searcher.model.numerics, few_rows=True)
    model = searcher.model.clone(numerics=numerics)
    return _TransposedSearcher(model, searcher.rules, searcher.valid_ids)


class _TransposedSearcher(Searcher):
    def step(self, params: Mapping[str, Any], *inputs: Any) -> tuple[Logits, Any]:
        # Inside the loop, the compiler cancels this against the transpose in `few_rows_matmul`.
        return super().step(transpose_kernels(params), *inputs)


def transpose_kernels(params: Mapping[str, Any]) -> Params:
    """Transposes every kernel outside the encoder."""

    def transpose(path: tuple[Any, ...], array: jax.Array) -> jax.Array:
        is_decoder_kernel = path[0].key != "encoder" and path[-1].key == "kernel"
        return array.T if is_decoder_kernel else array

    return dict(jax.tree.map_with_path(transpose, params))
