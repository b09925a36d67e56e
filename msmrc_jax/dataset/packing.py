"""Packing sequences of many lengths into arrays of one shape.

A `Row` is one sequence: `tokens` and arrays aligned with it, scalars, and, on a generator's first
row, arrays named `target_*`. In a batch these become `[groups * depth, length]`,
`[groups * depth, slots]` and `[groups, target_length]`. A group is what a decoder attends to: one
packed row, or all the rows of a question whose passages are fused.
"""

import bisect
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

Row = dict[str, np.ndarray]
Batch = dict[str, np.ndarray]

# A packed row has one slot for each this many tokens, and a sequence takes one slot.
TOKENS_PER_SLOT = 16


class Unit(NamedTuple):
    """The lengths of rows that must stay in one group, and of their target."""

    lengths: tuple[int, ...]
    target_length: int = 0


class Shape(NamedTuple):
    groups: int
    depth: int
    length: int
    target_length: int


class Place(NamedTuple):
    """Where row `index` of unit `unit` goes. Slots and owners count from 0."""

    unit: int
    index_in_unit: int
    group: int
    level: int
    offset: int
    slot: int
    owner: int = 0
    target_offset: int = 0


def pack(units: Sequence[Unit], length: int, target_length: int) -> list[Place]:
    """Shares groups between units, longest first. Fused questions each get their own."""
    if any(len(unit.lengths) > 1 for unit in units):
        return pack_apart(units, length)
    slots, places = _slots(length), []
    used: list[tuple[int, int, int]] = []
    shares = [max(u.lengths[0] / length, u.target_length / max(target_length, 1)) for u in units]
    shortest = min((unit.lengths[0] for unit in units), default=0)
    unfilled: list[int] = []
    starts: dict[
        Unit, int
    ] = {}  # Groups only fill, so a like unit need not try earlier ones again.
    for index in sorted(range(len(units)), key=shares.__getitem__, reverse=True):
        (tokens,), targets = unit = units[index]
        for group in unfilled[bisect.bisect_left(unfilled, starts.get(unit, 0)) :]:
            offset, target_offset, slot = used[group]
            if offset + tokens <= length and target_offset + targets <= target_length:
                break
        else:
            group, offset, target_offset, slot = len(used), 0, 0, 0
            used.append((0, 0, 0))
            unfilled.append(group)
        places.append(Place(index, 0, group, 0, offset, slot, slot, target_offset))
        used[group], starts[unit] = (offset + tokens, target_offset + targets, slot + 1), group
        if slot + 1 == slots or offset + tokens + shortest > length:
            unfilled.remove(group)
    return places


def pack_apart(units: Sequence[Unit], length: int) -> list[Place]:
    """Gives each unit a group, as deep as its rows need."""
    return [
        Place(group, inner.unit, group, inner.group, inner.offset, inner.slot)
        for group, unit in enumerate(units)
        for inner in pack([Unit((n,)) for n in unit.lengths], length, 0)
    ]


def extent(places: Sequence[Place]) -> tuple[int, int]:
    """How many groups the places need, and how deep."""
    return 1 + max(place.group for place in places), 1 + max(place.level for place in places)


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def coarse(number: int, bits: int = 4) -> int:
    """Rounds up to a few significant bits, which bounds the number of shapes."""
    return round_up(number, 1 << max(number.bit_length() - bits, 0))


def collate(
    places: Sequence[Place], row_at: Callable[[Place], Row], shape: Shape, template: Row
) -> Batch:
    """Builds the arrays; `template` is any first row. What no place fills is 0: padding."""
    rows, slots = shape.groups * shape.depth, _slots(shape.length)
    batch: Batch = {
        name: np.zeros((rows, shape.length), np.int32)
        for name in ("segments", "positions", "owners")
    }
    batch["first_tokens"] = np.zeros((rows, slots), np.int32)
    if shape.target_length:
        for name in ("target_owners", "target_positions"):
            batch[name] = np.zeros((shape.groups, shape.target_length), np.int32)
    for name, value in template.items():
        size = (rows, shape.length if value.ndim else slots)
        size = (shape.groups, shape.target_length) if name.startswith("target_") else size
        batch[name] = np.zeros(size, np.float32 if value.dtype.kind == "f" else np.int32)

    if not places:
        return batch
    # One write for each array, since a write for each sequence would be most of the host's work.
    own = list(map(row_at, places))
    _, _, groups, levels, offsets, in_slots, owners, target_offsets = np.array(places).T
    lines = groups * shape.depth + levels
    tokens, lengths, positions = _cells(own, "tokens", lines * shape.length + offsets)
    targets, target_lengths, target_positions = _cells(
        own, "target_tokens", groups * shape.target_length + target_offsets
    )
    batch["first_tokens"][lines, in_slots] = offsets
    made = {"segments": (in_slots + 1).repeat(lengths), "positions": positions}
    made["owners"] = (owners + 1).repeat(lengths)
    if len(targets):
        made["target_owners"] = (owners + 1).repeat(target_lengths)
        made["target_positions"] = target_positions
    for name, like in template.items():
        values = [row[name] for row in own if name in row]
        if not like.ndim:
            batch[name][lines, in_slots] = values
        elif values:
            made[name] = np.concatenate(values)
    for name, array in made.items():
        batch[name].ravel()[targets if name.startswith("target_") else tokens] = array
    return batch


def _cells(rows: list[Row], name: str, starts: np.ndarray) -> tuple[np.ndarray, ...]:
    """The flat index of each value of the rows' arrays `name`; their lengths; their positions."""
    lengths = np.array([len(row.get(name, ())) for row in rows])
    positions = np.arange(lengths.sum()) - (lengths.cumsum() - lengths).repeat(lengths)
    return starts.repeat(lengths) + positions, lengths, positions


def unpack(outputs: dict[str, Batch], place: Place, length: int) -> Row:
    """One sequence's share of outputs that are keyed by what they follow: token or slot."""
    index: dict[str, tuple[int, int | slice]] = {
        "token": (place.group, slice(place.offset, place.offset + length)),
        "slot": (place.group, place.slot),
    }
    return {
        name: array[index[kind]]
        for kind, arrays in outputs.items()
        for name, array in arrays.items()
    }


def _slots(length: int) -> int:
    return math.ceil(length / TOKENS_PER_SLOT)
