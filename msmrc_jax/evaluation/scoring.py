"""Matches predictions with references, and gives every figure with its interval."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msmrc_jax.errors import InputError
from msmrc_jax.evaluation import intervals, other_metrics
from msmrc_jax.evaluation.metrics import abstains, measure
from msmrc_jax.evaluation.score_inputs import (
    Prediction,
    Reference,
    load_predictions,
    load_references,
    span_texts,
    to_reference,
)
from msmrc_jax.example import Example
from msmrc_jax.formats.files import Source
from msmrc_jax.formats.names import Columns

_IDS_SHOWN = 5


def score(
    predictions: Source | Mapping[Any, str | None] | Iterable[Any],
    references: Source | Iterable[Example],
    *,
    reference_kind: str = "answers",
    per_example: bool = False,
    generic_rouge: bool = False,
    format: str | None = None,
    columns: Columns | None = None,
) -> dict[str, Any]:
    """Scores predictions against references, matched by id. Figures run from 0 to 100.

    Args:
        predictions: A file of our output records or MS MARCO's candidates, a mapping from id to
            text (None to abstain), or Answers.
        references: A data file, MS MARCO's references file, a named split, or Examples.
        reference_kind: "answers", or "well_formed" for MS MARCO's NLG task.
        per_example: Whether to add each question's own scores under "examples".
        generic_rouge: Whether to add rouge-score's figures, as `generic_rouge_*`.
        format: The layout of the references, if it can't be recognised.
        columns: The references' own names for our fields.

    Returns:
        `rouge_l`, `bleu_1` to `bleu_4`, `answerability_f1`, SQuAD's `exact_match` and `f1`, and
        their 95% `intervals`; `span_f1` if some answers are lists of spans; and the numbers of
        rows scored (`count`), `answerable`, left out (`unlabelled`) and failed (`errors`).
    """
    predicted = load_predictions(predictions)
    wanted = load_references(references, reference_kind, format, columns)
    _check_ids(predicted, wanted)
    by_id = {str(prediction.id): prediction for prediction in predicted}
    matched = [by_id.get(str(row.id), Prediction(row.id, None)) for row in wanted]
    return _score(matched, wanted, reference_kind, per_example, generic_rouge)


def score_examples(
    texts: Sequence[str | None],
    examples: Sequence[Example],
    *,
    reference_kind: str = "answers",
    per_example: bool = False,
    generic_rouge: bool = False,
    spans: Sequence[Any] | None = None,
) -> dict[str, Any]:
    """Like `score`, matched by position. `spans` holds each answer's spans, for `span_f1`."""
    if len(texts) != len(examples):
        raise InputError(f"{len(texts)} predictions for {len(examples)} questions; give one each")
    predicted = [
        Prediction(None, None if abstains(text) else text, span_texts(parts))
        for text, parts in zip(texts, spans or [None] * len(texts), strict=True)
    ]
    wanted = [to_reference(example, reference_kind) for example in examples]
    return _score(predicted, wanted, reference_kind, per_example, generic_rouge)


def _check_ids(predictions: list[Prediction], references: list[Reference]) -> None:
    predicted = Counter(str(prediction.id) for prediction in predictions)
    known = Counter(str(reference.id) for reference in references)
    labelled = dict.fromkeys(str(row.id) for row in references if row.texts is not None)
    problems = {
        "repeated in the predictions": [key for key, count in predicted.items() if count > 1],
        "repeated in the references": [key for key, count in known.items() if count > 1],
        "missing from the predictions": [key for key in labelled if key not in predicted],
        "extra, with no reference": [key for key in predicted if key not in known],
    }
    found = [
        f"{len(ids):,} {problem} ({', '.join(ids[:_IDS_SHOWN])}{', ...' * (len(ids) > _IDS_SHOWN)})"
        for problem, ids in problems.items()
        if ids
    ]
    if found:
        raise InputError(f"the ids don't match: {'; '.join(found)}. Give one prediction for each")


def _score(
    predictions: list[Prediction],
    references: list[Reference],
    kind: str,
    per_example: bool,
    generic_rouge: bool,
) -> dict[str, Any]:
    pairs = [
        pair for pair in zip(predictions, references, strict=True) if pair[1].texts is not None
    ]
    if not pairs:
        wanted = "answers" if kind == "answers" else "well-formed answers"
        raise InputError(
            f"none of the {len(references):,} references has {wanted} to score against"
        )
    texts = [prediction.text for prediction, _ in pairs]
    targets = [reference.texts or () for _, reference in pairs]

    measurements = measure(texts, targets)
    result = measurements.summary()
    bounds = intervals.bootstrap(measurements)
    rows = list(map(other_metrics.squad_scores, texts, targets))
    if generic_rouge:
        generic = other_metrics.generic_rouge_scores(texts, targets)
        rows = [row | more for row, more in zip(rows, generic, strict=True)]
    for name in rows[0]:
        mean, low, high = intervals.mean_interval([100 * row[name] for row in rows])
        result[name], bounds[name] = (0.0, (0.0, 0.0)) if math.isnan(mean) else (mean, (low, high))
    if kind == "answers" and any(len(reference.spans) > 1 for _, reference in pairs):
        result["span_f1"] = 100 * other_metrics.span_f1(
            [_parts(prediction) for prediction, _ in pairs],
            [reference.spans or (reference.texts or ())[:1] for _, reference in pairs],
        )
    result["unlabelled"] = len(references) - len(pairs)
    result["errors"] = sum(prediction.failed for prediction, _ in pairs)
    result["intervals"] = {name: list(pair) for name, pair in bounds.items()}
    if per_example:
        result["examples"] = [
            {"id": reference.id, "answer": prediction.text, "references": list(target)}
            | _percentages({"rouge_l": rouge} | row)
            for (prediction, reference), target, rouge, row in zip(
                pairs, targets, measurements.rouge_l.tolist(), rows, strict=True
            )
        ]
    return result


def _parts(prediction: Prediction) -> tuple[str, ...]:
    return () if prediction.text is None else prediction.spans or (prediction.text,)


def _percentages(scores: dict[str, float]) -> dict[str, float | None]:
    return {name: None if math.isnan(value) else 100 * value for name, value in scores.items()}
