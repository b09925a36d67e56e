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


class SpanChoice(NamedTuple):
    """The `(first, stop)` ranges of a passage's words that go into the answer, in order."""

    ranges: list[tuple[int, int]]
    warning: str = ""


class ExtractiveComposer(Composer):
    """Answers with spans. A subclass says how words are scored, and which of them are chosen."""

    def scores(self, features: Features, outputs: list[Row]) -> Scores:
        scores = Scores(features.example, warnings=features.warnings)
        for index, windows in features.windows.items():
            passage = self.score_passage(features, index, outputs)
            rows = [outputs[window.row] for window in windows]
            best_row = rows[0]
            if "relevance" in best_row:
                # A passage is as relevant as its best window.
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
        # All questions' passages are composed in one call, which can be vectorised.
        choices = iter(self.choose_spans(passages, settings))
        return [
            _join_spans(scores, {index: next(choices) for index in indices})
            for scores, indices in zip(batch, best_indices, strict=True)
        ]

    def score_passage(self, features: Features, index: int, outputs: list[Row]) -> PassageScores:
        """Returns the scores of passage `index`, from the outputs of all the question's rows."""
        words = features.passages[index].words
        return PassageScores(words, np.zeros(len(words)), confidence=0.0)

    def choose_spans(self, passages: list[PassageScores], settings: ConfigDict) -> list[SpanChoice]:
        """Returns the spans that each passage gives to its answer."""
        return [SpanChoice([passage.best_span]) for passage in passages]


def _join_spans(scores: Scores, choices: dict[int, SpanChoice]) -> Answer:
    """Makes the answer from the chosen spans. `choices` is keyed by passage, best first."""
    best_index = next(iter(choices))
    if yes_no := scores.passages[best_index].yes_no:
        return Answer(yes_no, spans=(_best_sentence(scores, best_index),))
    spans: list[Span] = []
    warnings = []
    for index, choice in choices.items():
        spans += [scores.span(index, first, stop) for first, stop in choice.ranges]
        if choice.warning:
            warnings.append(f"passage {index}: {choice.warning}")
    text = " ".join(span.text for span in spans)
    return Answer(text, spans=tuple(spans), warnings=tuple(warnings))


def _yes_or_no(logits: Float[np.ndarray, "3"]) -> str | None:
    """Returns None if spans are likelier than yes and no together."""
    spans, yes, no = logits
    if spans > np.logaddexp(yes, no):
        return None
    return "Yes" if yes >= no else "No"


def _best_sentence(scores: Scores, index: int) -> Span:
    """Returns the evidence for a yes or no: the sentence with the highest total word score."""
    passage = scores.passages[index]
    sentences = passage.words.sentences
    totals = np.bincount(sentences, weights=passage.word_scores)
    word_indices = np.flatnonzero(sentences == totals.argmax())
    return scores.span(index, int(word_indices[0]), int(word_indices[-1]) + 1)
