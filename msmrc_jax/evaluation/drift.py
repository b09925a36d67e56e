"""How far a generator's answers stray from their source, and how good its rationales are."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from msmrc_jax.answer import Answer
from msmrc_jax.dataset.supervision import yes_or_no
from msmrc_jax.evaluation.metrics import measure
from msmrc_jax.example import Example, references_of
from msmrc_jax.text.labels import best_rationale
from msmrc_jax.text.lexical import unsupported, verdict
from msmrc_jax.text.words import split_words


def drift_figures(
    answers: Sequence[Answer], examples: Sequence[Example], reference_kind: str
) -> dict[str, Any]:
    """Figures from 0 to 100 over the answers that were given; None where nothing applies.

    An `agreement` scores the generated or the gold answer, with the rationale as its reference.
    """
    is_unsupported = []
    is_flipped = []
    rationale_f1s = []
    rationales = []
    generated_texts = []
    gold_texts = []
    for answer, example in zip(answers, examples, strict=True):
        if answer.text is None:
            continue
        sources = [example.question, *example.passages]
        is_unsupported.append(bool(unsupported(answer.text, sources)))
        references = references_of(example, reference_kind)
        if not references:
            continue
        gold_sides = {verdict(reference) for reference in references} - {None}
        if len(gold_sides) == 1:
            is_flipped.append(verdict(answer.text) not in {None, *gold_sides})
        if (f1 := _rationale_f1(answer, example, references)) is not None:
            rationale_f1s.append(f1)
        if answer.spans:
            rationales.append([answer.spans[0].text])
            generated_texts.append(answer.text)
            gold_texts.append(references[0])

    figures = {
        "unsupported_rate": _percentage(is_unsupported),
        "yes_no_questions": len(is_flipped),
        "yes_no_flip_rate": _percentage(is_flipped),
        "rationale_f1": _percentage(rationale_f1s),
    }
    for name, texts in (("generated", generated_texts), ("gold", gold_texts)):
        agreement = measure(texts, rationales).summary()
        for metric in ("rouge_l", "bleu_1"):
            figures[f"{name}_agreement_{metric}"] = agreement[metric] if texts else None
    return figures


def _rationale_f1(answer: Answer, example: Example, references: Sequence[str]) -> float | None:
    """The F1 of word positions against the label that training would give."""
    passages = {index: split_words(text) for index, text in enumerate(example.passages)}
    label = None if yes_or_no(references) else best_rationale(passages, references[:1])
    if label is None:
        return None
    if not answer.spans or answer.spans[0].passage != label.passage:
        return 0.0
    words = passages[label.passage]
    span = answer.spans[0]
    predicted = (words.starts >= span.start) & (words.ends <= span.end)
    overlap = predicted[label.first : label.stop].sum()
    return 2 * overlap / (predicted.sum() + label.stop - label.first)


def _percentage(values: Sequence[float]) -> float | None:
    return float(100 * np.mean(values)) if values else None
