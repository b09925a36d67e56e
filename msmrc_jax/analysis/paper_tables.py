"""The papers' tables, with the figures of a folder of runs beside the published ones."""

import collections
import json
import statistics
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from msmrc_jax import storage
from msmrc_jax.analysis.published import TABLES, Published
from msmrc_jax.artifacts.metadata import METADATA_FILE, ModelMetadata
from msmrc_jax.config import Trait, values_without
from msmrc_jax.errors import InputError
from msmrc_jax.evaluation import evaluating
from msmrc_jax.evaluation.evaluating import Evaluation
from msmrc_jax.training.logs import read_log

SELECTION = "its own dev rows, which chose the checkpoint"
_MAX_DEPTH = 3


class _Result(NamedTuple):
    run: str
    seed: int
    evaluation: Evaluation
    figures: Mapping[str, float | None]


def paper_tables(folder: Path) -> list[dict[str, Any]]:
    """Runs that differ only in their seed, and were scored alike, make one row."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder; name the one that holds your runs")
    found: dict[tuple[str, str, str], list[_Result]] = collections.defaultdict(list)
    for run in _runs(folder, _MAX_DEPTH):
        metadata = ModelMetadata.load(run)
        name = str(run).removeprefix(str(folder)).lstrip("/") or run.name
        for evaluation in evaluating.saved(run) or _selection(run, metadata):
            for table, system, figures in _rows(metadata, evaluation):
                result = _Result(name, metadata.config.seed, evaluation, figures)
                found[table, system, _recipe(metadata, evaluation)].append(result)
    return [_table(key, published, found) for key, published in TABLES.items()]


def _runs(folder: Path, depth: int) -> Iterator[Path]:
    if (folder / METADATA_FILE).is_file():
        yield folder
    elif depth:
        for child in storage.children(folder):
            if child.is_dir() and not child.name.startswith("."):
                yield from _runs(child, depth - 1)


def _selection(run: Path, metadata: ModelMetadata) -> list[Evaluation]:
    """For a finished run with no saved evaluation: the best figures that training logged."""
    lines = [line for line in read_log(run) if line["split"] == "dev"]
    if not lines or not metadata.finished:
        return []
    best, config = max(lines, key=lambda line: line["rouge_l"]), metadata.config
    passages = 10 if any("/all:" in source for source in config.data.train) else 1
    settings = evaluating.decoding_keys(config)
    references = config.data.references
    return [Evaluation(SELECTION, "", references, False, passages, best["step"], settings, best)]


def _rows(
    metadata: ModelMetadata, evaluation: Evaluation
) -> Iterator[tuple[str, str, Mapping[str, Any]]]:
    """The tables that an evaluation belongs in, with its row and figures there."""
    config, figures = metadata.config, evaluation.figures
    table = "multispan_5" if evaluation.passages_per_question >= 2 else "multispan_3"
    betas = config.loss.beta_start, config.loss.beta_end
    if config.task == "multispan":
        yield table, _composer(evaluation.settings), figures
    elif config.task != "reag":
        yield (
            table,
            {"onespan": "one-span", "seq2seq": "Seq2Seq"}.get(config.task, config.task),
            figures,
        )
    elif not any(betas) and (metadata.architecture.family, evaluation.references) == (
        "bart",
        "answers",
    ):
        yield table, "BART", figures
    else:
        lacks = ["no pre-training"] * (not config.model.pretrained)
        lacks += ["constant beta" if any(betas) else "no rationale"] * (betas[0] == betas[1])
        yield "reag_3", ", ".join(lacks) or "REAG", figures
        if not lacks:
            yield "reag_2", "REAG", figures
        for side in ("generated", "gold") if not lacks and "rationale_f1" in figures else ():
            own = {name: figures[f"{side}_agreement_{name}"] for name in ("rouge_l", "bleu_1")}
            yield "reag_5", f"{side} answers", own


def _composer(settings: Mapping[str, Any]) -> str:
    return {
        "ngram": f"n-gram ({settings['decode.n_max']}, {settings['decode.threshold']})",
        "syntactic": f"syntactic ({settings['decode.alpha']}, {settings['decode.threshold']})",
        "expected_overlap": "expected overlap",
    }[settings["decode.composer"]]


def _recipe(metadata: ModelMetadata, evaluation: Evaluation) -> str:
    """What seeds of one row share. Settings that tuning chose may differ from seed to seed."""
    config = values_without(metadata.config, Trait.FREE_ON_RESUME) | {"seed": None}
    own = evaluating.decoding_keys(metadata.settings({}))
    asked = {key: value for key, value in evaluation.settings.items() if value != own.get(key)}
    settings = evaluating.decoding_keys(metadata.config) | asked
    scored = evaluation.fingerprint, evaluation.references, evaluation.abstain
    return json.dumps([config, metadata.data, settings, scored], sort_keys=True)


def _table(
    key: str, published: Published, found: Mapping[tuple[str, str, str], list[_Result]]
) -> dict[str, Any]:
    ours = [(system, results) for (table, system, _), results in found.items() if table == key]
    rows = []
    for system in dict.fromkeys([*published.rows, *(system for system, _ in ours)]):
        figures = dict(zip(published.metrics, published.rows.get(system, ()), strict=False))
        row = {"system": system, "published": figures}
        own = [row | _summary(results, published) for name, results in ours if name == system]
        rows += own or [row | {"status": "quoted" if system in published.quoted else "not run"}]
    return {
        "id": key,
        "title": published.title,
        "metrics": list(published.metrics),
        "note": published.note,
        "rows": rows,
    }


def _summary(results: list[_Result], published: Published) -> dict[str, Any]:
    # A seed counts once, at its latest step, however often it was copied or evaluated.
    by_seed = {r.seed: r for r in sorted(results, key=lambda r: r.evaluation.step or 0)}
    means, deviations = {}, {}
    for metric in published.metrics:
        values = [v for r in by_seed.values() if (v := r.figures.get(metric)) is not None]
        if len(values) == len(by_seed):
            means[metric] = statistics.mean(values)
            deviations[metric] = statistics.stdev(values) if len(values) > 1 else None
    data = results[0].evaluation.data
    return {
        "status": "run",
        "runs": sorted(result.run for result in by_seed.values()),
        "data": data,
        "comparable": data == published.data,
        "mean": means,
        "deviation": deviations,
    }
