"""The words of a row that a span may take: those of the question, and those of one window."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from msmrc_jax.tasks.features import Features
from msmrc_jax.text.tokenizer import Tokenizer
from msmrc_jax.text.windows import Passage, Window

QUESTION = 0
PASSAGE = 1


class RowWords(NamedTuple):
    """The words of one text that lie wholly in a row, from word number `first_word` on."""

    first_word: int
    keys: list[str]
    first_tokens: Int[np.ndarray, " words"]  # Counted from the start of the row.
    last_tokens: Int[np.ndarray, " words"]


def read_question(features: Features, tokenizer: Tokenizer, language: str) -> Passage:
    """The question's words and tokens. As in its rows, the white space around it is left out."""
    return Passage.read(features.example.question.strip(), tokenizer, language=language)


def row_words(
    features: Features, question: Passage, index: int, window: Window
) -> tuple[RowWords, RowWords]:
    """The words of the question, and of passage `index`, in the row of `window`."""
    tokens = features.question_tokens
    question_window = Window(0, len(tokens), window.row, tokens.start)
    return _words_in(question, question_window), _words_in(features.passages[index], window)


def _words_in(text: Passage, window: Window) -> RowWords:
    first = int(text.first.searchsorted(window.start))
    stop = 0 if text.is_blank else int(text.stop.searchsorted(window.stop, side="right"))
    shift = window.offset - window.start
    return RowWords(
        first,
        text.words.keys[first:stop],
        first_tokens=text.first[first:stop] + shift,
        last_tokens=text.stop[first:stop] + shift - 1,
    )
