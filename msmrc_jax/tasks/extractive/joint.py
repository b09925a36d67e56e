"""Rows that hold several passages, which the model then ranks and reads together.

    [CLS] question [SEP]  [CLS] passage [SEP]  [CLS] passage [SEP] ...

The token that opens a passage is its marker. The relevance and yes/no heads read the marker, as
they read the first token of a row with one passage.
"""

import collections
import hashlib

import numpy as np

from msmrc_jax.dataset.packing import Row
from msmrc_jax.tasks.features import Features, token_row
from msmrc_jax.text.tokenizer import Frame
from msmrc_jax.text.windows import Window, window_ranges

MARKER_HEADS = ("relevance", "yes_no")
_MARKER_LABELS = {
    "relevant": np.float32,
    "relevance_weight": np.float32,
    "answer_kind": np.int8,
    "kind_weight": np.float32,
}


def add_joint_rows(
    features: Features, prefix: list[int], frame: Frame, room: int, overlap: int
) -> None:
    """Fills rows with whole passages. Only one that is longer than a row is cut into windows.

    `room` is the number of tokens between `prefix` and the row's closing tokens.
    """
    marker = frame.before[:1]
    longest = room - len(marker)
    bodies: list[list[int]] = []
    features.windows = {index: [] for index in features.passages}
    for index in _shuffled(features):
        ids = features.passages[index].pieces.ids
        for start, stop in window_ranges(len(ids), longest, min(overlap, longest - 1)):
            if bodies and len(bodies[-1]) + len(frame.after) + stop - start <= longest:
                bodies[-1] += frame.after
            else:
                bodies.append([])
            offset = len(prefix) + len(bodies[-1]) + len(marker)
            features.windows[index].append(Window(start, stop, len(bodies) - 1, offset))
            bodies[-1] += marker + ids[start:stop].tolist()

    features.rows = [token_row(prefix, body, frame) for body in bodies]
    for row in features.rows:
        row["in_passage"][:] = False
    for window in features.all_windows():
        features.rows[window.row]["in_passage"][window.in_row] = True


def merge_labels(features: Features, labelled: list[Row]) -> list[Row]:
    """Turns one labelled copy of a row for each of its windows into one row with all the labels."""
    copies: dict[int, dict[Window, Row]] = collections.defaultdict(dict)
    for window, copy in zip(features.all_windows(), labelled, strict=True):
        copies[window.row][window] = copy
    return [row | _merged(copies[number]) for number, row in enumerate(features.rows)]


def at_marker(outputs: Row, window: Window) -> Row:
    """What the relevance and yes/no heads say of one window of a joint row."""
    return {head: outputs[head][window.offset - 1] for head in MARKER_HEADS if head in outputs}


def _merged(copies: dict[Window, Row]) -> Row:
    rows = list(copies.values())
    labels = {
        name: np.any([row[name] for row in rows], axis=0) for name in ("word_labels", "word_mask")
    }
    labels["span_weight"] = np.array(sum(row["span_weight"] for row in rows))
    # The pointer gives one span for the whole row, and "not here" only if no window has one.
    pointed = max(rows, key=lambda row: (row["start"] > 0, row["boundary_weight"]))
    labels |= {name: pointed[name] for name in ("start", "end", "boundary_weight")}
    for name, dtype in _MARKER_LABELS.items():
        labels[name] = np.zeros(len(pointed["tokens"]), dtype)
        for window, row in copies.items():
            labels[name][window.offset - 1] = row[name]
    return labels


def _shuffled(features: Features) -> list[int]:
    """An order that depends on the texts alone. Training gives the supporting passage first, and
    the model must not learn that."""

    def digest(index: int) -> bytes:
        text = features.example.question + features.example.passages[index]
        return hashlib.sha256(text.encode(errors="replace")).digest()

    return sorted(features.passages, key=digest)
