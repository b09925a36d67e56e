"""Runs and exports that a release wrote keep opening. Never remake or edit `version_*`.

They are one-layer models, trained on the made-up rows in `train.jsonl`.
"""

import dataclasses
import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

from msmrc_jax import Reader, analysis, read_examples, train
from msmrc_jax.analysis.paper_tables import paper_tables
from msmrc_jax.artifacts.checkpoints import read_params
from msmrc_jax.artifacts.metadata import FORMAT_VERSION, ModelMetadata
from msmrc_jax.artifacts.stored import open_model
from msmrc_jax.training.run_folder import RunSettings
from tests.processes import logged

HERE = Path(__file__).parent
VERSIONS = [HERE / f"version_{number}" for number in range(1, FORMAT_VERSION + 1)]
every_version = pytest.mark.parametrize("version", VERSIONS, ids=lambda path: path.name)
# Other tests answer and resume with the newest format too, so by default its stored models are
# only opened.
every_version_but_newest_in_full = pytest.mark.parametrize(
    "version",
    [*VERSIONS[:-1], pytest.param(VERSIONS[-1], marks=pytest.mark.full)],
    ids=lambda path: path.name,
)


def approximately(record):
    if isinstance(record, dict):
        return {name: approximately(value) for name, value in record.items()}
    if isinstance(record, list):
        return list(map(approximately, record))
    return pytest.approx(record, abs=1e-3) if isinstance(record, float) else record


@pytest.mark.parametrize("kind", [pytest.param("run", marks=pytest.mark.smoke), "export"])
@pytest.mark.parametrize("task", ["multispan", "reag"])
@every_version_but_newest_in_full
def test_the_answers_are_the_same(version, task, kind):
    answers = Reader.load(version / f"{task}_{kind}").answer_batch(
        read_examples(version / "questions.jsonl")
    )
    lines = (version / f"{task}_answers.jsonl").read_text().splitlines()
    for answer, expected in zip(answers, map(json.loads, lines), strict=True):
        record = answer.to_dict()
        assert {name: record[name] for name in expected} == approximately(expected)


@every_version
@pytest.mark.parametrize("task", ["multispan", "reag"])
def test_a_run_and_its_export_open_with_the_same_weights(version, task):
    run = open_model(version / f"{task}_run")
    export = open_model(version / f"{task}_export")
    jax.tree.map(np.testing.assert_array_equal, run.params, export.params)
    assert bool(export.metadata.checksums) == (version.name != "version_1")


@every_version
def test_logs_and_saved_evaluations_are_read(version):
    assert analysis.checkpoints(version / "multispan_run").rows[-1]["rouge_l"] > 50
    rows = [row for table in paper_tables(version / "multispan_run") for row in table["rows"]]
    assert [row["data"] for row in rows if row["status"] == "run"] == ["questions.jsonl"]


@every_version_but_newest_in_full
def test_a_run_resumes_as_it_went_on(version, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(version, tmp_path / "copy"))
    run = Path("multispan_run")
    metadata = ModelMetadata.load(run)
    *_, before = logged(run, "train")
    shutil.rmtree(run / "checkpoints" / str(before["step"]))
    dataclasses.replace(metadata, finished=False).save(run)
    *_, after = logged(train(metadata.config, run), "train")
    assert after["questions_per_second"] != before["questions_per_second"]
    assert (after["step"], after["loss"]) == (before["step"], pytest.approx(before["loss"], 1e-2))


def test_a_version_1_run_with_frozen_t5_layers_keeps_its_final_norm_frozen(
    toy, tmp_path, monkeypatch
):
    """Version 1 froze that norm, so its checkpoints hold no optimiser state for it."""
    quiet = {"data__dev": "none", "train__checkpoint_every": 1}
    config = toy.config("reag", "t5", train__frozen_share=0.5, train__steps=2, **quiet)
    with monkeypatch.context() as patch:
        patch.setattr(RunSettings, "started_in_version_1", True)
        run = train(config, tmp_path / "run")
    expected, _ = read_params(run, 2)
    shutil.rmtree(run / "checkpoints" / "2")
    fields = json.loads((run / "msmrc.json").read_text())
    fields_of_version_1 = json.loads((VERSIONS[0] / "reag_run" / "msmrc.json").read_text())
    downgraded = {name: fields[name] for name in fields_of_version_1}
    (run / "msmrc.json").write_text(
        json.dumps(downgraded | {"format_version": 1, "finished": False})
    )

    resumed, _ = read_params(train(config, run), 2)
    np.testing.assert_equal(resumed, expected)
    assert not list(run.glob("checkpoints/damaged-*"))
    pretrained = open_model(config.model.backbone).params
    np.testing.assert_equal(*(p["backbone"]["encoder"]["norm"] for p in (resumed, pretrained)))
