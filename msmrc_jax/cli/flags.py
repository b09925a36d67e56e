"""Every command's flags, as a table for argparse. Imports nothing slow, so `--help` is instant."""

import argparse
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from msmrc_jax import __version__
from msmrc_jax.config.key import Key
from msmrc_jax.config.keys import READER_SETTINGS
from msmrc_jax.errors import InputError

_OVERRIDE_PREFIX = "--config."
_COMMON_SETTINGS = ("top_k", "abstain_threshold", "style", "ranker", "engine", "dtype", "workers")
_OVERRIDE_HELP = "Override any setting with --config.KEY=VALUE, as in --config.train.steps=100."


class Flag:
    """One argument. A flag with no `metavar` and no `choices` is a switch.

    Only `--help-all` lists a `rare` flag. Exactly one of a command's `alternative` flags must be
    given. `options` go to `add_argument`.
    """

    def __init__(
        self,
        name: str,
        metavar: str | None,
        help: str,
        *,
        rare: bool = False,
        alternative: bool = False,
        **options: Any,
    ) -> None:
        self.name = name
        self.rare = rare
        self.alternative = alternative
        is_switch = metavar is None and "choices" not in options
        kind = {"action": "store_true"} if is_switch else {"metavar": metavar}
        self.options = {"help": help, **kind, **options}


class Command(NamedTuple):
    summary: str
    flags: list[Flag]


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _limit(name: str, default: int, what: str) -> Flag:
    return Flag(name, "N", f"the most {what} (default: {default})", type=_positive, default=default)


def _setting_flag(key: Key) -> Flag:
    """The flag of a config key. `reader_settings` converts and checks its value."""
    without_links = re.sub(r"\[(.*?)\]\(.*?\)", r"\1", key.meaning)
    metavar = "true|false" if isinstance(key.default, bool) else "VALUE"
    return Flag(
        f"--{key.short_name.replace('_', '-')}",
        None if key.range.choices else metavar,
        without_links.replace("`", "'").replace("%", "%%"),
        rare=key.short_name not in _COMMON_SETTINGS,
        choices=key.range.choices or None,
    )


_REPEATED: dict[str, Any] = {"action": "append", "default": []}

_DATA = Flag("data", "DATA", "a data file or a named split")
_JSON = Flag("--json", None, "print JSON, not a table")
_NO_ABSTAIN = Flag("--no-abstain", None, "always give the best answer")
_PLUGIN = Flag(
    "--plugin", "FILE_OR_MODULE", "code that adds tasks, composers or losses", **_REPEATED
)
_CONFIG = [
    Flag("--config", "NAME_OR_FILE", "a shipped config, or your own", required=True),
    _PLUGIN,
]
_MODEL = [
    Flag("model", "MODEL", "a run, an export, or a Hugging Face model"),
    Flag("--step", "N", "a run's checkpoint (default: its best)", type=int),
    Flag("--revision", "NAME", "a Hugging Face model's commit, branch or tag"),
    _PLUGIN,
]
_SETTINGS = [
    _setting_flag(READER_SETTINGS[name])
    for name in dict.fromkeys([*_COMMON_SETTINGS, *READER_SETTINGS])
]
_READER = [*_SETTINGS, *_MODEL]
_COLUMN = Flag("--column", "FIELD=NAME", "the data's own name for a field", **_REPEATED)
_LAYOUT = [
    Flag("--format", "NAME", "the data's layout, where it can't be recognised"),
    Flag("--encoding", "NAME", "the data's text encoding, such as cp1250 (default: detected)"),
    _COLUMN,
]
_REFERENCES = [
    Flag(
        "--references",
        None,
        "what to score against",
        choices=("answers", "well_formed"),
        default="answers",
    ),
    *_LAYOUT,
]
_SCORING = [
    *_REFERENCES,
    _JSON,
    Flag("--per-example", "FILE", "write each question's scores here"),
    Flag("--generic-rouge", None, "add rouge-score's figures"),
]

