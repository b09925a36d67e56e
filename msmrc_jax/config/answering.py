"""The settings that answering reads: what a model is, and how it decodes.

A stored model holds every field, so a default may change. A new field needs a value for the models
that were stored without it, in `artifacts/migrate.py`.
"""

import dataclasses
import functools
import re
from collections.abc import Mapping
from typing import Any

from msmrc_jax.config.key import (
    NAME,
    NOT_NEGATIVE,
    OPTION_PAIRS,
    POSITIVE,
    RATE,
    SHARE,
    Range,
    Trait,
    keys_of,
    one_of,
    setting,
)
from msmrc_jax.errors import InputError
from msmrc_jax.formats.values import STYLES
from msmrc_jax.models.architecture import Architecture

# Shapes the model's input. No weight depends on it, so a reader may still change it.
_INPUT = Trait.NEEDS_MODEL | Trait.CHANGES_ROWS
# Special tokens and T5's "question:" and "context:" prompt take at most this much of a row.
_FRAME_TOKENS = 8

_PROMPT = Range(
    lambda text: text in ("", "flan") or text.count("{question}") == text.count("{passage}") == 1,
    "flan, or text with one {question} and one {passage}",
)
_LANGUAGE = Range(lambda code: bool(re.fullmatch("([a-z]{2})?", code)), "two small letters")
_STYLE = Range(lambda style: style in ("", *STYLES), " or ".join(STYLES), STYLES)

_input = functools.partial(setting, "model", traits=_INPUT)
# A setting that turns scores into answers.
_composing = functools.partial(setting, "decode", traits=Trait.FREE_ON_RESUME)
# A setting that changes the scores themselves.
_scoring = functools.partial(setting, "decode", traits=Trait.FREE_ON_RESUME | Trait.NEEDS_MODEL)


@dataclasses.dataclass(frozen=True)
class ModelSpec:
    """What a model's weights are, and what input they expect."""

    architecture: Architecture
    generative: bool  # Whether it writes its answers, and does not only copy spans.
    knows_styles: bool = False  # Whether it was told which answers are short and which long.
    joint_passages: bool = False  # Whether a row holds several passages. No longer trained.
    # Whether the decoder sees the rationale's scores. Only a run of 0.1.0 that resumes learns that.
    rationale_feedback: bool = False

    task: str = setting(
        "",
        "multispan",
        "`multispan`, `onespan`, `ordered`, `reag`, `seq2seq`, or a task that a plugin registers",
        NAME,
        Trait.CHANGES_ROWS,
    )
    dtype: str = setting(
        "model",
        "auto",
        "The type to compute in: `float32`, `bfloat16`, or [`auto`](scale.md#precision)",
        one_of("float32", "bfloat16", "auto"),
        Trait.NEEDS_MODEL,
    )
    max_length: int = _input(512, "Tokens in a window, or in a generator's joined input", POSITIVE)
    max_question_length: int = _input(64, "A longer question is cut, with a warning", POSITIVE)
    window_overlap: int = _input(64, "Tokens that neighbouring windows share", NOT_NEGATIVE)
    max_answer_length: int = _input(50, "A generator's longest answer, in tokens", POSITIVE)
    null_answer: str = _input(
        "no",
        "Whether the model can itself [say that there is no answer](methods.md#abstention): `yes`,"
        " `no`, or `auto`, which asks it a few questions to find out",
        one_of("yes", "no", "auto"),
    )
    fusion: bool = _input(False, "A generator encodes each passage apart, so that none is cut")
    overflow: str = _input(
        "select",
        "Of a generator's overlong input, `select` reads the parts most like the question, and "
        "`cut` the start",
        one_of("select", "cut"),
    )
    prompt: str = _input(
        "",
        "A generator's input: `flan`, or text with `{question}` and `{passage}`. Empty is the "
        "family's own, or with a null answer Flan's",
        _PROMPT,
    )
    language: str = setting(
        "data",
        "",
        "A code such as `de`, whose [rules](data.md#languages) split, parse and score the text. "
        "Empty splits by script",
        _LANGUAGE,
        _INPUT,
    )

    def __post_init__(self) -> None:
        check_lengths(self.max_length, self.max_question_length, self.window_overlap)


@dataclasses.dataclass(frozen=True)
class CommonDecoding:
    """How any model's passages are ranked, and its scores become answers."""

    abstain_threshold: float | None = _composing(
        None, "Abstain below this score. `auto` is the one that tuning chose, or else 0.5", SHARE
    )
    top_k: int = _composing(1, "The most answers to give: the best, and its alternatives", POSITIVE)
    style: str = setting(
        "decode",
        "",
        "`short` or `long` answers, from a model that was trained on [both](data.md#mixtures). In "
        "training, the style of the sources that name none",
        _STYLE,
        _INPUT,
    )
    ranker: str = _scoring(
        "model",
        "What ranks the passages: `model`, `order` (their given order), or a cross-encoder's id "
        "or folder",
        NAME,
    )
    shortlist: int = _scoring(
        0, "Rank and read only so many passages, which a faster model picks. 0 is all", NOT_NEGATIVE
    )
    shortlist_ranker: str = _scoring(
        "cross-encoder/ms-marco-TinyBERT-L2-v2", "The cross-encoder that picks the shortlist", NAME
    )
    engine: str = _scoring(
        "auto",
        "What runs a model and its ranker: `jax`, [`onnx`, `onnx_int8` or "
        "`auto`](answering.md#onnx-runtime)",
        one_of("auto", "jax", "onnx", "onnx_int8"),
    )
    pointer_weight: float = _composing(
        0.0, "The pointer's share in the word scores of a multi-span reader or a rationale", SHARE
    )
    length_weight: float = _composing(
        0.7, "Expected overlap's `w`: higher gives longer spans", POSITIVE
    )
    yes_no: bool = _composing(
        False,
        "Answer a yes/no question with the word, and not with its evidence. Unless you set it, "
        "tuning decides",
    )

    def cross_encoders(self) -> list[str]:
        """The names of the other models that it needs."""
        names = [] if self.ranker in ("model", "order") else [self.ranker]
        return [*names, self.shortlist_ranker] if self.shortlist else names


