"""A generator's rows and their labels: the decoder's target, and the rationale.

All passages are joined in one row, or each has rows of its own for fusion-in-decoder.
"""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from msmrc_jax.dataset.packing import Row
from msmrc_jax.dataset.supervision import Counts, Sampling, yes_or_no
from msmrc_jax.errors import InputError
from msmrc_jax.example import Example
from msmrc_jax.tasks.features import Features, Featurizer
from msmrc_jax.text import lexical, restoring
from msmrc_jax.text.labels import best_rationale
from msmrc_jax.text.windows import Passage, Window

_MAX_PASSAGES_LISTED = 20
# Where passages overflow a row, so many excerpts of the greatest length fill it.
_EXCERPTS_PER_ROW = 5
NULL_WORD = "unanswerable"
# Templates with which Flan's models were taught SQuAD 1.1 and SQuAD 2.0.
_NAMED_PROMPTS = {"flan": "Read this and answer the question\n\n{passage}\n\n{question}"}
_NULL_PROMPT = (
    f'Read this and answer the question. If the question is unanswerable, say "{NULL_WORD}".'
    "\n\n{passage}\n\n{question}"
)


class _Excerpt(NamedTuple):
    """The pieces `start:stop` of a passage."""

    passage: int
    start: int
    stop: int

    def text(self, passage: Passage) -> str:
        pieces = passage.pieces
        return passage.words.text[pieces.starts[self.start] : pieces.ends[self.stop - 1]]


