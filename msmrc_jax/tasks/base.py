"""The interface between a method and everything that trains, evaluates or serves it."""

import abc
import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, cast

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from msmrc_jax.answer import Answer, Span
from msmrc_jax.dataset.packing import Row
from msmrc_jax.dataset.supervision import Sampling
from msmrc_jax.errors import InputError
from msmrc_jax.example import Example
from msmrc_jax.markup import Context, Shading
from msmrc_jax.models.architecture import Architecture, Numerics
from msmrc_jax.models.generator import Decoder
from msmrc_jax.models.heads import TokenHead
from msmrc_jax.text.tokenizer import Frame, Tokenizer
from msmrc_jax.text.windows import Passage, Window, window_ranges
from msmrc_jax.text.words import Words

# "backbone", and one entry for each head.
Params = dict[str, Any]
DeviceBatch = Mapping[str, Array]
Counts = collections.Counter[str]

ENCODERS = ("bert", "distilbert", "roberta")


class Term(NamedTuple):
    """A loss as a sum and its weight, so that hosts and microbatches add up exactly."""

    total: Float[Array, ""]
    weight: Float[Array, ""]

    @classmethod
    def weighted(cls, errors: Float[Array, "*shape"], weights: Float[Array, "*shape"]) -> "Term":
        return cls(jnp.sum(errors * weights), weights.sum())


@dataclasses.dataclass
class Features:
    """One question's rows, and where each passage, by the caller's index, lies in them."""

    example: Example
    rows: list[Row] = dataclasses.field(default_factory=list)
    passages: dict[int, Passage] = dataclasses.field(default_factory=dict)
    windows: dict[int, list[Window]] = dataclasses.field(default_factory=dict)
    warnings: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class Reading:
    """What a model made of one passage. `confidence` is a logit."""

    words: Words
    word_scores: Float[np.ndarray, " words"]
    confidence: float
    best_span: tuple[int, int] = (0, 0)
    yes_no: str | None = None


@dataclasses.dataclass
class Scores:
    """All that decoding needs about one question, so that sweeps need no model."""

    example: Example
    readings: dict[int, Reading] = dataclasses.field(default_factory=dict)
    relevance: dict[int, float] = dataclasses.field(default_factory=dict)
    warnings: list[str] = dataclasses.field(default_factory=list)
    # A generator's token ids, and its confidence in them as a logit.
    generated: Sequence[int] = ()
    confidence: float | None = None

    def ranking(self) -> list[int]:
        """The passages that were read, best first."""
        return sorted(
            self.readings, key=lambda i: -self.relevance.get(i, self.readings[i].confidence)
        )

    def context(self) -> Context:
        shadings = {
            index: Shading(reading.words.starts, reading.words.ends, reading.word_scores)
            for index, reading in self.readings.items()
        }
        return Context(self.example.question, self.example.passages, shadings)

    def span(self, passage: int, first: int, stop: int) -> Span:
        """The words `first:stop` of a passage, sliced from the caller's text."""
        reading, ids = self.readings[passage], self.example.passage_ids
        start, end = reading.words.char_range(first, stop)
        score = round(float(reading.word_scores[first:stop].mean()), 4)
        text = reading.words.text[start:end]
        return Span(passage, start, end, text, score, ids[passage] if ids else None)


