"""A blinded sheet on which people rate two models' answers, as in the REAG paper's Table 4."""

import csv
import json
import os
import random
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from msmrc_jax import atomic
from msmrc_jax.analysis.comparison import check_same_questions
from msmrc_jax.analysis.study import Study
from msmrc_jax.analysis.table import Table
from msmrc_jax.errors import InputError
from msmrc_jax.evaluation.intervals import mean_interval
from msmrc_jax.example import Example
from msmrc_jax.formats.files import DataFile
from msmrc_jax.formats.layouts.delimited import cells_under_header
from msmrc_jax.formats.names import normalised_name
from msmrc_jax.table import with_interval

_HEADER = ("row", "question", "passages", "gold", "answer_a", "answer_b", "a_correct", "b_correct")
# The columns that are read back, as `normalised_name` spells them.
_RATED_COLUMNS = ("row", "acorrect", "bcorrect")
# What a rater may write, and the accuracy that it stands for.
_VERDICTS = {
    **dict.fromkeys(["1", "1.0", "y", "yes", "true"], 100.0),
    **dict.fromkeys(["0", "0.0", "n", "no", "false"], 0.0),
}
# A spreadsheet refuses a cell of more than 32,767 characters.
_MAX_CELL_LENGTH = 30_000
_KEY_SUFFIX = ".key.json"


class _SheetKey(NamedTuple):
    """What the raters must not see. It is stored as JSON beside the sheet."""

    models: list[str]  # The names of the two studies.
    figures: list[dict[str, float]]  # Each study's metrics on the sheet's questions.
    orders: list[list[int]]  # For each row, the studies behind answers A and B, as 0 or 1.
    answers: list[list[str]]  # For each row, those two answers.


def write_rating_sheet(
    first: Study, second: Study, sheet: str | os.PathLike[str], count: int = 100, seed: int = 0
) -> Path:
    """Writes a CSV of random answerable questions, with each pair of answers in random order.

    Returns the path of the key that says which is which; keep that from the raters. A sheet that
    is there already may hold ratings, so it is never replaced.
    """
    check_same_questions(first, second)
    studies = (first, second)
    rng = random.Random(seed)
    answerable = [index for index, example in enumerate(first.examples) if example.answers]
    indices = rng.sample(answerable, min(count, len(answerable)))
    orders = [rng.sample([0, 1], 2) for _ in indices]
    key = _SheetKey(
        models=[study.name for study in studies],
        figures=[study.measurements.take(indices).summary() for study in studies],
        orders=orders,
        answers=[
            [studies[number].answers[index].text or "(no answer)" for number in order]
            for index, order in zip(indices, orders, strict=True)
        ],
    )

    sheet_path = Path(sheet).expanduser()
    key_path = sheet_path.with_suffix(_KEY_SUFFIX)
    if not sheet_path.exists() and not key_path.exists():
        atomic.write_json(key_path, key._asdict())
    elif not key_path.exists() or _read_key(key_path) != key:
        raise InputError(f"{sheet_path} or its key is there from other answers; use another name")
    if not sheet_path.exists():
        _write_sheet(sheet_path, [first.examples[index] for index in indices], key.answers)
    return key_path


def score_ratings(
    sheet: str | os.PathLike[str], key: str | os.PathLike[str] | None = None
) -> Table:
    """Returns each model's percentage of answers that are rated right.

    `key` is the file that `write_rating_sheet` returned. By default it is found beside the sheet.
    """
    sheet_key = _read_key(Path(key or Path(sheet).with_suffix(_KEY_SUFFIX)).expanduser())
    ratings_by_model: list[list[float]] = [[], []]
    for row_number, verdicts in _read_verdicts(DataFile(sheet), len(sheet_key.orders)):
        for model, verdict in zip(sheet_key.orders[row_number - 1], verdicts, strict=True):
            if verdict:
                ratings_by_model[model].append(_VERDICTS[verdict])

    rows = []
    for model, ratings in enumerate(ratings_by_model):
        mean, low, high = mean_interval(ratings)
        rows.append(
            {"model": sheet_key.models[model], "rated": len(ratings)}
            | with_interval("semantic_accuracy", mean if ratings else None, (low, high))
            | {metric: sheet_key.figures[model][metric] for metric in ("rouge_l", "bleu_1")}
        )
    return Table(rows)


def _write_sheet(path: Path, examples: list[Example], answer_pairs: list[list[str]]) -> None:
    # The byte-order mark tells Excel that this is UTF-8.
    with atomic.staged(path) as staged, staged.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(_HEADER)
        for number, (example, answers) in enumerate(zip(examples, answer_pairs, strict=True), 1):
            passages = "\n\n".join(example.passages)
            gold = "\n".join(example.answers or ())
            cells = map(_as_text, [example.question, passages, gold, *answers])
            writer.writerow([number, *cells, "", ""])


def _as_text(cell: str) -> str:
    """Guards a cell that a spreadsheet would run as a formula, or rewrite as a date or a number."""
    needs_guard = cell.lstrip().startswith(("=", "+", "-", "@")) or cell[:1].isdigit()
    guard = "'" if needs_guard else ""
    return guard + cell[:_MAX_CELL_LENGTH]


def _read_key(path: Path) -> _SheetKey:
    try:
        return _SheetKey(**json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"{path} is not a rating sheet's key ({error}); name it") from error


def _read_verdicts(file: DataFile, row_count: int) -> Iterator[tuple[int, list[str]]]:
    """Yields each row's number and two verdicts. Raters may sort rows, and leave cells blank."""

    def is_header(cells: list[str]) -> bool:
        return set(_RATED_COLUMNS) <= set(map(normalised_name, cells))

    wanted = "row, a_correct and b_correct; save the sheet as CSV"
    (_, header, _), *rows = cells_under_header(file, is_header, wanted)
    names = [normalised_name(cell) for cell in header]
    seen = set()
    for line, cells, fault in rows:
        place = f"{file.name}:{line}"
        if fault:
            raise InputError(f"{place}: {fault}")
        if not "".join(cells).strip():
            continue
        row = dict(zip(names, cells, strict=False))  # It may leave out its last, blank cells.
        number, *verdicts = (row.get(name, "").strip().lower() for name in _RATED_COLUMNS)
        number = number.removesuffix(".0")
        if not number.isdecimal() or not 0 < int(number) <= row_count or int(number) in seen:
            raise InputError(f"{place}: row {number!r} is unknown or repeated; restore it")
        for verdict in verdicts:
            if verdict and verdict not in _VERDICTS:
                raise InputError(f"{place}: {verdict!r} is no rating; write yes or no")
        seen.add(int(number))
        yield int(number), verdicts
