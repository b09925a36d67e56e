"""Chooses the shapes of training batches, trading padding against the number of compilations."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from msmrc_jax.dataset.packing import Place, Shape, Unit, extent, pack, round_up, round_up_to_bits

# Row lengths are tried up to this many tokens above the shortest possible, and at least 3 of them.
_LENGTH_RANGE = 160
# Target lengths are tried at these multiples of the longest target.
_TARGET_SCALES = (1, 1.125, 1.25, 1.5, 2, 3)
# At about this row length, attention costs as much as the rest of a layer.
_ATTENTION_PARITY = 1200
# A decoder's token costs about this many of an encoder's, because of the vocabulary.
_TARGET_TOKEN_COST = 2
# With `few_shapes`, a dimension that is too small for a batch grows by this factor.
_GROWTH = 1.25


class ShapeChooser:
    """Finds the usual shape of a run's batches, and a larger one for any batch that needs it.

    `shards` is the number of equal parts that a batch divides into: devices times microbatches.
    Row lengths are multiples of `length_multiple`, and target lengths are multiples of half of it.

    Without `few_shapes`, the usual shape fits half of the trial batches, and the others get just
    the room they need. That suits a CPU, which pays for all padding and compiles quickly. With it,
    the usual shape fits every trial batch, and larger shapes are far apart.
    """

    def __init__(
        self,
        trial_batches: Sequence[Sequence[Unit]],
        longest_row: int,
        longest_target: int,
        shards: int,
        length_multiple: int,
        few_shapes: bool,
    ) -> None:
        self._shards = shards
        self._few_shapes = few_shapes
        self._target_multiple = max(length_multiple // 2, 1)
        self._long_length = round_up(longest_row, math.lcm(length_multiple, 32))

        longest_in_trials = max(max(unit.lengths) for units in trial_batches for unit in units)
        shortest = round_up(longest_in_trials, length_multiple)
        stop = shortest + max(_LENGTH_RANGE, 3 * length_multiple)
        lengths = range(shortest, stop, length_multiple)
        target = round_up(longest_target, self._target_multiple)
        target_lengths = {
            round_up(int(target * scale), self._target_multiple) for scale in _TARGET_SCALES
        }
        _, self.usual = min(
            self._cost_and_shape(trial_batches, length, target_length)
            for length, target_length in itertools.product(lengths, target_lengths)
        )

    def fit(self, units: Sequence[Unit]) -> tuple[Shape, list[Place]]:
        """Packs one batch, and returns its shape and the place of each sequence."""
        usual = self.usual
        length = usual.length
        target_length = usual.target_length
        has_long_row = any(max(unit.lengths) > length for unit in units)
        if has_long_row:
            length = self._long_length
            target_length = round_up(target_length * length // usual.length, self._target_multiple)
        places = pack(units, length, target_length, usual.depth)
        groups, depth = extent(places)
        depth = max(depth, usual.depth)

        # A batch that needs less room is padded, since this shape is compiled already.
        min_groups = usual.groups * usual.depth * usual.length // (depth * length)
        if not self._few_shapes:
            groups = self._round_groups(max(groups, min_groups))
            return Shape(groups, round_up_to_bits(depth), length, target_length), places

        if has_long_row or depth > usual.depth:
            min_groups = math.ceil(min_groups * _GROWTH)
        per_shard = _grow(math.ceil(min_groups / self._shards), math.ceil(groups / self._shards))
        shape = Shape(per_shard * self._shards, _grow(usual.depth, depth), length, target_length)
        return shape, places

    def _cost_and_shape(
        self, trial_batches: Sequence[Sequence[Unit]], length: int, target_length: int
    ) -> tuple[float, Shape]:
        """The work of the trial batches at these lengths, and the usual shape that they give."""
        extents = [extent(pack(units, length, target_length)) for units in trial_batches]
        deepest = max(depth for _, depth in extents)
        if self._few_shapes and deepest > 1:
            extents = [extent(pack(u, length, target_length, deepest)) for u in trial_batches]
        groups = np.array([self._round_groups(count) for count, _ in extents])
        depths = np.array([depth for _, depth in extents])
        if self._few_shapes:
            shape = Shape(int(groups.max()), int(depths.max()), length, target_length)
        else:
            shape = Shape(int(np.sort(groups)[len(groups) // 2]), 1, length, target_length)
        encoder_cost = np.maximum(depths, shape.depth) * length * (1 + length / _ATTENTION_PARITY)
        group_cost = encoder_cost + _TARGET_TOKEN_COST * target_length
        return float(np.maximum(groups, shape.groups) @ group_cost), shape

    def _round_groups(self, groups: int) -> int:
        return self._shards * round_up_to_bits(math.ceil(groups / self._shards))


def _grow(size: int, needed: int) -> int:
    """The first of size, size * growth, size * growth², ... that is at least `needed`."""
    size = max(size, 1)
    while size < needed:
        size = math.ceil(size * _GROWTH)
    return size
