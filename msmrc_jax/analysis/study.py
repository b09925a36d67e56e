"""`Study`: a model's scores on labelled data, computed once and then looked at in many ways."""

import dataclasses
import itertools
import os
from collections.abc import Iterable
from typing import Any

import numpy as np
from tqdm import tqdm

from msmrc_jax.analysis import breakdowns
from msmrc_jax.analysis.candidates import candidates
from msmrc_jax.analysis.cards import Cards, card
from msmrc_jax.analysis.table import Chart, Table, reliability
from msmrc_jax.answer import Answer, Span, in_context
from msmrc_jax.artifacts.stored import open_model
from msmrc_jax.config.key import Trait
from msmrc_jax.config.keys import READER_SETTINGS
from msmrc_jax.config.loading import resolve
from msmrc_jax.dataset.reading import read_examples
from msmrc_jax.errors import InputError
from msmrc_jax.evaluation import evaluating
from msmrc_jax.evaluation.inspection import label
from msmrc_jax.evaluation.metrics import Measurements, measure
from msmrc_jax.example import Example, with_references
from msmrc_jax.formats.files import Source
from msmrc_jax.inference.decide import Policy
from msmrc_jax.inference.networks import Runtime
from msmrc_jax.inference.reader import open_reader
from msmrc_jax.table import metric_rows
from msmrc_jax.tasks import overrides
from msmrc_jax.tasks.scores import PassageScores


