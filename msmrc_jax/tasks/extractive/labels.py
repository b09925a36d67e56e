"""The training labels of a span reader's rows."""

import numpy as np
from jaxtyping import Bool

from msmrc_jax.dataset.packing import Row
from msmrc_jax.dataset.supervision import gold_words
from msmrc_jax.example import Example
from msmrc_jax.tasks.features import Counts, Features
from msmrc_jax.text import labels
from msmrc_jax.text.windows import Passage, Window

YES_NO_COUNT = "yes/no answers"
_KINDS = {None: 0, "yes": 1, "no": 2}


def label_rows(features: Features, yes_no: str | None, pointer: bool, counts: Counts) -> list[Row]:
    """A `yes_no` answer is left to its own head; its passage teaches the span heads nothing."""
    example, rows = features.example, []
    counts[YES_NO_COUNT] += yes_no is not None
    for index, passage in features.passages.items():
        selected = bool(example.selected and example.selected[index])
        marked = np.zeros(len(passage.pieces.ids), bool)
        boundary = None
        if selected and not yes_no:
            words, coverage = gold_words(example, index, passage.words)
            counts["passages labelled"] += 1
            counts["passages labelled with part of the answer only"] += bool(0 < coverage < 1)
            counts["passages with no word of the answer"] += not words.any()
            marked = passage.label_pieces(words)
            boundary = _boundary(example, passage, words, coverage) if pointer else None
        windows = features.windows[index]
        counts["passages read in several windows"] += len(windows) > 1
        for window in windows:
            row = features.rows[window.row]
            word_labels = np.zeros(len(row["tokens"]), bool)
            word_labels[window.in_row] = marked[window.start : window.stop]
            # A window of a selected passage that misses the answer is neither good nor bad.
            informative = word_labels.any() or not marked.any()
            teaches_spans = selected and not yes_no
            start, end = _in_window(boundary, window)
            scalars = {
                "start": start,
                "end": end,
                "answer_kind": _KINDS[yes_no],
                "relevant": float(selected),
                "span_weight": teaches_spans / len(windows),
                "boundary_weight": (boundary is not None) / len(windows),
                "relevance_weight": float(informative),
                "kind_weight": float(selected and informative),
            }
            rows.append(
                row
                | {"word_labels": word_labels, "word_mask": row["in_passage"] & teaches_spans}
                | {name: np.array(value) for name, value in scalars.items()}
            )
    return rows


def _boundary(
    example: Example, passage: Passage, marked: Bool[np.ndarray, " words"], coverage: float
) -> tuple[int, int] | None:
    """The first and last piece of the best single span."""
    runs = labels.runs(marked)
    word_for_word = coverage == 1 and len(runs) == len(example.answers or ()) == 1
    if word_for_word or (example.gold_spans and runs):
        span: tuple[int, int] | None = max(runs, key=lambda run: run[1] - run[0])
    else:
        span = labels.best_rouge_span(passage.words, example.answers or ())
    return span and (int(passage.first[span[0]]), int(passage.stop[span[1] - 1]) - 1)


def _in_window(boundary: tuple[int, int] | None, window: Window) -> tuple[int, int]:
    """The boundary's positions in the window's row; 0 for one that lies outside."""
    start, end = (
        piece - window.start + window.offset if window.start <= piece < window.stop else 0
        for piece in boundary or (-1, -1)
    )
    return start, end
