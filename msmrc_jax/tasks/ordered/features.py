"""Labels the spans that spell out the answer, in the answer's order."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from msmrc_jax.dataset.packing import Row
from msmrc_jax.dataset.supervision import Counts
from msmrc_jax.tasks.features import Features
from msmrc_jax.tasks.ordered import sentences
from msmrc_jax.tasks.spans.features import MultiSpanFeaturizer
from msmrc_jax.text.tiling import Tile, tile
from msmrc_jax.text.tokenizer import Tokenizer
from msmrc_jax.text.windows import Passage, Window
from msmrc_jax.text.words import split_words

QUESTION = 0  # A span's source. The passage is 1.


class RowWords(NamedTuple):
    """The words of one text that lie wholly in a row, from word number `first_word` on."""

    first_word: int
    keys: list[str]
    first_tokens: Int[np.ndarray, " words"]  # Counted from the start of the row.
    last_tokens: Int[np.ndarray, " words"]


class OrderedFeaturizer(MultiSpanFeaturizer):
    """Adds these labels to the multi-span reader's.

    | Label | Meaning |
    |---|---|
    | in_question | For each token, whether it is the question's |
    | span_number | For each token, the span that holds it, counted from 1, or else 0 |
    | start_N, end_N | The place of span N in the row. Past the last span, both are 0 |
    | added_N | With `model.adds_words`, the class of the function words before span N |
    | span_count | The number of spans. Of a passage's rows, only the best has any |
    """

    def label(self, features: Features, counts: Counts) -> list[Row]:
        rows = super().label(features, counts)
        example = features.example
        language = self.spec.language
        answer = split_words(example.answers[0], language).keys if example.answers else []
        question = question_words(features, self.tokenizer, language)
        for index, windows in features.windows.items():
            in_rows = [row_words(features.passages[index], window) for window in windows]
            tiles: list[list[Tile]] = [[] for _ in windows]
            if example.selected and example.selected[index]:
                tiles = [self._tiles([question.keys, own.keys], answer) for own in in_rows]
            best = int(np.argmax([sum(t.stop - t.first for t in spans) for spans in tiles]))
            counts["spans of the question"] += sum(t.source == QUESTION for t in tiles[best])
            for number, window in enumerate(windows):
                row = rows[window.row]
                own_tiles = tiles[best] if number == best else []
                sources = (question, in_rows[number])
                row |= self._labels(row, features.question_tokens, sources, own_tiles)
                if self.config.model.adds_words:
                    row |= self._added_labels(answer, own_tiles)
        return rows

    def _tiles(self, sources: list[list[str]], answer: list[str]) -> list[Tile]:
        """A model that can add a function word is not taught to fetch it from somewhere."""
        max_spans = self.config.model.max_spans
        if not self.config.model.adds_words:
            return tile(sources, answer, max_spans)
        tiles = tile(sources, answer, 3 * max_spans)
        quoted = [t for t in tiles if sentences.needs_quoting(sources[t.source][t.first : t.stop])]
        longest = sorted(quoted, key=lambda t: t.first - t.stop)[:max_spans]
        return sorted(longest, key=lambda t: t.place)

    def _added_labels(self, answer: list[str], tiles: list[Tile]) -> Row:
        classes = [0] * self.config.model.max_spans
        gap_start = 0
        for number, (_, first, stop, place) in enumerate(tiles):
            classes[number] = sentences.phrase_for(answer[gap_start:place])
            gap_start = place + stop - first
        return {f"added_{number}": np.array(value) for number, value in enumerate(classes)}

    def _labels(
        self, row: Row, question: range, sources: tuple[RowWords, RowWords], tiles: list[Tile]
    ) -> Row:
        in_question = np.zeros(len(row["tokens"]), bool)
        in_question[question.start : question.stop] = True
        span_number = np.zeros(len(row["tokens"]), np.int16)
        labels = {"in_question": in_question, "span_number": span_number}
        labels["span_count"] = np.array(len(tiles))
        for number in range(self.config.model.max_spans):
            labels[f"start_{number}"] = labels[f"end_{number}"] = np.array(0)
        for number, (source, first, stop, _) in enumerate(tiles):
            start = int(sources[source].first_tokens[first])
            end = int(sources[source].last_tokens[stop - 1])
            labels |= {f"start_{number}": np.array(start), f"end_{number}": np.array(end)}
            # Words may share a token, which must stay free for the later span to point at.
            span_number[start : end + 1] = number + 1
        return labels


def question_words(features: Features, tokenizer: Tokenizer, language: str) -> RowWords:
    """The question's words in any of its rows, where it has no white space around it."""
    question = Passage.read(features.example.question.strip(), tokenizer, language=language)
    tokens = features.question_tokens
    return row_words(question, Window(0, len(tokens), row=0, offset=tokens.start))


def row_words(text: Passage, window: Window) -> RowWords:
    first = int(text.first.searchsorted(window.start))
    stop = 0 if text.is_blank else int(text.stop.searchsorted(window.stop, side="right"))
    shift = window.offset - window.start
    return RowWords(
        first,
        text.words.keys[first:stop],
        first_tokens=text.first[first:stop] + shift,
        last_tokens=text.stop[first:stop] + shift - 1,
    )
