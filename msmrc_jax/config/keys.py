"""The config keys that only training reads, and the table of all keys.

The flags, the checks on resuming, the key of the prepared rows and docs/settings.md all follow from
that table. After a change, run `python docs/make_settings.py`.
"""

import functools
import math
from collections.abc import Mapping
from typing import Any

from msmrc_jax.config.answering import GeneratorDecoding, ModelSpec, SpanDecoding
from msmrc_jax.config.key import (
    COLUMN_PAIRS,
    NAME,
    NOT_NEGATIVE,
    POSITIVE,
    RATE,
    SHARE,
    SOURCES,
    Key,
    Range,
    Trait,
    keys_of,
    one_of,
)

_free = functools.partial(Key, traits=Trait.FREE_ON_RESUME)
_rows = functools.partial(Key, traits=Trait.CHANGES_ROWS)
# A path or a count of cores, which suits one machine. Data files are compared by content instead.
_LOCAL = Trait.PER_HOST | Trait.FREE_ON_RESUME
_local = functools.partial(Key, traits=_LOCAL)
_AXIS = Range(lambda value: value > 0 or value == -1, "above 0, or -1 for all remaining devices")


def _are_weights(pairs: tuple[str, ...]) -> bool:
    try:
        weights = {name: float(weight) for name, weight in (pair.split("=") for pair in pairs)}
    except ValueError:
        return False
    return len(weights) == len(pairs) and all(weights) and all(map(math.isfinite, weights.values()))


