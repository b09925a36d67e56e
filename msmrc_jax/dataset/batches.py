"""The plan of training batches: a pure function of the seed, the step and the stored lengths."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import grain
import numpy as np
from jaxtyping import Int

from msmrc_jax.dataset.packing import Batch, Place, Row, Shape, Unit, collate
from msmrc_jax.dataset.shapes import ShapeChooser
from msmrc_jax.dataset.store import Store

# Questions are balanced between this many batches at a time.
_POOL_BATCHES = 64
# The usual shape is chosen by packing this many of the first batches.
_TRIAL_BATCHES = 16

Questions = Int[np.ndarray, " questions"]


class Source(NamedTuple):
    """Where a unit's rows are in the store."""

    question: int
    first_row: int


class Layout(NamedTuple):
    """A batch before any row is read. `sources` has an entry for each unit."""

    shape: Shape
    places: list[Place]
    sources: list[Source]


class BatchPlan:
    """Says which questions make each step's global batch, and where their rows lie in it.

    Batches hold equal numbers of questions and nearly equal numbers of tokens, so a run needs few
    shapes and pads little. A step's questions depend only on `batch_size` and `seed`. The other
    arguments change how they are packed, as `ShapeChooser` describes.
    """

    def __init__(
        self,
        store: Store,
        batch_size: int,
        seed: int,
        shards: int = 1,
        length_multiple: int = 16,
        few_shapes: bool = False,
    ) -> None:
        self._store = store
        self._batch_size = batch_size
        self._seed = seed
        self._by_weight = _questions_by_weight(store, seed)
        self.steps_per_epoch = math.ceil(len(self._epoch_questions(0)) / batch_size)
        self._batches_of_epoch = functools.lru_cache(maxsize=2)(self._shuffle_into_batches)

        # An epoch's last batch may be short, so it is no guide.
        trial_count = min(_TRIAL_BATCHES, max(self.steps_per_epoch - 1, 1))
        self._shapes = ShapeChooser(
            trial_batches=[self._units(step)[0] for step in range(trial_count)],
            longest_row=store.longest_row,
            longest_target=store.longest_target,
            shards=shards,
            length_multiple=length_multiple,
            few_shapes=few_shapes,
        )

    def questions(self, step: int) -> Questions:
        """The step's questions, by their index in the store."""
        epoch, index = divmod(step, self.steps_per_epoch)
        return self._batches_of_epoch(epoch)[index]

    def layout(self, step: int) -> Layout:
        units, sources = self._units(step)
        shape, places = self._shapes.fit(units)
        return Layout(shape, places, sources)

    def batch(self, step: int, own_groups: Callable[[int], range] = range) -> Batch:
        """The step's global batch.

        Given the number of groups, `own_groups` returns those that this host's devices hold. Only
        they are read from the store, and the others stay padding.
        """
        shape, places, sources = self.layout(step)
        rows_of = functools.cache(self._store.__getitem__)

        def row_at(place: Place) -> Row:
            question, first_row = sources[place.unit]
            return rows_of(question)[first_row + place.index_in_unit]

        local_groups = own_groups(shape.groups)
        local_places = [place for place in places if place.group in local_groups]
        return collate(local_places, row_at, shape, template=rows_of(sources[0].question)[0])

    def batches(self, steps: range, own_groups: Callable[[int], range] = range) -> Iterator[Batch]:
        """The batches of `steps`, which a background thread builds a few steps ahead."""
        dataset = grain.MapDataset.range(steps.start, steps.stop)
        dataset = dataset.map(lambda step: self.batch(step, own_groups))
        options = grain.ReadOptions(num_threads=1, prefetch_buffer_size=4)
        return iter(dataset.to_iter_dataset(options))

    def _epoch_questions(self, epoch: int) -> Questions:
        """Each question, as often as its weight says.

        With a fractional weight, an epoch goes on through the questions where the last one stopped.
        """
        parts = []
        for weight, questions in self._by_weight.items():
            count = max(round(weight * len(questions)), 1)
            parts.append(questions[(epoch * count + np.arange(count)) % len(questions)])
        return np.sort(np.concatenate(parts))

    def _shuffle_into_batches(self, epoch: int) -> list[Questions]:
        rng = np.random.default_rng([self._seed, epoch])
        order = rng.permutation(self._epoch_questions(epoch))
        in_full_batches = len(order) - len(order) % self._batch_size
        pool_size = self._batch_size * _POOL_BATCHES
        batches: list[Questions] = []
        for start in range(0, in_full_batches, pool_size):
            pool = order[start : min(start + pool_size, in_full_batches)]
            batches.extend(rng.permutation(self._balance(pool)))
        if in_full_batches < len(order):
            batches.append(order[in_full_batches:])
        return batches

    def _balance(self, pool: Questions) -> Int[np.ndarray, "batches batch_size"]:
        """Splits questions into batches with nearly equal numbers of tokens and target tokens.

        The questions are sorted by length and cut into tiers, and each batch takes one question
        from each tier. A tier's longest question goes to the batch with the fewest tokens so far.
        """
        tokens = self._store.question_tokens[pool]
        target_tokens = self._store.target_lengths[pool]
        tiers = np.lexsort([-tokens, -target_tokens]).reshape(self._batch_size, -1)
        batch_tokens = np.zeros(tiers.shape[1], np.int64)
        for tier in tiers:
            longest_first = tier[np.argsort(-tokens[tier], kind="stable")]
            lightest_first = np.argsort(batch_tokens, kind="stable")
            tier[lightest_first] = longest_first
            batch_tokens += tokens[tier]
        return pool[tiers.T]

    def _units(self, step: int) -> tuple[list[Unit], list[Source]]:
        """What there is to pack. A question's rows stay together only if they have a target."""
        units = []
        sources = []
        for question in self.questions(step).tolist():
            sizes = self._store.sizes(question)
            parts = [sizes] if sizes.target_length else [Unit((n,)) for n in sizes.lengths]
            units += parts
            sources += [Source(question, index) for index in range(len(parts))]
        return units, sources


def _questions_by_weight(store: Store, seed: int) -> dict[float, Questions]:
    """The questions of each weight, in a random order."""
    rng = np.random.default_rng(seed)
    return {
        weight: rng.permutation(np.flatnonzero(store.weights == weight))
        for weight in np.unique(store.weights).tolist()
    }
