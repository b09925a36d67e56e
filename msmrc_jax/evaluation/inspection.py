"""What a data file holds, and how much of its answers the span labels can express."""

import collections
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from msmrc_jax.dataset import supervision
from msmrc_jax.dataset.reading import DataReader
from msmrc_jax.errors import InputError
from msmrc_jax.evaluation.metrics import rouge_l
from msmrc_jax.example import NO_ANSWER, Example, GoldSpan
from msmrc_jax.formats.files import Source
from msmrc_jax.formats.names import Columns
from msmrc_jax.formats.values import MAX_PASSAGE_CHARS
from msmrc_jax.text import labels
from msmrc_jax.text.words import runs, split_words, terms

KINDS = ("one_span", "multi_span", "partial", "unsupported", "yes_no", "unanswerable")
_PERCENTILES = (50, 90, 99, 100)


class Labelled(NamedTuple):
    """How training would label one answer."""

    kind: str  # One of `KINDS`.
    multi_span: str = ""  # The text of the multi-span label.
    one_span: str = ""  # The text of the best single span.
    places: tuple[GoldSpan, ...] = ()  # Where the multi-span label's spans stand.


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


def inspect(
    source: Source, format: str | None, columns: Columns | None, encoding: str | None = None
) -> dict[str, Any]:
    """Reads every record, and returns the report that `msmrc check --json` prints.

    Shares are of the labelled rows, from 0 to 100. Lengths are in space-separated words.
    """
    reader = DataReader(source, format, columns, encoding)
    faults: list[str] = []
    dropped: list[str] = []
    counts: collections.Counter[str] = collections.Counter()
    ceilings = {"multi_span": 0.0, "one_span": 0.0}
    lengths: dict[str, collections.Counter[int]] = collections.defaultdict(collections.Counter)
    for example in _readable(reader, faults, dropped):
        counts["examples"] += 1
        counts["with_selected"] += any(example.selected or ())
        lengths["passages_per_question"].update([len(example.passages)])
        lengths["question_words"].update([len(example.question.split())])
        lengths["passage_words"].update(len(text.split()) for text in example.passages)
        lengths["answer_words"].update(len(text.split()) for text in example.answers or ())
        if example.answers is None:
            continue
        labelled = label(example)
        counts.update(["labelled", labelled.kind])
        if answers := list(example.answers):
            if len(answers) > 1:  # Of very many or long answers, only the likeliest are tried.
                answers = list(labels.answers_to_try(split_words(labelled.multi_span), answers))
            ceilings["multi_span"] += rouge_l(labelled.multi_span, answers)
            ceilings["one_span"] += rouge_l(labelled.one_span, answers)

    total = counts["labelled"]
    answerable = total - counts["unanswerable"]
    return {
        "format": reader.format,
        **{name: counts[name] for name in ("examples", "labelled", "with_selected")},
        "shares": {kind: 100 * counts[kind] / total for kind in KINDS if total},
        "rouge_l_ceiling": {
            key: 100 * ceilings[key] / answerable for key in ceilings if answerable
        },
        "lengths": {name: _percentiles(found) for name, found in lengths.items() if found},
        "faults": faults,
        "dropped": dropped if total else [],  # A file with no answers is not meant for training.
    }


def _why_dropped(example: Example) -> str | None:
    if example.answers is None:
        return f'it has no answer. If its passages hold none, write "{NO_ANSWER}"'
    if not any(text.strip() for text in example.passages):
        return "no passage has any text"
    if example.answers and not supervision.support(example, collections.Counter()).positives:
        return "no passage has enough of the answer's words; mark the one that supports it"
    return None


def _readable(reader: DataReader, faults: list[str], dropped: list[str]) -> Iterator[Example]:
    """Yields the Examples, and names the bad records and those that training would drop.

    Damage midway is one more fault.
    """
    record = None
    try:
        for record in reader.examples(unique_ids=True):
            if not isinstance(record, Example):
                faults.append(record.message)
                continue
            if cause := _why_dropped(record):
                dropped.append(reader.describe(f"training would drop this row, since {cause}"))
            yield record
    except InputError as error:
        if record is None:
            raise
        faults.append(str(error))


def _percentiles(counts: collections.Counter[int]) -> dict[str, int]:
    values, weights = np.array(sorted(counts.items())).T
    found = np.percentile(values, _PERCENTILES, weights=weights, method="inverted_cdf")
    return {f"p{share}": int(value) for share, value in zip(_PERCENTILES, found, strict=True)}
