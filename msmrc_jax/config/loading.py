"""Turns shipped names, config files and overrides into a checked config."""

import difflib
import os
import runpy
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from msmrc_jax.config.answering import check_lengths
from msmrc_jax.config.keys import KEYS
from msmrc_jax.errors import InputError


class _Section(ConfigDict):
    """A config or one of its sections. A key is chosen once it is assigned, even its default."""

    # ConfigDict makes a field of every ordinary attribute, so this is set through `__dict__`.
    unchosen: frozenset[str] = frozenset()

    def __setitem__(self, name: str, value: Any) -> None:
        super().__setitem__(name, value)
        self.__dict__["unchosen"] = self.unchosen - {name}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.__dict__["unchosen"] = state["unchosen"]

    def set_default(self, name: str, value: Any) -> None:
        self[name] = value
        self.__dict__["unchosen"] |= {name}


def load_config(
    config: str | os.PathLike[str] | None = None, overrides: Mapping[str, Any] | None = None
) -> ConfigDict:
    """Loads a shipped config by name, a Python file with `get_config()`, or else the defaults.

    `overrides` maps dotted keys, such as "train.steps", to values or to their spelling as text.
    """
    given = {} if config is None else call_config_file(os.fspath(config), "get_config")
    if not isinstance(given, ConfigDict | Mapping):
        raise InputError(f"{config}: get_config() must return a ConfigDict, not {given!r}")
    return resolve(chosen_values(given) | dict(overrides or {}))


def resolve(chosen: Mapping[str, Any], defaults: Mapping[str, Any] | None = None) -> ConfigDict:
    """Checks the values of some dotted keys. The others take `defaults`, or else their own."""
    for name in chosen:
        if name not in KEYS:
            raise InputError(f"unknown config key {name!r}; did you mean {_nearest_key(name)!r}?")
    config = _Section()
    for name, key in KEYS.items():
        section_name = name.rpartition(".")[0]
        if section_name and section_name not in config:
            # Types are checked here, on use, so that `config.data.train = "a.jsonl"` is allowed.
            config[section_name] = _Section(type_safe=False)
        section = config[section_name] if section_name else config
        if name in chosen:
            section[key.short_name] = key.check(chosen[name])
        else:
            section.set_default(key.short_name, key.check((defaults or {}).get(name, key.default)))

    model = config.model
    if not model.inherit:  # Otherwise the lengths are not known yet.
        check_lengths(model.max_length, model.max_question_length, model.window_overlap)
    if list(config.mesh.values()).count(-1) > 1:
        raise InputError("only one of mesh.data, mesh.fsdp and mesh.tensor can be -1")
    return config.lock()


def flatten(config: ConfigDict | Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """A nested config's values, by dotted key."""
    values: dict[str, Any] = {}
    for name, value in config.items():
        if isinstance(value, ConfigDict | Mapping) and f"{prefix}{name}" not in KEYS:
            values |= flatten(value, f"{prefix}{name}.")
        else:
            values[f"{prefix}{name}"] = value
    return values


def chosen_values(config: ConfigDict | Mapping[str, Any]) -> dict[str, Any]:
    """The values that a config's author or its user gave, by dotted key."""
    sections = {"": config} | {f"{name}.": value for name, value in config.items()}
    unchosen = {
        prefix + name
        for prefix, section in sections.items()
        if isinstance(section, _Section)
        for name in section.unchosen
    }
    return {name: value for name, value in flatten(config).items() if name not in unchosen}


def config_names() -> list[str]:
    """The names of the shipped configs."""
    return sorted(path.stem for path in _shipped_folder().glob("[a-z]*.py"))


def call_config_file(source: str, function: str, default: Any = None) -> Any:
    """Runs a shipped config or a config file, and returns what its `function()` gives."""
    path = _path_of(source)
    try:
        defined = runpy.run_path(str(path))
        if function not in defined and default is not None:
            return default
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


def _path_of(source: str) -> Path:
    names = config_names()
    if source in names:
        return _shipped_folder() / f"{source}.py"
    path = Path(source)
    if not path.is_file() or path.suffix != ".py":
        close = difflib.get_close_matches(source, names, n=1)
        hint = f"did you mean {close[0]!r}?" if close else f"use {', '.join(names)}"
        raise InputError(f"{source!r} is neither a config's name nor a Python file; {hint}")
    return path.absolute()


def _nearest_key(name: str) -> str:
    short_name = str(name).rpartition(".")[2]
    namesakes = [key.name for key in KEYS.values() if key.short_name == short_name]
    return difflib.get_close_matches(str(name), namesakes or list(KEYS), n=1, cutoff=0)[0]
