"""A task's first part: from an `Example` to rows of tokens, and their training labels."""

import abc
import dataclasses
import functools
import hashlib
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import ClassVar

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict

from msmrc_jax.config.answering import Decoding, ModelSpec
from msmrc_jax.dataset.packing import Row
from msmrc_jax.dataset.supervision import Counts, Sampling
from msmrc_jax.example import Example
from msmrc_jax.text.tokenizer import Frame, Tokenizer
from msmrc_jax.text.windows import Passage, Window, stitch, window_ranges

# Follows a question that wants a long answer. A short one has no marker, so a SQuAD checkpoint
# sees the input that it knows.
_LONG_STYLE_MARKER = "(long)"

# A server sets this, to work in slices: a passage, or a batch on the device. It is called before
# each, and may raise to end the work. Such work never has the device to itself.
slice_hook: ContextVar[Callable[[], None] | None] = ContextVar("slice_hook", default=None)


def begin_slice() -> None:
    if hook := slice_hook.get():
        hook()


@dataclasses.dataclass
class Features:
    """One question as the model's input.

    Attributes:
        example: The question and its passages.
        rows: The sequences that the model reads. Each is a dict of arrays.
        passages: The words and tokens of each passage with any text, by its index in `example`.
        windows: For each passage that was read, where its tokens lie in `rows`.
        warnings: What was cut, in words for the user.
        question_tokens: Where the question's own tokens lie in each of a span reader's rows.
        suffix: The ids that a prompt puts after the passage in each row.
    """

    example: Example
    rows: list[Row] = dataclasses.field(default_factory=list)
    passages: dict[int, Passage] = dataclasses.field(default_factory=dict)
    windows: dict[int, list[Window]] = dataclasses.field(default_factory=dict)
    warnings: list[str] = dataclasses.field(default_factory=list)
    question_tokens: range = range(0)
    suffix: list[int] = dataclasses.field(default_factory=list)

    def token_outputs(
        self, index: int, outputs: list[Row], name: str
    ) -> Float[np.ndarray, "tokens ..."]:
        """Returns the model's output `name` for each token that was read of passage `index`.

        Where windows overlap, a token takes the output of the one that gives it more context.
        """
        windows = self.windows[index]
        return stitch(windows, {window.row: outputs[window.row][name] for window in windows})

    def word_means(
        self, index: int, token_values: Float[np.ndarray, " tokens"]
    ) -> Float[np.ndarray, " words"]:
        """Averages values of the tokens of passage `index` over each word that was read whole."""
        return self.passages[index].word_means(token_values)


class TaskPart:
    """What a task's parts know. `config` is the run's, and is empty when the task only answers."""

    def __init__(
        self, spec: ModelSpec, decoding: Decoding, tokenizer: Tokenizer, config: ConfigDict
    ) -> None:
        self.spec = spec
        self.architecture = spec.architecture
        self.decoding = decoding
        self.tokenizer = tokenizer
        self.config = config


