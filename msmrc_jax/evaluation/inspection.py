"""What a data file holds, and how much of its answers the span labels can express."""

import collections
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from msmrc_jax.dataset import reading, supervision
from msmrc_jax.errors import InputError
from msmrc_jax.evaluation.metrics import measure
from msmrc_jax.example import Example, GoldSpan
from msmrc_jax.formats.files import Source
from msmrc_jax.formats.names import Columns
from msmrc_jax.text import labels
from msmrc_jax.text.words import split_words

KINDS = ("one_span", "multi_span", "partial", "unsupported", "yes_no", "unanswerable")
_PERCENTILES = (50, 90, 99, 100)
_AT_ONCE = 1000


class Labelled(NamedTuple):
    """An answer's kind, and the texts of its multi-span label and of its best single span."""

    kind: str
    multi_span: str = ""
    one_span: str = ""
    places: tuple[GoldSpan, ...] = ()  # Of the multi-span label.


def label(example: Example) -> Labelled:
    """Labels as training does, in the supporting passage that holds most of the answer."""
    if not example.answers:
        return Labelled("unanswerable")
    if word := supervision.yes_or_no(example.answers):
        return Labelled("yes_no", word, word)
    positives, _ = supervision.support(example, collections.Counter())
    passages = {index: split_words(example.passages[index]) for index in positives}
    found = [(*supervision.gold_words(example, i, words), i) for i, words in passages.items()]
    if not any(coverage for _, coverage, _ in found):
        return Labelled("unsupported")
    marked, _, index = max(found, key=lambda item: item[1])
    words, runs = passages[index], labels.runs(marked)
    single = labels.best_rouge_span(words, example.answers) or runs[0]
    *texts, best = (words.text[slice(*words.char_range(*run))] for run in [*runs, single])
    # A full stop that the passage lacks, or has elsewhere, does not make another kind of answer.
    wanted = [supervision.terms(answer) for answer in example.answers]
    parts = [part for text in texts if (part := supervision.terms(text))]
    kind = "one_span" if len(parts) == 1 else "multi_span"
    if not example.gold_spans and supervision.terms(best) in wanted:
        kind = "one_span"
    elif not example.gold_spans and list(itertools.chain(*parts)) not in wanted:
        kind = "partial"
    places = tuple(GoldSpan(index, *words.char_range(*run)) for run in runs)
    return Labelled(kind, " ".join(texts), best, places)


def inspect(
    source: Source, format: str | None, columns: Columns | None, encoding: str | None = None
) -> dict[str, Any]:
    """Reads every record. Shares are of the labelled rows, from 0 to 100; lengths are in words."""
    faults: list[str] = []
    counts, ceilings = collections.Counter[str](), collections.Counter[str]()
    lengths: dict[str, collections.Counter[int]] = collections.defaultdict(collections.Counter)
    examples = _readable(source, format, columns, encoding, faults)
    while chunk := list(itertools.islice(examples, _AT_ONCE)):
        for example in chunk:
            lengths["passages_per_question"][len(example.passages)] += 1
            lengths["question_words"].update(_word_counts([example.question]))
            lengths["passage_words"].update(_word_counts(example.passages))
            lengths["answer_words"].update(_word_counts(example.answers or ()))
            counts["examples"] += 1
            counts["with_selected"] += any(example.selected or ())
        rows = [(label(e), e.answers) for e in chunk if e.answers is not None]
        counts.update(found.kind for found, _ in rows)
        for name in ("multi_span", "one_span"):
            texts = [getattr(found, name) for found, answers in rows if answers]
            ceilings[name] += measure(texts, [a for _, a in rows if a]).rouge_l.sum()
    labelled = sum(counts[kind] for kind in KINDS)
    answerable = labelled - counts["unanswerable"]
    return {
        "format": format or reading.detect_format(source, columns=columns, encoding=encoding),
        "examples": counts["examples"],
        "labelled": labelled,
        "with_selected": counts["with_selected"],
        "shares": {kind: 100 * counts[kind] / labelled for kind in KINDS if labelled},
        "rouge_l_ceiling": {
            k: 100 * total / answerable for k, total in ceilings.items() if answerable
        },
        "lengths": {name: _percentiles(found) for name, found in lengths.items() if found},
        "faults": faults,
    }


def _readable(
    source: Source,
    format: str | None,
    columns: Columns | None,
    encoding: str | None,
    faults: list[str],
) -> Iterator[Example]:
    """Adds to `faults` as it goes. Damage that ends the reading midway is one more fault."""
    record = None
    try:
        for record in reading.read_records(
            source, format=format, columns=columns, encoding=encoding, unique_ids=True
        ):
            if isinstance(record, Example):
                yield record
            else:
                faults.append(record.message)
    except InputError as error:
        if record is None:
            raise
        faults.append(str(error))


def _word_counts(texts: Iterable[str]) -> list[int]:
    return [len(text.split()) for text in texts]


def _percentiles(counts: collections.Counter[int]) -> dict[str, int]:
    values, weights = np.array(sorted(counts.items())).T
    found = np.percentile(values, _PERCENTILES, weights=weights, method="inverted_cdf")
    return {f"p{share}": int(value) for share, value in zip(_PERCENTILES, found, strict=True)}
