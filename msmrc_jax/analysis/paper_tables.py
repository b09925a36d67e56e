"""The papers' tables, with the figures of a folder of runs beside the published ones."""

import json
import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from msmrc_jax.analysis.runs import Run, find_runs
from msmrc_jax.analysis.table import Table
from msmrc_jax.config.key import Trait
from msmrc_jax.config.keys import values_without
from msmrc_jax.config.loading import flatten, load_config
from msmrc_jax.evaluation import evaluating
from msmrc_jax.evaluation.evaluating import Evaluation
from msmrc_jax.training.logs import read_log

# Stands for the data's name where a run has no saved evaluation.
SELECTION = "its own dev rows, which chose the checkpoint"
# A generator with no rationale is a baseline in both papers.
_GENERATOR = "generator"


class PublishedTable(NamedTuple):
    """One table of a paper.

    `rows` gives each system's figures, in the order of `metrics`. `data` is the named split that
    they were measured on. The `quoted` rows are other groups' systems, which are not built here.
    `configs` names the config that follows the paper for each row; the first stands for any other.
    """

    title: str
    metrics: Sequence[str]
    rows: dict[str, Sequence[float]]
    data: str
    quoted: Sequence[str] = ()
    note: str = ""
    configs: Mapping[str, str] = {}


_PUBLISHED = json.loads(Path(__file__).with_name("published.json").read_bytes())
TABLES = {name: PublishedTable(**fields) for name, fields in _PUBLISHED.items()}


class _Entry(NamedTuple):
    """One evaluation's figures in one table. `system` is the name of its row."""

    run: Run
    evaluation: Evaluation
    table: str
    system: str
    figures: Mapping[str, float | None]


def paper_tables(folder: Path) -> list[dict[str, Any]]:
    """Every published table, with the runs in `folder` filled in, as plain JSON values."""
    entries = [
        entry
        for run in find_runs(folder)
        for evaluation in evaluating.saved(run.folder) or _logged_evaluations(run)
        for entry in _entries(run, evaluation)
    ]
    return [
        {"id": name, "title": table.title, "metrics": list(table.metrics), "note": table.note}
        | {"rows": _rows(table, [entry for entry in entries if entry.table == name])}
        for name, table in TABLES.items()
    ]


def table_as_text(table: dict[str, Any]) -> str:
    """One of `paper_tables` as Markdown. What all its runs depart in stands once, below it."""
    lists = [row["departures"] for row in table["rows"] if row["status"] == "run"]
    shared = [text for text in next(iter(lists), []) if all(text in other for other in lists)]
    rows = Table([_row_as_text(row, table["metrics"], shared) for row in table["rows"]])
    footnote = f"† All depart from the paper in: {', '.join(shared)}." if shared else ""
    return "\n\n".join(filter(None, [f"## {table['title']}", str(rows), footnote, table["note"]]))


def _row_as_text(row: dict[str, Any], metrics: list[str], shared: list[str]) -> dict[str, str]:
    """A figure reads like `61.0 ± 0.3 [61.2]`."""
    cells = {"system": row["system"] + " †" * bool(row.get("departures"))}
    for metric in metrics:
        mean = row.get("mean", {}).get(metric)
        deviation = row.get("deviation", {}).get(metric)
        parts = [
            "" if mean is None else f"{mean:.1f}",
            "" if deviation is None else f"± {deviation:.1f}",
            f"[{row['published'][metric]}]" if metric in row["published"] else "",
        ]
        cells[metric] = " ".join(filter(None, parts))
    if row["status"] != "run":
        return cells | {"questions": "", "runs": row["status"], "scored on": "", "departs in": ""}
    return cells | {
        "questions": f"{row['questions']:,}" if row["questions"] else "not recorded",
        "runs": ", ".join(row["runs"]),
        "scored on": row["data"] + ("" if row["comparable"] else " *"),
        "departs in": ", ".join(text for text in row["departures"] if text not in shared),
    }


def _logged_evaluations(run: Run) -> list[Evaluation]:
    """For a finished run with no saved evaluation: the best figures that training logged."""
    lines = [line for line in read_log(run.folder) if line["split"] == "dev"]
    metric = run.selected_by
    if not lines or metric is None:
        return []
    best = max(lines, key=lambda line: float(line[metric]))
    has_all_passages = any("/all:" in source for source in run.config["data.train"])
    evaluation = Evaluation(
        data=SELECTION,
        fingerprint="",
        references=run.config["data.references"],
        abstain=False,
        passages_per_question=10 if has_all_passages else 1,
        step=best["step"],
        settings=run.untuned_decoding,
        figures=best,
    )
    return [evaluation]


