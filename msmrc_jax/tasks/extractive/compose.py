"""A span reader's answers: spans of its best passages, or yes or no."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from ml_collections import ConfigDict

from msmrc_jax.answer import Answer, Span
from msmrc_jax.dataset.packing import Row
from msmrc_jax.tasks.compose import Composer
from msmrc_jax.tasks.extractive import joining, joint, peaks
from msmrc_jax.tasks.features import Features
from msmrc_jax.tasks.scores import PassageScores, Scores, logit, sigmoid

_YES_NO = ("Yes", "No")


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
            if self.config.model.joint_passages:
                rows = list(map(joint.at_marker, rows, windows))
            best_row = rows[0]
            if "relevance" in best_row:
                # A passage is as relevant as its best window.
                best_row = max(rows, key=lambda row: row["relevance"][0])
                scores.relevance[index] = float(best_row["relevance"][0])
            if "yes_no" in best_row:
                passage = self._with_yes_no(passage, best_row["yes_no"])
            scores.passages[index] = passage
        return scores

    def answers(self, batch: Sequence[Scores], settings: ConfigDict) -> list[Answer]:
        best_indices = [scores.ranking()[: settings.answer_passages] for scores in batch]
        batch = [self.rescored(scores, settings) for scores in batch]
        passages = [
            scores.passages[index]
            for scores, indices in zip(batch, best_indices, strict=True)
            for index in indices
        ]
        # All questions' passages are composed in one call, which can be vectorised.
        choices = iter(self.choose_spans(passages, settings))
        return [
            _answer(scores, {index: next(choices) for index in indices}, settings)
            for scores, indices in zip(batch, best_indices, strict=True)
        ]

    def alternatives(self, scores: Scores, settings: ConfigDict) -> list[Answer]:
        """Each of the best passages gives its own answer, and then its next best spans."""
        scores = self.rescored(scores, settings)
        indices = scores.ranking()[: settings.top_k]
        choices = self.choose_spans([scores.passages[index] for index in indices], settings)
        answers = []
        for index, choice in zip(indices, choices, strict=True):
            passage = scores.passages[index]
            answers.append(_answer(scores, {index: choice}, settings))
            if passage.yes_no:
                if settings.yes_no:
                    answers += [_yes_or_no(scores, index, word) for word in _YES_NO]
                continue
            is_free = ~peaks.marked(passage, choice.ranges)
            for _ in range(min(settings.top_k, len(passage.words))):
                span = self.next_span(passage, is_free)
                if span is None:
                    break
                is_free[span[0] : span[1]] = False
                answers.append(_answer(scores, {index: SpanChoice([span])}, settings))
        return answers

    def score_passage(self, features: Features, index: int, outputs: list[Row]) -> PassageScores:
        """Returns the scores of passage `index`, from the outputs of all the question's rows."""
        words = features.passages[index].words
        return PassageScores(words, np.zeros(len(words)), confidence=0.0)

    def choose_spans(self, passages: list[PassageScores], settings: ConfigDict) -> list[SpanChoice]:
        """Returns the spans that each passage gives to its answer."""
        return [SpanChoice([passage.best_span]) for passage in passages]

    def rescored(self, scores: Scores, settings: ConfigDict) -> Scores:
        """Returns the scores that spans are chosen by under these settings."""
        return scores

    def next_span(
        self, passage: PassageScores, is_free: Bool[np.ndarray, " words"]
    ) -> tuple[int, int] | None:
        """Returns the best range of the words that no better answer has used."""
        return peaks.peak(passage, is_free)

    def _with_yes_no(self, passage: PassageScores, logits: Float[np.ndarray, "3"]) -> PassageScores:
        """Adds the yes/no head's view. It answers if yes and no together outweigh spans."""
        spans, yes, no = np.exp(logits - np.logaddexp.reduce(logits)).tolist()
        word = None if spans > yes + no else "Yes" if yes >= no else "No"
        confidence = passage.confidence
        if word and self.config.model.null_answer == "yes":
            # The pointer is not taught on these questions, so its null answer does not decide.
            confidence = logit(yes + no + spans * float(sigmoid(confidence)))
        return dataclasses.replace(
            passage, confidence=confidence, yes_no=word, yes_no_probabilities=(yes, no)
        )


def _answer(scores: Scores, choices: dict[int, SpanChoice], settings: ConfigDict) -> Answer:
    """Makes the answer from the chosen spans. `choices` is keyed by passage, best first."""
    best_index = next(iter(choices))
    best_passage = scores.passages[best_index]
    if best_passage.yes_no and settings.yes_no:
        return _yes_or_no(scores, best_index, best_passage.yes_no)
    if best_passage.yes_no:
        evidence = _best_sentence(scores, best_index)
        warning = "this model does not say yes or no, so it quotes the evidence"
        return Answer(evidence.text, spans=(evidence,), warnings=(warning,))

    chosen = {index: choice.ranges for index, choice in choices.items()}
    if settings.joining == "plain" or not any(chosen.values()):
        spans = [scores.span(index, *words) for index, ranges in chosen.items() for words in ranges]
        text = " ".join(span.text for span in spans)
    else:
        as_list = (scores.example.style or settings.style) == "short"
        if as_list:
            chosen = {
                index: joining.list_items(scores.passages[index], ranges)
                for index, ranges in chosen.items()
            }
        spans = _clean_spans(scores, chosen)
        if not spans:
            return Answer(None, reason="the best passage has only punctuation")
        text = joining.joined(spans, as_list)

    cited_words = [
        best_passage.words.word_range(span.start, span.end)
        for span in spans
        if span.passage == best_index
    ]
    warnings = [
        f"passage {index}: {choice.warning}" for index, choice in choices.items() if choice.warning
    ]
    confidence = peaks.expected_overlap(best_passage, cited_words)
    return Answer(text, spans=tuple(spans), warnings=tuple(warnings), confidence=confidence)


def _clean_spans(scores: Scores, chosen: dict[int, list[tuple[int, int]]]) -> list[Span]:
    """Cleans the chosen words. If they were guesses or punctuation, takes the best few instead."""
    meant = {
        index: ranges
        for index, ranges in chosen.items()
        if not peaks.is_guess(scores.passages[index], ranges)
    }
    best_index = next(iter(chosen))
    if best_index in meant and (spans := joining.clean_spans(scores, meant)):
        return spans
    passage = scores.passages[best_index]
    peak = peaks.peak(passage, is_free=np.ones(len(passage.words), bool))
    # A passage of symbols alone has no peak.
    return joining.clean_spans(scores, {best_index: [peak] if peak else chosen[best_index]})


def _yes_or_no(scores: Scores, index: int, word: str) -> Answer:
    probability = scores.passages[index].yes_no_probabilities[_YES_NO.index(word)]
    return Answer(word, spans=(_best_sentence(scores, index),), confidence=probability)


def _best_sentence(scores: Scores, index: int) -> Span:
    """Returns the evidence for a yes or no: the sentence with the highest total word score."""
    passage = scores.passages[index]
    sentences = passage.words.sentences
    totals = np.bincount(sentences, weights=passage.word_scores)
    word_indices = np.flatnonzero(sentences == totals.argmax())
    return scores.span(index, int(word_indices[0]), int(word_indices[-1]) + 1)
