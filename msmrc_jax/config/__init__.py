"""Every setting's default, type and range, and the loading of config files."""

import difflib
import math
import os
import runpy
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from msmrc_jax.errors import InputError
from msmrc_jax.formats.names import parse_columns

COMPOSERS = ("expected_overlap", "ngram", "syntactic")
# Special tokens and T5's "question:" and "context:" prompt take at most this much of a row.
FRAME_TOKENS = 8


class Rule(NamedTuple):
    holds: Callable[[Any], bool]
    wording: str


def _one_of(*choices: str) -> Rule:
    return Rule(lambda value: value in choices, f"one of {', '.join(choices)}")


ANY = Rule(lambda value: True, "")
POSITIVE = Rule(lambda value: value > 0, "above 0")
NOT_NEGATIVE = Rule(lambda value: value >= 0, "0 or more")
SHARE = Rule(lambda value: 0 <= value <= 1, "from 0 to 1")
RATE = Rule(lambda value: 0 <= value < 1, "at least 0 and below 1")
SEED = Rule(lambda value: 0 <= value < 2**31, "from 0 to 2147483647")
AXIS = Rule(lambda value: value > 0 or value == -1, "above 0, or -1 for all remaining devices")

# docs/configs.md explains each key. A key's type is its default's; a tuple is a list of strings.
KEYS: dict[str, tuple[Any, Rule]] = {
    "task": ("multispan", _one_of("multispan", "onespan", "reag", "seq2seq")),
    "seed": (0, SEED),
    "model.backbone": ("google-bert/bert-base-uncased", ANY),
    "model.revision": ("", ANY),
    "model.pretrained": (True, ANY),
    "model.max_length": (512, POSITIVE),
    "model.max_question_length": (64, POSITIVE),
    "model.max_answer_length": (50, POSITIVE),
    "model.window_overlap": (64, NOT_NEGATIVE),
    "model.dropout": (0.1, RATE),
    "model.attention_dropout": (0.1, RATE),
    "model.dtype": ("float32", _one_of("float32", "bfloat16", "auto")),
    "model.remat": (False, ANY),
    "model.fused_attention": (False, ANY),
    "model.attention_backend": ("auto", _one_of("auto", "reference")),
    "model.relevance_head": (True, ANY),
    "model.yes_no_head": (True, ANY),
    "model.fusion": (False, ANY),
    "data.train": ((), ANY),
    "data.dev": ("", ANY),
    "data.format": ("", ANY),
    "data.encoding": ("", ANY),
    "data.columns": ((), ANY),
    "data.references": ("answers", _one_of("answers", "well_formed")),
    "data.skip_bad_records": (False, ANY),
    "data.negatives": (3, NOT_NEGATIVE),
    "data.borrow_share": (1.0, SHARE),
    "data.unanswerable_share": (0.05, SHARE),
    "data.cache_dir": ("", ANY),
    "data.workers": (0, NOT_NEGATIVE),
    "loss.word": ("squared", _one_of("squared", "cross_entropy")),
    "loss.word_weight": (0.25, POSITIVE),
    "loss.boundary_weight": (1.0, NOT_NEGATIVE),
    "loss.relevance_weight": (1.0, POSITIVE),
    "loss.anchor_weight": (0.1, NOT_NEGATIVE),
    "loss.beta_start": (1.0, NOT_NEGATIVE),
    "loss.beta_end": (0.1, NOT_NEGATIVE),
    "loss.extra": ((), ANY),
    "train.epochs": (3.0, POSITIVE),
    "train.steps": (0, NOT_NEGATIVE),
    "train.batch_size": (48, POSITIVE),
    "train.microbatches": (1, POSITIVE),
    "train.learning_rate": (5e-5, POSITIVE),
    "train.new_head_rate_factor": (1.0, POSITIVE),
    "train.frozen_share": (0.0, SHARE),
    "train.warmup_share": (0.1, RATE),
    "train.weight_decay": (0.01, NOT_NEGATIVE),
    "train.clip_norm": (1.0, POSITIVE),
    "train.log_every": (20, POSITIVE),
    "train.evaluate_every": (2000, NOT_NEGATIVE),
    "train.checkpoint_every": (500, POSITIVE),
    "train.keep_checkpoints": (2, POSITIVE),
    "train.keep_every": (0, NOT_NEGATIVE),
    "train.profile_start": (0, NOT_NEGATIVE),
    "train.profile_steps": (5, POSITIVE),
    "train.peak_tflops": (0.0, NOT_NEGATIVE),
    "train.tune": (True, ANY),
    "train.deterministic": (False, ANY),
    "train.trackers": ((), ANY),
    "decode.composer": ("expected_overlap", _one_of(*COMPOSERS)),
    "decode.threshold": (0.5, RATE),
    "decode.n_max": (2, POSITIVE),
    "decode.alpha": (1.0, SHARE),
    "decode.length_weight": (0.7, POSITIVE),
    "decode.run_charge": (0.15, NOT_NEGATIVE),
    "decode.parser": ("", ANY),
    "decode.max_span_length": (128, POSITIVE),
    "decode.ranker": ("model", ANY),
    "decode.answer_passages": (1, POSITIVE),
    "decode.abstain_threshold": (0.5, SHARE),
    "decode.beams": (5, POSITIVE),
    "decode.length_penalty": (1.0, ANY),
    "decode.early_stopping": (False, ANY),
    "decode.restore_characters": (True, ANY),
    "decode.lexical_check": (True, ANY),
    "mesh.data": (-1, AXIS),
    "mesh.fsdp": (1, AXIS),
    "mesh.tensor": (1, AXIS),
}
# These may differ between the hosts of a run. The data files are compared by content instead.
PLACES = ("data.train", "data.dev", "data.cache_dir", "data.workers")
# These suit a run to its hardware, or only watch it.
FREE_ON_RESUME = (
    *PLACES,
    "mesh.",
    "decode.",
    "model.remat",
    "model.fused_attention",
    "model.attention_backend",
    "train.deterministic",
    "train.trackers",
    "train.microbatches",
    "train.log_every",
    "train.evaluate_every",
    "train.checkpoint_every",
    "train.keep_",
    "train.profile_",
    "train.peak_tflops",
    "train.tune",
)


