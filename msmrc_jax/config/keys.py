"""Every config key, declared once.

The flags, the checks on resuming, the key of the prepared rows and the table in docs/configs.md all
follow from this list. After a change, run `python -m msmrc_jax.config.manual docs/configs.md`.

A run that was stored before a key existed opens with that key's default. So a new key's default
must keep the earlier behaviour, unless that was a fault, and no default may change.
"""

import re
from typing import TYPE_CHECKING, Any

from msmrc_jax.config.key import (
    AXIS,
    COLUMN_PAIRS,
    NAME,
    NOT_NEGATIVE,
    OPTION_PAIRS,
    POSITIVE,
    RATE,
    SEED,
    SHARE,
    SOURCES,
    WEIGHT_PAIRS,
    Key,
    Range,
    Trait,
    any_of,
    one_of,
)
from msmrc_jax.formats.values import STYLES

if TYPE_CHECKING:
    from ml_collections import ConfigDict

# A path or a count of cores, which suits one machine. Data files are compared by content instead.
_LOCAL = Trait.PER_HOST | Trait.FREE_ON_RESUME
# Turns scores into answers.
_DECODING = Trait.READER | Trait.STORED | Trait.FREE_ON_RESUME
# Decoding that changes the scores themselves.
_SCORING = _DECODING | Trait.NEEDS_MODEL
# Shapes the training rows. No weight depends on it, so a reader may still change it.
_MODEL_INPUT = Trait.READER | Trait.STORED | Trait.NEEDS_MODEL | Trait.CHANGES_ROWS


def _is_prompt(text: str) -> bool:
    return text in ("", "flan") or text.count("{question}") == text.count("{passage}") == 1


def _is_language(code: str) -> bool:
    return bool(re.fullmatch("([a-z]{2})?", code))


