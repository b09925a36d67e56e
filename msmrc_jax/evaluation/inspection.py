"""What a data file holds, and how much of its answers the span labels can express."""

import collections
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from msmrc_jax.dataset import reading, supervision
from msmrc_jax.errors import InputError
from msmrc_jax.evaluation.metrics import measure
from msmrc_jax.example import Example, GoldSpan
from msmrc_jax.formats.files import Source
from msmrc_jax.formats.names import Columns
from msmrc_jax.formats.values import MAX_PASSAGE_CHARS
from msmrc_jax.text import labels
from msmrc_jax.text.words import runs, split_words, terms

KINDS = ("one_span", "multi_span", "partial", "unsupported", "yes_no", "unanswerable")
_PERCENTILES = (50, 90, 99, 100)
_BATCH_SIZE = 1000


class Labelled(NamedTuple):
    """How training would label one answer.

    Attributes:
        kind: One of `KINDS`.
        multi_span: The text of the multi-span label.
        one_span: The text of the best single span.
        places: Where the multi-span label's spans stand.
    """

    kind: str
    multi_span: str = ""
    one_span: str = ""
    places: tuple[GoldSpan, ...] = ()


def label(example: Example) -> Labelled:
    """Labels as training does, in the supporting passage that holds most of the answer."""
    if not example.answers:
        return Labelled("unanswerable")
    if word := supervision.yes_or_no(example.answers):
        return Labelled("yes_no", word, word)

    labeller = supervision.AnswerLabeller(example)
    words_of = {
        index: split_words(example.passages[index]) for index in _passages_to_label(example)
    }
    marks = {}
    coverage = {}
    for index, words in words_of.items():
        marks[index], coverage[index] = labeller.gold_words(index, words)
    if not any(coverage.values()):
        return Labelled("unsupported")

    best = max(coverage, key=coverage.__getitem__)
    words = words_of[best]
    answer_runs = runs(marks[best])
    places = tuple(GoldSpan(best, *words.char_range(*run)) for run in answer_runs)
    span_texts = [words.text[place.start : place.end] for place in places]
    start, end = words.char_range(*(labeller.best_span(words) or answer_runs[0]))
    one_span = words.text[start:end]
    return Labelled(_kind(example, span_texts, one_span), " ".join(span_texts), one_span, places)


def _passages_to_label(example: Example) -> list[int]:
    """Returns the first supporting passages, which together are no longer than one may be."""
    supporting = supervision.support(example, collections.Counter()).positives
    totals = itertools.accumulate(len(example.passages[index]) for index in supporting)
    return supporting[: sum(total <= MAX_PASSAGE_CHARS for total in totals)]


def _references_to_measure(example: Example, labelled: Labelled) -> Sequence[str]:
    """Returns all the answers, unless they are so many or long that only the likeliest fit."""
    answers = example.answers or ()
    if len(answers) == 1:
        return answers
    return labels.answers_to_try(split_words(labelled.multi_span), answers)


def _kind(example: Example, span_texts: list[str], one_span: str) -> str:
    """Compares words alone, so that a missing or distant full stop makes no other kind."""
    parts = [part for text in span_texts if (part := terms(text))]
    if not example.gold_spans:
        references = [terms(answer) for answer in example.answers or ()]
        if terms(one_span) in references:
            return "one_span"
        if list(itertools.chain(*parts)) not in references:
            return "partial"
    return "one_span" if len(parts) == 1 else "multi_span"


@dataclasses.dataclass
class _Totals:
    """Running totals over a file's examples."""

    examples: int = 0
    with_selected: int = 0
    kinds: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    rouge_l_multi_span: float = 0.0
    rouge_l_one_span: float = 0.0
    # For each measure of length, how often each length occurs.
    lengths: dict[str, collections.Counter[int]] = dataclasses.field(default_factory=dict)

    def add(self, batch: list[Example]) -> None:
        self.examples += len(batch)
        self.with_selected += sum(any(example.selected or ()) for example in batch)
        for example in batch:
            for name, lengths in _lengths(example).items():
                self.lengths.setdefault(name, collections.Counter()).update(lengths)

        self.kinds["unanswerable"] += sum(example.answers == () for example in batch)
        answerable = [example for example in batch if example.answers]
        found = [label(example) for example in answerable]
        references = list(map(_references_to_measure, answerable, found))
        self.kinds.update(labelled.kind for labelled in found)
        self.rouge_l_multi_span += _rouge_l_sum([item.multi_span for item in found], references)
        self.rouge_l_one_span += _rouge_l_sum([item.one_span for item in found], references)

    def summary(self) -> dict[str, Any]:
        labelled = self.kinds.total()
        answerable = labelled - self.kinds["unanswerable"]
        sums = {"multi_span": self.rouge_l_multi_span, "one_span": self.rouge_l_one_span}
        return {
            "examples": self.examples,
            "labelled": labelled,
            "with_selected": self.with_selected,
            "shares": {kind: 100 * self.kinds[kind] / labelled for kind in KINDS if labelled},
            "rouge_l_ceiling": {name: 100 * sums[name] / answerable for name in sums if answerable},
            "lengths": {
                name: _percentiles(counts) for name, counts in self.lengths.items() if counts
            },
        }


def inspect(
    source: Source, format: str | None, columns: Columns | None, encoding: str | None = None
) -> dict[str, Any]:
    """Reads every record, and returns the report that `msmrc check --json` prints.

    Shares are of the labelled rows, from 0 to 100. Lengths are in space-separated words.
    """
    records = reading.read_records(
        source, format=format, columns=columns, encoding=encoding, unique_ids=True
    )
    faults: list[str] = []
    examples = _readable(records, faults)
    totals = _Totals()
    while batch := list(itertools.islice(examples, _BATCH_SIZE)):
        totals.add(batch)
    format = format or reading.detect_format(source, columns=columns, encoding=encoding)
    return {"format": format, **totals.summary(), "faults": faults}


def _readable(records: Iterator[Example | reading.Fault], faults: list[str]) -> Iterator[Example]:
    """Yields the Examples, and adds the rest to `faults`. Damage midway is one more fault."""
    record = None
    try:
        for record in records:
            if isinstance(record, Example):
                yield record
            else:
                faults.append(record.message)
    except InputError as error:
        if record is None:
            raise
        faults.append(str(error))


def _lengths(example: Example) -> dict[str, list[int]]:
    return {
        "passages_per_question": [len(example.passages)],
        "question_words": [len(example.question.split())],
        "passage_words": [len(passage.split()) for passage in example.passages],
        "answer_words": [len(answer.split()) for answer in example.answers or ()],
    }


def _rouge_l_sum(texts: list[str], references: list[Sequence[str]]) -> float:
    return float(measure(texts, references).rouge_l.sum())


def _percentiles(counts: collections.Counter[int]) -> dict[str, int]:
    values, weights = np.array(sorted(counts.items())).T
    found = np.percentile(values, _PERCENTILES, weights=weights, method="inverted_cdf")
    return {f"p{share}": int(value) for share, value in zip(_PERCENTILES, found, strict=True)}
