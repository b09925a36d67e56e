"""Packing sequences of many lengths into arrays of one shape.

A `Row` is one sequence: `tokens` and arrays aligned with it, scalars, and, on a generator's first
row, arrays named `target_*`. In a batch these become `[groups * depth, length]`,
`[groups * depth, slots]` and `[groups, target_length]`. A group is what a decoder attends to: one
packed row, or all the rows of a question whose passages are fused.
"""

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
    used = np.zeros((len(units), 3), np.int64)
    room = np.array([length, target_length, _slots(length)])
    needs = np.array([(unit.lengths[0], unit.target_length, 1) for unit in units])
    places, opened = [], 0
    for index in np.argsort(-(needs[:, :2] / np.maximum(room[:2], 1)).max(axis=1), kind="stable"):
        group = int((used[: opened + 1] + needs[index] <= room).all(axis=1).argmax())
        offset, target_offset, slot = used[group].tolist()
        places.append(Place(int(index), 0, group, 0, offset, slot, slot, target_offset))
        used[group] += needs[index]
        opened = max(opened, group + 1)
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
    batch["in_use"] = np.zeros(shape.groups, np.int32)
    if shape.target_length:
        for name in ("target_owners", "target_positions"):
            batch[name] = np.zeros((shape.groups, shape.target_length), np.int32)
    for name, value in template.items():
        size = (rows, shape.length if value.ndim else slots)
        size = (shape.groups, shape.target_length) if name.startswith("target_") else size
        batch[name] = np.zeros(size, np.float32 if value.dtype.kind == "f" else np.int32)

    for place in places:
        row, line = row_at(place), place.group * shape.depth + place.level
        span = slice(place.offset, place.offset + len(row["tokens"]))
        batch["in_use"][place.group] = 1
        batch["segments"][line, span] = place.slot + 1
        batch["owners"][line, span] = place.owner + 1
        batch["positions"][line, span] = np.arange(len(row["tokens"]))
        batch["first_tokens"][line, place.slot] = place.offset
        for name, value in row.items():
            if name.startswith("target_"):
                target = place.group, slice(place.target_offset, place.target_offset + len(value))
                batch[name][target] = value
                batch["target_owners"][target] = place.owner + 1
                batch["target_positions"][target] = np.arange(len(value))
            else:
                batch[name][line, span if value.ndim else place.slot] = value
    return batch


def unpack(outputs: dict[str, Batch], place: Place, length: int, depth: int) -> Row:
    """One row's share of outputs that are keyed by what they follow: token, slot or group."""
    line = place.group * depth + place.level
    index: dict[str, tuple[int | slice, ...]] = {
        "token": (line, slice(place.offset, place.offset + length)),
        "slot": (line, place.slot),
        "group": (place.group,),
    }
    return {
        name: array[index[kind]]
        for kind, arrays in outputs.items()
        for name, array in arrays.items()
    }


def _slots(length: int) -> int:
    return math.ceil(length / TOKENS_PER_SLOT)
