"""A span reader's answers: spans of its best passages, or yes or no."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict

from msmrc_jax.answer import Answer, Span
from msmrc_jax.dataset.packing import Row
from msmrc_jax.tasks.compose import Composer
from msmrc_jax.tasks.features import Features
from msmrc_jax.tasks.scores import PassageScores, Scores
from msmrc_jax.text.windows import Passage, Window


class Choice(NamedTuple):
    """The ranges of a passage's words that go into the answer."""

    ranges: list[tuple[int, int]]
    warning: str = ""


class ExtractiveComposer(Composer):
    """Subclasses say how a passage's words are scored, and which of them are chosen."""

    def scores(self, features: Features, outputs: list[Row]) -> Scores:
        scores = Scores(features.example, warnings=features.warnings)
        for index, windows in features.windows.items():
            passage = self.score_passage(features.passages[index], windows, outputs)
            best_row = outputs[windows[0].row]
            if "relevance" in best_row:
                rows = [outputs[window.row] for window in windows]
                best_row = max(rows, key=lambda row: row["relevance"][0])
                scores.relevance[index] = float(best_row["relevance"][0])
            if "yes_no" in best_row:
                passage = dataclasses.replace(passage, yes_no=_yes_or_no(best_row["yes_no"]))
            scores.passages[index] = passage
        return scores

    def answers(self, batch: Sequence[Scores], settings: ConfigDict) -> list[Answer]:
        best_indices = [scores.ranking()[: settings.answer_passages] for scores in batch]
        passages = [
            scores.passages[index]
            for scores, indices in zip(batch, best_indices, strict=True)
            for index in indices
        ]
        # All questions' passages are composed in one call, which is vectorised.
        choices = iter(self.choose(passages, settings))
        return [
            _answer(scores, {index: next(choices) for index in indices})
            for scores, indices in zip(batch, best_indices, strict=True)
        ]

    def score_passage(
        self, passage: Passage, windows: list[Window], outputs: list[Row]
    ) -> PassageScores:
        return PassageScores(passage.words, np.zeros(len(passage.words)), confidence=0.0)

    def choose(self, passages: list[PassageScores], settings: ConfigDict) -> list[Choice]:
        return [Choice([passage.best_span]) for passage in passages]


def _answer(scores: Scores, choices: dict[int, Choice]) -> Answer:
    """Joins the chosen spans. `choices` is keyed by passage, best first."""
    best = next(iter(choices))
    if yes_no := scores.passages[best].yes_no:
        return Answer(yes_no, spans=(_best_sentence(scores, best),))
    spans: list[Span] = []
    warnings = []
    for index, choice in choices.items():
        spans += [scores.span(index, first, stop) for first, stop in choice.ranges]
        if choice.warning:
            warnings.append(f"passage {index}: {choice.warning}")
    text = " ".join(span.text for span in spans)
    return Answer(text, spans=tuple(spans), warnings=tuple(warnings))


def _yes_or_no(logits: Float[np.ndarray, "3"]) -> str | None:
    span, yes, no = logits
    if span > np.logaddexp(yes, no):
        return None
    return "Yes" if yes >= no else "No"


def _best_sentence(scores: Scores, index: int) -> Span:
    passage = scores.passages[index]
    sentences = passage.words.sentences
    inside = np.flatnonzero(sentences == np.bincount(sentences, passage.word_scores).argmax())
    return scores.span(index, int(inside[0]), int(inside[-1]) + 1)
