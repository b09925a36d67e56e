"""Packs sequences of many lengths into arrays of one shape.

A `Row` is one sequence. It holds `tokens`, other arrays with a value for each token, and scalars.
A generator's first row also holds the target, in arrays named `target_*`.

In a `Batch`, several sequences lie end to end in each packed row:

    values for each token     [groups * depth, length]
    scalars                   [groups * depth, slots], one slot for each sequence of the row
    targets                   [groups, target_length]

A group is the packed rows that one row of the decoder attends to. Its depth is 1, unless a
question's passages, which are encoded apart and fused in the decoder, need more than one row.
"""

import bisect
import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

Row = dict[str, np.ndarray]
Batch = dict[str, np.ndarray]

# A packed row holds at most one sequence for this many tokens. `models.attention.gpu` needs that.
TOKENS_PER_SLOT = 16


class Unit(NamedTuple):
    """The lengths of sequences that must stay in one group, and the length of their target."""

    lengths: tuple[int, ...]
    target_length: int = 0


class Shape(NamedTuple):
    """The sizes of a batch's arrays. Each different shape is compiled separately."""

    groups: int
    depth: int  # Packed rows in each group.
    length: int
    target_length: int


class Place(NamedTuple):
    """Where one sequence lies in a batch. Everything counts from 0."""

    unit: int
    index_in_unit: int
    group: int
    level: int  # Which packed row of the group.
    offset: int  # Its first token within that row.
    slot: int  # How many sequences come before it in that row.
    owner: int = 0  # Which of the group's targets attends to it.
    target_offset: int = 0


@dataclasses.dataclass(slots=True)
class _Usage:
    """How much of a group is taken."""

    rows: list[tuple[int, int]]  # Each packed row's tokens and slots.
    tokens: int = 0
    target_tokens: int = 0
    units: int = 0


class _Spot(NamedTuple):
    """The part of a `Place` that lies within a group."""

    index_in_unit: int
    level: int
    offset: int
    slot: int


class _Cells(NamedTuple):
    """Where the values of several sequences go in a flattened array."""

    indices: Int[np.ndarray, " values"]
    positions: Int[np.ndarray, " values"]  # Of each value within its own sequence.
    lengths: Int[np.ndarray, " sequences"]


def pack(units: Sequence[Unit], length: int, target_length: int, depth: int = 1) -> list[Place]:
    """Packs by first-fit decreasing: each unit, largest first, joins the first group with room.

    Every group has `depth` packed rows, or as many as the largest unit needs.
    """
    depth = max([depth, *(_rows_needed(unit, length) for unit in units)])
    room = depth * length
    tokens = [sum(unit.lengths) for unit in units]
    shortest = min(tokens, default=0)
    sizes = [
        max(count / room, unit.target_length / max(target_length, 1))
        for count, unit in zip(tokens, units, strict=True)
    ]

    places = []
    usage: list[_Usage] = []
    open_groups: list[int] = []
    # Groups only fill up, so the search for a unit starts where the last of its size went.
    last_group: dict[Unit, int] = {}
    for index in sorted(range(len(units)), key=sizes.__getitem__, reverse=True):
        unit = units[index]
        last_offset = room - tokens[index]
        last_target_offset = target_length - unit.target_length
        for group in open_groups[bisect.bisect_left(open_groups, last_group.get(unit, 0)) :]:
            used = usage[group]
            may_fit = used.tokens <= last_offset and used.target_tokens <= last_target_offset
            if may_fit and (spots := _take_spots(used.rows, unit, length)):
                break
        else:
            group = len(usage)
            used = _Usage(rows=[(0, 0)] * depth)
            usage.append(used)
            open_groups.append(group)
            spots = _take_spots(used.rows, unit, length)
            assert spots, "a sequence is longer than a row"
        target = (used.units, used.target_tokens)
        for index_in_unit, level, offset, slot in spots:
            places.append(Place(index, index_in_unit, group, level, offset, slot, *target))
        last_group[unit] = group
        used.tokens += tokens[index]
        used.target_tokens += unit.target_length
        used.units += 1
        if used.units == depth * _slot_count(length) or used.tokens + shortest > room:
            open_groups.remove(group)
    return places


def _rows_needed(unit: Unit, length: int) -> int:
    if len(unit.lengths) == 1:
        return 1
    return extent(pack([Unit((count,)) for count in unit.lengths], length, target_length=0))[0]


