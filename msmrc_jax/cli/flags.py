"""Every command's flags. Imports nothing slow, so that `--help` is instant."""

import argparse
from collections.abc import Sequence
from typing import Any

from msmrc_jax import __version__
from msmrc_jax.errors import InputError
from msmrc_jax.formats.names import parse_columns

_OVERRIDE = "--config."
# The settings that `Reader.load` takes.
_DECODING = {
    "composer": "expected_overlap, ngram or syntactic",
    "threshold": "the score that an n-gram or constituent must exceed",
    "n_max": "the longest n-gram",
    "alpha": "the longest constituent, as a share of its sentence",
    "length_weight": "for expected overlap: higher gives longer answers",
    "run_charge": "for expected overlap: higher gives fewer spans",
    "parser": "a folder of Stanza models, in place of the official English ones",
    "max_span_length": "a one-span reader's longest answer, in tokens",
    "ranker": "'model', 'order' (the passages' own), or a cross-encoder's id or folder",
    "answer_passages": "how many of the best passages an answer may draw spans from",
    "abstain_threshold": "abstain below this score",
    "beams": "a generator's beam width",
    "length_penalty": "higher makes a generator prefer longer answers",
    "early_stopping": "true or false: end a search once as many answers have ended as it has beams",
    "max_answer_length": "a generator's longest answer, in tokens",
    "fusion": "true or false: a generator reads every passage apart, so that none is cut",
    "restore_characters": "true or false: mend characters that a generator's tokenizer loses",
    "lexical_check": "true or false: warn of generated numbers and names with no source",
}


def parse(argv: Sequence[str]) -> argparse.Namespace:
    argv, overrides = _split_overrides(argv)
    parser = _parser()
    arguments = parser.parse_args(argv)
    if overrides and "config" not in arguments:
        parser.error(f"{_OVERRIDE}KEY=VALUE goes with `train`, `prepare` and `plan` only")
    arguments.overrides = overrides
    return arguments


def decoding_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    given = {name: getattr(arguments, name) for name in _DECODING}
    return {name: value for name, value in given.items() if value is not None}


def layout(arguments: argparse.Namespace) -> dict[str, Any]:
    """The readers' keyword arguments."""
    return {"format": arguments.format, "columns": parse_columns(arguments.column)}