_TRAINING = (
    Key(
        "seed",
        0,
        "Seeds the batch order, new weights and dropout, but not the dev slice or the negatives",
        Range(lambda value: 0 <= value < 2**31, "from 0 to 2147483647"),
    ),
    Key(
        "model.backbone",
        "google-bert/bert-base-uncased",
        "A Hugging Face id or folder, an export or a run. Heads that it has are kept",
    ),
    Key("model.revision", "", "The backbone's commit, branch or tag on the Hub. Empty is main"),
    Key(
        "model.pretrained",
        True,
        "False keeps the backbone's sizes and tokenizer, and none of its weights",
    ),
    Key(
        "model.inherit",
        False,
        "Take the starting reader's task, lengths and `decode` settings unless the config sets "
        "them, and compare the result with it",
    ),
    Key("model.dropout", 0.1, "On embeddings and layer outputs", RATE),
    Key(
        "model.attention_dropout",
        0.0,
        "On attention weights. Training uses the fused kernels only at 0",
        RATE,
    ),
    Key(
        "model.layers",
        0,
        "Keep only so many of an encoder's lowest layers, and none of its heads. 0 keeps all",
        NOT_NEGATIVE,
    ),
    _free("model.remat", False, "Recompute each layer in the backward pass, to save memory"),
    _free(
        "model.fused_attention",
        False,
        "Refuse to train with settings or devices that rule out [fused "
        "attention](scale.md#attention). False does not turn it off",
    ),
    _free(
        "model.attention_backend",
        "auto",
        "`auto` takes the fastest attention that suits the model, and `reference` the plain one",
        one_of("auto", "reference"),
    ),
    _rows("model.relevance_head", True, "A span reader also learns to rank passages"),
    Key(
        "model.relevance_hidden_layer",
        True,
        "The relevance head has a hidden layer, like BERT's pooler, and not one dense layer alone",
    ),
    _rows("model.yes_no_head", True, "A span reader also learns to say yes or no"),
    _rows("model.max_spans", 9, "The most spans in an answer of the `ordered` task", POSITIVE),
    _rows(
        "model.adds_words",
        True,
        "The `ordered` task makes a [sentence](methods.md#ordered-spans) of its spans",
    ),
    _local(
        "data.train",
        (),
        "Files or named splits, each with its own [options](data.md#mixtures). In a flag, commas "
        "separate them",
        SOURCES,
    ),
    Key(
        "data.dev",
        "",
        "The data that selects the checkpoint and tunes decoding. Empty holds out some of "
        "`data.train`. `none` trains on everything",
        traits=_LOCAL | Trait.SWITCHES_ROWS,
    ),
    _rows(
        "data.hold_out_one_in",
        20,
        "With no `data.dev`, one question in so many is [held out](data.md#dev-data), up to 2,000,"
        " which a mixture's sources share equally",
        POSITIVE,
    ),
    _rows(
        "data.split_version",
        2,
        "1 holds out and drops the rows that 0.1.0 did, so that its runs resume",
        Range(lambda version: version in (1, 2), "1 or 2"),
    ),
    _rows("data.format", "", "The files' [layout](data.md#layouts). Empty recognises it"),
    _rows("data.encoding", "", "The files' text encoding, such as `cp1250`. Empty detects it"),
    _rows(
        "data.columns",
        (),
        "The files' own names for our fields. A field may take several: `passages=Intro,Body`",
        COLUMN_PAIRS,
    ),
    _rows(
        "data.references",
        "answers",
        "Which answers to train on. Rows without one are dropped. `sentences` takes "
        "[either](data.md#mixtures)",
        one_of("answers", "well_formed", "sentences"),
    ),
    _rows("data.skip_bad_records", False, "Skip and count records that can't be read"),
    _rows(
        "data.negatives",
        3,
        "The most unselected passages of a question that the relevance head trains on",
        NOT_NEGATIVE,
    ),
    _rows(
        "data.sample_passages",
        False,
        "A generator trains only on the supporting passages and `data.negatives` others",
    ),
    _rows(
        "data.borrow_share",
        1.0,
        "The share of questions with no negative passage that borrow one",
        SHARE,
    ),
    _rows(
        "data.unanswerable_share",
        0.05,
        "The share of questions that are also trained on without their support",
        SHARE,
    ),
    _local("data.cache_dir", "", "Where the prepared rows go. Empty is the user's cache"),
    _local(
        "data.workers",
        0,
        "Processes that tokenise, label and compose. 1 is the main one alone. 0 is one for each "
        "core, to prepare or for a [large job](answering.md#reader)",
        NOT_NEGATIVE,
    ),
    Key(
        "loss.word",
        "squared",
        "The loss on word scores: `squared`, `cross_entropy`, or a [plugin's](extending.md#losses)",
        NAME,
    ),
    Key("loss.word_weight", 0.25, "The weight of the loss on word scores", POSITIVE),
    Key(
        "loss.boundary_weight",
        1.0,
        "The weight of the start and end loss. 0 removes the multi-span reader's pointer head",
        NOT_NEGATIVE,
        Trait.SWITCHES_ROWS,
    ),
    Key("loss.relevance_weight", 1.0, "The weight of the relevance loss", POSITIVE),
    Key("loss.yes_no_weight", 1.0, "The weight of the yes/no loss", POSITIVE),
    Key(
        "loss.anchor_weight",
        0.1,
        "The weight of the squared distance from the starting model's relevance logits, if it has "
        "any. Above 0, it costs a forward pass",
        NOT_NEGATIVE,
    ),
    Key("loss.null_anchor_weight", 0.05, "The same for its null answer", NOT_NEGATIVE),
    Key("loss.beta_start", 1.0, "REAG's rationale weight at the first step", NOT_NEGATIVE),
    Key(
        "loss.beta_end",
        0.1,
        "The same at the last step. With both 0 there is no rationale head",
        NOT_NEGATIVE,
    ),
    Key(
        "loss.rationale",
        "token_mean",
        "`token_mean` is the paper's cross-entropy, and `word` the multi-span reader's loss",
        one_of("token_mean", "word"),
    ),
    Key(
        "loss.rationale_boundary_weight",
        0.0,
        "The weight, times beta, of a loss on the rationale's start and end. 0 is no pointer head",
        NOT_NEGATIVE,
        Trait.SWITCHES_ROWS,
    ),
    Key(
        "loss.extra",
        (),
        "Further losses, which a plugin registers, and their weights",
        Range(_are_weights, "NAME=WEIGHT pairs with different names, as in sparsity=0.1"),
    ),
    Key("train.epochs", 3.0, "Passes over the data. May be a fraction", POSITIVE),
    Key("train.steps", 0, "Above 0, replaces the epochs", NOT_NEGATIVE),
    Key("train.batch_size", 48, "Questions in a global batch", POSITIVE),
    _free("train.microbatches", 1, "Parts in which a batch's gradient is accumulated", POSITIVE),
    Key("train.learning_rate", 5e-05, "AdamW's peak rate", POSITIVE),
    Key(
        "train.new_head_rate_factor",
        1.0,
        "Multiplies the rate of heads that the backbone did not have",
        POSITIVE,
    ),
    Key(
        "train.frozen_share",
        0.0,
        "The share of a pretrained encoder's layers, lowest first and rounded down, that do not "
        "learn. With any, nor do the embeddings and the vocabulary head",
        SHARE,
    ),
    Key(
        "train.warmup_share",
        0.1,
        "The share of steps with a linear warm-up. A linear decay follows",
        RATE,
    ),
    Key("train.weight_decay", 0.01, "On matrices only", NOT_NEGATIVE),
    Key("train.clip_norm", 1.0, "The largest norm of the whole gradient", POSITIVE),
    _free("train.log_every", 20, "Steps between log lines", POSITIVE),
    _free(
        "train.evaluate_every",
        2000,
        "Steps between evaluations, with one at the end; 0 is never. Each saves a checkpoint",
        NOT_NEGATIVE,
    ),
    _free("train.checkpoint_every", 500, "Steps between checkpoints", POSITIVE),
    _free("train.keep_checkpoints", 2, "The latest checkpoints kept, besides the best", POSITIVE),
    _free(
        "train.keep_every",
        0,
        "Multiples of this step are saved and kept for good; 0 is none",
        NOT_NEGATIVE,
    ),
    _free("train.profile_start", 0, "The first step of a profiler trace; 0 is none", NOT_NEGATIVE),
    _free("train.profile_steps", 5, "Steps in that trace", POSITIVE),
    _free(
        "train.peak_tflops",
        0.0,
        "One device's peak, for the logged utilisation; 0 looks it up",
        NOT_NEGATIVE,
    ),
    _free("train.tune", True, "Tune decoding and calibrate on `data.dev` when training ends"),
    _free("train.deterministic", False, "Make a step on a GPU repeatable, for exact resuming"),
    _free(
        "train.trackers",
        (),
        "[Experiment trackers](training.md#trackers) that also get the log",
        Range(lambda names: set(names) <= {"wandb", "mlflow"}, "any of wandb, mlflow"),
    ),
    _free("mesh.data", -1, "Devices that split the batch", _AXIS),
    _free("mesh.fsdp", 1, "Devices that split the batch and the weights", _AXIS),
    _free("mesh.tensor", 1, "Devices that split each layer", _AXIS),
)

_ANSWERING = keys_of(ModelSpec) | keys_of(SpanDecoding) | keys_of(GeneratorDecoding)
KEYS = {key.name: key for key in (*_ANSWERING.values(), *_TRAINING)}
# The keywords of `Reader.load`, which are also flags of the answering commands.
READER_SETTINGS = {name: key for name, key in _ANSWERING.items() if name != "task"}
READER_SETTINGS["workers"] = KEYS["data.workers"]


def values_without(config: Mapping[str, Any], trait: Trait) -> dict[str, Any]:
    """The values of the keys that lack `trait`, by dotted name, in alphabetical order."""
    return {name: config[name] for name in sorted(KEYS) if trait not in KEYS[name].traits}


def row_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """All that the prepared rows depend on in a config."""
    values = {name: config[name] for name, key in KEYS.items() if Trait.CHANGES_ROWS in key.traits}
    switches = [name for name, key in KEYS.items() if Trait.SWITCHES_ROWS in key.traits]
    return values | {name: bool(config[name]) for name in switches}
