"""Every command's flags. Imports nothing slow, so `--help` is instant."""

import argparse
import re
from collections.abc import Sequence
from typing import Any

from msmrc_jax import __version__
from msmrc_jax.config.keys import READER_SETTINGS
from msmrc_jax.errors import InputError
from msmrc_jax.formats.names import parse_columns

_OVERRIDE_PREFIX = "--config."
_COMMON_SETTINGS = ("top_k", "abstain_threshold", "style", "ranker", "engine", "dtype", "workers")
_DOCUMENTS_HELP = "folders or files of Markdown, text, reStructuredText, HTML, PDF or DOCX"


class _Command(argparse.ArgumentParser):
    """One command's parser. Its help lists the flags in the order in which they are added."""

    def value(self, name: str, metavar: str, help: str, **options: Any) -> None:
        self.add_argument(name, metavar=metavar, help=help, **options)

    def repeated(self, name: str, metavar: str, help: str) -> None:
        self.value(name, metavar, help, action="append", default=[])

    def number(self, name: str, help: str, default: int | None = None, least: int = 1) -> None:
        def parse_number(text: str) -> int:
            if not text.isdecimal() or int(text) < least:
                raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least} up")
            return int(text)

        help += f" (default: {default})" if default else ""
        self.value(name, "N", help, type=parse_number, default=default)

    def switch(self, name: str, help: str) -> None:
        self.add_argument(name, action="store_true", help=help)

    def choice(self, name: str, choices: Sequence[str], help: str) -> None:
        """The first of the `choices` is the default."""
        help += f" (default: {choices[0]})"
        self.add_argument(name, choices=choices, default=choices[0], help=help)


