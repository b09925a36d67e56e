"""Other metrics: SQuAD's, character F1, span F1 and generic ROUGE. All from 0 to 1."""

import re
import string
import unicodedata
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
    return {"exact_match": float(words in targets), "f1": _best_f1(words, targets)}


def character_f1(prediction: str | None, references: Sequence[str]) -> float:
    """SQuAD's F1 over characters, which gives partial credit in scripts without spaces."""
    targets = [target for target in map(_characters, references) if target] or [""]
    return _best_f1(_characters(prediction or ""), targets)


def span_f1(predicted: Sequence[Sequence[str]], gold: Sequence[Sequence[str]]) -> float:
    """MultiSpanQA's exact-match F1: micro-averaged over each question's set of span texts."""
    matched = 0
    total = 0
    for predicted_texts, gold_texts in zip(predicted, gold, strict=True):
        # No spans count as one empty span, so a right abstention is a match.
        found = set(map(squad_words, predicted_texts or [""]))
        wanted = set(map(squad_words, gold_texts or [""]))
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


def _characters(text: str) -> str:
    """The text in lower case, without white space and punctuation."""
    characters = "".join(text.lower().split())
    return "".join(char for char in characters if not unicodedata.category(char).startswith("P"))


def _best_f1(predicted: Sequence[str], targets: Sequence[Sequence[str]]) -> float:
    """The highest F1 between bags of words or characters. An empty bag matches only another."""
    counts = Counter(predicted)

    def f1(target: Sequence[str]) -> float:
        if not predicted or not target:
            return float(predicted == target)
        return 2 * (Counter(target) & counts).total() / (len(predicted) + len(target))

    return max(map(f1, targets))
