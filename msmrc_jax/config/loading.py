"""Turns shipped names, config files and overrides into a checked config."""

import contextlib
import contextvars
import difflib
import os
import runpy
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from msmrc_jax.config.keys import KEYS, READER_SETTINGS
from msmrc_jax.config.origin import Origin, ShippedValues, TrackedConfig, set_origin
from msmrc_jax.errors import InputError

# Special tokens and T5's "question:" and "context:" prompt take at most this much of a row.
_FRAME_TOKENS = 8

# Config files call `load_config` themselves. All the calls under the outermost one share this
# record, and take a shipped config from it if it is there.
_shipped_values: contextvars.ContextVar[ShippedValues] = contextvars.ContextVar("shipped_values")


def load_config(
    config: str | os.PathLike[str] | None = None, overrides: Mapping[str, Any] | None = None
) -> ConfigDict:
    """Loads a shipped config by name, a Python file with `get_config()`, or else the defaults.

    `overrides` maps dotted keys, such as "train.steps", to values or to their spelling as text.
    """
    source = None if config is None else _shipped_name_or_path(os.fspath(config))
    with using_shipped_values(_shipped_values.get({})) as shipped:
        values = {} if source is None else _values_of(source, shipped)
    loaded = resolve({**values, **(overrides or {})})
    checked_overrides = {name: loaded[name] for name in overrides or {}}
    set_origin(loaded, Origin(source, checked_overrides, dict(shipped)))
    return loaded


@contextlib.contextmanager
def using_shipped_values(shipped: ShippedValues) -> Iterator[ShippedValues]:
    """Inside the block, `load_config` reads shipped configs from `shipped`, and adds any others."""
    token = _shipped_values.set(shipped)
    try:
        yield shipped
    finally:
        _shipped_values.reset(token)


def resolve(values: Mapping[str, Any]) -> ConfigDict:
    """Checks the values of some dotted keys, and fills in the defaults of the others."""
    for name in values:
        if name not in KEYS:
            raise InputError(f"unknown config key {name!r}; did you mean {_nearest_key(name)!r}?")
    config = TrackedConfig()
    for name, key in KEYS.items():
        section_name = name.rpartition(".")[0]
        if section_name and section_name not in config:
            # Types are checked here, on use, so that `config.data.train = "a.jsonl"` is allowed.
            config[section_name] = TrackedConfig(type_safe=False)
        section = config[section_name] if section_name else config
        section[key.short_name] = key.check(values.get(name, key.default))
    _check_keys_agree(config)
    return config.lock()


def with_settings(config: ConfigDict, settings: Mapping[str, Any]) -> ConfigDict:
    """A copy of `config` with keywords of `Reader.load` applied, as in `{"threshold": 0.3}`."""
    values = flatten(config)
    for name, value in settings.items():
        key = READER_SETTINGS.get(name)
        # `resolve` refuses an unknown name, and suggests the nearest.
        values[key.name if key else f"decode.{name}"] = value
    return resolve(values)


def flatten(config: ConfigDict | Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """A nested config's values, by dotted key."""
    values: dict[str, Any] = {}
    for name, value in config.items():
        if isinstance(value, ConfigDict | Mapping) and f"{prefix}{name}" not in KEYS:
            values |= flatten(value, f"{prefix}{name}.")
        else:
            values[f"{prefix}{name}"] = value
    return values


def config_names() -> list[str]:
    """The names of the shipped configs."""
    return sorted(path.stem for path in _shipped_folder().glob("[a-z]*.py"))


def call_config_file(source: str, function: str) -> Any:
    """Runs a shipped config or a config file, and returns what its `function()` gives."""
    source = _shipped_name_or_path(source)
    path = _shipped_folder() / f"{source}.py" if source in config_names() else Path(source)
    try:
        defined = runpy.run_path(str(path))
        if function not in defined:
            raise InputError(f"it does not define {function}()")
        result = defined[function]()
        # A generator runs here, so that its errors name the file too.
        return list(result) if isinstance(result, Iterator) else result
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except Exception as error:
        raise InputError(
            f"{path}: {function}() could not be run: {type(error).__name__}: {error}"
        ) from error


def _shipped_folder() -> Path:
    # A wheel holds configs/ inside the package; a checkout holds it beside the package.
    packaged = Path(__file__).parents[1] / "configs"
    return packaged if packaged.is_dir() else Path(__file__).parents[2] / "configs"


def _shipped_name_or_path(source: str) -> str:
    """A shipped config's name, even if it was given by its path, or else an absolute path."""
    names = config_names()
    if source in names:
        return source
    path = Path(source)
    if not path.is_file() or path.suffix != ".py":
        close = difflib.get_close_matches(source, names, n=1)
        hint = f"did you mean {close[0]!r}?" if close else f"use {', '.join(names)}"
        raise InputError(f"{source!r} is neither a config's name nor a Python file; {hint}")
    if path.stem in names and path.parent.samefile(_shipped_folder()):
        return path.stem
    return str(path.absolute())


def _values_of(source: str, shipped: ShippedValues) -> dict[str, Any]:
    """A config's values by dotted key. Adds a shipped config to `shipped`, if it is not there."""
    if source in shipped:
        return shipped[source]
    config = call_config_file(source, "get_config")
    if not isinstance(config, ConfigDict | Mapping):
        raise InputError(f"{source}: get_config() must return a ConfigDict, not {config!r}")
    values = flatten(config)
    if source in config_names():
        checked = flatten(resolve(values))
        shipped[source] = {
            name: value for name, value in checked.items() if value != KEYS[name].default
        }
    return values


def _nearest_key(name: str) -> str:
    short_name = str(name).rpartition(".")[2]
    namesakes = [key.name for key in KEYS.values() if key.short_name == short_name]
    return difflib.get_close_matches(str(name), namesakes or list(KEYS), n=1, cutoff=0)[0]


def _check_keys_agree(config: ConfigDict) -> None:
    model = config.model
    room = model.max_length - model.max_question_length - _FRAME_TOKENS
    if model.window_overlap >= room:
        raise InputError(
            f"model.window_overlap ({model.window_overlap}) must be below the {max(room, 0)} tokens"
            f" that model.max_length ({model.max_length}) leaves after model.max_question_length"
            f" ({model.max_question_length}); lower one of those two or raise the length"
        )
    if model.joint_passages and config.task in ("ordered", "reag", "seq2seq"):
        raise InputError(f"model.joint_passages is for multispan and onespan, not {config.task}")
    if list(config.mesh.values()).count(-1) > 1:
        raise InputError("only one of mesh.data, mesh.fsdp and mesh.tensor can be -1")
