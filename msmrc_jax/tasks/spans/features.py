"""A span reader's training rows: the question with one window of one passage, and its labels."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from msmrc_jax.dataset.packing import Row
from msmrc_jax.dataset.supervision import AnswerLabeller, Counts, Sampling, yes_or_no
from msmrc_jax.example import Example
from msmrc_jax.tasks.features import Features, Featurizer
from msmrc_jax.text.windows import Passage, Window
from msmrc_jax.text.words import runs

YES_NO_COUNT = "yes/no answers"
# The classes of the yes/no head. The first means that the answer is made of spans.
_ANSWER_KINDS = {None: 0, "yes": 1, "no": 2}


class _Boundary(NamedTuple):
    """The first and last token of the best single span, counted within its passage."""

    first: int
    last: int


class ExtractiveFeaturizer(Featurizer):
    """Reads each passage whole. Unselected passages are used only to teach refusing."""

    def sampling(self) -> Sampling:
        if not self.config.model.relevance_head and not self._learns_null_answer():
            return Sampling()
        data = self.config.data
        return Sampling(data.negatives, data.borrow_share, data.unanswerable_share)

    def label(self, features: Features, counts: Counts) -> list[Row]:
        answers = features.example.answers or ()
        yes_no = yes_or_no(answers) if self.config.model.yes_no_head else None
        rows = label_rows(features, yes_no, self.has_pointer(), counts)
        return with_null_labels(features, rows) if self._learns_null_answer() else rows

    def has_pointer(self) -> bool:
        """Whether the model learns the start and end of the best single span."""
        return True

    def _learns_null_answer(self) -> bool:
        return self.spec.null_answer == "yes" and self.has_pointer()


class MultiSpanFeaturizer(ExtractiveFeaturizer):
    """Labels the best single span only if the auxiliary pointer is trained."""

    def has_pointer(self) -> bool:
        return self.config.loss.boundary_weight > 0


def label_rows(
    features: Features, yes_no: str | None, has_pointer: bool, counts: Counts
) -> list[Row]:
    """Returns the row of each of `features.all_windows()`, with these labels for that window.

    | Label | Meaning | Its weight in the loss |
    |---|---|---|
    | word_labels | For each token, whether it is in the answer | word_mask, span_weight |
    | start, end | The best single span's place in the row | boundary_weight |
    | relevant | Whether the passage supports the answer | relevance_weight |
    | answer_kind | Spans, yes or no | kind_weight |

    `yes_no` is the answer, if it is one that the yes/no head gives. It then labels no spans.
    """
    example = features.example
    labeller = AnswerLabeller(example)
    counts[YES_NO_COUNT] += yes_no is not None
    rows = []
    for index, passage in features.passages.items():
        is_selected = bool(example.selected and example.selected[index])
        has_spans = is_selected and not yes_no
        in_answer = np.zeros(len(passage.pieces.ids), bool)
        boundary = None
        if has_spans:
            answer_words, coverage = labeller.gold_words(index, passage.words)
            counts["passages labelled"] += 1
            counts["passages labelled with part of the answer only"] += bool(0 < coverage < 1)
            counts["passages with no word of the answer"] += not answer_words.any()
            in_answer = passage.label_pieces(answer_words)
            if has_pointer:
                span = _given_span(example, answer_words, coverage)
                boundary = _boundary(passage, span or labeller.best_span(passage.words))

        windows = features.windows[index]
        counts["passages read in several windows"] += len(windows) > 1
        for window in windows:
            row = features.rows[window.row]
            word_labels = np.zeros(len(row["tokens"]), bool)
            word_labels[window.in_row] = in_answer[window.start : window.stop]
            word_mask = _in_window(row, window) & has_spans
            token_labels = {"word_labels": word_labels, "word_mask": word_mask}
            # A window of a selected passage that misses the answer is neither good nor bad.
            is_informative = word_labels.any() or not in_answer.any()
            scalars = {
                "start": _place_in_row(boundary.first, window) if boundary else 0,
                "end": _place_in_row(boundary.last, window) if boundary else 0,
                "answer_kind": _ANSWER_KINDS[yes_no],
                "relevant": float(is_selected),
                # A passage weighs the same however many windows it has.
                "span_weight": has_spans / len(windows),
                "boundary_weight": (boundary is not None) / len(windows),
                "relevance_weight": float(is_informative),
                "kind_weight": float(is_selected and is_informative),
            }
            row_labels = {name: np.array(value) for name, value in scalars.items()}
            rows.append(row | token_labels | row_labels)
    return rows


def with_null_labels(features: Features, rows: list[Row]) -> list[Row]:
    """Teaches every head that a passage which does not support the answer holds none.

    Its labels already point at the first token and mark no word, but they have no weight.
    """
    selected = features.example.selected
    row_of = dict(zip(features.all_windows(), rows, strict=True))
    for index, windows in features.windows.items():
        if selected and selected[index]:
            continue
        weight = np.array(1 / len(windows))
        for window in windows:
            row = row_of[window]
            row |= dict.fromkeys(("span_weight", "boundary_weight", "kind_weight"), weight)
            row["word_mask"] = _in_window(row, window)
            row["answer_kind"] = np.array(_ANSWER_KINDS[None])
    return rows


def _in_window(row: Row, window: Window) -> Bool[np.ndarray, " tokens"]:
    mask = np.zeros(len(row["tokens"]), bool)
    mask[window.in_row] = True
    return mask


def _given_span(
    example: Example, answer_words: Bool[np.ndarray, " words"], coverage: float
) -> tuple[int, int] | None:
    """Returns the best single span where it needs no search.

    That is the longest gold span, or the one answer if it stands in the passage word for word.
    """
    answer_runs = runs(answer_words)
    is_verbatim = coverage == 1 and len(answer_runs) == 1 and len(example.answers or ()) == 1
    if is_verbatim or (example.gold_spans and answer_runs):
        return max(answer_runs, key=lambda run: run[1] - run[0])
    return None


def _boundary(passage: Passage, word_range: tuple[int, int] | None) -> _Boundary | None:
    if word_range is None:
        return None
    first_word, stop_word = word_range
    return _Boundary(int(passage.first[first_word]), int(passage.stop[stop_word - 1]) - 1)


def _place_in_row(token: int, window: Window) -> int:
    """Returns where a passage's token stands in the window's row, or 0 if it lies outside."""
    if window.start <= token < window.stop:
        return token - window.start + window.offset
    return 0
