"""A generator's rows and their labels: the decoder's target, and the rationale.

All passages are joined and cut, or each has rows of its own for fusion-in-decoder.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from msmrc_jax.dataset.packing import Row
from msmrc_jax.dataset.supervision import Counts, Sampling, yes_or_no
from msmrc_jax.errors import InputError
from msmrc_jax.example import Example
from msmrc_jax.tasks.features import Features, Featurizer
from msmrc_jax.text import restoring
from msmrc_jax.text.labels import best_rationale
from msmrc_jax.text.windows import Passage, Window

_MAX_PASSAGES_LISTED = 20
# One of the templates with which Flan's models were taught SQuAD.
_NAMED_PROMPTS = {"flan": "Read this and answer the question\n\n{passage}\n\n{question}"}


class ReagFeaturizer(Featurizer):
    """Labels the rationale on every row, and puts the decoder's target on the first."""

    mid_text = True

    def __init__(self, *part: Any) -> None:
        super().__init__(*part)
        self._template = _NAMED_PROMPTS.get(self.spec.prompt, self.spec.prompt)
        self._prompt = self._encode_prompt() if self._template else None

    def sampling(self) -> Sampling | None:
        data = self.config.data
        return Sampling(data.negatives, data.borrow_share) if data.sample_passages else None

    def around_passage(self, question_ids: list[int]) -> tuple[list[int], list[int]]:
        if not self._prompt:
            return super().around_passage(question_ids)
        before, between, after = self._prompt
        if self._template.index("{question}") < self._template.index("{passage}"):
            return before + question_ids + between, after
        return before, between + question_ids + after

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

        rows = _with_rationale_labels(features, counts)
        if self.config.loss.rationale_boundary_weight:
            _add_boundary_labels(rows)
        rows[0] |= _target_arrays(self.architecture.decoder_prefix, ids[:limit])
        return rows

    def _encode_prompt(self) -> tuple[list[int], list[int], list[int]]:
        """Returns the ids of the prompt's text before, between and after its two fields."""
        texts = (text.strip() for text in re.split(r"\{(?:question|passage)\}", self._template))
        ids: list[list[int]] = [
            self.tokenizer.encode(text, mid_text=number > 0).ids.tolist() if text else []
            for number, text in enumerate(texts)
        ]
        special = self.tokenizer.pair_frame()
        length = sum(map(len, [special.before, *ids, special.after]))
        spec = self.spec
        if length + spec.max_question_length + spec.window_overlap >= spec.max_length:
            raise InputError(
                f"model.prompt takes {length} tokens, which leaves no room for a passage in"
                f" model.max_length ({spec.max_length}); shorten it"
            )
        return special.before + ids[0], ids[1], ids[2]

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
            self.add_row(features, prefix, body)


def _cut_length(passage: Passage, room: int) -> int:
    """Returns how many tokens to keep: whole words, since half of a number is another number."""
    whole_words = int(np.searchsorted(passage.stop, room, side="right"))
    return int(passage.stop[whole_words - 1]) if whole_words else room


def _target_arrays(prefix: Sequence[int], ids: Sequence[int]) -> Row:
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


def _with_rationale_labels(features: Features, counts: Counts) -> list[Row]:
    """Returns the rows with "rationale", which marks its tokens, and "rationale_weights".

    The weights sum to 1 over a question's passage tokens, or are all 0 if it has no rationale.
    """
    rows = [row | {"rationale": np.zeros_like(row["in_passage"])} for row in features.rows]
    is_marked = _mark_rationale(rows, features, counts)
    weight = np.float32(is_marked / sum(row["in_passage"].sum() for row in rows))
    return [row | {"rationale_weights": row["in_passage"] * weight} for row in rows]


def _add_boundary_labels(rows: list[Row]) -> None:
    """Adds the "start" and "end" of the rationale in each row. A row without it points at 0.

    The rows that hold the rationale weigh 1 together, and so do those that don't.
    """
    holding = sum(bool(row["rationale"].any()) for row in rows)
    for row in rows:
        marked = np.flatnonzero(row["rationale"])
        start, end = marked[[0, -1]] if len(marked) else (0, 0)
        weight = 1 / holding if len(marked) else bool(holding) / (len(rows) - holding)
        row |= {"start": np.array(start), "end": np.array(end), "boundary_weight": np.array(weight)}


def _mark_rationale(rows: list[Row], features: Features, counts: Counts) -> bool:
    """Marks, in each row, the span most like the answer. Returns whether the rows hold one."""
    answers = features.example.answers or ()
    words_by_passage = {index: passage.words for index, passage in features.passages.items()}
    # A passage's "no" is not the reason for the answer "No".
    rationale = None if yes_or_no(answers) else best_rationale(words_by_passage, answers[:1])
    if rationale is None:
        counts["rationale masked: no overlap with the answer"] += 1
        return False

    passage = features.passages[rationale.passage]
    first_token = passage.first[rationale.first]
    stop_token = passage.stop[rationale.stop - 1]
    windows = features.windows.get(rationale.passage, [])
    if not windows or windows[-1].stop < stop_token:
        counts["rationale masked: evidence cut off"] += 1
        return False

    in_rationale = np.zeros(len(passage.pieces.ids), bool)
    in_rationale[first_token:stop_token] = True
    for window in windows:
        rows[window.row]["rationale"][window.in_row] = in_rationale[window.start : window.stop]
    return True