def _entries(run: Run, evaluation: Evaluation) -> Iterator[_Entry]:
    """The tables that an evaluation belongs in, with its row and its figures there."""
    figures = evaluation.figures
    if system := _multispan_paper_system(run, evaluation):
        table = "multispan_5" if evaluation.passages_per_question >= 2 else "multispan_3"
        yield _Entry(run, evaluation, table, system, figures)
        if system != _GENERATOR:
            return
    ablations = [] if run.config["model.pretrained"] else ["no pre-training"]
    if (beta := run.config["loss.beta_start"]) == run.config["loss.beta_end"]:
        ablations.append("constant beta" if beta else "no rationale")
    yield _Entry(run, evaluation, "reag_3", ", ".join(ablations) or "REAG", figures)
    if ablations:
        return
    yield _Entry(run, evaluation, "reag_2", "REAG", figures)
    for side in ("generated", "gold") if "rationale_f1" in figures else ():
        agreement = {name: figures[f"{side}_agreement_{name}"] for name in ("rouge_l", "bleu_1")}
        yield _Entry(run, evaluation, "reag_5", f"{side} answers", agreement)


def _multispan_paper_system(run: Run, evaluation: Evaluation) -> str | None:
    """The name of the row in the multi-span paper's tables. None if it is only REAG's paper's."""
    task = run.config["task"]
    if task == "reag":
        # That paper's BART has no rationale, and is scored on the plain answers.
        has_rationale = run.config["loss.beta_start"] or run.config["loss.beta_end"]
        if has_rationale or (evaluation.passages_per_question >= 2 and run.family != "bart"):
            return None
        return "BART" if run.family == "bart" and evaluation.references == "answers" else _GENERATOR
    settings = evaluation.settings
    method = settings["decode.composer"] if task == "multispan" else task
    if method == "ngram":
        return f"n-gram ({settings['decode.n_max']}, {settings['decode.threshold']})"
    if method == "syntactic":
        return f"syntactic ({settings['decode.alpha']}, {settings['decode.threshold']})"
    names = {"onespan": "one-span", "seq2seq": "Seq2Seq", "expected_overlap": "expected overlap"}
    return names.get(method, method)


def _rows(table: PublishedTable, entries: list[_Entry]) -> list[dict[str, Any]]:
    """The paper's rows in its order, then any others. A system has one row for each recipe."""
    recipes: dict[str, dict[str, list[_Entry]]] = {system: {} for system in table.rows}
    for entry in entries:
        run, evaluation, *_ = entry
        # Settings that tuning chose may differ between the seeds of one row.
        decoding = run.untuned_decoding | run.overrides(evaluation.settings)
        scoring = [evaluation.fingerprint, evaluation.references, evaluation.abstain]
        recipe = json.dumps([run.recipe, decoding, scoring], sort_keys=True)
        recipes.setdefault(entry.system, {}).setdefault(recipe, []).append(entry)

    rows: list[dict[str, Any]] = []
    for system, of_system in recipes.items():
        published = dict(zip(table.metrics, table.rows.get(system, ()), strict=False))
        row = {"system": system, "published": published}
        rows += [row | _summary(table, seeds) for seeds in of_system.values()]
        if not of_system:
            rows.append(row | {"status": "quoted" if system in table.quoted else "not run"})
    return rows


def _summary(table: PublishedTable, entries: list[_Entry]) -> dict[str, Any]:
    """The mean and standard deviation over seeds of each metric that all of them have."""
    # A seed counts once, at its latest step, however often it was copied or evaluated.
    by_step = sorted(entries, key=lambda entry: entry.evaluation.step or 0)
    latest = {entry.run.config["seed"]: entry for entry in by_step}.values()
    means = {}
    deviations = {}
    for metric in table.metrics:
        values = [value for entry in latest if (value := entry.figures.get(metric)) is not None]
        if len(values) == len(latest):
            means[metric] = statistics.mean(values)
            deviations[metric] = statistics.stdev(values) if len(values) > 1 else None
    return {
        "status": "run",
        "runs": sorted(entry.run.name for entry in latest),
        "data": entries[0].evaluation.data,
        "questions": entries[0].evaluation.figures.get("count"),
        "departures": list(dict.fromkeys(d for entry in latest for d in _departures(table, entry))),
        "comparable": entries[0].evaluation.data == table.data,
        "mean": means,
        "deviation": deviations,
    }


def _departures(table: PublishedTable, entry: _Entry) -> Iterator[str]:
    """Each setting of the run or of its evaluation that the paper's config does not have."""
    run = entry.run
    if run.selected_by is None:
        yield "no finished training on record"
    system = "BART" if entry.system == _GENERATOR else entry.system
    paper = flatten(load_config(table.configs.get(system, next(iter(table.configs.values())))))
    ours = values_without(run.config, Trait.FREE_ON_RESUME) | entry.evaluation.settings
    ours |= {name: run.config[name] for name in ("data.train", "data.dev")}
    paper["decode.abstain_threshold"] = paper["decode.abstain_threshold"] or 0.5
    if not entry.evaluation.abstain:
        ours.pop("decode.abstain_threshold", None)
    for name, value in sorted(ours.items()):
        if name != "seed" and value != paper.get(name):
            yield f"{name}={'+'.join(value) if isinstance(value, tuple) else value}"