class Featurizer(TaskPart, abc.ABC):
    """Turns examples into rows of tokens. It may be pickled and run in a worker process."""

    # Whether texts are tokenised as they would be in the middle of a sentence.
    mid_text: ClassVar[bool] = False
    # The text that the backbone expects before the question and before the passage, such as T5's
    # "question:" and "context:". `Task` sets it.
    family_prompt: tuple[str, str] | None = None

    @functools.cached_property
    def frame(self) -> Frame:
        """The ids around a row's question and passage."""
        special = self.tokenizer.pair_frame()
        if not self.family_prompt:
            return special
        before, between = (self.tokenizer.encode(text).ids.tolist() for text in self.family_prompt)
        return Frame(before, between, special.after, passage_type=0)

    def features(self, example: Example, order: Sequence[int]) -> Features:
        """Returns the rows that hold the passages whose indices are in `order`."""
        features, prefix = self.tokenize(example, order)
        if self.spec.joint_passages:
            self._add_joint_rows(features, prefix)
        else:
            self.add_window_rows(features, prefix)
        return features

    @abc.abstractmethod
    def label(self, features: Features, counts: Counts) -> list[Row]:
        """Returns the rows with their training labels, or no rows if the example is of no use.

        A label is an array with one value for each token, or a scalar. The model's losses find it
        in the batch under the same name.
        """

    def training_rows(self, example: Example, order: Sequence[int], counts: Counts) -> list[Row]:
        """Returns an example's labelled rows, and counts what became of it."""
        features = self.features(example, order)
        counts["questions with cut text"] += bool(features.warnings)
        counts["dropped: no passage has any text"] += not features.rows
        return self.label(features, counts) if features.rows else []

    def sampling(self) -> Sampling | None:
        """Says which passages to train on. None means all of them, in the given order."""
        return None

    def tokenize(self, example: Example, order: Sequence[int]) -> tuple[Features, list[int]]:
        """Returns features that have passages but no rows yet, and the ids that start each row."""
        features = Features(example)
        limit = self.spec.max_question_length
        language = self.spec.language
        question = self.tokenizer.encode(example.question.strip(), mid_text=self.mid_text).ids
        if len(question) > limit:
            features.warnings.append(f"the question was cut from {len(question)} tokens to {limit}")
        for index in order:
            begin_slice()
            text = example.passages[index]
            passage = Passage.read(text, self.tokenizer, mid_text=self.mid_text, language=language)
            if not passage.is_blank:
                features.passages[index] = passage
        marker = self.style_marker(example)
        question_ids = question[: max(limit - len(marker), 0)].tolist()
        start = len(self.frame.before)
        features.question_tokens = range(start, start + len(question_ids))
        prefix, features.suffix = self.around_passage(question_ids + marker)
        return features, prefix

    def style_marker(self, example: Example) -> list[int]:
        """Returns the ids that follow the question, to ask for a style of answer."""
        if (example.style or self.decoding.style) != "long":
            return []
        return self.tokenizer.encode(_LONG_STYLE_MARKER, mid_text=True).ids.tolist()

    def around_passage(self, question_ids: list[int]) -> tuple[list[int], list[int]]:
        """Returns the ids before a row's passage, and those between it and the closing tokens."""
        return self.frame.before + question_ids + self.frame.between, []

    def room(self, features: Features, prefix: list[int]) -> int:
        """Returns how many tokens of a passage fit in a row."""
        taken = len(prefix) + len(features.suffix) + len(self.frame.after)
        return self.spec.max_length - taken

    def add_row(self, features: Features, prefix: list[int], body: list[int]) -> None:
        """Adds a row of `prefix`, the passage's tokens `body`, the suffix and closing tokens."""
        tokens = np.array(prefix + body + features.suffix + self.frame.after, np.int32)
        types = np.zeros(len(tokens), np.int8)
        types[len(prefix) :] = self.frame.passage_type
        in_passage = np.zeros(len(tokens), bool)
        in_passage[len(prefix) : len(prefix) + len(body)] = True
        features.rows.append({"tokens": tokens, "types": types, "in_passage": in_passage})

    def add_window_rows(self, features: Features, prefix: list[int]) -> None:
        """Adds rows that hold every passage whole, in as many overlapping windows as it needs."""
        room = self.room(features, prefix)
        overlap = min(self.spec.window_overlap, room - 1)
        for index, passage in features.passages.items():
            features.windows[index] = []
            for start, stop in window_ranges(len(passage.pieces.ids), room, overlap):
                window = Window(start, stop, row=len(features.rows), offset=len(prefix))
                features.windows[index].append(window)
                self.add_row(features, prefix, passage.pieces.ids[start:stop].tolist())

    def _add_joint_rows(self, features: Features, prefix: list[int]) -> None:
        """Adds rows of as many passages as fit: [CLS] question [SEP] [CLS] passage [SEP] [CLS] ...

        The relevance and yes/no heads read the token that opens each passage.
        """

        def digest(index: int) -> bytes:
            text = features.example.question + features.example.passages[index]
            return hashlib.sha256(text.encode(errors="replace")).digest()

        opening = self.frame.before[:1]
        longest = self.room(features, prefix) - len(opening)
        overlap = min(self.spec.window_overlap, longest - 1)
        bodies: list[list[int]] = []
        features.windows = {index: [] for index in features.passages}
        for index in sorted(features.passages, key=digest):  # The order that it was trained on.
            ids = features.passages[index].pieces.ids
            for start, stop in window_ranges(len(ids), longest, overlap):
                if bodies and len(bodies[-1]) + len(self.frame.after) + stop - start <= longest:
                    bodies[-1] += self.frame.after
                else:
                    bodies.append([])
                offset = len(prefix) + len(bodies[-1]) + len(opening)
                features.windows[index].append(Window(start, stop, len(bodies) - 1, offset))
                bodies[-1] += opening + ids[start:stop].tolist()
        for body in bodies:
            self.add_row(features, prefix, body)


class RankerFeaturizer(Featurizer):
    """Leaves out the marker of an example's style, which a ranker would read as the question."""

    def style_marker(self, example: Example) -> list[int]:
        return []

    def label(self, features: Features, counts: Counts) -> list[Row]:
        return []