_DECLARED = (
    Key(
        "task",
        "multispan",
        "`multispan`, `onespan`, `ordered`, `reag`, `seq2seq`, or a task that a plugin registers",
        NAME,
        Trait.CHANGES_ROWS,
    ),
    Key(
        "seed",
        0,
        "Seeds the batch order, new weights and dropout, but not the dev slice or the negatives",
        SEED,
    ),
    Key(
        "model.backbone",
        "google-bert/bert-base-uncased",
        "A Hugging Face id or folder, an export or a run. Heads that it has are kept",
    ),
    Key(
        "model.revision",
        "",
        "The backbone's commit, branch or tag on the Hub. Empty is its main branch",
    ),
    Key(
        "model.pretrained",
        True,
        "False keeps the backbone's sizes and tokenizer, and none of its weights",
    ),
    Key(
        "model.inherit",
        False,
        "Take the starting reader's task, lengths and `decode` settings, where the config does not "
        "set them, and [compare the result with it](tutorial.md#3-train)",
    ),
    Key(
        "model.max_length",
        512,
        "Tokens in a window, or in a generator's joined input",
        POSITIVE,
        _MODEL_INPUT,
    ),
    Key(
        "model.max_question_length",
        64,
        "A longer question is cut, with a warning",
        POSITIVE,
        _MODEL_INPUT,
    ),
    Key(
        "model.max_answer_length",
        50,
        "A generator's longest answer in tokens, in training and in decoding",
        POSITIVE,
        _MODEL_INPUT,
    ),
    Key(
        "model.window_overlap",
        64,
        "Tokens that neighbouring windows share. Must be below `max_length` - "
        "`max_question_length` - 8",
        NOT_NEGATIVE,
        _MODEL_INPUT,
    ),
    Key("model.dropout", 0.1, "On embeddings and layer outputs", RATE),
    Key(
        "model.attention_dropout",
        0.1,
        "On attention weights. The fused kernels have none, so training uses them only at 0",
        RATE,
    ),
    Key(
        "model.layers",
        0,
        "Keep only this many of an encoder's lowest layers. 0 keeps all. A backbone that is cut "
        "loses its heads too",
        NOT_NEGATIVE,
    ),
    Key(
        "model.dtype",
        "float32",
        "The type to compute in. `auto` is bfloat16 on an accelerator and float32 on a CPU. "
        "Weights and losses stay float32",
        one_of("float32", "bfloat16", "auto"),
        Trait.READER | Trait.NEEDS_MODEL,
    ),
    Key(
        "model.bfloat16_products",
        False,
        "On a CPU, in float32, round the operands of the dense layers to bfloat16. That is faster "
        "only on a CPU with instructions for it",
        traits=Trait.READER | Trait.NEEDS_MODEL | Trait.FREE_ON_RESUME,
    ),
    Key(
        "model.remat",
        False,
        "Recompute each layer in the backward pass, to save memory",
        traits=Trait.FREE_ON_RESUME,
    ),
    Key(
        "model.fused_attention",
        False,
        "Refuse to train with settings or devices that rule out a fused attention kernel. One "
        "that fails its check gives only a warning. False does not turn the kernel off",
        traits=Trait.FREE_ON_RESUME,
    ),
    Key(
        "model.attention_backend",
        "auto",
        "`auto` takes the fastest attention that can compute the model. `reference` forces the "
        "plain one",
        one_of("auto", "reference"),
        Trait.FREE_ON_RESUME,
    ),
    Key(
        "model.relevance_head",
        True,
        "A span reader also learns to rank passages",
        traits=Trait.CHANGES_ROWS,
    ),
    Key(
        "model.relevance_hidden_layer",
        True,
        "The relevance head has a hidden layer, as BERT's pooler is. False is one dense layer, as "
        "in Nishida et al.",
    ),
    Key(
        "model.yes_no_head",
        True,
        "A span reader also learns to say yes or no",
        traits=Trait.CHANGES_ROWS,
    ),
    Key(
        "model.joint_passages",
        False,
        "A span reader's row holds as many of a question's passages as fit, so that they are "
        "[ranked and read together](methods.md#passages-in-one-row)",
        traits=Trait.CHANGES_ROWS,
    ),
    Key(
        "model.null_answer",
        "no",
        "Whether a span reader's pointer learns to say that there is no answer, as in SQuAD 2.0, "
        "and abstains by that. `auto` tries the starting model on a few questions to find out",
        one_of("yes", "no", "auto"),
        Trait.READER | Trait.STORED | Trait.NEEDS_MODEL | Trait.CHANGES_ROWS,
    ),
    Key(
        "model.fusion",
        False,
        "A generator encodes each passage apart and attends to all, so that none is cut",
        traits=_MODEL_INPUT,
    ),
    Key(
        "model.prompt",
        "",
        "A generator's input, as text with `{question}` and `{passage}` in it. `flan` is a "
        "prompt that Flan-T5 was trained with. Empty is the family's own",
        Range(_is_prompt, "flan, or text with one {question} and one {passage}"),
        _MODEL_INPUT,
    ),
    Key(
        "model.rationale_feedback",
        False,
        "The decoder sees each token's rationale score, as a learned vector that is added to it",
    ),
    Key(
        "model.max_spans",
        9,
        "The most spans in an answer of the `ordered` task",
        POSITIVE,
        Trait.CHANGES_ROWS,
    ),
    Key(
        "data.train",
        (),
        "One or more files or named splits, each with [options](data.md#mixtures) of its own. On "
        "the command line, commas separate them",
        SOURCES,
        _LOCAL,
    ),
    Key(
        "data.dev",
        "",
        "The data that selects the checkpoint and tunes decoding. Empty holds out some of "
        "`data.train`. `none` trains on everything",
        traits=_LOCAL | Trait.SWITCHES_ROWS,
    ),
    Key(
        "data.hold_out_one_in",
        20,
        "With no `data.dev`, one question in so many is held out, by a hash of its text. At most "
        "2,000 are, which the sources of a mixture share equally",
        POSITIVE,
        Trait.CHANGES_ROWS,
    ),
    Key(
        "data.format",
        "",
        "The files' [layout](data.md#layouts). Empty recognises it",
        traits=Trait.CHANGES_ROWS,
    ),
    Key(
        "data.encoding",
        "",
        "The files' text encoding, such as `cp1250`. Empty detects it",
        traits=Trait.CHANGES_ROWS,
    ),
    Key(
        "data.language",
        "",
        "A code such as `de`. Words are then split by spaCy's rules for it, Stanza parses it, and "
        "`evaluate` scores by MLQA's rules. Empty [splits by script](data.md#languages)",
        Range(_is_language, "two small letters, such as de"),
        _MODEL_INPUT,
    ),
    Key(
        "data.columns",
        (),
        "The files' own names for our fields. A field may take several: `passages=Intro,Body`",
        COLUMN_PAIRS,
        Trait.CHANGES_ROWS,
    ),
    Key(
        "data.references",
        "answers",
        "Which answers to train on. Rows without one are dropped",
        one_of("answers", "well_formed"),
        Trait.CHANGES_ROWS,
    ),
    Key(
        "data.skip_bad_records",
        False,
        "Skip and count records that can't be read, in place of stopping",
        traits=Trait.CHANGES_ROWS,
    ),
    Key(
        "data.negatives",
        3,
        "The most unselected passages of a question that the relevance head trains on",
        NOT_NEGATIVE,
        Trait.CHANGES_ROWS,
    ),
    Key(
        "data.sample_passages",
        False,
        "A generator trains on the supporting passages and `data.negatives` others, and not on all",
        traits=Trait.CHANGES_ROWS,
    ),
    Key(
        "data.borrow_share",
        1.0,
        "The share of questions with no negative passage that take one from another question",
        SHARE,
        Trait.CHANGES_ROWS,
    ),
    Key(
        "data.unanswerable_share",
        0.05,
        "The share of questions that are also trained on with their supporting passages removed",
        SHARE,
        Trait.CHANGES_ROWS,
    ),
    Key(
        "data.recase_share",
        0.0,
        "The share of training questions whose case is flipped: cased text is lower-cased, and "
        "lower-cased text gets capitals. At 0.5, the case says nothing about the source",
        SHARE,
        Trait.CHANGES_ROWS,
    ),
    Key(
        "data.cache_dir", "", "Where the prepared rows go. Empty is the user's cache", traits=_LOCAL
    ),
    Key(
        "data.workers",
        0,
        "Processes that tokenise, label and compose. 1 keeps that work in the main process. 0 "
        "gives one for each core to preparing, and as many, up to 32, to a large answering job on "
        "an accelerator",
        NOT_NEGATIVE,
        _LOCAL | Trait.READER,
    ),
    Key("loss.word", "squared", "The loss on word scores", one_of("squared", "cross_entropy")),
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
        "The weight of the squared distance from the starting model's relevance logits, if it has"
        " that head. Costs one more forward pass; 0 turns it off",
        NOT_NEGATIVE,
    ),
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
        "`token_mean` is the paper's cross-entropy. `word` is the multi-span reader's loss on word "
        "scores, which is summed over a passage",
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
        WEIGHT_PAIRS,
    ),
    Key("train.epochs", 3.0, "Passes over the data. May be a fraction", POSITIVE),
    Key("train.steps", 0, "Above 0, replaces the epochs", NOT_NEGATIVE),
    Key("train.batch_size", 48, "Questions in a global batch", POSITIVE),
    Key(
        "train.microbatches",
        1,
        "Parts in which a batch's gradient is accumulated",
        POSITIVE,
        Trait.FREE_ON_RESUME,
    ),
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
        "learn. If there are any, nor do the embeddings and the vocabulary head. Saves their "
        "backward pass",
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
    Key(
        "train.log_every",
        20,
        "Steps between log lines. A line holds the means since the last",
        POSITIVE,
        Trait.FREE_ON_RESUME,
    ),
    Key(
        "train.evaluate_every",
        2000,
        "Steps between evaluations, with one at the end; 0 is never. Each saves a checkpoint",
        NOT_NEGATIVE,
        Trait.FREE_ON_RESUME,
    ),
    Key("train.checkpoint_every", 500, "Steps between checkpoints", POSITIVE, Trait.FREE_ON_RESUME),
    Key(
        "train.keep_checkpoints",
        2,
        "How many of the latest checkpoints are kept. The best is kept as well",
        POSITIVE,
        Trait.FREE_ON_RESUME,
    ),
    Key(
        "train.keep_every",
        0,
        "Multiples of this step are saved and kept for good; 0 is none",
        NOT_NEGATIVE,
        Trait.FREE_ON_RESUME,
    ),
    Key(
        "train.profile_start",
        0,
        "The first step of a profiler trace; 0 is none",
        NOT_NEGATIVE,
        Trait.FREE_ON_RESUME,
    ),
    Key("train.profile_steps", 5, "Steps in that trace", POSITIVE, Trait.FREE_ON_RESUME),
    Key(
        "train.peak_tflops",
        0.0,
        "One device's peak, for the logged utilisation; 0 looks it up",
        NOT_NEGATIVE,
        Trait.FREE_ON_RESUME,
    ),
    Key(
        "train.tune",
        True,
        "Tune decoding and calibrate on `data.dev` when training ends",
        traits=Trait.FREE_ON_RESUME,
    ),
    Key(
        "train.deterministic",
        False,
        "Make a step on a GPU repeatable, so that a resumed run ends with the same bits",
        traits=Trait.FREE_ON_RESUME,
    ),
    Key(
        "train.trackers",
        (),
        "[Experiment trackers](#trackers) that also get the log",
        any_of("wandb", "mlflow"),
        Trait.FREE_ON_RESUME,
    ),
    Key(
        "decode.composer",
        "expected_overlap",
        "How word scores become spans: `expected_overlap`, `ngram`, `syntactic`, or a composer "
        "that a plugin registers",
        NAME,
        _DECODING,
    ),
    Key(
        "decode.composer_options",
        (),
        "The settings that a [plugin's composer](extending.md) declares for itself",
        OPTION_PAIRS,
        _DECODING,
    ),
    Key(
        "decode.style",
        "",
        "`short` or `long` answers, from a model that was trained on [both](data.md#mixtures). In "
        "training, the style of the sources that name none",
        Range(lambda style: style in ("", *STYLES), " or ".join(STYLES), STYLES),
        _MODEL_INPUT,
    ),
    Key(
        "decode.joining",
        "clean",
        "`clean` [tidies](methods.md#clean-text) the chosen spans. `plain` joins whole words with "
        "spaces, as the papers do",
        one_of("clean", "plain"),
        _DECODING,
    ),
    Key(
        "decode.yes_no",
        True,
        "False answers a yes/no question with the sentence that decides it. That suits a model "
        "that saw too few to learn them",
        traits=_DECODING,
    ),
    Key(
        "decode.pointer_weight",
        0.0,
        "The pointer's share in the word scores of the multi-span reader, or of a rationale",
        SHARE,
        _DECODING,
    ),
    Key(
        "decode.threshold",
        0.5,
        "The score that an n-gram or a constituent must exceed",
        RATE,
        _DECODING,
    ),
    Key("decode.n_max", 2, "The longest n-gram. 1 is a threshold on words", POSITIVE, _DECODING),
    Key(
        "decode.alpha", 1.0, "The longest constituent, as a share of its sentence", SHARE, _DECODING
    ),
    Key(
        "decode.length_weight",
        0.7,
        "Expected overlap's `w`: higher gives longer answers",
        POSITIVE,
        _DECODING,
    ),
    Key(
        "decode.run_charge",
        0.15,
        "Expected overlap's charge for each span: higher gives fewer spans",
        NOT_NEGATIVE,
        _DECODING,
    ),
    Key(
        "decode.parser",
        "",
        "A folder of Stanza models, in place of the official ones. Naming one adds "
        "syntactic spans to tuning",
        traits=_DECODING,
    ),
    Key(
        "decode.max_span_length",
        128,
        "A one-span reader's longest answer in tokens. A public SQuAD checkpoint opens with 30",
        POSITIVE,
        _SCORING,
    ),
    Key(
        "decode.ranker",
        "model",
        "What ranks the passages: `model`, `order` (their given order), or a cross-encoder's id "
        "or folder. `ID@REVISION` pins it",
        traits=_SCORING,
    ),
    Key(
        "decode.shortlist",
        0,
        "How many of a question's passages are ranked and read, once a faster cross-encoder has "
        "[picked them](serving.md#a-shortlist). 0 is all",
        NOT_NEGATIVE,
        _SCORING,
    ),
    Key(
        "decode.shortlist_ranker",
        "cross-encoder/ms-marco-TinyBERT-L2-v2",
        "The id or folder of the cross-encoder that picks the shortlist",
        NAME,
        _SCORING,
    ),
    Key(
        "decode.engine",
        "jax",
        "What runs a span reader and its ranker. `onnx` and `onnx_int8` are "
        "[ONNX Runtime](serving.md#onnx-runtime), on the CPU",
        one_of("jax", "onnx", "onnx_int8"),
        _SCORING,
    ),
    Key(
        "decode.answer_passages",
        1,
        "How many of the best passages an answer may draw spans from",
        POSITIVE,
        _DECODING,
    ),
    Key(
        "decode.read_passages",
        0,
        "How many of the best passages a generator reads. 0 is all",
        NOT_NEGATIVE,
        _SCORING,
    ),
    Key("decode.abstain_threshold", 0.5, "Abstain below this score", SHARE, _DECODING),
    Key(
        "decode.top_k",
        1,
        "The most answers to give: the best, and its alternatives",
        POSITIVE,
        Trait.READER | Trait.FREE_ON_RESUME,
    ),
    Key("decode.beams", 5, "A generator's beam width. 1 is greedy search", POSITIVE, _SCORING),
    Key(
        "decode.length_penalty",
        1.0,
        "Beams are ranked by log probability over length to this power: higher gives longer "
        "answers",
        traits=_SCORING,
    ),
    Key(
        "decode.early_stopping",
        False,
        "End a search once as many answers have ended as it has beams. "
        "[Faster](performance.md#generation), but misses some long answers",
        traits=_SCORING,
    ),
    Key(
        "decode.rationale",
        "logit_sum",
        "The rationale is the span with the highest `logit_sum`, or `expected_overlap`",
        one_of("logit_sum", "expected_overlap"),
        _DECODING,
    ),
    Key(
        "decode.choice",
        "likeliest",
        "A generator answers with the `likeliest` beam, or [weighs them all]"
        "(methods.md#choosing-among-the-beams) for `minimum_risk`",
        one_of("likeliest", "minimum_risk"),
        _SCORING,
    ),
    Key(
        "decode.beam_temperature",
        1.0,
        "Divides the beams' scores in a minimum-risk choice: lower trusts the likeliest beam more",
        POSITIVE,
        _DECODING,
    ),
    Key(
        "decode.rationale_weight",
        0.0,
        "The share of the rationale's word scores in a minimum-risk choice. The rest is the beams'",
        SHARE,
        _DECODING,
    ),
    Key(
        "decode.rationale_candidate",
        False,
        "A minimum-risk choice may take the rationale's own text",
        traits=_DECODING,
    ),
    Key(
        "decode.prefer_supported",
        False,
        "Pass over a beam with a number, a name or a negation that its source does not support",
        traits=_SCORING,
    ),
    Key(
        "decode.restore_characters",
        True,
        "Mend the characters that a generator's tokenizer loses",
        traits=_DECODING,
    ),
    Key(
        "decode.lexical_check",
        True,
        "Warn of generated numbers and names that have no source",
        traits=_DECODING,
    ),
    Key("mesh.data", -1, "Devices that split the batch", AXIS, Trait.FREE_ON_RESUME),
    Key("mesh.fsdp", 1, "Devices that split the batch and the weights", AXIS, Trait.FREE_ON_RESUME),
    Key("mesh.tensor", 1, "Devices that split each layer", AXIS, Trait.FREE_ON_RESUME),
)

KEYS = {key.name: key for key in _DECLARED}
# By the keyword of `Reader.load`, as in "threshold" or "dtype".
READER_SETTINGS = {key.short_name: key for key in _DECLARED if Trait.READER in key.traits}


def values_with(config: "ConfigDict", trait: Trait) -> dict[str, Any]:
    """The values of the keys that have `trait`, by dotted name, in alphabetical order."""
    return {name: config[name] for name in sorted(KEYS) if trait in KEYS[name].traits}


def values_without(config: "ConfigDict", trait: Trait) -> dict[str, Any]:
    """The values of all the other keys."""
    return {name: config[name] for name in sorted(KEYS) if trait not in KEYS[name].traits}


def row_settings(config: "ConfigDict") -> dict[str, Any]:
    """All that the prepared rows depend on in a config."""
    switches = values_with(config, Trait.SWITCHES_ROWS)
    are_set = {name: bool(value) for name, value in switches.items()}
    return values_with(config, Trait.CHANGES_ROWS) | are_set


def settings_with(trait: Trait) -> set[str]:
    """The keywords of `Reader.load` whose keys have `trait`."""
    return {name for name, key in READER_SETTINGS.items() if trait in key.traits}
