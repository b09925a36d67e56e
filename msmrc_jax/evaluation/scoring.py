"""Matches predictions with references, and gives every figure with its interval."""

import logging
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
from msmrc_jax.formats.values import id_key
from msmrc_jax.text.words import UNSPACED, terms

logger = logging.getLogger(__name__)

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
    encoding: str | None = None,
    language: str | None = None,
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
        encoding: The text encoding of the references' file, if it is not recognised.
        language: A code such as "de". `exact_match` and `f1` then follow MLQA's rules for it.

    Returns:
        `rouge_l`, `bleu_1` to `bleu_4`, `answerability_f1`, SQuAD's `exact_match` and `f1`,
        `character_f1`, and their 95% `intervals`; `span_f1` if some answers are lists of spans;
        and the numbers of rows scored (`count`), `answerable`, left out (`unlabelled`) and failed
        (`errors`).
    """
    predicted = load_predictions(predictions)
    wanted = load_references(references, reference_kind, format, columns, encoding)
    _check_ids(predicted, wanted)
    by_id = {id_key(prediction.id): prediction for prediction in predicted}
    matched = [by_id.get(id_key(row.id), Prediction(row.id, None)) for row in wanted]
    return _score(matched, wanted, reference_kind, per_example, generic_rouge, language)


def score_examples(
    texts: Sequence[str | None],
    examples: Sequence[Example],
    *,
    reference_kind: str = "answers",
    per_example: bool = False,
    generic_rouge: bool = False,
    spans: Sequence[Any] | None = None,
    language: str | None = None,
) -> dict[str, Any]:
    """Like `score`, matched by position. `spans` holds each answer's spans, for `span_f1`."""
    if len(texts) != len(examples):
        raise InputError(f"{len(texts)} predictions for {len(examples)} questions; give one each")
    predicted = [
        Prediction(None, None if abstains(text) else text, span_texts(parts))
        for text, parts in zip(texts, spans or [None] * len(texts), strict=True)
    ]
    wanted = [to_reference(example, reference_kind) for example in examples]
    return _score(predicted, wanted, reference_kind, per_example, generic_rouge, language)


def _check_ids(predictions: list[Prediction], references: list[Reference]) -> None:
    predicted = Counter(id_key(prediction.id) for prediction in predictions)
    known = Counter(id_key(reference.id) for reference in references)
    labelled = dict.fromkeys(id_key(row.id) for row in references if row.texts is not None)
    problems = {
        "repeated in the predictions": [key for key, count in predicted.items() if count > 1],
        "repeated in the references": [key for key, count in known.items() if count > 1],
        "missing from the predictions": [key for key in labelled if key not in predicted],
        "extra, with no reference": [key for key in predicted if key not in known],
    }
    found = [
        f"{len(ids):,} {problem} ({_first_few(ids)})" for problem, ids in problems.items() if ids
    ]
    if found:
        raise InputError(f"the ids don't match: {'; '.join(found)}. Give one prediction for each")


def _first_few(ids: list[str]) -> str:
    return ", ".join(ids[:_IDS_SHOWN]) + (", ..." if len(ids) > _IDS_SHOWN else "")


def _score(
    all_predictions: list[Prediction],
    all_references: list[Reference],
    reference_kind: str,
    per_example: bool,
    generic_rouge: bool,
    language: str | None,
) -> dict[str, Any]:
    """Scores predictions against the references at the same positions, as `score` describes."""
    labelled = [row for row, reference in enumerate(all_references) if reference.texts is not None]
    if not labelled:
        wanted = "answers" if reference_kind == "answers" else "well-formed answers"
        raise InputError(
            f"none of the {len(all_references):,} references has {wanted} to score against"
        )
    predictions = [all_predictions[row] for row in labelled]
    references = [all_references[row] for row in labelled]
    texts = [prediction.text for prediction in predictions]
    targets = [reference.texts or () for reference in references]

    _warn_of_unspaced_text(targets)
    measurements = measure(texts, targets)
    result = measurements.summary()
    bounds = intervals.bootstrap(measurements)
    other_scores = _other_scores(texts, targets, generic_rouge, language)
    for name in other_scores[0]:
        mean, low, high = intervals.mean_interval([100 * scores[name] for scores in other_scores])
        is_defined = not math.isnan(mean)
        result[name] = mean if is_defined else 0.0
        bounds[name] = (low, high) if is_defined else (0.0, 0.0)
    if reference_kind == "answers" and any(len(reference.spans) > 1 for reference in references):
        result["span_f1"] = 100 * other_metrics.span_f1(
            [_predicted_spans(prediction) for prediction in predictions],
            [reference.spans or (reference.texts or ())[:1] for reference in references],
        )
    result["unlabelled"] = len(all_references) - len(references)
    result["errors"] = sum(prediction.failed for prediction in predictions)
    result["intervals"] = {name: list(pair) for name, pair in bounds.items()}

    if per_example:
        result["examples"] = []
        for row, rouge in enumerate(measurements.rouge_l.tolist()):
            entry = {
                "id": references[row].id,
                "answer": texts[row],
                "references": list(targets[row]),
            }
            result["examples"].append(entry | _percentages({"rouge_l": rouge} | other_scores[row]))
    return result


def _warn_of_unspaced_text(targets: Sequence[Sequence[str]]) -> None:
    text = "".join(reference for references in targets for reference in references)
    if not text.isascii() and 2 * len(UNSPACED.findall(text)) > sum(map(str.isalpha, text)):
        logger.warning(
            "Most of the references are in a script without spaces, so MS MARCO's ROUGE-L and BLEU"
            " give a nearly right answer 0. Use character_f1, or f1 with a language."
        )


def _other_scores(
    texts: list[str | None],
    targets: Sequence[Sequence[str]],
    generic_rouge: bool,
    language: str | None,
) -> list[dict[str, float]]:
    """Each example's scores, from 0 to 1, by the metrics that are not MS MARCO's."""
    language = language and other_metrics.language_code(language)
    rows = []
    for text, references in zip(texts, targets, strict=True):
        scores = other_metrics.squad_scores(text, references, language)
        scores["character_f1"] = other_metrics.character_f1(text, references)
        rows.append(scores)
    if generic_rouge:
        generic = other_metrics.generic_rouge_scores(texts, targets)
        rows = [scores | more for scores, more in zip(rows, generic, strict=True)]
    return rows


def _predicted_spans(prediction: Prediction) -> tuple[str, ...]:
    """An answer that lists no spans is one span. A comma between two spans is none."""
    if prediction.text is None:
        return ()
    return tuple(filter(terms, prediction.spans or ())) or (prediction.text,)


def _percentages(scores: dict[str, float]) -> dict[str, float | None]:
    return {name: None if math.isnan(value) else 100 * value for name, value in scores.items()}
