"""Loading a user's own code, and the registries in which it names what it adds."""

import ast
import contextlib
import difflib
import hashlib
import importlib
import importlib.metadata
import importlib.util
import inspect
import os
import pickletools
import re
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import NoReturn, TypeVar

import cloudpickle

from msmrc_jax.errors import InputError

Entry = TypeVar("Entry")

_PACKAGE = __name__.partition(".")[0]
_NOT_USERS_CODE = {_PACKAGE, *sys.stdlib_module_names}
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


def source_fingerprint(definitions: Iterable[type | ModuleType]) -> str:
    """A digest that changes with the files of these classes or modules, and all that they import.

    An installed library counts by its version, and any other package by all its Python files.
    """
    digest = hashlib.sha256()
    imported: set[str] = set()
    for definition in definitions:
        digest.update(getattr(definition, "__qualname__", "").encode())
        module = inspect.getmodule(definition)
        if module and module.__name__.partition(".")[0] in _NOT_USERS_CODE:
            continue
        if module and os.path.isfile(file := getattr(module, "__file__", None) or ""):
            source = Path(file).read_bytes()
            imported |= {module.__package__ or "", *_imports(source)}
            # These may have been imported by a computed name.
            imported |= {held.__name__ for held in vars(module).values() if inspect.ismodule(held)}
        else:  # A notebook's class is pickled with its code, and the names of the modules it uses.
            source = cloudpickle.dumps(definition)
            imported |= {str(word) for _, word, _ in pickletools.genops(source)} & {*sys.modules}
        digest.update(source)
    for source in _sources_of(imported):
        digest.update(source)
    return digest.hexdigest()


def _sources_of(modules: set[str]) -> Iterator[bytes]:
    """What identifies the modules' packages, and those that they import. Nothing is imported."""
    seen = {"", "__main__", *_NOT_USERS_CODE}
    distributions: Mapping[str, list[str]] = {}
    while unseen := {module.partition(".")[0] for module in modules} - seen:
        name = min(unseen)
        seen.add(name)
        loaded = sys.modules.get(name)
        spec = getattr(loaded, "__spec__", None) if loaded else importlib.util.find_spec(name)
        if spec is None:
            continue
        folders = list(map(Path, spec.submodule_search_locations or ()))
        places = folders or [Path(spec.origin or "")]
        if any({"site-packages", "dist-packages"} & {*place.parts} for place in places):
            distributions = distributions or importlib.metadata.packages_distributions()
            versions = map(importlib.metadata.version, distributions.get(name, ()))
            yield f"{name} {sorted(versions)}".encode()
            continue
        files = sorted(file for place in places for file in (place, *place.rglob("*.py")))
        sources = [file.read_bytes() for file in files if file.is_file()]
        modules = modules.union(*map(_imports, sources))
        # After an edit, a module runs its old code until it is reloaded, which renews its spec.
        yield from vars(spec).setdefault("msmrc_first_sources", sources) + sources


def _imports(source: bytes) -> Iterator[str]:
    """The modules that the source's absolute imports name, inside functions too."""
    with contextlib.suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module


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