class Task(abc.ABC):
    """A method, as pure functions of a config, an architecture and a tokenizer."""

    generative: ClassVar[bool] = False
    families: ClassVar[tuple[str, ...]] = ENCODERS
    # Loss terms whose coefficient changes during training, and the name it is logged under.
    scheduled: ClassVar[Mapping[str, str]] = {}

    def __init__(
        self, config: ConfigDict, architecture: Architecture, tokenizer: Tokenizer
    ) -> None:
        model = config.model
        if architecture.family not in self.families:
            raise InputError(
                f"task {config.task!r} needs a {' or '.join(self.families)} backbone, but"
                f" {model.backbone} is a {architecture.family}; change task or model.backbone"
            )
        if model.max_length > architecture.max_length:
            raise InputError(
                f"model.max_length is {model.max_length}, but {model.backbone} has only"
                f" {architecture.max_length} positions; lower it"
            )
        if tokenizer.size > architecture.vocab_size:
            raise InputError(
                f"{model.backbone}: the tokenizer has {tokenizer.size} ids but the model only"
                f" {architecture.vocab_size}; use the tokenizer that the model was trained with"
            )
        self.config, self.architecture, self.tokenizer = config, architecture, tokenizer
        self.numerics = Numerics(
            model.dtype, model.dropout, model.attention_dropout, model.remat, model.fused_attention
        )

    @abc.abstractmethod
    def init(self, key: Array) -> Params:
        """Random parameters. Training keeps those that the backbone's checkpoint lacks."""

    @abc.abstractmethod
    def features(self, example: Example, order: Sequence[int]) -> Features:
        """Token rows for the passages in `order`."""

    @abc.abstractmethod
    def label(self, features: Features, counts: Counts) -> list[Row]:
        """The rows with their training labels; none if the example teaches this task nothing."""

    @abc.abstractmethod
    def loss(self, params: Params, batch: DeviceBatch, key: Array) -> dict[str, Term]: ...

    @abc.abstractmethod
    def coefficients(self, progress: Float[Array, ""]) -> Mapping[str, Float[Array, ""] | float]:
        """What each mean loss is multiplied by, as training goes from 0 to 1."""

    @abc.abstractmethod
    def predict(self, params: Params, batch: DeviceBatch) -> dict[str, dict[str, Array]]:
        """Arrays, keyed by what they follow: "token", or "slot" (a sequence)."""

    @abc.abstractmethod
    def gather(self, features: Features, outputs: list[Row]) -> Scores:
        """One question's scores, from the outputs for each of its rows."""

    @abc.abstractmethod
    def decode(self, batch: Sequence[Scores], settings: ConfigDict) -> list[Answer]:
        """The best answers there are. Whether to abstain is decided outside the task."""

    def decoder(self) -> Decoder | None:
        """A generator's search. It reads the "memory" that `predict` gives for each token, and its
        result joins the outputs of the question's first row."""
        return None

    def generator_params(self, params: Params) -> Params:
        """The parameters of the decoder's model."""
        return params["backbone"]

    def sampling(self) -> Sampling | None:
        """Which passages to train on; None for all of them, in the given order."""
        return None

    def anchor(self, initial: Params) -> Params | None:
        """The starting parameters that `teach` needs during training, if any."""
        return None

    def teach(self, anchor: Params, batch: DeviceBatch) -> DeviceBatch:
        """Adds labels that come from the starting model."""
        return batch

    def idle_heads(self, counts: Counts) -> list[str]:
        """Heads that the prepared data gives nothing to learn from."""
        return []

    def sweep(self) -> list[dict[str, Any]]:
        """The decoding settings worth trying, as overrides."""
        return []

    def _begin(
        self, example: Example, order: Sequence[int], frame: Frame
    ) -> tuple[Features, list[int]]:
        """Features with the passages tokenised but no rows, and the ids that start every row."""
        features, limit = Features(example), self.config.model.max_question_length
        ids = self.tokenizer.encode(example.question.strip(), mid_text=self.generative).ids
        if len(ids) > limit:
            features.warnings.append(f"the question was cut from {len(ids)} tokens to {limit}")
        for index in order:
            text = example.passages[index]
            passage = Passage.read(text, self.tokenizer, mid_text=self.generative)
            if not passage.is_blank:
                features.passages[index] = passage
        return features, frame.before + ids[:limit].tolist() + frame.between

    def _add_window_rows(self, features: Features, head: list[int], frame: Frame) -> None:
        """Reads every passage whole, in as many overlapping windows as it needs."""
        room = self.config.model.max_length - len(head) - len(frame.after)
        overlap = min(self.config.model.window_overlap, room - 1)
        for index, passage in features.passages.items():
            features.windows[index] = []
            for start, stop in window_ranges(len(passage.pieces.ids), room, overlap):
                features.windows[index].append(Window(start, stop, len(features.rows), len(head)))
                body = passage.pieces.ids[start:stop].tolist()
                features.rows.append(token_row(head, body, frame.after, frame.passage_type))


def token_row(head: list[int], body: Sequence[int], tail: list[int], passage_type: int) -> Row:
    """A row of `head`, passage pieces and `tail`."""
    tokens = np.array([*head, *body, *tail], np.int32)
    types, in_passage = np.zeros(len(tokens), np.int8), np.zeros(len(tokens), bool)
    types[len(head) :] = passage_type
    in_passage[len(head) : len(head) + len(body)] = True
    return {"tokens": tokens, "types": types, "in_passage": in_passage}


def encoder_inputs(batch: DeviceBatch) -> tuple[Array, Array, Array, Array]:
    return batch["tokens"], batch["types"], batch["positions"], batch["segments"]


def blank_inputs() -> tuple[Array, ...]:
    return (jnp.zeros((1, 8), jnp.int32),) * 4


def apply_head(
    params: Params, x: Float[Array, "*batch width"], activation: str = "relu"
) -> Float[Array, "*batch outputs"]:
    """Sizes come from the parameters: a public checkpoint's head may be shallower than ours."""
    hidden = params["hidden"]["bias"].size if "hidden" in params else 0
    head = TokenHead(params["out"]["bias"].size, hidden, activation)
    return cast(Array, head.apply({"params": params}, x))


def sigmoid(logits: Float[np.ndarray, "*shape"] | float) -> Float[np.ndarray, "*shape"]:
    return np.exp(-np.logaddexp(0.0, -np.asarray(logits, np.float64)))


def logit(probability: float) -> float:
    probability = min(max(probability, 1e-6), 1 - 1e-6)
    return float(np.log(probability / (1 - probability)))
