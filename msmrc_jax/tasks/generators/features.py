"""A generator's rows: all passages joined and cut, or each on its own for fusion-in-decoder."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from msmrc_jax.dataset.packing import Row
from msmrc_jax.dataset.supervision import Counts, Sampling
from msmrc_jax.example import Example
from msmrc_jax.tasks.features import Features, Featurizer, token_row
from msmrc_jax.tasks.generators.labels import (
    target_arrays,
    with_boundary_labels,
    with_rationale_labels,
)
from msmrc_jax.tasks.generators.prompt import Prompt
from msmrc_jax.text import restoring
from msmrc_jax.text.windows import Passage, Window

_MAX_PASSAGES_LISTED = 20


class ReagFeaturizer(Featurizer):
    """Labels the rationale on every row, and puts the decoder's target on the first."""

    mid_text = True

    def __init__(self, *part: Any) -> None:
        super().__init__(*part)
        self._prompt = Prompt(self.spec, self.tokenizer) if self.spec.prompt else None

    def sampling(self) -> Sampling | None:
        data = self.config.data
        return Sampling(data.negatives, data.borrow_share) if data.sample_passages else None

    def around_passage(self, question_ids: list[int]) -> tuple[list[int], list[int]]:
        if self._prompt:
            return self._prompt.around_passage(question_ids)
        return super().around_passage(question_ids)

    def features(self, example: Example, order: Sequence[int]) -> Features:
        features, prefix = self.tokenize(example, order)
        if self.spec.fusion:
            self.add_window_rows(features, prefix)
        else:
            self._add_joined_row(features, prefix)
        return features

    def label(self, features: Features, counts: Counts) -> list[Row]:
        if not features.example.answers:
            counts["dropped: unanswerable, so nothing to generate"] += 1
            return []
        answer = features.example.answers[0].strip()
        end_id = self.frame.after[-1]
        ids = [*self.tokenizer.encode(answer, mid_text=True).ids.tolist(), end_id]
        limit = self.spec.max_answer_length
        counts["answers cut to model.max_answer_length"] += len(ids) > limit
        is_unchanged = restoring.survives(self.tokenizer, answer)
        counts["answers that the tokenizer changes"] += not is_unchanged

        rows = with_rationale_labels(features, counts)
        if self.config.loss.rationale_boundary_weight:
            rows = with_boundary_labels(rows)
        rows[0] |= target_arrays(self.architecture.decoder_prefix, ids[:limit])
        return rows

    def _add_joined_row(self, features: Features, prefix: list[int]) -> None:
        """Adds the paper's input: all passages in one row, cut at `model.max_length`."""
        room = self.room(features, prefix)
        body: list[int] = []
        unread = []
        for index, passage in features.passages.items():
            if room <= 0:
                unread.append(index)
                continue
            length = len(passage.pieces.ids)
            kept = length
            if length > room:
                kept = _cut_length(passage, room)
                character = passage.pieces.ends[kept - 1]
                features.warnings.append(f"passage {index} was cut off at character {character}")
            features.windows[index] = [Window(0, kept, row=0, offset=len(prefix) + len(body))]
            body += passage.pieces.ids[:kept].tolist()
            room -= length

        if unread:
            listed = ", ".join(map(str, unread[:_MAX_PASSAGES_LISTED]))
            if len(unread) > _MAX_PASSAGES_LISTED:
                listed += ", ..."
            features.warnings.append(f"passages not read, for lack of room: {listed}")
        if body:
            features.rows.append(token_row(prefix, body, self.frame, features.suffix))


def _cut_length(passage: Passage, room: int) -> int:
    """Returns how many tokens to keep: whole words, since half of a number is another number."""
    whole_words = int(np.searchsorted(passage.stop, room, side="right"))
    return int(passage.stop[whole_words - 1]) if whole_words else room
