"""Guesses how an answer goes on, so that one pass of the decoder can check several tokens.

Most of an answer is copied, so the guess is what follows its last tokens in the model's input.
This is prompt lookup decoding. The arrays may be JAX's or NumPy's.
"""

from typing import Any, NamedTuple

from jaxtyping import Int

MAX_DRAFT_LENGTH = 7
# A longer match hardly ever points elsewhere.
_MAX_MATCH = 4


class Draft(NamedTuple):
    tokens: Int[Any, "groups count"]
    matched: Int[Any, " groups"]  # How many of the answer's last tokens stand before them.


def draft(
    source: Int[Any, "groups m"],
    answer: Int[Any, "groups max_new_tokens"],
    length: Int[Any, " groups"],
    count: int,
) -> Draft:
    """The `count` tokens after the first longest match of `answer[:length]`'s end in `source`."""
    xp = source.__array_namespace__()
    groups = xp.arange(len(source))[:, None]
    back = xp.arange(_MAX_MATCH)
    # Both count backwards: from the answer's last token, and from each of the source's.
    in_answer = length[:, None] - 1 - back
    in_source = xp.arange(source.shape[1])[:, None] - back
    is_same = source[:, xp.maximum(in_source, 0)] == answer[groups, in_answer][:, None]
    is_same &= (in_source >= 0) & (in_answer >= 0)[:, None]
    matched = is_same.cumprod(axis=-1).sum(axis=-1)

    following = matched.argmax(axis=-1)[:, None] + 1 + xp.arange(count)
    return Draft(source[groups, xp.minimum(following, source.shape[1] - 1)], matched.max(axis=-1))
