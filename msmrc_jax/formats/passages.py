"""Reads a record's passages, in the forms that data sets give them."""

import functools
from collections.abc import Mapping
from typing import Any

from msmrc_jax.errors import InputError
from msmrc_jax.formats.cells import spelt_list
from msmrc_jax.formats.names import PASSAGE_KEYS, lookup, normalised_name
from msmrc_jax.formats.values import as_list, unzipped


def read_passages(value: Any, record: Mapping[str, Any]) -> list[Any]:
    """Returns the passages, each as a string or as an object with our names for our three keys."""
    items = _from_lists(value) if isinstance(value, Mapping) else as_list(value)
    titled = [_titled_sentences(item) for item in items]
    if items and all(titled):
        return _from_sentences(titled, lookup(record, "supportingfacts"))
    return [_with_our_keys(item) if isinstance(item, Mapping) else item for item in items]


def gather_passages(record: Mapping[str, Any]) -> list[Any] | None:
    """Returns the passages of a record that keeps them under several keys, or None."""
    if isinstance(record.get("positive_ctxs"), list):  # DPR's.
        keys = ("positive_ctxs", "hard_negative_ctxs", "negative_ctxs")
        return [
            {**item, "selected": key == keys[0]} if isinstance(item, Mapping) else item
            for key in keys
            for item in as_list(record.get(key))
        ]
    sources = [record.get("entity_pages"), record.get("search_results")]  # TriviaQA's.
    if all(isinstance(source, Mapping) for source in sources):
        return [item for source in sources for item in read_passages(source, record)]
    return None


def _from_lists(passages: Mapping[str, Any]) -> list[Any]:
    """Hugging Face's exports hold a list under each key, in the place of a list of objects."""
    columns = dict(_with_our_keys(passages))
    texts = columns.get("text")
    if not isinstance(texts, list):
        return [passages]
    if texts and all(isinstance(text, list) for text in texts):
        columns = {"title": passages.get("title"), "sentences": texts}
    # A key that is not ours comes along only if it has a value for each passage.
    lists = {
        name: as_list(column)
        for name, column in columns.items()
        if column and (name in PASSAGE_KEYS or len(as_list(column)) == len(texts))
    }
    if len({len(column) for column in lists.values()}) > 1:
        raise InputError("the lists in `passages` differ in length; give one item a passage")
    return unzipped(lists)


def _with_our_keys(passage: Mapping[str, Any]) -> Mapping[str, Any]:
    keys = _find_passage_keys(tuple(passage))
    if "text" not in keys:
        return passage
    others = {key: value for key, value in passage.items() if key not in keys.values()}
    return others | {ours: passage[theirs] for ours, theirs in keys.items()}


@functools.lru_cache(maxsize=64)
def _find_passage_keys(keys: tuple[str, ...]) -> dict[str, str]:
    found: dict[str, str] = {}
    for ours, ranks in PASSAGE_KEYS.items():
        matches = [key for rank in ranks for key in keys if normalised_name(key) in rank]
        if matches:
            found[ours] = ours if ours in keys else matches[0]
    return found


def _titled_sentences(item: Any) -> tuple[str, list[str]] | None:
    """HotpotQA gives each passage as `[title, [sentence, ...]]`, or an export as an object."""
    match item:
        case [str(title), list(sentences)] | {"title": str(title), "sentences": list(sentences)}:
            is_text = all(isinstance(sentence, str) for sentence in sentences)
            return (title, sentences) if is_text and len(item) == 2 else None
    return None


def _from_sentences(items: list[Any], supporting_facts: Any) -> list[dict[str, Any]]:
    """Makes one passage of each title's sentences. The title becomes its id."""
    supporting_titles: set[str] = set()
    for fact in spelt_list(supporting_facts):  # Pairs of a title and an index, or a list of each.
        titles = as_list(fact.get("title")) if isinstance(fact, Mapping) else as_list(fact)[:1]
        supporting_titles.update(map(str, titles))
    passages = []
    for title, sentences in items:
        text = " ".join(sentence.strip() for sentence in sentences)
        selected = title in supporting_titles if supporting_titles else None
        passages.append({"text": text, "id": title, "selected": selected})
    return passages
