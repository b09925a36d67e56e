"""Keeps dev questions out of training. Of each example, it keeps only a few hashes in memory.

Two examples are the same question if they have the same text. But a text that is asked of many
passages, such as "What is the total?", is a template, and makes another question with each.
"""

import array
import collections
import enum
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Bool, Int
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from msmrc_jax.dataset.supervision import question_hash, support, text_hash
from msmrc_jax.example import Example

MAX_HELD_OUT = 2000
# A text that is asked of more passages than this is a template.
_MAX_PASSAGES_OF_A_QUESTION = 3
# Examples that share passages stay together, unless they are more than this, or than this share.
_MAX_GROUP = 500
_MAX_GROUP_SHARE = 0.2

Numbers = Int[np.ndarray, " examples"]


class Use(enum.IntEnum):
    TRAIN = 0
    DEV = 1
    NEITHER = 2


class _Hashes:
    """The hashes of some sources' examples, end to end."""

    def __init__(self, sources: Iterable[Iterable[Example]]) -> None:
        questions, passages, passage_counts = array.array("Q"), array.array("Q"), array.array("q")
        self.bounds = [0]
        for examples in sources:
            for example in examples:
                # Not a passage that only distracts: it may be common to unrelated questions.
                supporting = support(example, collections.Counter()).positives
                texts = [example.passages[index] for index in supporting]
                texts = texts or [" ".join(example.passages)]
                questions.append(question_hash(example))
                passages.extend(map(text_hash, texts))
                passage_counts.append(len(texts))
            self.bounds.append(len(questions))
        self.passages = np.asarray(passages)
        self.passage_owners = np.repeat(np.arange(len(questions)), passage_counts)

        texts_asked = np.asarray(questions)
        first_passages = self.passages[np.cumsum(passage_counts, dtype=int) - passage_counts]
        pairs = texts_asked ^ (first_passages >> 1)
        _, distinct_pairs = np.unique(pairs, return_index=True)
        asked, counts = np.unique(texts_asked[distinct_pairs], return_counts=True)
        is_template = np.isin(texts_asked, asked[counts > _MAX_PASSAGES_OF_A_QUESTION])
        self.questions = np.where(is_template, pairs, texts_asked)


def apart_from(train: Iterable[Example], dev: Iterable[Example]) -> Numbers:
    """The `Use` of each training example, given the user's own dev set."""
    hashes = _Hashes([dev, train])
    in_dev, in_train = np.split(hashes.questions, [hashes.bounds[1]])
    return np.where(np.isin(in_train, in_dev), Use.NEITHER, Use.TRAIN)


def hold_out(sources: Sequence[Iterable[Example]], one_in: int) -> Numbers:
    """The `Use` of each example. From each source, the groups with the lowest hashes are dev."""
    hashes = _Hashes(sources)
    groups = _groups(hashes)
    most = MAX_HELD_OUT // len(sources)
    by_source = np.split(groups, hashes.bounds[1:-1])
    is_dev = np.concatenate([_lowest(own, round(len(own) / one_in), most) for own in by_source])
    return np.select([is_dev, np.isin(groups, groups[is_dev])], [Use.DEV, Use.NEITHER], Use.TRAIN)


def _groups(hashes: _Hashes) -> Numbers:
    """A hash for each example, shared by those that a chain of questions and passages links.

    A group that is too large falls apart into its questions, as when all share one passage.
    """
    _, questions = np.unique(hashes.questions, return_inverse=True)
    _, passages = np.unique(hashes.passages, return_inverse=True)
    # The graph's nodes are the questions, and then the passages.
    node_count = len(questions) + len(passages) + 1
    links = (questions[hashes.passage_owners], len(questions) + passages)
    graph = coo_array((np.ones(len(passages), bool), links), shape=(node_count, node_count))
    components = connected_components(graph, directed=False)[1][questions]
    # Not the lowest hash of a group, which would favour large ones. It must not follow the order.
    sums = np.zeros(node_count, np.uint64)
    np.add.at(sums, components, hashes.questions)
    is_small = np.bincount(components)[components] <= _max_group(len(questions))
    return np.where(is_small, sums[components], hashes.questions)


def _max_group(examples: int) -> float:
    return min(max(_MAX_GROUP_SHARE * examples, 1), _MAX_GROUP)


def _lowest(groups: Numbers, wanted: int, most: int) -> Bool[np.ndarray, " examples"]:
    """Marks whole groups until there are `wanted` examples, but never more than `most`."""
    lowest_first, sizes = np.unique(groups, return_counts=True)
    fits = sizes <= min(most, _max_group(len(groups)))
    totals = np.cumsum(sizes * fits)
    return np.isin(groups, lowest_first[fits & (totals - sizes < wanted) & (totals <= most)])
