"""Other metrics: SQuAD's, MLQA's, character F1, span F1 and generic ROUGE. All from 0 to 1."""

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
_GENERIC = {"generic_rouge_1": "rouge1", "generic_rouge_2": "rouge2", "generic_rouge_l": "rougeL"}


def squad_words(text: str) -> tuple[str, ...]:
    """SQuAD's normalisation: lower case, with no ASCII punctuation and no articles."""
    return tuple(_ARTICLES.sub(" ", text.lower().translate(_PUNCTUATION)).split())


def mlqa_words(text: str, language: str) -> tuple[str, ...]:
    """MLQA's normalisation: lower case, with no punctuation and none of the language's articles.

    It splits Chinese at each character. We do the same for the other scripts without spaces.
    """
    text = _without_punctuation(text).translate(_PUNCTUATION)
    if language in _MLQA_ARTICLES:
        return tuple(_MLQA_ARTICLES[language].sub(" ", text).split())
    unspaced = _MLQA_CHINESE if language == "zh" else UNSPACED
    return tuple(unspaced.sub(r" \g<0> ", text).split())


def language_code(language: str) -> str:
    """The two letters of a code such as "de" or "zh-CN"."""
    if match := re.fullmatch(r"([a-z]{2})(?:[-_][a-z0-9]+)*", language.lower()):
        return match[1]
    raise InputError(f"the language must be a two-letter code such as de, not {language!r}")


def squad_scores(
    prediction: str | None, references: Sequence[str], language: str | None = None
) -> dict[str, float]:
    """As in SQuAD 2.0: the best over references, and abstaining is right when there are none.

    With a `language`, the texts are normalised by MLQA's rules for it.
    """
    texts = (prediction or "", *references)
    words, *targets = (mlqa_words(t, language) if language else squad_words(t) for t in texts)
    targets = [target for target in targets if target] or [()]
    return {"exact_match": float(words in targets), "f1": max(_f1(words, gold) for gold in targets)}


def character_f1(prediction: str | None, references: Sequence[str]) -> float:
    """SQuAD's F1 over characters, which gives partial credit in scripts without spaces."""
    texts = (prediction or "", *references)
    predicted, *targets = ("".join(_without_punctuation(text).split()) for text in texts)
    return max(_f1(predicted, target) for target in list(filter(None, targets)) or [""])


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


def generic_rouge_scores(prediction: str | None, references: Sequence[str]) -> dict[str, float]:
    """rouge-score's F-measures, NaN if unanswerable. It ignores all non-ASCII text."""
    from rouge_score import rouge_scorer, tokenizers  # Slow to import, since it loads NLTK.

    if not references:
        return dict.fromkeys(_GENERIC, float("nan"))
    scorer = rouge_scorer.RougeScorer(_GENERIC.values(), tokenizer=tokenizers.DefaultTokenizer())
    best = scorer.score_multi(references, prediction or "")
    return {name: best[key].fmeasure for name, key in _GENERIC.items()}


def _without_punctuation(text: str) -> str:
    """The text in lower case, without any of Unicode's punctuation."""
    return "".join(char for char in text.lower() if not unicodedata.category(char).startswith("P"))


def _f1(predicted: Sequence[str], target: Sequence[str]) -> float:
    """The F1 between bags of words or characters. An empty bag matches only another."""
    if not predicted or not target:
        return float(predicted == target)
    return 2 * (Counter(target) & Counter(predicted)).total() / (len(predicted) + len(target))