def _split_overrides(argv: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    rest, overrides, words = [], {}, iter(argv)
    for word in words:
        if not word.startswith(_OVERRIDE):
            rest.append(word)
            continue
        key, equals, value = word.removeprefix(_OVERRIDE).partition("=")
        if not equals and (value := next(words, "--")).startswith("--"):
            raise InputError(f"{word} needs a value, as in {word}=VALUE")
        overrides[key] = value
    return rest, overrides


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="msmrc", description="Train and run readers whose answers are tied to their source."
    )
    parser.add_argument("--version", action="version", version=f"msmrc_jax {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    train = command("train", "Train a model. The same line again resumes.")
    _config(train)
    train.add_argument("--workdir", required=True, metavar="DIR", help="the run's folder")

    answer = command("answer", "Answer one question, or a file of them.")
    _model(answer)
    source = answer.add_mutually_exclusive_group(required=True)
    source.add_argument("--question", metavar="TEXT")
    source.add_argument("--input", metavar="FILE", help="a data file; - for standard input")
    answer.add_argument("--passage", action="append", metavar="TEXT", help="repeat for several")
    answer.add_argument("--output", metavar="FILE", help="write JSON Lines here")
    answer.add_argument(
        "--output-format",
        choices=("text", "jsonl", "marco"),
        help="highlighted text, our records, or the official scorer's (default: text for a"
        " question in a terminal, else jsonl)",
    )
    _layout(answer)
    _decoding(answer, abstention=True)

    evaluate = command("evaluate", "Answer labelled data, then score the answers.")
    _model(evaluate)
    evaluate.add_argument("data", metavar="DATA", help="a data file or a named split")
    evaluate.add_argument("--output", metavar="FILE", help="also write the answers here")
    evaluate.add_argument(
        "--show-answers", type=_count, default=0, metavar="N", help="print the first N, highlighted"
    )
    evaluate.add_argument("--save", action="store_true", help="keep the figures for `tables`")
    _scoring(evaluate)
    _decoding(evaluate, abstention=True)

    score = command("score", "Score a file of answers against references, matched by id.")
    score.add_argument("predictions", metavar="PREDICTIONS")
    score.add_argument("data", metavar="REFERENCES")
    score.add_argument("--baseline", metavar="FILE", help="other predictions, to compare in pairs")
    _scoring(score)

    tune = command("tune", "Sweep decoding settings, calibrate, and save the best with the model.")
    _model(tune)
    tune.add_argument("data", metavar="DATA", help="labelled rows that you will not report on")
    tune.add_argument("--output", metavar="DIR", help="save to a new export, not to MODEL")
    _references(tune)
    _json(tune)
    _decoding(tune, abstention=False)

    check = command("check", "Describe a data file, and list its faults by line.")
    check.add_argument("data", metavar="DATA", help="a data file or a named split")
    _json(check)
    _layout(check)

    prepare = command("prepare", "Label and tokenise the training data; `train` does it too.")
    _config(prepare)
    prepare.add_argument("--parse", action="store_true", help="also parse the dev data's passages")

    plan = command("plan", "Compile the training step, and report memory and FLOPs for each chip.")
    _config(plan)
    plan.add_argument("--topology", metavar="NAME", help="a TPU such as v5e-16 (default: local)")
    plan.add_argument(
        "--rows-per-question",
        type=_positive,
        metavar="N",
        help="full-length passages or windows of a question (default: from the config)",
    )
    _json(plan)

    export = command("export", "Write a model as one portable folder.")
    _model(export)
    export.add_argument("out", metavar="OUT", help="a new or empty folder")

    report = command("report", "Write one HTML page of a model's figures and answers.")
    _model(report)
    report.add_argument("data", metavar="DATA", help="a data file or a named split")
    report.add_argument("--output", required=True, metavar="FILE", help="the page")
    report.add_argument("--limit", type=_positive, metavar="N", help="read only the first N rows")
    report.add_argument(
        "--show-answers", type=_count, default=1000, metavar="N", help="to browse (default: 1000)"
    )
    _references(report)
    _decoding(report, abstention=True)

    tables = command("tables", "Print the papers' tables, with the figures of your runs.")
    tables.add_argument("folder", metavar="DIR", help="a folder of runs")
    _json(tables)
    return parser


def _count(text: str) -> int:
    return 0 if text == "0" else _positive(text)


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, not a table")


def _config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", required=True, metavar="NAME_OR_FILE")
    parser.epilog = "Override any setting with --config.KEY=VALUE, as in --config.train.steps=100."


def _model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run, an export, or a Hugging Face model")
    parser.add_argument("--step", type=int, help="a run's checkpoint (default: its best)")


def _layout(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", help="the data's layout, where it can't be recognised")
    parser.add_argument(
        "--column", action="append", default=[], metavar="FIELD=NAME", help="the data's own name"
    )


def _references(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--references", choices=("answers", "well_formed"), default="answers")
    _layout(parser)


def _scoring(parser: argparse.ArgumentParser) -> None:
    _references(parser)
    _json(parser)
    parser.add_argument("--per-example", metavar="FILE", help="write each question's scores here")
    parser.add_argument("--generic-rouge", action="store_true", help="add rouge-score's figures")


def _decoding(parser: argparse.ArgumentParser, abstention: bool) -> None:
    group = parser.add_argument_group("decoding (default: the model's own settings)")
    if abstention:
        group.add_argument("--no-abstain", action="store_true", help="always give the best answer")
    for name, summary in _DECODING.items():
        group.add_argument(f"--{name.replace('_', '-')}", metavar="VALUE", help=summary)