def build_parser(shows_all: bool = False) -> argparse.ArgumentParser:
    """A command is run by the function of its name, in the `module` of this folder."""
    description = "Train and run readers whose answers are tied to their source."
    parser = argparse.ArgumentParser(prog="msmrc", description=description)
    parser.add_argument("--version", action="version", version=f"msmrc_jax {__version__}")
    parser.set_defaults(plugin=[], topology=None)
    commands = parser.add_subparsers(
        dest="command", required=True, metavar="COMMAND", parser_class=_Command
    )

    def add_command(name: str, module: str, summary: str) -> _Command:
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.set_defaults(module=module)
        return command

    summary = "Train a model. The same line again resumes, and so does --workdir alone."
    train = add_command("train", "training", summary)
    train.value("--workdir", "DIR", "the run's folder", required=True)
    _add_config(train, required=False)

    summary = "Train or resume each run of a config's get_sweep(), in a folder of its own."
    sweep = add_command("sweep", "sweeping", summary)
    _add_config(sweep)
    sweep.value("--workdir", "DIR", "the folder that holds the runs", required=True)
    sweep.value("--test", "DATA", "evaluate each run on this, and print the papers' tables")
    sweep.value("--only", "INDEX_OR_NAME", "just this run")
    sweep.switch("--list", "print the runs as JSON, and train nothing")

    ask = add_command("ask", "asking", "Answer from documents, with quotes. Needs no training.")
    ask.value("documents", "PATH", _DOCUMENTS_HELP, nargs="+")
    _add_questions(ask, "JSON Lines or CSV with a question in each record; - for standard input")
    ask.value("--output", "FILE", "write the answers here")
    ask.add_argument(
        "--output-format",
        choices=("text", "jsonl", "data"),
        help="marked quotes, our records, or a data file of questions and passages to add answers"
        " to (default: text for a question in a terminal, else jsonl)",
    )
    _add_reader(ask, shows_all, model="--model")
    _add_layout(ask)

    answer = add_command("answer", "answering", "Answer one question, or a file of them.")
    _add_questions(answer, "a data file; - for standard input")
    answer.repeated("--passage", "TEXT", "a passage for the question; repeat for several")
    answer.value("--output", "FILE", "write the answers here")
    answer.add_argument(
        "--output-format",
        choices=("text", "jsonl", "marco"),
        help="highlighted text, our records, or the official scorer's (default: text for a"
        " question in a terminal, else jsonl)",
    )
    _add_reader(answer, shows_all)
    _add_layout(answer)

    summary = "Answer over HTTP. Set MSMRC_API_KEY to require a key."
    serve = add_command("serve", "answering", summary)
    serve.value("--host", "ADDRESS", "to listen on (default: %(default)s)", default="127.0.0.1")
    serve.number("--port", "0 is any", default=8000, least=0)
    serve.number("--max-batch", "the most questions in a batch", default=64)
    serve.number("--max-queue", "the most questions waiting, or in one list", default=1024)
    serve.number("--max-body-bytes", "the most bytes in a request", default=10_000_000)
    serve.repeated("--documents", "PATH", f"answer from these, as `ask` does: {_DOCUMENTS_HELP}")
    serve.value("model", "MODEL", "the same as --model", nargs="?", default=argparse.SUPPRESS)
    _add_reader(serve, shows_all, model="--model")
    serve.repeated("--column", "FIELD=NAME", "the records' own name for a field")

    evaluate = add_command("evaluate", "evaluating", "Answer labelled data, and score the answers.")
    evaluate.value("--output", "FILE", "also write the answers here")
    evaluate.number("--show-answers", "print the first N, highlighted", default=0, least=0)
    evaluate.switch("--save", "keep the figures with the model, for `tables`")
    evaluate.switch("--selected-passage", "give each question only its first selected passage")
    _add_scoring(evaluate)
    _add_reader(evaluate, shows_all)
    _add_labelled_data(evaluate)

    score = add_command("score", "data", "Score a file of answers against references, by id.")
    score.value("predictions", "PREDICTIONS", "our records, or the official scorer's")
    score.value("--baseline", "FILE", "other predictions, to compare in pairs")
    score.value("--language", "CODE", "give F1 and exact match by MLQA's rules for this language")
    _add_scoring(score)
    _add_labelled_data(score, "REFERENCES")

    summary = "Sweep decoding settings, calibrate, and save. Use rows that you will not report on."
    tune = add_command("tune", "saving", summary)
    tune.value("--output", "DIR", "save to a new export, not to MODEL")
    tune.switch("--grid", "print every setting that was tried, with its figures")
    tune.switch("--json", "print JSON")
    _add_reader(tune, shows_all, may_abstain=False)
    _add_labelled_data(tune)

    check = add_command("check", "data", "Describe a data file, and list its faults by line.")
    check.value("data", "DATA", "a data file or a named split")
    check.switch("--json", "print JSON, not a table")
    _add_layout(check)

    summary = "Label and tokenise the training data; `train` does it too."
    prepare = add_command("prepare", "training", summary)
    _add_config(prepare)
    prepare.switch("--parse", "also parse the dev data's passages")

    summary = "Compile the training step, and report its memory, and the run's steps and hours."
    plan = add_command("plan", "training", summary)
    _add_config(plan)
    plan.value("--topology", "NAME", "TPUs such as v5e-16, or GPUs such as h100-8 (default: local)")
    plan.number("--rows-per-question", "full-length passages or windows (default: from the config)")
    plan.switch("--json", "print JSON, not a table")

    export = add_command("export", "saving", "Write a model as one portable folder.")
    _add_model(export)
    export.value("out", "OUT", "a new or empty folder")
    export.choice("--format", ("safetensors", "onnx"), "onnx adds model.onnx and model.int8.onnx")

    report = add_command("report", "analysis", "Write an HTML page of figures and answers.")
    report.value("--output", "FILE", "the page", required=True)
    report.number("--limit", "read only the first N rows")
    report.number("--show-answers", "to browse", default=1000, least=0)
    _add_reader(report, shows_all)
    _add_labelled_data(report)

    summary = "Print the papers' tables with your runs' figures, or compare two groups of runs."
    tables = add_command("tables", "analysis", summary)
    tables.value("folder", "DIR", "a folder of runs")
    group = "A group is KEY=VALUE[,KEY=VALUE...], or a folder or pattern under DIR"
    tables.value("--compare", "GROUP", f"the first group minus the second. {group}", nargs=2)
    tables.switch("--json", "print JSON, not a table")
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
    given = [name for name in READER_SETTINGS if getattr(arguments, name) is not None]
    return {name: READER_SETTINGS[name].check(getattr(arguments, name)) for name in given}


