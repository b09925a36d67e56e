"""Metrics of other benchmarks: SQuAD's, exact span F1 and generic ROUGE. All from 0 to 1."""

import re
import string
from collections import Counter
from collections.abc import Sequence

from msmrc_jax.errors import InputError

_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = re.compile(r"\b(a|an|the)\b")
_GENERIC = {"generic_rouge_1": "rouge1", "generic_rouge_2": "rouge2", "generic_rouge_l": "rougeL"}


def squad_words(text: str) -> tuple[str, ...]:
    """SQuAD's normalisation: lower case, with no ASCII punctuation and no articles."""
    return tuple(_ARTICLES.sub(" ", text.lower().translate(_PUNCTUATION)).split())


def squad_scores(prediction: str | None, references: Sequence[str]) -> dict[str, float]:
    """As in SQuAD 2.0: the best over references, and abstaining is right when there are none."""
    words = squad_words(prediction or "")
    targets = [target for target in map(squad_words, references) if target] or [()]
    return {
        "exact_match": float(words in targets),
        "f1": max(_word_f1(words, target) for target in targets),
    }


def _word_f1(words: tuple[str, ...], target: tuple[str, ...]) -> float:
    if not words or not target:
        return float(words == target)
    return 2 * (Counter(words) & Counter(target)).total() / (len(words) + len(target))


def span_f1(predicted: Sequence[Sequence[str]], gold: Sequence[Sequence[str]]) -> float:
    """MultiSpanQA's exact-match F1: micro-averaged over each question's set of span texts."""
    matched = total = 0
    for ours, theirs in zip(predicted, gold, strict=True):
        # No spans count as one empty span, so a right abstention is a match.
        found, wanted = (set(map(squad_words, texts or [""])) for texts in (ours, theirs))
        matched += len(found & wanted)
        total += len(found) + len(wanted)
    return 2 * matched / total


def generic_rouge_scores(
    predictions: Sequence[str | None], references: Sequence[Sequence[str]]
) -> list[dict[str, float]]:
    """rouge-score's F-measures, NaN where unanswerable. It ignores all non-ASCII text."""
    try:
        from rouge_score.rouge_scorer import RougeScorer
    except ImportError:
        raise InputError("generic ROUGE needs a package: pip install rouge-score") from None

    scorer = RougeScorer(list(_GENERIC.values()))
    rows = []
    for prediction, texts in zip(predictions, references, strict=True):
        best = scorer.score_multi(texts, prediction or "") if texts else None
        rows.append(
            {name: best[key].fmeasure if best else float("nan") for name, key in _GENERIC.items()}
        )
    return rows
