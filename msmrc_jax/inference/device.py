"""Runs a network in JAX: each chunk of packed rows on whichever device is free."""

import contextlib
import copy
import queue
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from msmrc_jax.dataset.packing import Batch
from msmrc_jax.devices.platforms import platform_of
from msmrc_jax.example import Example
from msmrc_jax.inference.engine import Packed, PackingEngine, Predicted
from msmrc_jax.inference.generation import SearchPool, store_memory
from msmrc_jax.tasks.features import begin_slice, slice_hook
from msmrc_jax.tasks.model import Params
from msmrc_jax.tasks.task import Task


class _Replica(NamedTuple):
    """One device's copy of the weights."""

    device: Any
    params: Params
    step_params: Params  # A generator's, as the steps of its search want them.


class DevicePredictor:
    """A compiled network, with its whole weights on each device. Threads may share it."""

    def __init__(self, task: Task, devices: Sequence[Any]) -> None:
        self._task = task
        self._devices = devices
        self._platform = platform_of()
        self._predict = jax.jit(task.model.predict)
        searcher = task.model.searcher()
        self._search_pool = searcher and SearchPool(searcher, self._platform)
        self._free_replicas: queue.SimpleQueue[_Replica] = queue.SimpleQueue()

    def engine(self, params: Params) -> PackingEngine:
        """An engine with these weights. All such engines share the compiled programs."""
        placed = copy.copy(self)
        placed._free_replicas = queue.SimpleQueue()
        for device in self._devices if params else ():
            placed._free_replicas.put(self._replica(params, device))
        max_length = self._task.spec.max_length
        shorter = [length for length in self._platform.prediction_lengths if length < max_length]
        return PackingEngine(
            compute=placed,
            row_lengths=(*shorter, max_length),
            packed_length=min(self._platform.prediction_packed_length, max_length),
            searches=self._search_pool is not None,
        )

    def __call__(self, packed: Packed) -> Predicted:
        generated = []
        with self._free_replica() as replica:
            outputs = {
                length: [self._predict_slice(replica, batch) for batch in self._batches(rows)]
                for length, rows in packed.rows.items()
            }
            if self._search_pool and outputs:
                # The encoder's output stays on the device, where only the search needs it.
                vectors = {
                    length: [batch["token"].pop("memory") for batch in batches]
                    for length, batches in outputs.items()
                }
                memory = store_memory(vectors, packed)
                params = self._task.model.generator_params(replica.params)
                generated = self._search_pool.search(params, replica.step_params, memory)
        # The next chunk may now be queued on the device, while this one's outputs are fetched.
        rows = {
            length: jax.tree.map(lambda *arrays: np.concatenate(arrays), *batches)
            for length, batches in jax.device_get(outputs).items()
        }
        return Predicted(rows, generated)

    def warm_up(self, engine: PackingEngine) -> None:
        """Compiles the shapes that single questions take."""
        (sample,) = self._task.featurizer.features(Example("a", ["a"]), [0]).rows
        has_one_row = self._task.spec.generative and not self._task.spec.fusion
        for length in engine.row_lengths:
            # One row is run, since a search's shapes follow from the encoder's outputs.
            question = [{name: np.resize(array, length) for name, array in sample.items()}]
            engine.run([question])
            if has_one_row or length < engine.packed_length:
                continue
            rows, _ = engine.pack([question])
            with self._free_replica() as replica:
                for size in self._batch_sizes(length)[1:]:
                    self._predict.lower(replica.params, _padded(rows[length], size)).compile()

    def _predict_slice(self, replica: _Replica, batch: Batch) -> Any:
        begin_slice()
        outputs = self._predict(replica.params, batch)
        # What is queued on the device can be neither passed nor withdrawn.
        return jax.block_until_ready(outputs) if slice_hook.get() else outputs

    def _replica(self, params: Params, device: Any) -> _Replica:
        params = jax.device_put(params, device)
        pool = self._search_pool
        step_params = pool.step_params(self._task.model.generator_params(params)) if pool else {}
        return _Replica(device, params, step_params)

    @contextlib.contextmanager
    def _free_replica(self) -> Iterator[_Replica]:
        replica = self._free_replicas.get()
        with contextlib.ExitStack() as held, jax.default_device(replica.device):
            held.callback(self._free_replicas.put, replica)
            if slice_hook.get():
                held.close()  # Other threads' batches may come between this one's.
            yield replica

    def _batches(self, rows: Batch) -> Iterator[Batch]:
        """Takes the largest batch that the remaining rows fill well enough, until none remain."""
        row_count, length = rows["tokens"].shape
        sizes = self._batch_sizes(length)
        min_fill = self._platform.prediction_min_fill
        start = 0
        while start < row_count:
            size = max((n for n in sizes if n * min_fill <= row_count - start), default=sizes[0])
            yield _padded({name: array[start : start + size] for name, array in rows.items()}, size)
            start += size

    def _batch_sizes(self, length: int) -> list[int]:
        """The rows that a batch may have. Unusually long rows come in smaller batches."""
        sizes = self._platform.prediction_batch_rows
        max_tokens = self._platform.prediction_batch_tokens
        return [rows for rows in sizes if rows * length <= max_tokens] or [sizes[0]]


def _padded(batch: Batch, size: int) -> Batch:
    missing = size - len(batch["tokens"])
    return {name: np.pad(array, ((0, missing), (0, 0))) for name, array in batch.items()}
