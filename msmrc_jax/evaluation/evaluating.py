"""All the figures of a model's answers to labelled data, and their record in a run's folder.

`evaluations/NAME.json` holds an evaluation's figures, and `NAME.npz` each question's scores.
"""

import dataclasses
import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from msmrc_jax import atomic, storage
from msmrc_jax.answer import Answer
from msmrc_jax.artifacts.damage import reporting_damage
from msmrc_jax.artifacts.migrate import upgrade_evaluation
from msmrc_jax.config.keys import KEYS
from msmrc_jax.errors import InputError
from msmrc_jax.evaluation.confidence import abstention_figures, confidence_figures
from msmrc_jax.evaluation.drift import drift_figures
from msmrc_jax.evaluation.metrics import Measurements, measure
from msmrc_jax.evaluation.score_inputs import to_prediction, to_reference
from msmrc_jax.evaluation.scoring import score_in_order
from msmrc_jax.example import Example, references_of

SELECTED = " selected"  # Ends the fingerprint of data that is cut to its selected passages.
_FOLDER = "evaluations"
_SAME_WORK = ("fingerprint", "references", "abstain", "passages_per_question", "step")


class Evaluation(NamedTuple):
    """What `evaluate --save` keeps. `settings` holds the config keys that decoding depends on."""

    data: str
    fingerprint: str
    references: str
    abstain: bool
    passages_per_question: float
    step: int | None
    settings: dict[str, Any]
    figures: dict[str, Any]
    name: str = ""  # Of its files, once it is saved.


class QuestionScores(NamedTuple):
    """Each question's scores, in the data's order.

    `digest` identifies the questions and their references. SQuAD's two scores run from 0 to 100,
    and are NaN where they are not defined.
    """

    digest: str
    measurements: Measurements
    exact_match: Float[np.ndarray, " questions"]
    f1: Float[np.ndarray, " questions"]

    @classmethod
    def from_rows(cls, rows: Sequence[Mapping[str, Any]]) -> "QuestionScores":
        """`rows` are what `score` gives under "examples"."""
        references = [row["references"] for row in rows]
        return cls(
            digest=hashlib.sha256(json.dumps(references).encode()).hexdigest(),
            measurements=measure([row["answer"] for row in rows], references),
            exact_match=np.array([row["exact_match"] for row in rows], np.float64),
            f1=np.array([row["f1"] for row in rows], np.float64),
        )


def labelled(examples: Sequence[Example], references: str, name: str) -> list[Example]:
    """The examples that have references of that kind. Refuses data, called `name`, with none."""
    kept = [example for example in examples if references_of(example, references) is not None]
    if not kept:
        wanted = "answers" if references == "answers" else "well-formed answers"
        raise InputError(f"{name} has no {wanted} to score against; use `msmrc answer`")
    return kept


def has_several_passages(examples: Sequence[Example]) -> bool:
    """Whether there is any passage to leave out. If not, the selected passage is no other test."""
    return any(len(example.passages) > 1 for example in examples)


def with_selected_passage(examples: Sequence[Example], name: str) -> list[Example]:
    """The examples that have a selected passage, or only one, each with just that passage."""
    kept = []
    for example in examples:
        flags = example.selected or (len(example.passages) == 1,)
        if any(flags):
            index = flags.index(True)
            spans = [
                span._replace(passage=0) for span in example.gold_spans if span.passage == index
            ]
            changes: dict[str, Any] = dict.fromkeys(("passage_ids", "passage_metadata"))
            changes |= {"passages": [example.passages[index]], "selected": [True]}
            kept.append(dataclasses.replace(example, **changes, gold_spans=tuple(spans)))
    if not kept:
        raise InputError(f"{name} marks no passage as selected; leave out --selected-passage")
    return kept


def all_figures(
    answers: Sequence[Answer],
    examples: Sequence[Example],
    references: str,
    generative: bool,
    **options: Any,
) -> dict[str, Any]:
    """The figures of `score`, with those of abstention, confidence and a generator's drift.

    `options` are those of `score_in_order`.
    """
    predicted = [to_prediction(answer) for answer in answers]
    wanted = [to_reference(example, references) for example in examples]
    figures = score_in_order(predicted, wanted, references, **options)
    texts = [reference.texts or () for reference in wanted]
    figures |= abstention_figures([answer.score for answer in answers], list(map(bool, texts)))
    figures |= confidence_figures(answers, texts)
    if generative:
        figures |= drift_figures(answers, examples, references)
    return figures


def departures(settings: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """Those of an evaluation's settings that differ from a model's `own`, or that are gone."""
    unread = KEYS.keys() - own.keys()
    return {
        key: value for key, value in settings.items() if key not in unread and own.get(key) != value
    }


def save(folder: Path, evaluation: Evaluation, scores: QuestionScores | None = None) -> None:
    """Replaces any earlier record of the same rows, checkpoint and settings."""
    record = evaluation._asdict()
    del record["name"]
    name = hashlib.sha256(json.dumps(record | {"figures": {}}).encode()).hexdigest()[:16]
    for earlier in saved(folder):
        is_same_work = all(getattr(earlier, field) == record[field] for field in _SAME_WORK)
        if is_same_work and not departures(earlier.settings, evaluation.settings):
            name = earlier.name
    stem = folder / _FOLDER / name
    if scores is not None:
        arrays = scores._asdict()
        arrays |= dataclasses.asdict(arrays.pop("measurements"))
        with atomic.staged(stem.with_suffix(".npz")) as path, path.open("wb") as file:
            np.savez_compressed(file, **arrays)
    atomic.write_json(stem.with_suffix(".json"), record)


def saved(folder: Path) -> list[Evaluation]:
    """Every evaluation that is kept with the model in `folder`."""
    evaluations = []
    for path in storage.children(folder / _FOLDER):
        if path.suffix == ".json" and not path.name.startswith("."):
            with reporting_damage(path, "; delete it"):
                evaluations.append(_read(path))
    return evaluations


def saved_scores(folder: Path, evaluation: Evaluation) -> QuestionScores:
    """Each question's scores in a saved evaluation."""
    path = folder / _FOLDER / f"{evaluation.name}.npz"
    advice = f"run `msmrc evaluate {folder} {evaluation.data} --save` again"
    if not path.exists():
        raise InputError(f"{folder} was evaluated without keeping each question's scores; {advice}")
    with reporting_damage(path, f"; {advice}"), path.open("rb") as file:
        stored = np.load(file, allow_pickle=False)
        arrays = {field.name: stored[field.name] for field in dataclasses.fields(Measurements)}
        return QuestionScores(
            str(stored["digest"]), Measurements(**arrays), stored["exact_match"], stored["f1"]
        )


def _read(path: Path) -> Evaluation:
    evaluation = Evaluation(**json.loads(path.read_bytes()))
    # A config holds its lists as tuples.
    settings = {
        key: tuple(value) if isinstance(value, list) else value
        for key, value in upgrade_evaluation(evaluation.settings).items()
    }
    return evaluation._replace(settings=settings, name=path.stem)
