"""A blinded sheet on which people rate two models' answers, as in the REAG paper's Table 4."""

import csv
import json
import os
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msmrc_jax import atomic
from msmrc_jax.analysis.comparison import check_paired
from msmrc_jax.analysis.study import Study
from msmrc_jax.analysis.table import Table, with_interval
from msmrc_jax.errors import InputError
from msmrc_jax.evaluation.intervals import mean_interval
from msmrc_jax.formats.files import DataFile
from msmrc_jax.formats.grids import cells_under_header
from msmrc_jax.formats.names import plain

_HEADER = ("row", "question", "passages", "gold", "answer_a", "answer_b", "a_correct", "b_correct")
_RATED = ("row", "acorrect", "bcorrect")
_VERDICTS = {
    **dict.fromkeys(["1", "1.0", "y", "yes", "true"], 100.0),
    **dict.fromkeys(["0", "0.0", "n", "no", "false"], 0.0),
}
# A spreadsheet refuses a cell of more than 32,767 characters.
_MAX_CELL = 30_000


def write_rating_sheet(
    first: Study, second: Study, sheet: str | os.PathLike[str], count: int = 100, seed: int = 0
) -> Path:
    """Writes a CSV of random answerable questions, with each pair of answers in random order.

    Returns the path of the key that says which is which; keep that from the raters. A sheet that
    is there already may hold ratings, so it is never replaced.
    """
    check_paired(first, second)
    rng, studies, path = random.Random(seed), (first, second), Path(sheet).expanduser()
    answerable = [index for index, example in enumerate(first.examples) if example.answers]
    chosen = rng.sample(answerable, min(count, len(answerable)))
    orders, rows = [rng.sample([0, 1], 2) for _ in chosen], []
    for index, order in zip(chosen, orders, strict=True):
        example, said = first.examples[index], [studies[i].answers[index].text for i in order]
        texts = [example.question, "\n\n".join(example.passages), "\n".join(example.answers or ())]
        rows.append(texts + [text or "(no answer)" for text in said])
    key = {
        "models": [study.name for study in studies],
        "figures": [study._measured.take(chosen).summary() for study in studies],
        "orders": orders,
        "answers": [row[-2:] for row in rows],
    }
    if path.exists() or _key_path(path).exists():
        if not _key_path(path).exists() or _read_key(_key_path(path)) != key:
            raise InputError(f"{path} or its key is there from other answers; use another name")
    else:
        atomic.write_json(_key_path(path), key)
    if not path.exists():
        # The byte-order mark tells Excel that this is UTF-8.
        with atomic.staged(path) as staged, staged.open("w", -1, "utf-8-sig", newline="") as file:
            numbered = ([n, *map(_as_text, row), "", ""] for n, row in enumerate(rows, 1))
            csv.writer(file).writerows([_HEADER, *numbered])
    return _key_path(path)


def score_ratings(
    sheet: str | os.PathLike[str], key: str | os.PathLike[str] | None = None
) -> Table:
    """Each model's share of answers that are rated right. `key` is by default beside the sheet."""
    found = _read_key(Path(key or _key_path(Path(sheet))).expanduser())
    verdicts: list[list[float]] = [[], []]
    for row, pair in _ratings(DataFile(sheet), len(found["orders"])):
        for model, verdict in zip(found["orders"][row - 1], pair, strict=True):
            verdicts[model] += [_VERDICTS[verdict]] if verdict else []
    rows = []
    for name, own, figures in zip(found["models"], verdicts, found["figures"], strict=True):
        mean, *bounds = mean_interval(own)
        rows.append(
            {"model": name, "rated": len(own)}
            | with_interval("semantic_accuracy", mean if own else None, bounds)
            | {metric: figures[metric] for metric in ("rouge_l", "bleu_1")}
        )
    return Table(rows)


def _as_text(cell: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, and rewrites one like a date."""
    changed = cell.lstrip().startswith(("=", "+", "-", "@")) or cell[:1].isdigit()
    return "'" * changed + cell[:_MAX_CELL]


def _key_path(sheet: Path) -> Path:
    return sheet.with_suffix(".key.json")


def _read_key(path: Path) -> dict[str, Any]:
    try:
        key = json.loads(path.read_bytes())
        return {name: key[name] for name in ("models", "figures", "orders", "answers")}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not a rating sheet's key ({error}); name it") from error


def _ratings(file: DataFile, count: int) -> Iterator[tuple[int, list[str]]]:
    """Each row's number and verdicts. Raters may sort the rows, and leave some blank."""

    def is_header(cells: list[str]) -> bool:
        return set(_RATED) <= set(map(plain, cells))

    def no_header(_: list[list[str]]) -> InputError:
        return InputError(f"{file.name}: no header has row, a_correct and b_correct; save as CSV")

    (_, header, _), *rows = cells_under_header(file, is_header, no_header)
    columns, seen = [list(map(plain, header)).index(name) for name in _RATED], set()
    for line, cells, fault in rows:
        if fault:
            raise InputError(f"{file.name}:{line}: {fault}")
        if not "".join(cells).strip():
            continue
        row, *pair = ("".join(cells[i : i + 1]).strip().lower() for i in columns)
        row = row.removesuffix(".0")
        if not row.isdecimal() or not 0 < int(row) <= count or int(row) in seen:
            raise InputError(f"{file.name}:{line}: row {row!r} is unknown or repeated; restore it")
        if wrong := [verdict for verdict in pair if verdict and verdict not in _VERDICTS]:
            raise InputError(f"{file.name}:{line}: {wrong[0]!r} is no rating; write yes or no")
        seen.add(int(row))
        yield int(row), pair
