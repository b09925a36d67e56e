import dataclasses
import re

import pytest

from msmrc_jax import load_config
from msmrc_jax.analysis.paper_tables import TABLES, paper_tables, table_as_text
from msmrc_jax.artifacts.metadata import read_metadata, write_metadata
from msmrc_jax.evaluation import evaluating
from tests.analysis.runs import write_run

OFFICIAL = "msmarco/v2.1/answerable:test"


def made_up_run(folder, name, rouge_l, data=OFFICIAL, passages=1, **overrides):
    config = load_config(name, overrides)
    family = "bart" if "bart" in name else "t5" if "reag" in name else "bert"
    settings, kind = write_run(folder, config, family), config.data.references
    record = data, data, kind, True, passages, 9, settings, {"rouge_l": rouge_l, "count": 27}
    evaluating.save(folder, evaluating.Evaluation(*record))


def rows(folder, status):
    return [
        (table["id"], row["system"], row)
        for table in paper_tables(folder)
        for row in table["rows"]
        if row["status"] == status
    ]


def test_seeds_are_averaged_and_other_recipes_kept_apart(tmp_path):
    for seed, rouge_l in enumerate([50.0, 52.0, 57.0]):
        made_up_run(tmp_path / "sweep" / str(seed), "multispan_ngram2", rouge_l, seed=seed)
    made_up_run(tmp_path / "short", "multispan_ngram2", 9.0, "mine.csv", **{"train.epochs": 1})
    (_, _, short), (_, _, seeds) = rows(tmp_path, "run")
    assert (seeds["mean"], seeds["deviation"]) == (
        {"rouge_l": 53},
        {"rouge_l": pytest.approx(13**0.5)},
    )
    assert (seeds["published"]["rouge_l"], seeds["comparable"]) == (61.2, True)
    assert (short["runs"], short["comparable"]) == (["short"], False)
    quoted = {system for _, system, _ in rows(tmp_path, "quoted")}
    assert {"BiDAF", "S-Net", "Masque", "PALM"} <= quoted and "REAG" not in quoted
    assert ("multispan_3", "one-span") in [row[:2] for row in rows(tmp_path, "not run")]


def test_the_papers_configs_fill_the_papers_rows(tmp_path):
    names = "seq2seq_base bart_base onespan_base multispan_ngram2 multispan_ngram4"
    names += " multispan_syntactic reag_t5_base reag_no_rationale reag_constant_beta"
    for name in [*names.split(), "reag_no_pretraining"]:
        made_up_run(tmp_path / name, name, 1.0)
    made_up_run(tmp_path / "full", "multispan_full", 1.0, passages=10)
    assert {table for table, _, _ in rows(tmp_path, "not run")} == {
        "multispan_4",
        "reag_4",
        "reag_5",
    }
    filled = [row for _, system, row in rows(tmp_path, "run") if system != "generator"]
    assert all(row["published"] and len(row["runs"]) == 1 for row in filled)


def test_a_plugins_composer_gets_a_row_without_its_plugin(tmp_path):
    made_up_run(tmp_path, "multispan_ngram2", 1.0, **{"decode.composer": "mine"})
    assert [row[:2] for row in rows(tmp_path, "run")] == [("multispan_3", "mine")]


def test_a_run_with_no_evaluation_gives_its_dev_figure_once_finished(toy, tmp_path):
    ((_, system, row),) = rows(toy.multispan, "run")
    assert system == "expected overlap" and "chose the checkpoint" in row["data"]
    assert row["mean"].keys() == {"rouge_l", "bleu_1"} and not row["comparable"]
    metadata = read_metadata(toy.multispan)
    unfinished = dataclasses.replace(metadata.training, finished=False)
    write_metadata(tmp_path, dataclasses.replace(metadata, training=unfinished))
    (tmp_path / "metrics.jsonl").write_bytes((toy.multispan / "metrics.jsonl").read_bytes())
    assert not rows(tmp_path, "run")


@pytest.mark.parametrize("key", TABLES)
def test_published_figures_stand_in_the_papers(shared, key):
    paper = shared / "papers" / ("reag.txt" if "reag" in key else "multi-span.txt")
    printed = " ".join(re.findall(r"\d+\.\d+", paper.read_text()))
    for system, figures in TABLES[key].rows.items() if key != "multispan_5" else ():
        assert " ".join(f"{x:.{1 if key == 'multispan_3' else 2}f}" for x in figures) in printed, (
            system
        )
    assert all(str(x) in printed for figures in TABLES[key].rows.values() for x in figures)


def test_the_papers_own_recipes_are_not_marked(tmp_path):
    for table in TABLES.values():
        for name in table.configs.values():
            made_up_run(tmp_path / name, name, 1.0, passages=10 if "full" in name else 1, seed=2)
    marked = {(table, system) for table, system, row in rows(tmp_path, "run") if row["departures"]}
    # REAG's baseline also stands in the other paper's table, whose recipe it does not follow.
    assert marked == {("multispan_3", "generator")}


def test_every_departure_and_the_number_of_questions_are_printed(tmp_path):
    shared = {"model.backbone": "mini", "train.steps": 12}
    made_up_run(tmp_path / "a", "multispan_ngram2", 5.0, **shared, **{"loss.extra": "mine=1"})
    made_up_run(tmp_path / "b", "onespan_base", 4.0, **shared, **{"train.log_every": 1})
    lines = table_as_text(paper_tables(tmp_path)[0]).splitlines()
    (ngram,) = (line for line in lines if "n-gram (2, 0.5) †" in line)
    assert re.search(r"\| 27 +\|", ngram) and "loss.extra=mine=1 " in ngram
    assert lines[-1] == "† All depart from the paper in: model.backbone=mini, train.steps=12."
    assert not any("log_every" in line for line in lines)