def _take_spots(rows: list[tuple[int, int]], unit: Unit, length: int) -> list[_Spot]:
    """Puts all of a unit's sequences in a group's rows, longest first, or none if one won't fit."""
    filled = rows.copy()
    spots = []
    for index in sorted(range(len(unit.lengths)), key=unit.lengths.__getitem__, reverse=True):
        for level, (offset, slot) in enumerate(filled):
            if offset + unit.lengths[index] <= length and slot < _slot_count(length):
                filled[level] = (offset + unit.lengths[index], slot + 1)
                spots.append(_Spot(index, level, offset, slot))
                break
        else:
            return []
    rows[:] = filled
    return spots


def extent(places: Sequence[Place]) -> tuple[int, int]:
    """The number of groups and the depth that the places need."""
    return 1 + max(place.group for place in places), 1 + max(place.level for place in places)


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def round_up_to_bits(number: int, bits: int = 4) -> int:
    """Rounds up to `bits` significant bits, which limits the number of different shapes."""
    return round_up(number, 1 << max(number.bit_length() - bits, 0))


def collate(
    places: Sequence[Place], row_at: Callable[[Place], Row], shape: Shape, template: Row
) -> Batch:
    """Copies each place's row into a batch. Padding is 0 in every array.

    `template` is any question's first row, and gives the arrays' names and types. These are added:

        segments, owners, target_owners    the place's slot or owner, counted from 1
        positions, target_positions        each token's index within its own sequence
        first_tokens                       for each slot, the offset of its sequence
    """
    batch = _empty_batch(shape, template)
    if not places:
        return batch
    rows = [row_at(place) for place in places]
    fields = dict(zip(Place._fields, np.array(places).T, strict=True))
    packed_rows = fields["group"] * shape.depth + fields["level"]
    slots = fields["slot"]
    owners = fields["owner"]
    source = _cells(rows, "tokens", packed_rows * shape.length + fields["offset"])
    target_starts = fields["group"] * shape.target_length + fields["target_offset"]
    target = _cells(rows, "target_tokens", target_starts)

    # Each array is written once: a write for each sequence would be most of the host's work.
    token_values = {
        "segments": (slots + 1).repeat(source.lengths),
        "positions": source.positions,
        "owners": (owners + 1).repeat(source.lengths),
    }
    if len(target.indices):
        token_values["target_owners"] = (owners + 1).repeat(target.lengths)
        token_values["target_positions"] = target.positions
    batch["first_tokens"][packed_rows, slots] = fields["offset"]
    for name, array in template.items():
        values = [row[name] for row in rows if name in row]
        if array.ndim == 0:
            batch[name][packed_rows, slots] = values
        elif values:
            token_values[name] = np.concatenate(values)
    for name, array in token_values.items():
        cells = target if name.startswith("target_") else source
        batch[name].ravel()[cells.indices] = array
    return batch


def unpack(outputs: dict[str, Batch], place: Place, length: int) -> Row:
    """Takes one sequence of `length` tokens out of a model's outputs.

    `outputs["token"]` holds the arrays with a value for each token, and `outputs["slot"]` those
    with a value for each sequence.
    """
    index: dict[str, tuple[int, int | slice]] = {
        "token": (place.group, slice(place.offset, place.offset + length)),
        "slot": (place.group, place.slot),
    }
    return {
        name: array[index[kind]]
        for kind, arrays in outputs.items()
        for name, array in arrays.items()
    }


def _empty_batch(shape: Shape, template: Row) -> Batch:
    rows = shape.groups * shape.depth
    per_token = (rows, shape.length)
    per_slot = (rows, _slot_count(shape.length))
    per_target_token = (shape.groups, shape.target_length)

    batch: Batch = {
        "segments": np.zeros(per_token, np.int32),
        "positions": np.zeros(per_token, np.int32),
        "owners": np.zeros(per_token, np.int32),
        "first_tokens": np.zeros(per_slot, np.int32),
    }
    if shape.target_length:
        batch["target_owners"] = np.zeros(per_target_token, np.int32)
        batch["target_positions"] = np.zeros(per_target_token, np.int32)
    for name, array in template.items():
        if name.startswith("target_"):
            size = per_target_token
        else:
            size = per_token if array.ndim else per_slot
        batch[name] = np.zeros(size, np.float32 if array.dtype.kind == "f" else np.int32)
    return batch


def _cells(rows: list[Row], name: str, starts: Int[np.ndarray, " sequences"]) -> _Cells:
    """Where each row's array `name` goes, given the flat index at which each begins."""
    lengths = np.array([len(row.get(name, ())) for row in rows])
    values_before = lengths.cumsum() - lengths
    positions = np.arange(lengths.sum()) - values_before.repeat(lengths)
    return _Cells(starts.repeat(lengths) + positions, positions, lengths)


def _slot_count(length: int) -> int:
    return math.ceil(length / TOKENS_PER_SLOT)
