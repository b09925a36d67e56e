"""A search's steps, arranged for XLA's CPU kernels. It costs a second copy of the decoder.

A step multiplies a few rows by every kernel of the decoder. `few_rows_matmul` does that up to twice
as fast, if the kernels are stored transposed.
"""

import dataclasses
import operator
import threading
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from msmrc_jax.models.encoder_decoder import EncoderDecoder
from msmrc_jax.models.generator import Searcher
from msmrc_jax.models.search import Logits, Search
from msmrc_jax.tasks.model import Params


def suits(searcher: Searcher) -> bool:
    """Whether this is our own search, over a transformer whose products are in float32."""
    if type(searcher) is not Searcher or not isinstance(searcher.model, EncoderDecoder):
        return False
    numerics = searcher.model.numerics
    return numerics.dtype == "float32"


class TransposedAdvance:
    """Stands in for a compiled `Searcher.advance`. Threads may share it."""

    def __init__(self, searcher: Searcher) -> None:
        numerics = dataclasses.replace(searcher.model.numerics, few_rows=True)
        model = searcher.model.clone(numerics=numerics)
        transposed = _TransposedSearcher(model, searcher.rules, searcher.valid_ids)
        self._advance = jax.jit(transposed.advance, donate_argnums=1)
        self._lock = threading.Lock()
        self._originals: list[jax.Array] = []
        self._transposed: Params = {}

    def __call__(self, params: Params, state: Search, max_active: np.int32) -> Any:
        return self._advance(self._transposed_copy(params), state, max_active)

    def _transposed_copy(self, params: Params) -> Params:
        """Training answers with new parameters at each evaluation."""
        arrays = jax.tree.leaves(params)
        with self._lock:
            if not self._originals or not all(map(operator.is_, arrays, self._originals)):
                self._transposed = _transpose_kernels(params)
                self._originals = arrays
            return self._transposed


class _TransposedSearcher(Searcher):
    def step(self, params: Mapping[str, Any], *inputs: Any) -> tuple[Logits, Any]:
        # Inside the loop, the compiler cancels this against the transpose in `few_rows_matmul`.
        return super().step(_transpose_kernels(params), *inputs)


def _transpose_kernels(params: Mapping[str, Any]) -> Params:
    """Transposes every kernel outside the encoder."""

    def transpose(path: tuple[Any, ...], array: jax.Array) -> jax.Array:
        is_decoder_kernel = path[0].key != "encoder" and path[-1].key == "kernel"
        return array.T if is_decoder_kernel else array

    transposed: Params = jax.tree.map_with_path(transpose, params)
    return transposed
