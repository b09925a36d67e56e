"""How far a generator's answers stray from their source, and how good its rationales are."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from msmrc_jax.answer import Answer
from msmrc_jax.dataset.supervision import yes_or_no
from msmrc_jax.evaluation.metrics import measure
from msmrc_jax.example import Example, references_of
from msmrc_jax.text.lexical import unsupported
from msmrc_jax.text.rationale import best_rationale
from msmrc_jax.text.words import split_words

# "No, it can't." takes a side; "No one knows." does not.
_SIDE = re.compile(r"\s*(yes|no)\s*([,.;:!-]|$)", re.IGNORECASE)


def drift_figures(
    answers: Sequence[Answer], examples: Sequence[Example], reference_kind: str
) -> dict[str, Any]:
    """Figures from 0 to 100 over the answers that were given; None where nothing applies."""
    lexical, flips, overlaps, rationales, generated, gold = [], [], [], [], [], []
    for answer, example in zip(answers, examples, strict=True):
        if answer.text is None:
            continue
        lexical.append(bool(unsupported(answer.text, [example.question, *example.passages])))
        if not (references := references_of(example, reference_kind)):
            continue
        sides = {_side(reference) for reference in references} - {None}
        if len(sides) == 1:
            flips.append(_side(answer.text) not in (*sides, None))
        if (overlap := _rationale_f1(answer, example, references)) is not None:
            overlaps.append(overlap)
        if answer.spans:
            rationales.append([answer.spans[0].text])
            generated.append(answer.text)
            gold.append(references[0])
    figures = {
        "unsupported_rate": _percentage(lexical),
        "yes_no_questions": len(flips),
        "yes_no_flip_rate": _percentage(flips),
        "rationale_f1": _percentage(overlaps),
    }
    for name, texts in (("generated", generated), ("gold", gold)):
        agreement = measure(texts, rationales).summary()
        for metric in ("rouge_l", "bleu_1"):
            figures[f"{name}_agreement_{metric}"] = agreement[metric] if texts else None
    return figures


def _side(text: str) -> str | None:
    match = _SIDE.match(text)
    return match[1].lower() if match else None


def _rationale_f1(answer: Answer, example: Example, references: Sequence[str]) -> float | None:
    """The F1 of word positions against the label that training would give."""
    passages = {index: split_words(text) for index, text in enumerate(example.passages)}
    label = None if yes_or_no(references) else best_rationale(passages, references[:1])
    if label is None:
        return None
    if not answer.spans or answer.spans[0].passage != label.passage:
        return 0.0
    words, span = passages[label.passage], answer.spans[0]
    predicted = (words.starts >= span.start) & (words.ends <= span.end)
    return (
        2 * predicted[label.first : label.stop].sum() / (predicted.sum() + label.stop - label.first)
    )


def _percentage(values: Sequence[float]) -> float | None:
    return float(100 * np.mean(values)) if values else None
