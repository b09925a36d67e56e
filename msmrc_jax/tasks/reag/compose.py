"""Turns generated tokens into text, and finds their rationale in the passages."""

from collections.abc import Sequence

import numpy as np
from ml_collections import ConfigDict

from msmrc_jax.answer import Answer
from msmrc_jax.dataset.packing import Row
from msmrc_jax.tasks.compose import Composer
from msmrc_jax.tasks.features import Features
from msmrc_jax.tasks.scores import PassageScores, Scores, logit, sigmoid
from msmrc_jax.text import compose, lexical, restoring
from msmrc_jax.text.rationale import best_rationale
from msmrc_jax.text.windows import stitch


class ReagComposer(Composer):
    def scores(self, features: Features, outputs: list[Row]) -> Scores:
        output, settings = outputs[0], self.config.decode
        ids = output["tokens"][: output["lengths"]].tolist()
        scores = Scores(features.example, warnings=features.warnings, generated=ids)
        mean_log_probability = output["scores"] * (len(ids) + 1) ** (settings.length_penalty - 1)
        scores.confidence = logit(float(np.exp(mean_log_probability)))
        if not output["finished"]:
            scores.warnings.append(f"the answer hit the length limit of {len(ids)} tokens")
        for index, windows in features.windows.items():
            passage = features.passages[index]
            reading = PassageScores(passage.words, np.zeros(len(passage.words)), -np.inf)
            if "rationale" in output:
                logits = stitch(windows, [row["rationale"] for row in outputs])
                first, stop, reading.confidence = compose.best_sum_span(logits)
                reading.best_span = passage.words_over(first, stop)
                means = passage.word_means(sigmoid(logits))
                reading.word_scores[: len(means)] = means
            scores.passages[index] = reading
        if "rationale" not in output:
            _match_rationale(scores, self.tokenizer.decode(ids))
        return scores

    def answers(self, batch: Sequence[Scores], settings: ConfigDict) -> list[Answer]:
        return [self._answer(scores, settings) for scores in batch]

    def _answer(self, scores: Scores, settings: ConfigDict) -> Answer:
        example = scores.example
        text = self.tokenizer.decode(scores.generated, restoring.UNKNOWN)
        warnings: list[str] = []
        if settings.restore_characters and self.architecture.generative:
            sources = [example.question, *(example.passages[i] for i in scores.passages)]
            text, warnings = restoring.restore(self.tokenizer, scores.generated, sources)
        if settings.lexical_check and (
            terms := lexical.unsupported(text, [example.question, *example.passages])
        ):
            listed = ", ".join(map(repr, terms))
            warnings.append(f"lexical check: in neither the question nor the passages: {listed}")
        index, reading = max(scores.passages.items(), key=lambda item: item[1].confidence)
        spans = (scores.span(index, *reading.best_span),) if reading.best_span[1] else ()
        return Answer(text, spans=spans, warnings=tuple(warnings))


def _match_rationale(scores: Scores, answer: str) -> None:
    """With no rationale head, the source is the span most like the answer, scored by its F1."""
    best = best_rationale({i: reading.words for i, reading in scores.passages.items()}, [answer])
    if best:
        reading = scores.passages[best.passage]
        reading.best_span, reading.confidence = (best.first, best.stop), logit(best.f1)
        reading.word_scores[best.first : best.stop] = best.f1
