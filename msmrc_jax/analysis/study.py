"""`Study`: a model's scores on labelled data, computed once and then looked at in many ways."""

import dataclasses
import itertools
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from ml_collections import ConfigDict
from tqdm import tqdm

from msmrc_jax.analysis import breakdowns
from msmrc_jax.analysis.candidates import candidates
from msmrc_jax.analysis.cards import Cards, card
from msmrc_jax.analysis.table import Table, with_interval
from msmrc_jax.answer import Answer, Span, in_context
from msmrc_jax.artifacts.stored import open_model
from msmrc_jax.dataset.reading import read_examples
from msmrc_jax.errors import InputError
from msmrc_jax.evaluation import evaluating
from msmrc_jax.evaluation.inspection import label
from msmrc_jax.evaluation.metrics import Measurements, measure
from msmrc_jax.example import Example, with_references
from msmrc_jax.formats.files import Source
from msmrc_jax.inference.pipeline import CHUNK
from msmrc_jax.inference.reader import open_pipeline
from msmrc_jax.tasks.scores import PassageScores

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# These act before the model runs, so cached scores can't follow them.
_FIXED = {"ranker", "max_span_length", "fusion"}
_FIXED |= {"beams", "length_penalty", "early_stopping", "max_answer_length"}


class Study:
    """Answers the labelled rows of `data`, or the first `limit` of them, and keeps every score.

    `model`, `step` and `settings` are as for `Reader.load`. `data` is a file, a named split or
    Examples. Methods that take an `index` count in `examples` and `answers`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        data: Source | Iterable[Example],
        *,
        step: int | None = None,
        limit: int | None = None,
        references: str = "answers",
        abstain: bool = True,
        **settings: Any,
    ) -> None:
        is_named = isinstance(data, str | os.PathLike)
        read = read_examples(data) if isinstance(data, str | os.PathLike) else data
        kept = filter(None, (with_references(example, references) for example in read))
        self.examples = evaluating.labelled(
            list(itertools.islice(kept, limit)), references, str(data) if is_named else "the data"
        )
        stored = open_model(model, step)
        self.name = os.fspath(model) + f" at step {stored.step}" * (stored.step is not None)
        self._pipeline, self._abstain = open_pipeline(stored, settings), abstain
        self._metadata, self._settings, self._scores = stored.metadata, settings, []
        params = self._pipeline.place(stored.params)
        with tqdm(None, "Answering", len(self.examples), leave=False, disable=None) as bar:
            for start in range(0, len(self.examples), CHUNK):
                self._scores += self._pipeline.scores(params, self.examples[start : start + CHUNK])
                bar.update(len(self._scores) - start)
        self.answers = self._pipeline.answers(self._scores, abstain)
        self._measured = self._measure(self.answers)

    def metrics(self) -> Table:
        """The figures of `msmrc evaluate`, with their intervals."""
        generative = self._pipeline.task.generative
        figures = evaluating.all_figures(self.answers, self.examples, "answers", generative)
        bounds = figures.pop("intervals")
        del figures["unlabelled"], figures["errors"]
        return Table(
            [{"metric": k} | with_interval("value", v, bounds.get(k)) for k, v in figures.items()]
        )

    def breakdown(self, by: str) -> Table:
        """By "answer_kind", "answer_length" or "question_word". `answered` is a percentage."""
        return breakdowns.breakdown(by, self.examples, self._measured)

    def calibration(self) -> Table:
        """For each tenth of the score's range, the percentage of answerable questions."""
        return breakdowns.calibration([answer.score for answer in self.answers], self._measured)

    def plot_calibration(self) -> "Figure":
        from msmrc_jax.analysis import plots

        return plots.reliability(self.calibration().rows)

    def sweep(self, **grid: Any) -> Table:
        """Decodes again for each combination, as in `sweep(composer="ngram", n_max=[1, 2, 3])`."""
        axes = [[v] if isinstance(v, str) or not np.iterable(v) else v for v in grid.values()]
        rows = []
        for values in itertools.product(*axes):
            settings = self._decoding(dict(zip(grid, values, strict=True)))
            answers = self._pipeline.answers(self._scores, self._abstain, **settings)
            summary = self._measure(answers).summary()
            del summary["count"], summary["answerable"]
            rows.append({name: settings[name] for name in grid} | summary)
        return Table(rows)

    def show(self, *indices: int) -> Cards:
        """Gold and predicted answers side by side, above their shaded passages."""
        return Cards.of(
            card(self.examples[i], self.examples[i].answers or (), {"Predicted": self.answers[i]})
            for i in indices
        )

    def worst(self, count: int = 5) -> Cards:
        """The lowest ROUGE-L, and answers to unanswerable questions; the surest of them first."""
        unsureness = -np.array([answer.score for answer in self.answers])
        return self.show(*np.lexsort([unsureness, quality(self)])[:count].tolist())

    def labels(self, index: int) -> Answer:
        """The words that training would mark, over the model's own scores as shading."""
        example = self.examples[index]
        found = label(example)
        spans = tuple(Span(i, a, b, example.passages[i][a:b], 1.0) for i, a, b in found.places)
        reason = None if found.multi_span else f"the question is labelled as {found.kind}"
        answer = Answer(found.multi_span or None, float(not reason), spans, (), reason, example.id)
        return in_context(answer, self._scores[index].context())

    def word_scores(self, index: int) -> Table:
        """Each word of the passage that the model ranks first."""
        reading = self._best_reading(index)
        words, scores = reading.words, reading.word_scores.tolist()
        texts = [words.text[slice(*words.char_range(i, i + 1))] for i in range(len(words))]
        return Table([{"word": w, "score": s} for w, s in zip(texts, scores, strict=True)])

    def candidates(self, index: int, count: int | None = 10, **settings: Any) -> Table:
        """The best n-grams or constituents of that passage, and whether each passes."""
        found = candidates(self._best_reading(index), self._decoding(settings))
        return dataclasses.replace(found, rows=found.rows[:count])

    def _best_reading(self, index: int) -> PassageScores:
        scores = self._scores[index]
        if not scores.passages:
            raise InputError(f"question {index} has no passage with any text; choose another")
        return scores.passages[scores.ranking()[0]]

    def _decoding(self, overrides: dict[str, Any]) -> ConfigDict:
        fixed = _FIXED | (
            {"answer_passages"} if self._pipeline.settings.ranker != "model" else set()
        )
        if needs_model := sorted(fixed & overrides.keys()):
            raise InputError(f"{needs_model[0]} changes the scores; give it to a new Study")
        return self._metadata.settings(self._settings | overrides).decode

    def _measure(self, answers: list[Answer]) -> Measurements:
        return measure([a.text for a in answers], [e.answers or () for e in self.examples])


def quality(study: Study) -> np.ndarray:
    """Each answer's ROUGE-L from 0 to 100. An unanswerable question has 100 if it was refused."""
    measured = study._measured
    return 100 * np.where(measured.answerable, measured.rouge_l, ~measured.answered)
