"""The command line that all launchers share: their own flags, `--`, then msmrc's arguments."""

import argparse
import itertools
import re
import shutil
import sys
from collections.abc import Callable
from typing import NoReturn

MISTAKE = 2  # msmrc's status, and ours, for what no retry can mend
SAVED_AND_STOPPED = 143


class Parser(argparse.ArgumentParser):
    def __init__(self, description: str | None) -> None:
        super().__init__(
            description=description,
            usage="%(prog)s [options] -- MSMRC_ARGUMENTS ...",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        self.add_argument("--dry-run", action="store_true", help="print the commands; run nothing")

    def error(self, message: str) -> NoReturn:
        self.exit(MISTAKE, f"{self.prog}: {message}\n")

    def parse(self) -> argparse.Namespace:
        """The launcher's flags, with all that follows the first `--` untouched in `.msmrc`."""
        words = sys.argv[1:]
        split = words.index("--") if "--" in words else len(words)
        args, unknown = self.parse_known_args(words[:split])
        args.msmrc = words[split + 1 :]
        if unknown:
            self.error(f"unknown argument {unknown[0]}; msmrc's own arguments go after --")
        if not args.msmrc:
            self.error("give msmrc's arguments after --, as in: -- train --config=NAME ...")
        return args

    def add_max_restarts(self) -> None:
        self.add_argument(
            "--max-restarts",
            type=at_least(0),
            default=20,
            metavar="N",
            help="start again at most this often (default: %(default)s)",
        )

    def add_grace(self, default: int, meaning: str) -> None:
        text = f"{meaning} (default: %(default)s)"
        self.add_argument(
            "--grace", type=at_least(1), default=default, metavar="SECONDS", help=text
        )

    def add_passed_flags(self, name: str, program: str, example: str) -> None:
        text = f"a further flag for `{program}`, as in {name}={example}; may be repeated"
        self.add_argument(name, action="append", default=[], metavar="FLAG", help=text)

    def require(self, program: str, advice: str) -> None:
        if shutil.which(program) is None:
            self.error(f"{program} is not on PATH; {advice}")

    def require_lasting_outputs(self, msmrc: list[str]) -> None:
        """Refuses paths on a cloud worker's own disk, which vanishes with the worker."""
        for word, following in itertools.pairwise([*msmrc, "-"]):
            flag, equals, value = word.partition("=")
            path = value if equals else following
            lasts = path == "-" or path.startswith("/") or "://" in path
            if flag in ("--workdir", "--output", "--per-example") and not lasts:
                self.error(
                    f"{flag} {path} would be lost with the worker; "
                    "give a gs:// path, or an absolute path on a shared mount"
                )


def at_least(minimum: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < minimum:
            raise argparse.ArgumentTypeError(f"must be at least {minimum}, not {text}")
        return int(text)

    return integer


def matching(pattern: str, wanted: str) -> Callable[[str], str]:
    def checked(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise argparse.ArgumentTypeError(f"must be {wanted}, not {text!r}")
        return text

    return checked


# For values that other tools put into scripts, YAML or shell commands without quoting them.
plain_word = matching(r"\w[\w.,:/@+-]*", "one word of letters, digits and _.,:/@+-")
resource_name = matching(
    r"[a-z]([a-z0-9-]{0,38}[a-z0-9])?", "up to 40 of a-z, 0-9 and -, starting with a letter"
)
