"""The command line that all launchers share: their own flags, `--`, then msmrc's arguments."""

import argparse
import contextlib
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from typing import NoReturn

from msmrc_command import UsageError
from statuses import MISTAKE


class Parser(argparse.ArgumentParser):
    """An argument parser whose errors are one line, with the flags that several launchers take."""

    def __init__(self, description: str | None) -> None:
        super().__init__(
            description=description,
            usage="%(prog)s [options] -- MSMRC_ARGUMENTS ...",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        self.add_argument("--dry-run", action="store_true", help="print the commands; run nothing")
        self.add_argument(
            "--max-restarts",
            type=at_least(0),
            default=20,
            metavar="N",
            help="start again at most this often (default: %(default)s)",
        )

    def error(self, message: str) -> NoReturn:
        self.exit(MISTAKE, f"{self.prog}: {message}\n")

    def parse(self) -> argparse.Namespace:
        """Returns the launcher's flags, with all that follows `--` in `.msmrc_arguments`."""
        words = sys.argv[1:]
        separator = words.index("--") if "--" in words else len(words)
        args, unknown = self.parse_known_args(words[:separator])
        args.msmrc_arguments = words[separator + 1 :]
        if unknown:
            self.error(f"unknown argument {unknown[0]}; msmrc's own arguments go after --")
        if not args.msmrc_arguments:
            self.error("give msmrc's arguments after --, as in: -- train --config=NAME ...")
        return args

    @contextlib.contextmanager
    def reporting_usage_errors(self) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            self.error(str(error))

    def add_grace(self, default: int, meaning: str) -> None:
        self.add_argument(
            "--grace",
            type=at_least(1),
            default=default,
            metavar="SECONDS",
            help=f"{meaning} (default: %(default)s)",
        )

    def add_passed_flags(self, name: str, program: str, example: str) -> None:
        """Adds a flag whose values are handed to `program`."""
        meaning = f"a further flag for `{program}`, as in {name}={example}; may be repeated"
        self.add_argument(name, action="append", default=[], metavar="FLAG", help=meaning)

    def add_installation_flags(self) -> None:
        """Adds the flags that say what else to install on a cloud worker."""
        self.add_argument(
            "--extra",
            type=plain_word,
            action="append",
            default=[],
            help="also install this extra of msmrc_jax, such as parse; may be repeated",
        )
        self.add_argument(
            "--install",
            type=_requirement,
            action="append",
            default=[],
            metavar="PACKAGE",
            help="also install this package, which a plugin needs; may be repeated",
        )

    def require_program(self, program: str, advice: str) -> None:
        if shutil.which(program) is None:
            self.error(f"{program} is not on PATH; {advice}")


def at_least(minimum: int) -> Callable[[str], int]:
    """An argparse type for whole numbers from `minimum` up."""

    def integer(text: str) -> int:
        if int(text) < minimum:
            raise argparse.ArgumentTypeError(f"must be at least {minimum}, not {text}")
        return int(text)

    return integer


def _matching(pattern: str, description: str) -> Callable[[str], str]:
    def checked(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise argparse.ArgumentTypeError(f"must be {description}, not {text!r}")
        return text

    return checked


# For values that other tools put into scripts, YAML or shell commands without quoting them.
plain_word = _matching(r"\w[\w.,:/@+-]*", "one word of letters, digits and _.,:/@+-")
resource_name = _matching(
    r"[a-z]([a-z0-9-]{0,38}[a-z0-9])?", "up to 40 of a-z, 0-9 and -, starting with a letter"
)
_requirement = _matching(
    r"\w[\w.,:/@+<>=!~*\[\]-]*", "a requirement without spaces, as in rich>=13"
)
