"""The plan of training batches: a pure function of the seed, the step and the stored lengths."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import grain
import numpy as np
from jaxtyping import Int

from msmrc_jax.dataset.packing import (
    Batch,
    Place,
    Shape,
    Unit,
    coarse,
    collate,
    extent,
    pack,
    round_up,
)
from msmrc_jax.dataset.store import Store

# Questions are dealt into this many batches at a time, so that each gets as many tokens.
_POOL_BATCHES = 64
# At about this row length, attention costs as much as the rest of a layer.
_ATTENTION_PARITY = 1200
_TRIAL_BATCHES = 16


class Layout(NamedTuple):
    shape: Shape
    places: list[Place]
    # For each unit: its question, and the index of its first row within that question.
    sources: list[tuple[int, int]]


class BatchPlan:
    """Says which questions make each step's global batch, and where their rows lie in it.

    Batches hold equal numbers of questions and nearly equal numbers of tokens, so a run needs few
    shapes and pads little. A batch divides into `shards` equal parts: devices, times
    microbatches.
    """

    def __init__(self, store: Store, batch_size: int, seed: int, shards: int = 1) -> None:
        self._store, self._batch_size, self._seed, self._shards = store, batch_size, seed, shards
        self.steps_per_epoch = math.ceil(store.size / batch_size)
        self._epoch = functools.lru_cache(maxsize=2)(self._deal)
        self._usual = self._cheapest_shape()

    def questions(self, step: int) -> Int[np.ndarray, " questions"]:
        epoch, index = divmod(step, self.steps_per_epoch)
        return self._epoch(epoch)[index]

    def layout(self, step: int) -> Layout:
        units, sources = self._units(step)
        length, target_length = self._usual.length, self._usual.target_length
        longest = max(max(unit.lengths) for unit in units)
        if longest > length:
            length = round_up(self._store.longest_row, 32)
            target_length = round_up(target_length * length // self._usual.length, 8)
        places = pack(units, length, target_length)
        groups, depth = extent(places)
        # A short batch is padded to a shape that has been compiled already.
        groups = max(groups, self._usual.groups * self._usual.length // length)
        shape = Shape(self._rounded(groups), coarse(depth), length, target_length)
        return Layout(shape, places, sources)

    def batch(self, step: int, own_groups: Callable[[int], range] = range) -> Batch:
        """The global batch, with only the groups that this host holds read and filled in."""
        shape, places, sources = self.layout(step)
        read = functools.cache(self._store.__getitem__)
        own = own_groups(shape.groups)
        return collate(
            [place for place in places if place.group in own],
            lambda at: read(sources[at.unit][0])[sources[at.unit][1] + at.index_in_unit],
            shape,
            template=read(sources[0][0])[0],
        )

    def batches(self, steps: range, own_groups: Callable[[int], range] = range) -> Iterator[Batch]:
        dataset = grain.MapDataset.range(steps.start, steps.stop)
        dataset = dataset.map(lambda step: self.batch(step, own_groups))
        options = grain.ReadOptions(num_threads=1, prefetch_buffer_size=4)
        return iter(dataset.to_iter_dataset(options))

    def _deal(self, epoch: int) -> list[Int[np.ndarray, " questions"]]:
        rng = np.random.default_rng([self._seed, epoch])
        order, size = rng.permutation(self._store.size), self._batch_size
        whole = len(order) - len(order) % size
        batches: list[np.ndarray] = []
        for start in range(0, whole, size * _POOL_BATCHES):
            pool = order[start : min(start + size * _POOL_BATCHES, whole)]
            tokens = self._store.question_tokens[pool]
            # Each batch gets one question of each round, and so a like sum of target lengths too.
            rounds = np.lexsort([-tokens, -self._store.target_lengths[pool]]).reshape(size, -1)
            loads = np.zeros(rounds.shape[1], np.int64)
            for dealt in rounds:  # The longest question of a round goes to the lightest batch.
                longest_first = dealt[np.argsort(-tokens[dealt], kind="stable")]
                dealt[np.argsort(loads, kind="stable")] = longest_first
                loads += tokens[dealt]
            batches += list(rng.permutation(pool[rounds.T]))
        return batches + ([order[whole:]] if whole < len(order) else [])

    def _units(self, step: int) -> tuple[list[Unit], list[tuple[int, int]]]:
        units, sources = [], []
        for question in self.questions(step).tolist():
            whole = self._store.sizes(question)
            parts = [whole] if whole.target_length else [Unit((n,)) for n in whole.lengths]
            units += parts
            sources += [(question, index) for index in range(len(parts))]
        return units, sources

    def _rounded(self, groups: int) -> int:
        return self._shards * coarse(math.ceil(groups / self._shards))

    def _cheapest_shape(self) -> Shape:
        """Packs the first batches at several row lengths, and keeps the least costly."""
        steps = range(min(_TRIAL_BATCHES, max(self.steps_per_epoch - 1, 1)))
        trials = [self._units(step)[0] for step in steps]
        shortest = round_up(max(max(unit.lengths) for units in trials for unit in units), 16)
        target = round_up(self._store.longest_target, 8)
        targets = {round_up(int(target * scale), 8) for scale in (1, 1.125, 1.25, 1.5, 2, 3)}
        costs = []
        for length, target_length in itertools.product(
            range(shortest, shortest + 160, 16), sorted(targets)
        ):
            groups, depths = np.array([extent(pack(u, length, target_length)) for u in trials]).T
            groups = np.array([self._rounded(count) for count in groups.tolist()])
            # A decoder's token costs about twice an encoder's, because of the vocabulary.
            each = depths * length * (1 + length / _ATTENTION_PARITY) + 2 * target_length
            shape = Shape(int(np.sort(groups)[len(groups) // 2]), 1, length, target_length)
            costs.append((float(np.maximum(groups, shape.groups) @ each), shape))
        return min(costs)[1]
