"""The command line that all launchers share: their own flags, `--`, then msmrc's arguments."""

import argparse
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

    def require(self, program: str, advice: str) -> None:
        if shutil.which(program) is None:
            self.error(f"{program} is not on PATH; {advice}")


def at_least(minimum: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < minimum:
            raise argparse.ArgumentTypeError(f"must be at least {minimum}, not {text}")
        return int(text)

    return integer