# Each is run by the module of the same name in this folder.
COMMANDS = {
    "train": Command(
        "Train a model. The same line again resumes, and so does --workdir alone.",
        [
            Flag("--config", "NAME_OR_FILE", "a shipped config, or your own (default: the run's)"),
            Flag("--workdir", "DIR", "the run's folder", required=True),
            _PLUGIN,
        ],
    ),
    "sweep": Command(
        "Train or resume each run of a config's get_sweep(), in a folder of its own.",
        [
            *_CONFIG,
            Flag("--workdir", "DIR", "the folder that holds the runs", required=True),
            Flag("--only", "INDEX_OR_NAME", "just this run"),
            Flag("--list", None, "print the runs as JSON, and train nothing"),
        ],
    ),
    "answer": Command(
        "Answer one question, or a file of them.",
        [
            Flag("--question", "TEXT", "one question", alternative=True),
            Flag("--input", "FILE", "a data file; - for standard input", alternative=True),
            Flag(
                "--passage", "TEXT", "a passage for the question; repeat for several", **_REPEATED
            ),
            Flag("--output", "FILE", "write the answers here"),
            Flag(
                "--output-format",
                None,
                "highlighted text, our records, or the official scorer's (default: text for a"
                " question in a terminal, else jsonl)",
                choices=("text", "jsonl", "marco"),
            ),
            _NO_ABSTAIN,
            *_READER,
            *_LAYOUT,
        ],
    ),
    "serve": Command(
        "Answer over HTTP. Set MSMRC_API_KEY to require a key.",
        [
            *_READER,
            Flag("--host", "ADDRESS", "to listen on (default: %(default)s)", default="127.0.0.1"),
            Flag("--port", "N", "0 is any (default: %(default)s)", type=_count, default=8000),
            _limit("--max-batch", 64, "questions in a batch"),
            _limit("--max-queue", 1024, "questions waiting, or in one list"),
            _limit("--max-body-bytes", 10_000_000, "bytes in a request"),
            _NO_ABSTAIN,
            _COLUMN,
        ],
    ),
    "evaluate": Command(
        "Answer labelled data, then score the answers.",
        [
            *_READER,
            _DATA,
            Flag("--output", "FILE", "also write the answers here"),
            Flag("--show-answers", "N", "print the first N, highlighted", type=_count, default=0),
            Flag("--save", None, "keep the figures with the model, for `tables`"),
            _NO_ABSTAIN,
            *_SCORING,
        ],
    ),
    "score": Command(
        "Score a file of answers against references, matched by id.",
        [
            Flag("predictions", "PREDICTIONS", "our records, or the official scorer's"),
            Flag("data", "REFERENCES", "a data file or a named split"),
            Flag("--baseline", "FILE", "other predictions, to compare in pairs"),
            Flag("--language", "CODE", "give F1 and exact match by MLQA's rules for this language"),
            *_SCORING,
        ],
    ),
    "tune": Command(
        "Sweep decoding settings, calibrate, and save the best with the model.",
        [
            *_READER,
            Flag("data", "DATA", "labelled rows that you will not report on"),
            Flag("--output", "DIR", "save to a new export, not to MODEL"),
            Flag("--grid", None, "print every setting that was tried, with its figures"),
            _JSON,
            *_REFERENCES,
        ],
    ),
    "check": Command(
        "Describe a data file, and list its faults by line.", [_DATA, _JSON, *_LAYOUT]
    ),
    "prepare": Command(
        "Label and tokenise the training data; `train` does it too.",
        [*_CONFIG, Flag("--parse", None, "also parse the dev data's passages")],
    ),
    "plan": Command(
        "Compile the training step, and report memory and FLOPs for each chip.",
        [
            *_CONFIG,
            Flag(
                "--topology", "NAME", "TPUs such as v5e-16, or GPUs such as h100-8 (default: local)"
            ),
            Flag(
                "--rows-per-question",
                "N",
                "full-length passages or windows of a question (default: from the config)",
                type=_positive,
            ),
            _JSON,
        ],
    ),
    "export": Command(
        "Write a model as one portable folder.",
        [
            *_MODEL,
            Flag("out", "OUT", "a new or empty folder"),
            Flag(
                "--format",
                None,
                "onnx adds model.onnx and model.int8.onnx (default: safetensors)",
                choices=("safetensors", "onnx"),
            ),
        ],
    ),
    "report": Command(
        "Write one HTML page of a model's figures and answers.",
        [
            *_READER,
            _DATA,
            Flag("--output", "FILE", "the page", required=True),
            Flag("--limit", "N", "read only the first N rows", type=_positive),
            Flag("--show-answers", "N", "to browse (default: 1000)", type=_count, default=1000),
            _NO_ABSTAIN,
            *_REFERENCES,
        ],
    ),
    "tables": Command(
        "Print the papers' tables with the figures of your runs, or compare two groups of runs.",
        [
            Flag("folder", "DIR", "a folder of runs"),
            Flag(
                "--compare",
                "GROUP",
                "the first group minus the second. A group is KEY=VALUE[,KEY=VALUE...], or a"
                " folder or pattern under DIR",
                nargs=2,
            ),
            _JSON,
        ],
    ),
}


