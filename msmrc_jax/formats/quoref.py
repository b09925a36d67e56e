"""Tells Quoref from SQuAD. Quoref lists the parts of one answer where SQuAD lists alternatives."""

import itertools
import re
from collections.abc import Mapping
from typing import Any

from msmrc_jax.errors import InputError
from msmrc_jax.formats.offsets import MarkedAnswer

PARAGRAPH_ID = "paragraph's context_id"  # The key under which a nested question inherits it.
_HUGGING_FACE_KEYS = {"id", "question", "context", "title", "url", "answers"}


def is_quoref_id(value: Any) -> bool:
    """Quoref's ids are SHA-1 digests."""
    return isinstance(value, str) and re.fullmatch(r"[0-9a-f]{40}", value) is not None


def lists_parts(record: Mapping[str, Any], answers: list[MarkedAnswer], format: str | None) -> bool:
    """Whether the answers are the parts of one. `format` is the layout that the user named.

    Raises:
        InputError: If the record has Quoref's keys but not its ids, and both readings make sense.
    """
    if format in ("quoref", "squad"):
        return format == "quoref"
    if PARAGRAPH_ID not in record and record.keys() != _HUGGING_FACE_KEYS:
        return False
    if is_quoref_id(record.get(PARAGRAPH_ID, record.get("id"))):
        return True
    texts = [answer.text for answer in answers]
    if len(set(texts)) < 2 or _any_overlap(answers):
        return False
    raise InputError(
        f"the answers {texts!r:.120} could be alternatives, as in SQuAD, or the parts of one "
        "answer, as in Quoref; add --format squad or --format quoref"
    )


def _any_overlap(answers: list[MarkedAnswer]) -> bool:
    ranges = sorted((start, start + len(text)) for text, start in answers if start is not None)
    return any(start < end for (_, end), (start, _) in itertools.pairwise(ranges))
