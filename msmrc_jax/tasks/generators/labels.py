"""A generator's training labels: the decoder's target, and the rationale."""

from collections.abc import Sequence

import numpy as np

from msmrc_jax.dataset.packing import Row
from msmrc_jax.dataset.supervision import Counts, yes_or_no
from msmrc_jax.tasks.features import Features
from msmrc_jax.text.labels import best_rationale


def target_arrays(prefix: Sequence[int], ids: Sequence[int]) -> Row:
    """Returns the decoder's inputs, its targets, and weights that sum to 1 over the answer `ids`.

    Every answer starts with `prefix`. It is given to the decoder, so it has no weight.
    """
    tokens = np.array([*prefix, *ids], np.int32)
    weights = [0.0] * (len(prefix) - 1) + [1 / len(ids)] * len(ids)
    return {
        "target_inputs": tokens[:-1],
        "target_tokens": tokens[1:],
        "target_weights": np.array(weights, np.float32),
    }


def with_rationale_labels(features: Features, counts: Counts) -> list[Row]:
    """Returns the rows with "rationale", which marks its tokens, and "rationale_weights".

    The weights sum to 1 over a question's passage tokens, or are all 0 if it has no rationale.
    """
    labels = _mark_rationale(features, counts)
    if labels is None:
        labels = _unmarked(features)
        weight = 0.0
    else:
        weight = 1 / sum(int(row["in_passage"].sum()) for row in features.rows)
    return [
        row | {"rationale": marks, "rationale_weights": row["in_passage"] * np.float32(weight)}
        for row, marks in zip(features.rows, labels, strict=True)
    ]


def with_boundary_labels(rows: list[Row]) -> list[Row]:
    """Adds the "start" and "end" of the rationale in each row. A row without it points at 0.

    The rows that hold the rationale weigh 1 together, and so do those that don't.
    """
    holding = sum(bool(row["rationale"].any()) for row in rows)
    labelled = []
    for row in rows:
        marked = np.flatnonzero(row["rationale"])
        if len(marked):
            labels = {"start": marked[0], "end": marked[-1], "boundary_weight": 1 / holding}
        else:
            labels = {
                "start": 0,
                "end": 0,
                "boundary_weight": bool(holding) / (len(rows) - holding),
            }
        labelled.append(row | {name: np.array(value) for name, value in labels.items()})
    return labelled


def _mark_rationale(features: Features, counts: Counts) -> list[np.ndarray] | None:
    """Marks, in each row, the span most like the answer. Returns None if no row holds one."""
    answers = features.example.answers or ()
    words_by_passage = {index: passage.words for index, passage in features.passages.items()}
    # A passage's "no" is not the reason for the answer "No".
    rationale = None if yes_or_no(answers) else best_rationale(words_by_passage, answers[:1])
    if rationale is None:
        counts["rationale masked: no overlap with the answer"] += 1
        return None

    passage = features.passages[rationale.passage]
    first_token = passage.first[rationale.first]
    stop_token = passage.stop[rationale.stop - 1]
    windows = features.windows.get(rationale.passage, [])
    if not windows or windows[-1].stop < stop_token:
        counts["rationale masked: evidence cut off"] += 1
        return None

    in_rationale = np.zeros(len(passage.pieces.ids), bool)
    in_rationale[first_token:stop_token] = True
    labels = _unmarked(features)
    for window in windows:
        labels[window.row][window.in_row] = in_rationale[window.start : window.stop]
    return labels


def _unmarked(features: Features) -> list[np.ndarray]:
    return [np.zeros(len(row["tokens"]), bool) for row in features.rows]
