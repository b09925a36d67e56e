"""MultiSpanQA's records: the question and passage are lists of words, with a tag for each word."""

import re
from collections.abc import Mapping
from typing import Any

from msmrc_jax.errors import InputError
from msmrc_jax.formats.values import as_list

_TAGS = ("B", "I", "O")  # The word begins a span, is inside one, or is outside them all.
_NOT_IN_A_WORD = re.compile(r" |\w[。，？！]")


def has_tags(record: Mapping[str, Any]) -> bool:
    tags = record.get("label")
    return isinstance(tags, list) and bool(tags) and all(tag in _TAGS for tag in tags)


def could_be_words(items: list[Any]) -> bool:
    """Whether a list could be the words of one text, and not several whole texts."""
    if len(items) < 2 or not _is_strings(items):
        return False
    phrases = sum(bool(_NOT_IN_A_WORD.search(item)) for item in items)
    return 2 * phrases < len(items)


def is_split_into_words(
    record: Mapping[str, Any], fields: dict[str, Any], format: str | None
) -> bool:
    """Whether the question and the passage are lists of words.

    Raises:
        InputError: If they are lists, but could as well hold several questions and passages.
    """
    question = fields["question"]
    passage = fields["passages"]
    if not (_is_strings(question) and _is_strings(passage)):
        return False
    if format == "multispanqa" or has_tags(record):
        return True
    if len(question) != len(passage) and could_be_words(question) and could_be_words(passage):
        return True
    raise InputError(
        f"the question is a list, of {len(question)} separate questions or of one question's "
        "words; give each question a record of its own, or add --format multispanqa for words"
    )


def joined_fields(fields: dict[str, Any], tags: Any) -> dict[str, Any]:
    """Joins the words with spaces, and turns the tags, if any, into one answer of several spans."""
    words = fields["passages"]
    passage = " ".join(words)
    joined = fields | {"question": " ".join(fields["question"]), "passages": [passage]}
    if tags is None:
        return joined
    tags = as_list(tags)
    if len(tags) != len(words) or any(tag not in _TAGS for tag in tags):
        raise InputError("`label` must hold one of B, I and O for each word of the context")

    ranges: list[list[int]] = []
    start = 0
    for word, tag, previous_tag in zip(words, tags, ["O", *tags], strict=False):
        end = start + len(word)
        if tag == "I" and previous_tag != "O":
            ranges[-1][1] = end
        elif tag != "O":
            ranges.append([start, end])
        start = end + 1
    joined["answers"] = [" ".join(passage[start:end] for start, end in ranges)] if ranges else []
    joined["gold_spans"] = [(0, start, end) for start, end in ranges]
    return joined


def _is_strings(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, str) for item in value)
