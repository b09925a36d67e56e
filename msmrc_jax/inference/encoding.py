"""Runs the model over packed rows, in batches of a few fixed shapes."""

import functools
import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from msmrc_jax.dataset import packing
from msmrc_jax.dataset.packing import Batch, Row, Shape
from msmrc_jax.devices.platforms import Platform
from msmrc_jax.example import Example
from msmrc_jax.inference.shards import Shards
from msmrc_jax.inference.text_work import Outputs, PackedSlice
from msmrc_jax.tasks.model import Params
from msmrc_jax.tasks.task import Task

# For each of this host's shards, its slices in order.
Slices = Mapping[int, list[PackedSlice]]
DeviceOutputs = dict[str, dict[str, Array]]
# For each row length, the outputs of its batches. In every shard these hold the first slice's
# rows, then the next slice's, and so on, and then padding.
Encoded = dict[int, list[DeviceOutputs]]


class SliceRows(NamedTuple):
    """Which of a shard's rows of one length belong to a slice."""

    start: int
    stop: int


class BatchRunner:
    """Holds only a compiled function, so threads may share it. All hosts call it together."""

    def __init__(self, task: Task, platform: Platform, shards: Shards) -> None:
        self._task = task
        self._platform = platform
        self._shards = shards
        self._predict = shards.jit(task.model.predict)

    def start(self, params: Params, slices: Slices) -> Encoded:
        """Sends every row to the devices, and returns without waiting for the outputs."""
        encoded: Encoded = {}
        for length, row_count in self._agreed_row_counts(slices).items():
            sizes = list(self._batch_sizes(row_count, length))
            rows = {
                shard: self._joined_rows(own_slices, length, sum(sizes))
                for shard, own_slices in slices.items()
            }
            encoded[length] = []
            for start, stop in itertools.pairwise([0, *itertools.accumulate(sizes)]):
                batch = self._shards.put(_take_rows(rows, start, stop))
                encoded[length].append(self._predict(params, batch))
        return encoded

    def compile(self, params: Params, rows: int, length: int) -> None:
        """Compiles one shape of batch for `start`, and does not run it."""
        empty = self._joined_rows([], length, rows)
        batch = self._shards.put(dict.fromkeys(self._shards.own, empty))
        self._predict.lower(params, batch).compile()

    def fetch(self, encoded: Encoded, slices: Slices) -> dict[int, list[dict[int, Outputs]]]:
        """Waits for the outputs. Returns those of each shard's each slice, by row length."""
        fetched = {}
        for shard, batches_by_length in self._shards.fetch(encoded).items():
            fetched[shard] = [dict[int, Outputs]() for _ in slices[shard]]
            for length, batches in batches_by_length.items():
                outputs = jax.tree.map(lambda *arrays: np.concatenate(arrays), *batches)
                for number, rows in enumerate(slice_rows(slices[shard], length)):
                    fetched[shard][number][length] = _take_rows(outputs, rows.start, rows.stop)
        return fetched

    def batch_options(self, length: int) -> list[int]:
        """The rows that a shard's batch may have. Unusually long rows come in smaller batches."""
        options = self._platform.prediction_batch_rows
        max_tokens = self._platform.prediction_batch_tokens
        return [rows for rows in options if rows * length <= max_tokens] or [options[0]]

    @functools.cached_property
    def sample_sequence(self) -> Row:
        """A sequence with each of the arrays that the model takes."""
        return self._task.featurizer.features(Example("a", ["a"]), [0]).rows[0]

    def _agreed_row_counts(self, slices: Slices) -> dict[int, int]:
        """For each length, the rows of the fullest shard on any host. All run the same batches."""
        own_counts = {}
        for shard, own_slices in slices.items():
            lengths = {length for packed in own_slices for length in packed.rows}
            own_counts[shard] = {n: slice_rows(own_slices, n)[-1].stop for n in lengths}
        all_counts = self._shards.gather(own_counts)
        return {
            length: max(counts.get(length, 0) for counts in all_counts)
            for length in sorted(set().union(*all_counts))
        }

    def _batch_sizes(self, row_count: int, length: int) -> Iterator[int]:
        """Takes the largest batch that the remaining rows fill well enough, until none remain."""
        options = self.batch_options(length)
        min_fill = self._platform.prediction_min_fill
        while row_count > 0:
            size = max((n for n in options if n * min_fill <= row_count), default=options[0])
            yield size
            row_count -= size

    def _joined_rows(self, slices: list[PackedSlice], length: int, row_count: int) -> Batch:
        """A shard's rows of one length, followed by empty ones up to `row_count`."""
        parts = [packed.rows[length] for packed in slices if length in packed.rows]
        if not parts:
            shape = Shape(row_count, 1, length, 0)
            return packing.collate([], lambda _: {}, shape, self.sample_sequence)
        joined = {}
        for name, first in parts[0].items():
            arrays = [part[name] for part in parts]
            padding = np.zeros((row_count - sum(map(len, arrays)), *first.shape[1:]), first.dtype)
            joined[name] = np.concatenate([*arrays, padding])
        return joined


def slice_rows(slices: list[PackedSlice], length: int) -> list[SliceRows]:
    """Where each slice's rows of one length lie, once a shard's slices are joined."""
    counts = [
        len(packed.rows[length]["tokens"]) if length in packed.rows else 0 for packed in slices
    ]
    bounds = [0, *itertools.accumulate(counts)]
    return [SliceRows(start, stop) for start, stop in itertools.pairwise(bounds)]


def _take_rows(arrays: dict, start: int, stop: int) -> dict:
    return jax.tree.map(lambda array: array[start:stop], arrays)