def load_config(
    config: str | os.PathLike[str] | None = None, overrides: Mapping[str, Any] | None = None
) -> ConfigDict:
    """Loads a shipped config by name, a Python file with `get_config()`, or else the defaults.

    `overrides` maps dotted keys, such as "train.steps", to values or to their spelling as text.
    """
    values = {} if config is None else flatten(_run_config_file(os.fspath(config)))
    return resolve({**values, **(overrides or {})})


def resolve(values: Mapping[str, Any]) -> ConfigDict:
    """Checks dotted settings, and fills in the defaults of the others."""
    for key in values:
        if key not in KEYS:
            raise InputError(f"unknown config key {key!r}; did you mean {_nearest_key(key)!r}?")
    config = ConfigDict()
    for key, (default, _) in KEYS.items():
        section, _, name = key.rpartition(".")
        if section and section not in config:
            # Types are checked here, on use, so that `config.data.train = "a.jsonl"` is allowed.
            config[section] = ConfigDict(type_safe=False)
        (config[section] if section else config)[name] = _checked(key, values.get(key, default))
    _check_together(config)
    config.lock()
    return config


def flatten(config: ConfigDict | Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in config.items():
        if isinstance(value, ConfigDict | Mapping):
            values |= flatten(value, f"{prefix}{name}.")
        else:
            values[prefix + name] = value
    return values


def config_names() -> list[str]:
    return sorted(path.stem for path in _config_folder().glob("[a-z]*.py"))


def _config_folder() -> Path:
    # A wheel holds configs/ inside the package; a checkout holds it beside the package.
    packaged = Path(__file__).parents[1] / "configs"
    return packaged if packaged.is_dir() else Path(__file__).parents[2] / "configs"


def _run_config_file(name: str) -> ConfigDict | Mapping[str, Any]:
    path = _config_folder() / f"{name}.py" if name in config_names() else Path(name)
    if not path.is_file() or path.suffix != ".py":
        close = difflib.get_close_matches(name, config_names(), n=1)
        hint = f"did you mean {close[0]!r}?" if close else f"use {', '.join(config_names())}"
        raise InputError(f"{name!r} is neither a config's name nor a Python file; {hint}")
    try:
        config = runpy.run_path(str(path))["get_config"]()
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except Exception as error:
        raise InputError(
            f"{path}: get_config() could not be run: {type(error).__name__}: {error}"
        ) from error
    if not isinstance(config, ConfigDict | Mapping):
        raise InputError(f"{path}: get_config() must return a ConfigDict, not {config!r}")
    return config


def _nearest_key(key: str) -> str:
    same_name = [known for known in KEYS if known.rpartition(".")[2] == key.rpartition(".")[2]]
    return difflib.get_close_matches(key, same_name or list(KEYS), n=1, cutoff=0)[0]


def _checked(key: str, value: Any) -> Any:
    default, rule = KEYS[key]
    kinds = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
    try:
        value = _converted(value, type(default))
    except (TypeError, ValueError, KeyError):
        kind = kinds.get(type(default), "text, or a list of texts")
        raise InputError(f"{key} must be {kind}, not {value!r}") from None
    if not rule.holds(value):
        raise InputError(f"{key} must be {rule.wording}, not {value!r}")
    return value


def _converted(value: Any, kind: type) -> Any:
    if kind is bool:
        return {"true": True, "1": True, "false": False, "0": False}[str(value).lower()]
    if kind is str:
        return os.fspath(value)
    if kind is tuple:
        if isinstance(value, str | os.PathLike):
            text = os.fspath(value)
            listed = text[1:-1] if text.startswith(("(", "[")) else text
            # Commas separate items, unless they are part of a file's name.
            value = [text] if os.path.exists(text) else listed.split(",")
            value = [item.strip(" '\"") for item in value]
        return tuple(os.fspath(item) for item in value if item)
    number = float(value)
    if isinstance(value, bool) or not math.isfinite(number) or kind(number) != number:
        raise ValueError(value)
    return kind(number)


def _check_together(config: ConfigDict) -> None:
    model = config.model
    room = model.max_length - model.max_question_length - FRAME_TOKENS
    if model.window_overlap >= room:
        raise InputError(
            f"model.window_overlap ({model.window_overlap}) must be below the {max(room, 0)} tokens"
            f" that model.max_length ({model.max_length}) leaves after model.max_question_length"
            f" ({model.max_question_length}); lower one of those two or raise the length"
        )
    if list(config.mesh.values()).count(-1) > 1:
        raise InputError("only one of mesh.data, mesh.fsdp and mesh.tensor can be -1")
    parse_columns(config.data.columns)
