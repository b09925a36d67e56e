"""What a cloud worker needs beside the checkout: extras, other packages and the user's files."""

import ast
import base64
import dataclasses
import io
import re
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from msmrc_command import CHECKOUT, UsageError, flags

# A setting with one of these values needs that extra of setup.py.
_EXTRA_BY_VALUE = {"syntactic": "parse", "wandb": "wandb", "mlflow": "mlflow"}
_USER_FOLDER = "user_files"
# The files travel inside one command-line argument, which Linux limits to 128 KiB.
_MAX_ENCODED_BYTES = 64_000


@dataclasses.dataclass(frozen=True)
class UserFiles:
    """The user's plugin and config files, packed for a worker to unpack in its working folder."""

    # A .tar.gz in base64. Empty if there are no such files.
    archive: str
    # The arguments, with each file's path on the worker in place of its path here.
    msmrc_arguments: list[str]


def extras(accelerator_extra: str, requested: Iterable[str], msmrc_arguments: list[str]) -> str:
    """The extras to install, joined by commas: those asked for, and those that the command needs.

    Config files are read as text and never run, so an extra may be installed without need.
    """
    names = {accelerator_extra, "gcs", *requested}
    if "cuda12" in names:
        names.discard("cuda")
    for setting in _settings(msmrc_arguments):
        words = re.findall(r"[\w./-]+", setting)
        names.update(_EXTRA_BY_VALUE[word] for word in words if word in _EXTRA_BY_VALUE)
    if "parse" in names:
        _require_parser_for_language(msmrc_arguments)
    if unknown := names - _declared_extras():
        raise UsageError(f"setup.py has no extra named {min(unknown)}")
    return ",".join(sorted(names))


def require_installed_plugins(msmrc_arguments: list[str], packages: list[str]) -> None:
    """A plugin that is named as a module is not copied, so some package has to bring it."""
    for name, plugin, _ in flags(msmrc_arguments):
        is_module = name == "--plugin" and not _is_python_file(plugin)
        if is_module and not packages:
            raise UsageError(
                f"the workers would lack the module {plugin}; give its .py file to --plugin, or"
                " its package to --install"
            )


def pack_user_files(msmrc_arguments: list[str]) -> UserFiles:
    """Packs each local file that `--plugin` or `--config` names."""
    rewritten = list(msmrc_arguments)
    local_paths: dict[str, Path] = {}
    for name, value, position in flags(msmrc_arguments):
        if name not in ("--plugin", "--config") or not _is_python_file(value):
            continue
        path = Path(value).expanduser()
        if path.is_file() and path.resolve().parent != CHECKOUT / "configs":
            # A folder for each, since two files may have the same name.
            path_on_worker = f"{_USER_FOLDER}/{len(local_paths)}/{path.name}"
            local_paths[path_on_worker] = path
        elif path.is_file():
            path_on_worker = f"configs/{path.resolve().name}"
        elif value.startswith("/") or (CHECKOUT / value).is_file():
            continue  # On a mount that only the workers have, or in the checkout.
        else:
            raise UsageError(f"{name} {value}: there is no such file")
        rewritten[position] = rewritten[position].removesuffix(value) + path_on_worker
    return UserFiles(_encoded_archive(local_paths) if local_paths else "", rewritten)


def _require_parser_for_language(msmrc_arguments: list[str]) -> None:
    given = {re.split("[-.]", name)[-1]: value for name, value, _ in flags(msmrc_arguments)}
    if given.get("language", "en") not in ("", "en") and not given.get("parser"):
        raise UsageError(
            "the workers get only Stanza's English model; name a folder with the"
            f" {given['language']} one, which they can all read, as the parser"
        )


def _is_python_file(name: str) -> bool:
    return name.endswith(".py")


def _encoded_archive(local_paths: dict[str, Path]) -> str:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for path_on_worker, path in local_paths.items():
            content = path.read_bytes()
            member = tarfile.TarInfo(path_on_worker)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    encoded = base64.b64encode(buffer.getvalue()).decode()
    if len(encoded) > _MAX_ENCODED_BYTES:
        raise UsageError(
            "the plugin and config files are too large to send; make a package of the plugins,"
            " and give it to --install"
        )
    return encoded


def _settings(msmrc_arguments: list[str]) -> Iterator[str]:
    """Every text that may be a setting's value, on the command line or in its config."""
    for name, value, _ in flags(msmrc_arguments):
        if name == "--config":
            yield from _texts_in_config(value, seen=set())
        elif name in ("--parser", "--config.decode.parser") and value:
            yield "syntactic"
        elif name == "--composer" or name.startswith("--config."):
            yield value


def _texts_in_config(name: str, seen: set[str]) -> Iterator[str]:
    """The one-word strings in a config file, and in the configs that it builds on."""
    path = Path(name).expanduser() if _is_python_file(name) else CHECKOUT / f"configs/{name}.py"
    if not path.is_file():
        path = CHECKOUT / name
    if name in seen or not _is_python_file(path.name) or not path.is_file():
        return
    seen.add(name)
    try:
        tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError) as error:
        raise UsageError(f"{path} is not valid Python: {error}") from error
    for node in ast.walk(tree):
        text = node.value if isinstance(node, ast.Constant) else None
        if isinstance(text, str) and re.fullmatch(r"[\w.,/-]{1,200}", text):
            yield text
            yield from _texts_in_config(text, seen)
        if text == "decode.parser" or (isinstance(node, ast.Attribute) and node.attr == "parser"):
            yield "syntactic"


def _declared_extras() -> set[str]:
    setup = ast.parse((CHECKOUT / "setup.py").read_bytes())
    for node in ast.walk(setup):
        if isinstance(node, ast.keyword) and node.arg == "extras_require":
            keys = getattr(node.value, "keys", [])
            return {str(key.value) for key in keys if isinstance(key, ast.Constant)}
    return set()