@dataclasses.dataclass(frozen=True)
class SpanDecoding(CommonDecoding):
    """How a span reader answers."""

    composer: str = _composing(
        "expected_overlap",
        "How word scores become spans: `expected_overlap`, `ngram`, `syntactic`, or a plugin's",
        NAME,
    )
    composer_options: tuple[str, ...] = _composing(
        (), "The settings that a [plugin's composer](extending.md) declares", OPTION_PAIRS
    )
    run_charge: float = _composing(
        0.15, "Expected overlap's charge for each span: higher gives fewer spans", NOT_NEGATIVE
    )
    threshold: float = _composing(
        0.5, "The score that an n-gram or a constituent must exceed", RATE
    )
    n_max: int = _composing(2, "The longest n-gram. 1 is a threshold on words", POSITIVE)
    alpha: float = _composing(1.0, "The longest constituent, as a share of its sentence", SHARE)
    parser: str = _composing(
        "", "A folder of Stanza models, in place of the official ones. Tuning then tries it"
    )
    joining: str = _composing(
        "clean",
        "`clean` [tidies](methods.md#clean-text) the chosen spans. `plain` joins whole words with "
        "spaces, as the papers do",
        one_of("clean", "plain"),
    )
    answer_passages: int = _composing(
        1, "How many of the best passages an answer may draw spans from", POSITIVE
    )
    max_span_length: int = _scoring(
        128,
        "A pointer's longest span in tokens. 0, as for a public SQuAD checkpoint, is 30 unless the"
        " span is a list or clearly the best",
        NOT_NEGATIVE,
    )


@dataclasses.dataclass(frozen=True)
class GeneratorDecoding(CommonDecoding):
    """How a generator answers."""

    read_passages: int = _scoring(
        0, "How many of the best passages a generator reads. 0 is all", NOT_NEGATIVE
    )
    beams: int = _scoring(5, "A generator's beam width. 1 is greedy search", POSITIVE)
    length_penalty: float = _scoring(
        1.0, "Beams are ranked by log probability over length to this power: higher is longer"
    )
    early_stopping: bool = _scoring(
        False, "End a search once as many answers have ended as it has beams. Misses long answers"
    )
    prefer_supported: bool = _scoring(
        False, "Pass over a beam with a number, a name or a negation that its source lacks"
    )
    rationale: str = _composing(
        "logit_sum",
        "The rationale is the span with the highest `logit_sum`, or `expected_overlap`",
        one_of("logit_sum", "expected_overlap"),
    )
    restore_characters: bool = _composing(
        True, "Mend the characters that a generator's tokenizer loses"
    )
    lexical_check: bool = _composing(
        True,
        "[Check](methods.md#checks-on-generated-text) a generated answer, and refuse it or warn",
    )


Decoding = SpanDecoding | GeneratorDecoding


@dataclasses.dataclass(frozen=True)
class Calibration:
    """What tuning fitted, and what for: another checkpoint's or ranker's logits have other scales.

    An answer's score is the sigmoid of a weighted sum of the ranker's logit and the reader's,
    unless the reader's null answer overrules it.
    """

    ranker_weight: float
    reader_weight: float
    bias: float
    threshold: float  # On the score. `decode.abstain_threshold` overrules it.
    confidence_weights: dict[str, float] | None  # For each signal of an answer's confidence.
    ranker: str
    step: int | None  # None is a run's best checkpoint, or the only weights of any other model.
    crowd_weight: float = 0.0  # Counts against the log of the number of passages on the topic.
    long_style_lift: float = 0.0  # Is added to the reader's logit, where a long answer is wanted.


def fields_from(config: Mapping[str, Any], settings: type) -> dict[str, Any]:
    """The values that a config, or a dict of dotted keys, gives to a dataclass's fields."""
    return {name: config[key.name] for name, key in keys_of(settings).items()}


def as_config_values(*values: ModelSpec | Decoding) -> dict[str, Any]:
    """The reverse of `fields_from`: each setting's value, by dotted key."""
    return {
        key.name: getattr(value, name) for value in values for name, key in keys_of(value).items()
    }


def check_lengths(max_length: int, max_question_length: int, window_overlap: int) -> None:
    room = max_length - max_question_length - _FRAME_TOKENS
    if window_overlap >= room:
        raise InputError(
            f"model.window_overlap ({window_overlap}) must be below the {max(room, 0)} tokens that"
            f" model.max_length ({max_length}) leaves after model.max_question_length"
            f" ({max_question_length}); lower one of those two or raise the length"
        )
