"""Matches predictions with references, and gives every figure with its interval."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from msmrc_jax.errors import InputError
from msmrc_jax.evaluation import intervals, other_metrics, score_inputs
from msmrc_jax.evaluation.metrics import measure
from msmrc_jax.evaluation.score_inputs import Prediction, Reference
from msmrc_jax.example import Example
from msmrc_jax.formats.files import Source
from msmrc_jax.formats.names import Columns
from msmrc_jax.formats.values import id_key
from msmrc_jax.text.words import UNSPACED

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
        format, columns, encoding: How to read the references, as for `read_examples`.
        language: A code such as "de". `exact_match` and `f1` then follow MLQA's rules for it.

    Returns:
        Each metric, their 95% `intervals`, and the numbers of rows that were scored (`count`),
        `answerable`, left out (`unlabelled`) and failed (`errors`).
    """
    predicted = score_inputs.load_predictions(predictions)
    wanted = score_inputs.load_references(references, reference_kind, format, columns, encoding)
    _check_ids(predicted, wanted)
    by_id = {id_key(prediction.id): prediction for prediction in predicted}
    matched = [by_id.get(id_key(row.id), Prediction(row.id, None)) for row in wanted]
    return score_in_order(matched, wanted, reference_kind, per_example, generic_rouge, language)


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
    found = []
    for problem, ids in problems.items():
        if ids:
            # `repr` spells out the control characters that a terminal would obey.
            shown = [key if key.isprintable() else repr(key) for key in ids[:_IDS_SHOWN]]
            more = ", ..." if len(ids) > _IDS_SHOWN else ""
            found.append(f"{len(ids):,} {problem} ({', '.join(shown)}{more})")
    if found:
        raise InputError(f"the ids don't match: {'; '.join(found)}. Give one prediction for each")


def score_in_order(
    all_predictions: list[Prediction],
    all_references: list[Reference],
    reference_kind: str = "answers",
    per_example: bool = False,
    generic_rouge: bool = False,
    language: str | None = None,
) -> dict[str, Any]:
    """Scores predictions against the references at the same positions, as `score` describes."""
    pairs = zip(all_predictions, all_references, strict=True)
    labelled = [pair for pair in pairs if pair[1].texts is not None]
    if not labelled:
        kind = "answers" if reference_kind == "answers" else "well-formed answers"
        raise InputError(f"none of the {len(all_references):,} references has {kind} to score by")
    predictions, references = zip(*labelled, strict=True)
    texts = [prediction.text for prediction in predictions]
    targets = [reference.texts or () for reference in references]
    _warn_of_unspaced_text(targets)
    language = language and other_metrics.language_code(language)

    measurements = measure(texts, targets)
    result = measurements.summary()
    bounds = intervals.bootstrap(measurements)
    rows = []
    for text, target in zip(texts, targets, strict=True):
        scores = other_metrics.squad_scores(text, target, language)
        scores["character_f1"] = other_metrics.character_f1(text, target)
        if generic_rouge:
            scores |= other_metrics.generic_rouge_scores(text, target)
        rows.append(scores)
    for name in rows[0]:
        estimate = intervals.mean_interval([100 * scores[name] for scores in rows])
        result[name], *bounds[name] = np.nan_to_num(estimate).tolist()
    if reference_kind == "answers" and any(len(reference.spans) > 1 for reference in references):
        result["span_f1"] = 100 * other_metrics.span_f1(
            [prediction.spans_to_score() for prediction in predictions],
            [reference.spans or (reference.texts or ())[:1] for reference in references],
        )
    result["unlabelled"] = len(all_references) - len(references)
    result["errors"] = sum(prediction.failed for prediction in predictions)
    result["intervals"] = bounds

    if per_example:
        result["examples"] = []
        for row, rouge in enumerate(measurements.rouge_l.tolist()):
            entry = {"id": references[row].id, "answer": texts[row], "references": [*targets[row]]}
            for name, value in ({"rouge_l": rouge} | rows[row]).items():
                entry[name] = None if np.isnan(value) else 100 * value
            result["examples"].append(entry)
    return result


def _warn_of_unspaced_text(targets: Sequence[Sequence[str]]) -> None:
    text = "".join(reference for references in targets for reference in references)
    if not text.isascii() and 2 * len(UNSPACED.findall(text)) > sum(map(str.isalpha, text)):
        logger.warning(
            "Most of the references are in a script without spaces, so MS MARCO's ROUGE-L and BLEU"
            " give a nearly right answer 0. Use character_f1, or f1 with a language."
        )