class Study:
    """Answers the labelled rows of `data`, or the first `limit` of them, and keeps every score.

    `model`, `step`, `revision` and `settings` are as for `Reader.load`. `data` is a file, a named
    split or Examples. A method's `index` is a place in `examples` and `answers`.

    Attributes:
        name: The model, and its step if it is a run.
        examples: The questions that were answered.
        answers: The answer to each.
        measurements: How good each answer is, as arrays such as `rouge_l` and `answered`.
        model: The stored model.
        config: The model's config, with its tuned settings and then `settings` applied.
        abstain: Whether the model was allowed to abstain.
        is_calibrated: Whether tuning has fitted the answers' scores.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        data: Source | Iterable[Example],
        *,
        step: int | None = None,
        revision: str | None = None,
        limit: int | None = None,
        references: str = "answers",
        abstain: bool = True,
        **settings: Any,
    ) -> None:
        self.examples = _labelled_examples(data, references, limit)
        runtime = Runtime(workers=READER_SETTINGS["workers"].check(settings.pop("workers", 0)))
        stored = open_model(model, step, revision, settings)
        self.name = stored.name if stored.step is None else f"{stored.name} at step {stored.step}"
        trained_with = (
            stored.training.config if stored.training else {"model.backbone": stored.name}
        )
        self.config = resolve(trained_with | stored.settings())
        self.abstain = abstain
        self.is_calibrated = stored.calibration is not None
        self.model = stored

        # Composing runs in this process, so the reader's workers are not needed afterwards.
        with open_reader(stored, runtime, warns_if_uncalibrated=False) as self._reader:
            stream = self._reader.score_stream(self.examples)
            bar = tqdm(stream, "Answering", len(self.examples), leave=False, disable=None)
            self._scores = list(bar)
        self.answers = self._reader.decide(self._scores, self._reader.policy_for(abstain))
        self.measurements = self._measure(self.answers)

    def metrics(self) -> Table:
        """Returns the figures of `msmrc evaluate`, with their intervals."""
        generative = self.model.spec.generative
        figures = evaluating.all_figures(self.answers, self.examples, "answers", generative)
        return Table(metric_rows(figures))

    def breakdown(self, by: str) -> Table:
        """Returns the figures by "answer_kind", "answer_length" or "question_word".

        The column `answered` is the percentage of questions on which the model did not abstain.
        """
        return breakdowns.breakdown(by, self.examples, self.measurements)

    def calibration(self) -> Table:
        """Returns, for each tenth of the score's range, the percentage of answerable questions."""
        return breakdowns.calibration([answer.score for answer in self.answers], self.measurements)

    def plot_calibration(self) -> Chart:
        """Draws `calibration` as a reliability diagram."""
        return reliability(self.calibration().rows)

    def coverage(self) -> Table:
        """Returns ROUGE-L against the percentage of questions answered, most confident first.

        `expected` is their mean confidence. An answer to an unanswerable question scores 0.
        """
        return breakdowns.coverage(self.answers, self.examples)

    def sweep(self, **grid: Any) -> Table:
        """Composes the answers again for each combination of settings, and returns their figures.

        Each setting has one value or several, as in `sweep(composer="ngram", n_max=[1, 2, 3])`.
        """
        combinations = itertools.product(*map(_as_list, grid.values()))
        rows = []
        for policy in self._policies(
            [dict(zip(grid, values, strict=True)) for values in combinations]
        ):
            changed = {name: getattr(policy.decoding, name) for name in grid}
            figures = self._measure(self._reader.decide(self._scores, policy)).summary()
            del figures["count"], figures["answerable"]
            rows.append({name: _as_cell(value) for name, value in changed.items()} | figures)
        return Table(rows)

    def show(self, *indices: int) -> Cards:
        """Shows gold and predicted answers side by side, above their shaded passages."""
        return Cards.of(
            card(self.examples[index], {"Predicted": self.answers[index]}) for index in indices
        )

    def worst(self, count: int = 5) -> Cards:
        """Shows the answers with the lowest ROUGE-L, and those to unanswerable questions.

        Among equally bad answers, those with the highest score come first.
        """
        scores = np.array([answer.score for answer in self.answers])
        worst_first = np.lexsort([-scores, self.measurements.overall])
        return self.show(*worst_first[:count].tolist())

    def labels(self, index: int) -> Answer:
        """Returns the words that training would mark, as an answer shaded by the model's scores."""
        example = self.examples[index]
        labelled = label(example)
        spans = tuple(
            Span(passage, start, end, example.passages[passage][start:end], score=1.0)
            for passage, start, end in labelled.places
        )
        if labelled.multi_span:
            answer = Answer(labelled.multi_span, score=1.0, spans=spans, id=example.id)
        else:
            reason = f"the question is labelled as {labelled.kind}"
            answer = Answer(None, spans=spans, reason=reason, id=example.id)
        return in_context(answer, self._scores[index].context())

    def word_scores(self, index: int) -> Table:
        """Returns the score of each word of the passage that the model ranks first."""
        passage = self._best_passage(index)
        words = passage.words
        rows = [
            {"word": words.text[start:end], "score": float(score)}
            for start, end, score in zip(words.starts, words.ends, passage.word_scores, strict=True)
        ]
        return Table(rows)

    def candidates(self, index: int, count: int | None = 10, **settings: Any) -> Table:
        """Returns the best n-grams or constituents of that passage, and whether each passes."""
        (policy,) = self._policies([settings])
        table = candidates(self._best_passage(index), policy.decoding)
        return dataclasses.replace(table, rows=table.rows[:count])

    def _best_passage(self, index: int) -> PassageScores:
        scores = self._scores[index]
        if not scores.passages:
            raise InputError(f"question {index} has no passage with any text; choose another")
        return scores.passages[scores.ranking()[0]]

    def _policies(self, trials: list[dict[str, Any]]) -> list[Policy]:
        """Returns the policy with each trial's settings, if the kept scores can follow those."""
        policies = [self._reader.policy_for(self.abstain, **trial) for trial in trials]
        names = {name for trial in trials for name in trial}
        fixed = {name for name in names if Trait.NEEDS_MODEL in READER_SETTINGS[name].traits}
        if self.model.decoding.ranker != "model":
            # With another ranker, the model has read only the passages that it answers from.
            fixed |= names & {"answer_passages"}
        if fixed:
            raise InputError(f"{min(fixed)} changes the scores; give it to a new Study")
        decodings = [policy.decoding for policy in policies]
        overrides.refuse_unread(names, self.model.spec, decodings, self.model.params)
        return policies

    def _measure(self, answers: list[Answer]) -> Measurements:
        references = [example.answers or () for example in self.examples]
        return measure([answer.text for answer in answers], references)


def _labelled_examples(
    data: Source | Iterable[Example], references: str, limit: int | None
) -> list[Example]:
    """Returns the first `limit` examples that have references of the given kind."""
    examples: Iterable[Example]
    if isinstance(data, str | os.PathLike):
        examples = read_examples(data)
        name = str(data)
    else:
        examples = data
        name = "the data"
    labelled = filter(None, (with_references(example, references) for example in examples))
    return evaluating.labelled(list(itertools.islice(labelled, limit)), references, name)


def _as_list(values: Any) -> list[Any]:
    is_single = isinstance(values, str) or not np.iterable(values)
    return [values] if is_single else list(values)


def _as_cell(setting: Any) -> Any:
    """Joins a list of texts into one, so that a chart can use it as a category."""
    return ",".join(setting) if isinstance(setting, tuple) else setting
