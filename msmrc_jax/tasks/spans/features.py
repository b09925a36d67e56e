"""A span reader's training rows: the question with one window of one passage, and its labels."""

import numpy as np
from jaxtyping import Bool

from msmrc_jax.dataset.packing import Row
from msmrc_jax.dataset.supervision import AnswerLabeller, Counts, Sampling, yes_or_no
from msmrc_jax.example import Example
from msmrc_jax.tasks.features import Features, Featurizer
from msmrc_jax.text.windows import Window
from msmrc_jax.text.words import runs

YES_NO_COUNT = "yes/no answers"
# The classes of the yes/no head. The first means that the answer is made of spans.
_ANSWER_KINDS = {None: 0, "yes": 1, "no": 2}


class ExtractiveFeaturizer(Featurizer):
    """Reads each passage whole. Unselected passages are used only to teach refusing."""

    def sampling(self) -> Sampling:
        if not self.config.model.relevance_head and not self._learns_null_answer():
            return Sampling()
        data = self.config.data
        return Sampling(data.negatives, data.borrow_share, data.unanswerable_share)

    def label(self, features: Features, counts: Counts) -> list[Row]:
        """Returns each window's row, with these labels for that window.

        | Label | Meaning | Its weight in the loss |
        |---|---|---|
        | word_labels | For each token, whether it is in the answer | word_mask, span_weight |
        | start, end | The best single span's place in the row, or 0 | boundary_weight |
        | relevant | Whether the passage supports the answer | relevance_weight |
        | answer_kind | Spans, yes or no | kind_weight |

        An answer that the yes/no head gives labels no spans. With a null answer, every head is
        taught that an unselected passage holds none.
        """
        example = features.example
        yes_no = yes_or_no(example.answers or ()) if self.config.model.yes_no_head else None
        counts[YES_NO_COUNT] += yes_no is not None
        labeller = AnswerLabeller(example)
        rows = []
        for index, passage in features.passages.items():
            is_selected = bool(example.selected and example.selected[index])
            is_null = not is_selected and self._learns_null_answer()
            has_spans = is_selected and not yes_no
            in_answer = np.zeros(len(passage.pieces.ids), bool)
            span = None
            if has_spans:
                answer_words, coverage = labeller.gold_words(index, passage.words)
                counts["passages labelled"] += 1
                counts["passages labelled with part of the answer only"] += bool(0 < coverage < 1)
                counts["passages with no word of the answer"] += not answer_words.any()
                in_answer = passage.label_pieces(answer_words)
                if self.has_pointer():
                    given = _given_span(example, answer_words, coverage)
                    span = given or labeller.best_span(passage.words)

            windows = features.windows[index]
            counts["passages read in several windows"] += len(windows) > 1
            share = 1 / len(windows)  # A passage weighs the same however many windows it has.
            for window in windows:
                row = features.rows[window.row]
                word_labels = np.zeros(len(row["tokens"]), bool)
                word_labels[window.in_row] = in_answer[window.start : window.stop]
                # A window of a selected passage that misses the answer is neither good nor bad.
                is_informative = word_labels.any() or not in_answer.any()
                labels = {
                    "word_labels": word_labels,
                    "word_mask": row["in_passage"] & (has_spans or is_null),
                    "start": _place_in_row(passage.first[span[0]], window) if span else 0,
                    "end": _place_in_row(passage.stop[span[1] - 1] - 1, window) if span else 0,
                    "answer_kind": _ANSWER_KINDS[None if is_null else yes_no],
                    "relevant": float(is_selected),
                    "span_weight": share * (has_spans or is_null),
                    "boundary_weight": share * (span is not None or is_null),
                    "relevance_weight": float(is_informative),
                    "kind_weight": share if is_null else float(is_selected and is_informative),
                }
                rows.append(row | {name: np.asarray(value) for name, value in labels.items()})
        return rows

    def has_pointer(self) -> bool:
        """Whether the model learns the start and end of the best single span."""
        return True

    def _learns_null_answer(self) -> bool:
        return self.spec.null_answer == "yes" and self.has_pointer()


class MultiSpanFeaturizer(ExtractiveFeaturizer):
    """Labels the best single span only if the auxiliary pointer is trained."""

    def has_pointer(self) -> bool:
        return self.config.loss.boundary_weight > 0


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


def _place_in_row(token: int, window: Window) -> int:
    """Returns where a passage's token stands in the window's row, or 0 if it lies outside."""
    if window.start <= token < window.stop:
        return int(token) - window.start + window.offset
    return 0