def layout(arguments: argparse.Namespace) -> dict[str, Any]:
    """The flags that say how to read the data, as keywords for `read_examples`."""
    columns = parse_columns(arguments.column)
    return {"format": arguments.format, "columns": columns, "encoding": arguments.encoding}


def _add_config(command: _Command, required: bool = True) -> None:
    command.epilog = "Override any setting with --config.KEY=VALUE, as in --config.train.steps=100."
    command.value("--config", "NAME_OR_FILE", "a shipped config, or your own", required=required)
    command.repeated("--plugin", "FILE_OR_MODULE", "code that adds tasks, composers or losses")


def _add_questions(command: _Command, input_help: str) -> None:
    questions = command.add_mutually_exclusive_group(required=True)
    questions.add_argument("--question", metavar="TEXT", help="one question")
    questions.add_argument("--input", metavar="FILE", help=input_help)


def _add_model(command: _Command, name: str = "model") -> None:
    default = "" if name == "model" else " (default for documents: google/flan-t5-large)"
    command.value(name, "MODEL", f"a run, an export, or a Hugging Face model{default}")
    command.number("--step", "a run's checkpoint (default: its best)", least=0)
    command.value("--revision", "NAME", "a Hugging Face model's commit, branch or tag")
    command.repeated("--plugin", "FILE_OR_MODULE", "code that adds tasks or composers")


def _add_reader(
    command: _Command, shows_all: bool, may_abstain: bool = True, model: str = "model"
) -> None:
    """Adds a model, and a flag for each keyword of `Reader.load`."""
    if may_abstain:
        command.switch("--no-abstain", "always give the best answer")
    rare_flags = command.add_argument_group("decoding settings (default: the model's own)")
    for name in dict.fromkeys([*_COMMON_SETTINGS, *READER_SETTINGS]):
        key = READER_SETTINGS[name]
        is_common = name in _COMMON_SETTINGS
        without_links = re.sub(r"\[(.*?)\]\(.*?\)", r"\1", key.meaning)
        meaning = without_links.replace("`", "'").replace("%", "%%")
        metavar = "true|false" if isinstance(key.default, bool) else "VALUE"
        (command if is_common else rare_flags).add_argument(
            f"--{name.replace('_', '-')}",
            metavar=None if key.range.choices else metavar,
            choices=key.range.choices or None,
            help=meaning if is_common or shows_all else argparse.SUPPRESS,
        )
    _add_model(command, model)
    command.add_argument("--help-all", action="help", help="also show the decoding settings")


def _add_layout(command: _Command) -> None:
    command.value("--format", "NAME", "the data's layout, where it can't be recognised")
    command.value("--encoding", "NAME", "the data's encoding, such as cp1250 (default: detected)")
    command.repeated("--column", "FIELD=NAME", "the data's own name for a field")


def _add_labelled_data(command: _Command, metavar: str = "DATA") -> None:
    command.value("data", metavar, "a data file or a named split")
    command.choice("--references", ("answers", "well_formed"), "what to score against")
    _add_layout(command)


def _add_scoring(command: _Command) -> None:
    command.switch("--json", "print JSON, not a table")
    command.value("--per-example", "FILE", "write each question's scores here")
    command.switch("--generic-rouge", "add rouge-score's figures")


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
