"""`data.references=sentences`: sentences teach the long style, and other answers the short."""

import collections
import dataclasses
import re
import statistics

from msmrc_jax.example import Example
from msmrc_jax.text.excerpts import FUNCTION_WORDS
from msmrc_jax.text.words import terms

_ASKING_WORDS = frozenset("what which who when where why how many much do does did".split())  # noqa: SIM905
# The spaces that a tokenizer leaves around punctuation.
_STRAY_SPACE = re.compile(r" (?=[,.;:!?)%](?:\s|$)|['’]s\b)|(?<=\() ")
_QUOTED = re.compile(r'" ([^"]*) "')
_WORD = re.compile(r"(?P<opens>^|[.!?]\s+)?\b(?P<word>\w+)")


class SentenceTargets:
    """`with_sentences` for a source's rows, in order.

    An unanswerable row takes the style of the last answer. With a style of their own, such rows
    would teach a model and its calibration to refuse by the style.
    """

    def __init__(self) -> None:
        self._last_style: str | None = None

    def __call__(self, example: Example) -> Example | None:
        labelled = with_sentences(example)
        if labelled is None:
            return None
        if labelled.answers:
            self._last_style = labelled.style
        return dataclasses.replace(labelled, style=labelled.style or self._last_style)


def with_sentences(example: Example) -> Example | None:
    """The example with its well-formed answers, or else its plain ones. None if it has neither."""
    answers = example.well_formed_answers or example.answers
    if answers is None:
        return None
    if not answers:
        return example
    is_sentence = example.well_formed_answers or _restates(answers[0], example.question)
    style = example.style or ("long" if is_sentence else "short")
    if style == "short":
        return dataclasses.replace(example, answers=example.answers or answers, style=style)
    sources = [example.question, *example.passages]
    sentences = tuple(_as_written(answer, sources) for answer in answers)
    return dataclasses.replace(example, answers=sentences, style=style, gold_spans=())


def _restates(answer: str, question: str) -> bool:
    """Whether an answer has half of what the question is about, and something of its own."""
    topic = set(terms(question)) - FUNCTION_WORDS - _ASKING_WORDS
    said = set(terms(answer))
    has_grammar = not said.isdisjoint(FUNCTION_WORDS)
    return has_grammar and 2 * len(topic & said) > len(topic) and len(said - topic) > 2


def _as_written(sentence: str, sources: list[str]) -> str:
    """Undoes the lower case and the tokenising of some data sets, which a model would copy."""
    if sentence.islower():
        sentence = _cased_like(sentence, sources)
        sentence = _STRAY_SPACE.sub("", _QUOTED.sub(r'"\1"', sentence))
    return re.sub(r"^[a-z]+(?= )", lambda word: word[0].capitalize(), sentence.strip())


def _cased_like(text: str, sources: list[str]) -> str:
    """Gives each lower-case word the spelling that it most often has inside a source's sentence."""
    spellings = collections.defaultdict[str, list[str]](list)
    for source in (source for source in sources if not source.islower()):
        for match in _WORD.finditer(source):
            if match["opens"] is None:
                spellings[match["word"].lower()].append(match["word"])
    return re.sub(r"\w+", lambda word: statistics.mode(spellings[word[0]] or [word[0]]), text)
