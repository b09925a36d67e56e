"""The papers' tables, with the figures of a folder of runs beside the published ones."""

import json
import statistics
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from msmrc_jax.analysis.published import TABLES, PublishedTable
from msmrc_jax.analysis.run_groups import Run, find_runs
from msmrc_jax.config import Trait, values_with, values_without
from msmrc_jax.evaluation import evaluating
from msmrc_jax.evaluation.evaluating import Evaluation
from msmrc_jax.training.logs import read_log

# Stands for the data's name where a run has no saved evaluation.
SELECTION = "its own dev rows, which chose the checkpoint"

_BASELINE_NAMES = {"onespan": "one-span", "seq2seq": "Seq2Seq"}
_MARCO_PASSAGES = 10


class _Entry(NamedTuple):
    """One run's figures in one row of one table. `system` is the row's name."""

    table: str
    system: str
    figures: Mapping[str, float | None]


class _Result(NamedTuple):
    run: Run
    evaluation: Evaluation
    entry: _Entry


def paper_tables(folder: Path) -> list[dict[str, Any]]:
    """Every published table, with the runs in `folder` filled in, as plain JSON values.

    Runs that differ only in their seed, and were scored alike, make one row.
    """
    results = [
        _Result(run, evaluation, entry)
        for run in find_runs(folder)
        for evaluation in evaluating.saved(run.folder) or _logged_evaluations(run)
        for entry in _entries(run, evaluation)
    ]
    return [
        _table(name, published, [result for result in results if result.entry.table == name])
        for name, published in TABLES.items()
    ]


def _logged_evaluations(run: Run) -> list[Evaluation]:
    """For a finished run with no saved evaluation: the best figures that training logged."""
    lines = [line for line in read_log(run.folder) if line["split"] == "dev"]
    if not lines or not run.metadata.finished:
        return []
    best = max(lines, key=lambda line: line["rouge_l"])
    config = run.metadata.config
    has_all_passages = any("/all:" in source for source in config.data.train)
    evaluation = Evaluation(
        data=SELECTION,
        fingerprint="",
        references=config.data.references,
        abstain=False,
        passages_per_question=_MARCO_PASSAGES if has_all_passages else 1,
        step=best["step"],
        settings=values_with(config, Trait.STORED),
        figures=best,
    )
    return [evaluation]


def _entries(run: Run, evaluation: Evaluation) -> Iterator[_Entry]:
    """The tables that an evaluation belongs in, with its row and its figures there."""
    task = run.metadata.config.task
    table = "multispan_5" if evaluation.passages_per_question >= 2 else "multispan_3"
    if task == "multispan":
        yield _Entry(table, _composer_name(evaluation.settings), evaluation.figures)
    elif task != "reag":
        yield _Entry(table, _BASELINE_NAMES.get(task, task), evaluation.figures)
    elif _is_bart_baseline(run, evaluation):
        yield _Entry(table, "BART", evaluation.figures)
    else:
        yield from _reag_entries(run, evaluation.figures)


def _composer_name(settings: Mapping[str, Any]) -> str:
    composer = settings["decode.composer"]
    threshold = settings["decode.threshold"]
    names = {
        "ngram": f"n-gram ({settings['decode.n_max']}, {threshold})",
        "syntactic": f"syntactic ({settings['decode.alpha']}, {threshold})",
        "expected_overlap": "expected overlap",
    }
    return names.get(composer, composer)


def _is_bart_baseline(run: Run, evaluation: Evaluation) -> bool:
    """The multi-span paper's BART has no rationale, and is scored on the plain answers."""
    loss = run.metadata.config.loss
    has_rationale = loss.beta_start or loss.beta_end
    is_bart = run.metadata.architecture.family == "bart"
    return is_bart and not has_rationale and evaluation.references == "answers"


def _reag_entries(run: Run, figures: Mapping[str, Any]) -> Iterator[_Entry]:
    config = run.metadata.config
    ablations = []
    if not config.model.pretrained:
        ablations.append("no pre-training")
    if config.loss.beta_start == config.loss.beta_end:
        ablations.append("constant beta" if config.loss.beta_start else "no rationale")
    yield _Entry("reag_3", ", ".join(ablations) or "REAG", figures)
    if ablations:
        return
    yield _Entry("reag_2", "REAG", figures)
    if "rationale_f1" in figures:
        for side in ("generated", "gold"):
            agreement = {
                name: figures[f"{side}_agreement_{name}"] for name in ("rouge_l", "bleu_1")
            }
            yield _Entry("reag_5", f"{side} answers", agreement)


def _recipe(run: Run, evaluation: Evaluation) -> str:
    """What the seeds of one row share. Settings that tuning chose may differ from seed to seed."""
    config = run.metadata.config
    training = values_without(config, Trait.FREE_ON_RESUME)
    del training["seed"]
    decoding = values_with(config, Trait.STORED) | run.settings_asked_for(evaluation)
    scoring = [evaluation.fingerprint, evaluation.references, evaluation.abstain]
    return json.dumps([training, run.metadata.data, decoding, scoring], sort_keys=True)


def _table(name: str, published: PublishedTable, results: list[_Result]) -> dict[str, Any]:
    """The paper's rows in its order, then any others. A system has one row for each recipe."""
    recipes: dict[str, dict[str, list[_Result]]] = {system: {} for system in published.rows}
    for result in results:
        of_system = recipes.setdefault(result.entry.system, {})
        of_system.setdefault(_recipe(result.run, result.evaluation), []).append(result)

    rows = []
    for system, of_system in recipes.items():
        figures = dict(zip(published.metrics, published.rows.get(system, ()), strict=False))
        row = {"system": system, "published": figures}
        if of_system:
            rows += [row | _summary(seeds, published) for seeds in of_system.values()]
        else:
            rows.append(row | {"status": "quoted" if system in published.quoted else "not run"})
    return {
        "id": name,
        "title": published.title,
        "metrics": list(published.metrics),
        "note": published.note,
        "rows": rows,
    }


def _summary(results: list[_Result], published: PublishedTable) -> dict[str, Any]:
    """The mean and standard deviation over seeds of each metric that all of them have."""
    # A seed counts once, at its latest step, however often it was copied or evaluated.
    by_step = sorted(results, key=lambda result: result.evaluation.step or 0)
    latest = {result.run.metadata.config.seed: result for result in by_step}.values()
    means = {}
    deviations = {}
    for metric in published.metrics:
        found = (result.entry.figures.get(metric) for result in latest)
        values = [value for value in found if value is not None]
        if len(values) == len(latest):
            means[metric] = statistics.mean(values)
            deviations[metric] = statistics.stdev(values) if len(values) > 1 else None
    data = results[0].evaluation.data
    return {
        "status": "run",
        "runs": sorted(result.run.name for result in latest),
        "data": data,
        "comparable": data == published.data,
        "mean": means,
        "deviation": deviations,
    }