class ReagFeaturizer(Featurizer):
    """Labels the rationale on every row, and puts the decoder's target on the first."""

    mid_text = True

    def __init__(self, *part: Any) -> None:
        super().__init__(*part)
        self._template = _NAMED_PROMPTS.get(self.spec.prompt, self.spec.prompt)
        if self.spec.null_answer != "no" and self.spec.prompt in ("", "flan"):
            self._template = _NULL_PROMPT
        self._prompt = self._encode_prompt() if self._template else None

    def sampling(self) -> Sampling | None:
        data = self.config.data
        has_null_answer = self.spec.null_answer != "no"
        sampling = Sampling(
            data.negatives,
            data.borrow_share,
            unanswerable_share=data.unanswerable_share if has_null_answer else 0.0,
            teaches_null_answer=has_null_answer,
        )
        return sampling if data.sample_passages else None

    def around_passage(self, question_ids: list[int]) -> tuple[list[int], list[int]]:
        if not self._prompt:
            return super().around_passage(question_ids)
        before, between, after = self._prompt
        if self._template.index("{question}") < self._template.index("{passage}"):
            return before + question_ids + between, after
        return before, between + question_ids + after

    def features(self, example: Example, order: Sequence[int]) -> Features:
        question = example.question.rstrip()
        if self._template == _NULL_PROMPT and question[-1:].isalnum():
            question += "?"  # As Flan's questions had in training.
        features, prefix = self.tokenize(dataclasses.replace(example, question=question), order)
        features.example = example
        if self.spec.fusion:
            self.add_window_rows(features, prefix)
        else:
            self._add_joined_row(features, prefix)
        return features

    def label(self, features: Features, counts: Counts) -> list[Row]:
        answers = features.example.answers
        if not answers and self.spec.null_answer == "no":
            counts["dropped: unanswerable, so nothing to generate"] += 1
            return []
        answer = answers[0].strip() if answers else NULL_WORD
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
        """Adds all passages in one row, or as much of them as fits, and says what was left out."""
        room = self.room(features, prefix)
        choose = _first_excerpts if self.spec.overflow == "cut" else self._best_excerpts
        body: list[int] = []
        for index, start, stop in choose(features, room):
            window = Window(start, stop, row=0, offset=len(prefix) + len(body))
            features.windows.setdefault(index, []).append(window)
            body += features.passages[index].pieces.ids[start:stop].tolist()

        unread = [index for index in features.passages if index not in features.windows]
        if unread:
            listed = ", ".join(map(str, unread[:_MAX_PASSAGES_LISTED]))
            if len(unread) > _MAX_PASSAGES_LISTED:
                listed += ", ..."
            features.warnings.append(f"passages not read, for lack of room: {listed}")
        if body:
            self.add_row(features, prefix, body)

    def _best_excerpts(self, features: Features, room: int) -> list[_Excerpt]:
        """Fills the room with the text that shares most with the question, in its given order."""
        passages = features.passages
        whole = [_Excerpt(index, 0, len(passages[index].pieces.ids)) for index in passages]
        if sum(excerpt.stop for excerpt in whole) <= room:
            return sorted(whole)
        size = max(room // _EXCERPTS_PER_ROW, 1)
        excerpts = [
            excerpt for index in passages for excerpt in _split(index, passages[index], size)
        ]
        texts = (excerpt.text(passages[excerpt.passage]) for excerpt in excerpts)
        overlaps = dict(
            zip(excerpts, lexical.overlaps(features.example.question, texts), strict=True)
        )
        # When answering behind a ranker, the passages come best first.
        is_ranked = not self.config and self.decoding.ranker != "model"
        ranks = {index: rank * is_ranked for rank, index in enumerate(passages)}

        kept = []
        for excerpt in sorted(excerpts, key=lambda one: (ranks[one.passage], -overlaps[one])):
            if excerpt.stop - excerpt.start <= room:
                kept.append(excerpt)
                room -= excerpt.stop - excerpt.start
        partly_read = {one.passage for one in kept} & {one.passage for one in {*excerpts} - {*kept}}
        features.warnings += [
            f"only the parts of passage {index} that are most like the question were read"
            for index in sorted(partly_read)
        ]
        return sorted(kept)


def pieces_read(features: Features, index: int) -> Bool[np.ndarray, " pieces"]:
    """Which pieces of passage `index` stand in some row."""
    is_read = np.zeros(len(features.passages[index].pieces.ids), bool)
    for window in features.windows.get(index, ()):
        is_read[window.start : window.stop] = True
    return is_read


def _first_excerpts(features: Features, room: int) -> list[_Excerpt]:
    """The paper's input: the passages in order, until the room ends."""
    excerpts = []
    for index, passage in features.passages.items():
        if room <= 0:
            break
        length = len(passage.pieces.ids)
        kept = length
        if length > room:
            kept = _last_end(passage.stop, 0, room) or room
            character = passage.pieces.ends[kept - 1]
            features.warnings.append(f"passage {index} was cut off at character {character}")
        excerpts.append(_Excerpt(index, 0, kept))
        room -= length
    return excerpts


def _split(index: int, passage: Passage, size: int) -> Iterator[_Excerpt]:
    """Cuts after sentences, or else after words, since half of a number is another number."""
    length = len(passage.pieces.ids)
    sentence_ends = np.append(passage.stop[:-1][np.diff(passage.words.sentences) > 0], length)
    start = 0
    while start < length:
        limit = min(start + size, length)
        stop = _last_end(sentence_ends, start, limit) or _last_end(passage.stop, start, limit)
        yield _Excerpt(index, start, stop or limit)
        start = stop or limit


def _last_end(ends: Int[np.ndarray, " ends"], start: int, limit: int) -> int | None:
    """The last of the sorted `ends` that is after `start`, and not after `limit`."""
    count = int(ends.searchsorted(limit, side="right"))
    return int(ends[count - 1]) if count and ends[count - 1] > start else None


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
        counts["answers that teach no rationale, such as yes or none"] += 1
        return False

    passage = features.passages[rationale.passage]
    first_token = passage.first[rationale.first]
    stop_token = passage.stop[rationale.stop - 1]
    if not pieces_read(features, rationale.passage)[first_token:stop_token].all():
        counts["answers whose rationale was cut off"] += 1
        return False

    in_rationale = np.zeros(len(passage.pieces.ids), bool)
    in_rationale[first_token:stop_token] = True
    for window in features.windows[rationale.passage]:
        rows[window.row]["rationale"][window.in_row] = in_rationale[window.start : window.stop]
    return True
