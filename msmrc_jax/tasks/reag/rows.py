"""A generator's rows: passages joined and cut, or each on its own for fusion; and their labels."""

from collections.abc import Sequence

import numpy as np

from msmrc_jax.dataset.packing import Row
from msmrc_jax.dataset.supervision import yes_or_no
from msmrc_jax.tasks.features import Counts, Features, token_row
from msmrc_jax.text.rationale import best_rationale
from msmrc_jax.text.tokenizer import Frame
from msmrc_jax.text.windows import Window


def add_joined_row(features: Features, head: list[int], frame: Frame, max_length: int) -> None:
    """The paper's input: all passages in one row, cut at `max_length`."""
    body: list[int] = []
    room, unread = max_length - len(head) - len(frame.after), []
    for index, passage in features.passages.items():
        ids = passage.pieces.ids[: max(room, 0)]
        room -= len(passage.pieces.ids)
        if not len(ids):
            unread.append(index)
            continue
        if room < 0:
            # At a word's end where there is one: half of a number is another number.
            words = int(np.searchsorted(passage.stop, len(ids), side="right"))
            ids = ids[: passage.stop[words - 1]] if words else ids
            cut = passage.pieces.ends[len(ids) - 1]
            features.warnings.append(f"passage {index} was cut off at character {cut}")
        features.windows[index] = [Window(0, len(ids), 0, len(head) + len(body))]
        body += ids.tolist()
    if unread:
        listed = ", ".join(map(str, unread[:20])) + (", ..." if len(unread) > 20 else "")
        features.warnings.append(f"passages not read, for lack of room: {listed}")
    if body:
        features.rows.append(token_row(head, body, frame))


def target_arrays(prefix: Sequence[int], ids: Sequence[int]) -> Row:
    """The decoder's inputs and targets. The prefix is given, so it weighs nothing."""
    tokens = np.array([*prefix, *ids], np.int32)
    weights = [0.0] * (len(prefix) - 1) + [1 / len(ids)] * len(ids)
    return {
        "target_inputs": tokens[:-1],
        "target_tokens": tokens[1:],
        "target_weights": np.array(weights, np.float32),
    }


def with_rationale_labels(features: Features, counts: Counts) -> list[Row]:
    """The weights of one question sum to 1, or to 0 where its rationale is masked."""
    answers = features.example.answers or ()
    labels = [np.zeros(len(row["tokens"]), bool) for row in features.rows]
    # A passage's "no" is not the reason for the answer "No".
    words = {} if yes_or_no(answers) else {i: p.words for i, p in features.passages.items()}
    best = best_rationale(words, answers[:1])
    weight = 0.0
    if best is None:
        counts["rationale masked: no overlap with the answer"] += 1
    else:
        passage, windows = features.passages[best.passage], features.windows.get(best.passage, [])
        if not windows or windows[-1].stop < passage.stop[best.stop - 1]:
            counts["rationale masked: evidence cut off"] += 1
        else:
            marked = np.zeros(len(passage.pieces.ids), bool)
            marked[passage.first[best.first] : passage.stop[best.stop - 1]] = True
            for window in windows:
                labels[window.row][window.in_row] = marked[window.start : window.stop]
            weight = 1 / sum(int(row["in_passage"].sum()) for row in features.rows)
    return [
        row | {"rationale": marks, "rationale_weights": row["in_passage"] * np.float32(weight)}
        for row, marks in zip(features.rows, labels, strict=True)
    ]