def build_parser(shows_all: bool = False) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="msmrc", description="Train and run readers whose answers are tied to their source."
    )
    parser.add_argument("--version", action="version", version=f"msmrc_jax {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        takes_config = any(flag.name == "--config" for flag in command.flags)
        subparser = subparsers.add_parser(
            name,
            help=command.summary,
            description=command.summary,
            epilog=_OVERRIDE_HELP if takes_config else None,
            allow_abbrev=False,
        )
        _add_flags(subparser, command.flags, shows_all)
    return parser


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """The command's arguments. Every `--config.KEY=VALUE` is gathered in `overrides`."""
    other_words, overrides = _split_overrides(argv)
    parser = build_parser(shows_all="--help-all" in other_words)
    arguments = parser.parse_args(other_words)
    if overrides and "config" not in arguments:
        parser.error(f"{_OVERRIDE_PREFIX}KEY=VALUE goes only with a command that takes --config")
    arguments.overrides = overrides
    return arguments


def reader_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """The settings that were given, as keywords for `Reader.load`."""
    given = {name: getattr(arguments, name) for name in READER_SETTINGS}
    return {
        name: READER_SETTINGS[name].check(text) for name, text in given.items() if text is not None
    }


def layout(arguments: argparse.Namespace) -> dict[str, Any]:
    """The flags that say how to read the data, as keywords for `read_examples`."""
    from msmrc_jax.formats.names import parse_columns

    columns = parse_columns(arguments.column)
    return {"format": arguments.format, "columns": columns, "encoding": arguments.encoding}


def _add_flags(parser: argparse.ArgumentParser, flags: list[Flag], shows_all: bool) -> None:
    rare_flags = parser.add_argument_group("decoding settings (default: the model's own)")
    alternatives = None
    for flag in flags:
        if flag.alternative:
            alternatives = alternatives or parser.add_mutually_exclusive_group(required=True)
            alternatives.add_argument(flag.name, **flag.options)
        elif flag.rare:
            hidden: dict[str, Any] = {} if shows_all else {"help": argparse.SUPPRESS}
            rare_flags.add_argument(flag.name, **(flag.options | hidden))
        else:
            parser.add_argument(flag.name, **flag.options)
    if any(flag.rare for flag in flags):
        parser.add_argument("--help-all", action="help", help="also show the decoding settings")


def _split_overrides(argv: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Takes out `--config.KEY=VALUE` and `--config.KEY VALUE`, so that a misspelt key reaches
    `load_config`, which suggests the right one."""
    other_words = []
    overrides = {}
    words = iter(argv)
    for word in words:
        if not word.startswith(_OVERRIDE_PREFIX):
            other_words.append(word)
            continue
        key, equals_sign, value = word.removeprefix(_OVERRIDE_PREFIX).partition("=")
        if not equals_sign:
            value = next(words, "--")
            if value.startswith("--"):
                raise InputError(f"{word} needs a value, as in {word}=VALUE")
        overrides[key] = value
    return other_words, overrides
