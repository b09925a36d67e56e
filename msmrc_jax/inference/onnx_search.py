"""Feeds the search from a decoder in ONNX Runtime, whose arrays are only as large as they must be.

A batch of questions starts together, and each leaves it when its search ends.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from msmrc_jax.dataset.packing import Row
from msmrc_jax.models import search
from msmrc_jax.models.architecture import Architecture
from msmrc_jax.models.drafting import draft
from msmrc_jax.models.generator import Searcher
from msmrc_jax.models.search import Rules, Search

Tokens = Int[np.ndarray, "groups t"]

# Drafts fill a pass up to so many tokens. Beyond that, arithmetic outweighs reading the weights.
_DRAFT_ROWS = 16
# A draft is worth this many tokens for each of the answer's that it matched.
_DRAFT_PER_MATCH = 3

# Each question has a state of its own, so these are compiled for one shape.
_begin = jax.jit(search.begin, static_argnums=2)
_null_log_probs = jax.jit(search.null_log_probs, static_argnums=1)
_extend = jax.jit(search.extend, static_argnums=2)


class Encoded(NamedTuple):
    """A question's input, with all its rows end to end."""

    tokens: Int[np.ndarray, " m"]
    memory: Float[np.ndarray, "m width"]


class Decoder(NamedTuple):
    """The sessions of two of `onnx_generator`'s graphs, and the table that they lack."""

    memory_projection: Any
    step: Any
    embeddings: Float[np.ndarray, "vocab width"]


class _Cache:
    """The keys and values of a batch. A pass only adds to them, and a mask hides the unwanted."""

    def __init__(self, decoder: Decoder, sizes: Architecture, questions: Sequence[Encoded]) -> None:
        self._decoder = decoder
        lengths = np.array([len(question.tokens) for question in questions])
        mask = np.arange(lengths.max()) < lengths[:, None]
        names = [output.name for output in decoder.memory_projection.get_outputs()]
        shape = (len(names), len(questions), sizes.heads, lengths.max(), sizes.head_width)
        arrays = np.zeros(shape, np.float32)
        for group, question in enumerate(questions):  # Apart, so that no padding is projected.
            projected = decoder.memory_projection.run(names, {"memory": question.memory[None]})
            for array, (own,) in zip(arrays, projected, strict=True):
                array[group, :, : lengths[group]] = own
        self._past_names = [name.replace("memory", "past") for name in names]
        self._arrays = dict(zip(names, arrays, strict=True))
        self._arrays |= dict.fromkeys(self._past_names, arrays[0][:, :, :0])
        self._arrays["key_positions"] = np.zeros((len(questions), 0), np.int64)
        self._arrays["memory_visible"] = mask[:, None]

    def run(
        self, tokens: Tokens, visible: Bool[np.ndarray, "groups t k"]
    ) -> Float[np.ndarray, "groups t vocab"]:
        """One pass. Among all tokens so far, each sees itself and those before it in its answer."""
        arrays = self._arrays
        positions = visible.sum(-1) - 1
        arrays["key_positions"] = np.concatenate([arrays["key_positions"], positions], axis=1)
        inputs = {
            "embeddings": self._decoder.embeddings[tokens],
            "positions": positions,
            "visible": visible,
            "memory_visible": arrays["memory_visible"].repeat(tokens.shape[1], axis=1),
        }
        *past, logits = self._decoder.step.run(None, arrays | inputs)
        arrays.update(zip(self._past_names, past, strict=True))
        return np.asarray(logits)

    def keep(self, groups: list[int]) -> list[int]:
        """Drops the other groups, and returns the new order. Only those that fill a gap move."""
        last = [group for group in groups if group >= len(groups)]
        order = [place if place in groups else last.pop() for place in range(len(groups))]
        moved = [place for place, group in enumerate(order) if place != group]
        for name, array in self._arrays.items():
            for place in moved:
                array[place] = array[order[place]]
            self._arrays[name] = array[: len(order)]
        return order


def generate(searcher: Searcher, decoder: Decoder, questions: Sequence[Encoded]) -> list[Row]:
    """For each question, its search's `outputs`."""
    rules = searcher.rules
    cache = _Cache(decoder, searcher.model.architecture, questions)
    # The first pass reads the prefix once for all the beams, and the null answer after it.
    visible = np.tile(np.tri(len(rules.forced), dtype=bool), (len(questions), 1, 1))
    logits = cache.run(np.tile(rules.forced, (len(questions), 1)), visible)
    states = [_first_token(rows, rules) for rows in logits]
    ancestors = visible[:, [len(rules.prefix) - 1] * rules.beams]

    running = list(range(len(questions)))
    while kept := [group for group, number in enumerate(running) if _is_active(states[number])]:
        if len(kept) < len(running):
            kept = cache.keep(kept)
            ancestors = ancestors[kept]
            running = [running[group] for group in kept]
        tokens = np.concatenate([states[number].last for number in running])
        if limit := searcher.draft_length(len(running), _DRAFT_ROWS):
            pairs = [(questions[number].tokens, states[number]) for number in running]
            tokens = np.concatenate([tokens, _drafts(pairs, limit)], axis=1)

        # A draft's tokens follow each other, and beams stand side by side.
        count = tokens.shape[1]
        among_new = np.tri(count, dtype=bool) if rules.beams == 1 else np.eye(count, dtype=bool)
        among_past = ancestors.repeat(count // rules.beams, axis=1)
        visible = np.concatenate([among_past, np.tile(among_new, (len(running), 1, 1))], axis=2)
        logits = cache.run(tokens, visible)

        parents = np.zeros((len(running), rules.beams), int)
        for group, number in enumerate(running):
            moved = _follow(states[number], tokens[group], logits[group], rules)
            states[number], parents[group] = moved
        ancestors = np.take_along_axis(visible, parents[..., None], axis=1)
    return [jax.tree.map(lambda array: np.asarray(array)[0], state.outputs) for state in states]


def _first_token(logits: Float[np.ndarray, "forced vocab"], rules: Rules) -> Search:
    """A search that has chosen its first token, given the logits of the first pass."""
    state = _begin(None, np.ones(1, bool), rules)
    if rules.null_ids:
        state = state._replace(null_log_probs=_null_log_probs(logits[None], rules))
    for row in logits[: len(rules.prefix)]:
        state = _extend(state, np.tile(row, (1, rules.beams, 1)), rules)
    return state


def _drafts(pairs: list[tuple[Int[np.ndarray, " m"], Search]], limit: int) -> Tokens:
    """A draft for each source and its search. All are as long as their mean match deserves."""
    drafts = []
    for source, state in pairs:
        answer = np.asarray(state.ended.tokens)[0]
        drafts.append(draft(source[None], answer, np.asarray(state.ended.lengths)[0], limit))
    length = round(_DRAFT_PER_MATCH * np.mean([one.matched for one in drafts]))
    return np.concatenate([one.tokens[:, :length] for one in drafts])


def _follow(
    state: Search, tokens: Int[np.ndarray, " t"], logits: Float[np.ndarray, "t vocab"], rules: Rules
) -> tuple[Search, Int[np.ndarray, " beams"]]:
    """Extends one search after a pass. Also says which of the `tokens` each beam now continues."""
    if rules.beams > 1:
        state = _extend(state, logits[None], rules)
        return state, np.asarray(state.parents)[0]
    for index, row in enumerate(logits):
        state = _extend(state, row[None, None], rules)
        if index + 1 == len(tokens) or np.asarray(state.last)[0, 0] != tokens[index + 1]:
            break
    return state, np.array([index])


def _is_active(state: Search) -> bool:
    return bool(np.asarray(state.active)[0])
