"""Other metrics: SQuAD's, MLQA's, character F1, span F1 and generic ROUGE. All from 0 to 1."""

import functools
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence

from msmrc_jax.errors import InputError
from msmrc_jax.text.words import UNSPACED

_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = re.compile(r"\b(a|an|the)\b")
_MLQA_ARTICLES = {
    "en": _ARTICLES,
    "es": re.compile(r"\b(el|las?|los|un|unas?|unos)\b"),
    "de": re.compile(r"\b(das|de[mnrs]|die|ein|eine[mnrs]?)\b"),
    "vi": re.compile(r"\b(cái|chiếc|của|là|những)\b"),
    "ar": re.compile("ال"),  # Anywhere in a word.
}
_MLQA_CHINESE = re.compile("[\u4e00-\u9fa5]")
_LANGUAGE_CODE = re.compile(r"([a-z]{2})(?:[-_][a-z0-9]+)*", re.IGNORECASE)
_GENERIC = {"generic_rouge_1": "rouge1", "generic_rouge_2": "rouge2", "generic_rouge_l": "rougeL"}


def squad_words(text: str) -> tuple[str, ...]:
    """SQuAD's normalisation: lower case, with no ASCII punctuation and no articles."""
    return tuple(_ARTICLES.sub(" ", text.lower().translate(_PUNCTUATION)).split())


def mlqa_words(text: str, language: str) -> tuple[str, ...]:
    """MLQA's normalisation: lower case, with no punctuation and none of the language's articles.

    It splits Chinese at each character. We do the same for the other scripts without spaces.
    """
    text = text.lower().translate(_PUNCTUATION)
    text = "".join(char for char in text if not unicodedata.category(char).startswith("P"))
    if language in _MLQA_ARTICLES:
        return tuple(_MLQA_ARTICLES[language].sub(" ", text).split())
    unspaced = _MLQA_CHINESE if language == "zh" else UNSPACED
    return tuple(unspaced.sub(r" \g<0> ", text).split())


def language_code(language: str) -> str:
    """The two letters of a code such as "de" or "zh-CN"."""
    match = _LANGUAGE_CODE.fullmatch(language)
    if not match:
        raise InputError(f"the language must be a two-letter code such as de, not {language!r}")
    return match[1].lower()


def squad_scores(
    prediction: str | None, references: Sequence[str], language: str | None = None
) -> dict[str, float]:
    """As in SQuAD 2.0: the best over references, and abstaining is right when there are none.

    With a `language`, the texts are normalised by MLQA's rules for it.
    """
    normalize = functools.partial(mlqa_words, language=language) if language else squad_words
    words = normalize(prediction or "")
    targets = [target for target in map(normalize, references) if target] or [()]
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
