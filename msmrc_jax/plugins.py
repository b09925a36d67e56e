"""Loading a user's own code, and the registries in which it names what it adds."""

import difflib
import hashlib
import importlib
import inspect
import os
import re
import sys
import traceback
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import NoReturn, TypeVar

import cloudpickle

from msmrc_jax.errors import InputError

Entry = TypeVar("Entry")

_PACKAGE = __name__.partition(".")[0]
_VALID_NAME = re.compile(r"\w[\w.-]*")


def load_plugin(file_or_module: str | os.PathLike[str]) -> ModuleType:
    """Runs a Python file or imports a module, so that what it registers can be named in a config.

    Returns the module. A file is run again each time, so an edited one takes effect.
    """
    name = os.fspath(file_or_module)
    is_file = name.endswith(".py") or os.sep in name or os.path.isfile(name)
    try:
        return _run_file(Path(name).expanduser()) if is_file else importlib.import_module(name)
    except InputError as error:
        raise InputError(f"plugin {name}: {error}") from error
    except (Exception, SystemExit) as error:
        raise InputError(f"plugin {name} failed to load: {_describe(error)}") from error


class Registry(dict[str, Entry]):
    """The built-in and added things of one kind, by name. It can be pickled, as a copy.

    `key` is the config key that names one of them.
    """

    def __init__(self, kind: str, key: str, built_in: Mapping[str, Entry]) -> None:
        super().__init__(built_in)
        self._kind = kind
        self._key = key
        # For each added name, the file or notebook that registered it.
        self._sources: dict[str, str] = {}

    def __missing__(self, name: str) -> NoReturn:
        """Refuses an unknown name, with the nearest known one and the way to load a plugin."""
        known = f"one of {', '.join(self)}" if self else "registered"
        nearest = difflib.get_close_matches(name.lower(), self, n=1)
        suggestion = f" Did you mean {nearest[0]!r}?" if nearest else ""
        raise InputError(
            f"{self._key} must be {known}, not {name!r}.{suggestion} If a plugin registers that"
            f" {self._kind}, pass --plugin FILE_OR_MODULE, or import it first in Python"
        )

    def require(self, name: str) -> None:
        if name not in self:
            self.__missing__(name)

    def add(self, name: str, entry: Entry) -> None:
        """Registers `entry`. Only the file or notebook that took a name may register it again."""
        check_name(self._kind, name)
        if name in self and name not in self._sources:
            raise InputError(f"{name!r} is a built-in {self._kind}; choose another name")
        source = _calling_source()
        if self._sources.setdefault(name, source) != source:
            raise InputError(
                f"the {self._kind} {name!r} is already registered by {self._sources[name]};"
                " choose another name"
            )
        self[name] = entry


def check_name(kind: str, name: str) -> None:
    """Refuses a name that a config or a flag could not spell."""
    if not isinstance(name, str) or not _VALID_NAME.fullmatch(name):
        raise InputError(
            f"a {kind} needs a name of letters, digits, '_', '.' and '-', not {name!r}, as in"
            f' register_{kind}("my_{kind}")'
        )


def source_fingerprint(classes: Iterable[type]) -> str:
    """A digest that changes with the files that define `classes`, the package's own apart."""
    digest = hashlib.sha256()
    for cls in classes:
        digest.update(cls.__qualname__.encode())
        if cls.__module__.partition(".")[0] in (_PACKAGE, *sys.stdlib_module_names):
            continue
        file = getattr(inspect.getmodule(cls), "__file__", None)
        # A notebook has no file. Its class is pickled with all the code that it refers to.
        has_file = file and os.path.isfile(file)
        digest.update(Path(str(file)).read_bytes() if has_file else cloudpickle.dumps(cls))
    return digest.hexdigest()


def _run_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise InputError("there is no such file")
    path = path.resolve()
    # A plugin may import the files beside it, as a script may.
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    importlib.invalidate_caches()
    # The file's own name may be another module's.
    module = ModuleType(f"msmrc_plugin_{hashlib.sha256(os.fsencode(path)).hexdigest()[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    # Worker processes are sent the code that was loaded. They need not find the file, nor import
    # what only its other parts use, such as JAX.
    cloudpickle.register_pickle_by_value(module)
    # Python's cached bytecode can miss an edit made within the same second.
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module


def _calling_source() -> str:
    """The file of the nearest caller outside this package, or a notebook's module name."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        module = frame.f_globals.get("__name__", "")
        if module.partition(".")[0] != _PACKAGE:
            file = frame.f_globals.get("__file__")
            return os.path.realpath(file) if file else module
    return _PACKAGE


def _describe(error: BaseException) -> str:
    """The error, and the line of the plugin that led to it."""
    description = f"{type(error).__name__}: {error}"
    for frame in traceback.extract_tb(error.__traceback__):
        if frame.name == "<module>":
            return f"{description} ({frame.filename}, line {frame.lineno})"
    return description
