"""Turns generated tokens into text, and finds their rationale in the passages."""

import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict

from msmrc_jax.answer import Answer, Span
from msmrc_jax.dataset.packing import Row
from msmrc_jax.tasks.compose import Composer
from msmrc_jax.tasks.features import Features
from msmrc_jax.tasks.scores import PassageScores, Scores, logit, sigmoid
from msmrc_jax.text import lexical, restoring
from msmrc_jax.text.rationale import best_rationale


class ReagComposer(Composer):
    """Answers with the generated text, and cites its rationale as the answer's one span."""

    def scores(self, features: Features, outputs: list[Row]) -> Scores:
        # The search's result stands among the outputs of the question's first row.
        search = outputs[0]
        ids = search["tokens"][: search["lengths"]].tolist()
        scores = Scores(features.example, warnings=features.warnings, generated=ids)
        if not search["finished"]:
            scores.warnings.append(f"the answer hit the length limit of {len(ids)} tokens")

        # The search's score is the log probability over length ** length_penalty.
        length = len(ids) + 1
        mean_log_probability = search["scores"] * length ** (self.config.decode.length_penalty - 1)
        scores.confidence = logit(float(np.exp(mean_log_probability)))

        if "rationale" in search:
            for index in features.windows:
                scores.passages[index] = _predicted_rationale(features, index, outputs)
        else:
            scores.passages = _matched_rationale(features, self.tokenizer.decode(ids))
        return scores

    def answers(self, batch: Sequence[Scores], settings: ConfigDict) -> list[Answer]:
        return [self._answer(scores, settings) for scores in batch]

    def _answer(self, scores: Scores, settings: ConfigDict) -> Answer:
        example = scores.example
        warnings: list[str] = []
        if settings.restore_characters and self.architecture.generative:
            sources = [example.question, *(example.passages[index] for index in scores.passages)]
            text, warnings = restoring.restore(self.tokenizer, scores.generated, sources)
        else:
            text = self.tokenizer.decode(scores.generated, restoring.UNKNOWN)
        if settings.lexical_check:
            unsupported = lexical.unsupported(text, [example.question, *example.passages])
            if unsupported:
                terms = ", ".join(map(repr, unsupported))
                warnings.append(f"lexical check: in neither the question nor the passages: {terms}")
        # The mean probability of its tokens.
        confidence = float(sigmoid(scores.confidence or 0.0))
        spans = _cited_spans(scores)
        return Answer(text, spans=spans, warnings=tuple(warnings), confidence=confidence)


def best_sum_span(logits: Float[np.ndarray, " tokens"]) -> tuple[int, int, float]:
    """Returns `(first, stop, sum)` for the non-empty span with the highest sum.

    Ties go to the earliest end, then the shortest. The passage must not be empty.
    """
    # Kadane's scan. Differences of cumulative sums would lose the logits after a masked token.
    best_span = (0, 1)
    best_total = -math.inf
    first = 0
    total = 0.0
    for index, value in enumerate(logits.tolist()):
        if total <= 0:
            first = index
            total = 0.0
        total += value
        if total > best_total:
            best_span = (first, index + 1)
            best_total = total
    return *best_span, best_total


def _predicted_rationale(features: Features, index: int, outputs: list[Row]) -> PassageScores:
    """Scores a passage by the rationale head. Words that were cut off score 0."""
    passage = features.passages[index]
    logits = features.token_outputs(index, outputs, "rationale")
    first, stop, total = best_sum_span(logits)
    scores_of_words_read = passage.word_means(sigmoid(logits))
    word_scores = np.zeros(len(passage.words))
    word_scores[: len(scores_of_words_read)] = scores_of_words_read
    return PassageScores(passage.words, word_scores, total, passage.words_over(first, stop))


def _matched_rationale(features: Features, answer: str) -> dict[int, PassageScores]:
    """Scores the passages of a model with no rationale head, by the span most like its answer."""
    words_by_passage = {index: features.passages[index].words for index in features.windows}
    passages = {
        index: PassageScores(words, np.zeros(len(words)), confidence=-np.inf)
        for index, words in words_by_passage.items()
    }
    if match := best_rationale(words_by_passage, [answer]):
        passage = passages[match.passage]
        passage.best_span = (match.first, match.stop)
        passage.confidence = logit(match.f1)
        passage.word_scores[match.first : match.stop] = match.f1
    return passages


def _cited_spans(scores: Scores) -> tuple[Span, ...]:
    """Returns the best rationale of any passage, or nothing if none has one."""
    index = max(scores.passages, key=lambda index: scores.passages[index].confidence)
    first, stop = scores.passages[index].best_span
    return (scores.span(index, first, stop),) if stop > first else ()
