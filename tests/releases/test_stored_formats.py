"""Runs and exports that a release wrote keep opening. Never remake or edit `version_*`.

They are one-layer models, trained on the made-up rows in `train.jsonl`.
"""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

from msmrc_jax import Reader, analysis, train
from msmrc_jax.analysis.paper_tables import paper_tables
from msmrc_jax.artifacts.checkpoints import read_params
from msmrc_jax.artifacts.metadata import FORMAT_VERSION
from msmrc_jax.artifacts.stored import open_model
from msmrc_jax.training import optimizer
from tests.processes import logged
from tests.releases.recorded import assert_answers_as_recorded

HERE = Path(__file__).parent
VERSIONS = sorted(HERE.glob("version_[0-9]"))
every_version = pytest.mark.parametrize("version", VERSIONS, ids=lambda path: path.name)


def test_every_format_has_stored_models():
    expected = [f"version_{number}" for number in range(1, FORMAT_VERSION + 1)]
    assert [path.name for path in VERSIONS] == expected, "run tests.releases.store_version"


@pytest.mark.parametrize("kind", [pytest.param("run", marks=pytest.mark.smoke), "export"])
@pytest.mark.parametrize("task", ["multispan", "reag"])
@every_version
def test_the_answers_are_the_same(version, task, kind):
    reader = Reader.load(version / f"{task}_{kind}")
    recorded = version / f"{task}_answers.jsonl"
    assert_answers_as_recorded(reader, version / "questions.jsonl", recorded)


@every_version
@pytest.mark.parametrize("task", ["multispan", "reag"])
def test_a_run_and_its_export_open_with_the_same_weights(version, task):
    run = open_model(version / f"{task}_run")
    export = open_model(version / f"{task}_export")
    jax.tree.map(np.testing.assert_array_equal, run.params, export.params)
    assert bool(export.checksums) == (version.name != "version_1")


@every_version
def test_logs_and_saved_evaluations_are_read(version):
    assert analysis.checkpoints(version / "multispan_run").rows[-1]["rouge_l"] > 50
    rows = [row for table in paper_tables(version / "multispan_run") for row in table["rows"]]
    assert [row["data"] for row in rows if row["status"] == "run"] == ["questions.jsonl"]


@every_version
def test_a_run_resumes_as_it_went_on(version, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(version, tmp_path / "copy"))
    run = Path("multispan_run")
    *_, before = logged(run, "train")
    shutil.rmtree(run / "checkpoints" / str(before["step"]))
    fields = json.loads((run / "msmrc.json").read_text())
    fields.get("training", fields)["finished"] = False
    (run / "msmrc.json").write_text(json.dumps(fields))
    *_, after = logged(train(None, run), "train")
    assert after["questions_per_second"] != before["questions_per_second"]
    assert (after["step"], after["loss"]) == (before["step"], pytest.approx(before["loss"], 1e-2))


# When release 0.1.0 resumed such a run, it rewrote `msmrc.json` in format 2.
@pytest.mark.parametrize("written_since", [{}, {"format_version": 2, "shipped_configs": None}])
def test_a_version_1_run_with_frozen_t5_layers_keeps_its_final_norm_frozen(
    toy, tmp_path, monkeypatch, written_since
):
    """Version 1 froze that norm, so its checkpoints hold no optimiser state for it."""
    quiet = {"data__dev": "none", "train__checkpoint_every": 1, "train__keep_checkpoints": 3}
    config = toy.config("reag", "t5", train__frozen_share=0.5, train__steps=3, **quiet)
    with monkeypatch.context() as patch:
        patch.setattr(
            "msmrc_jax.training.state.trainable",
            lambda task, params, _: optimizer.trainable(task, params, freeze_final_norm=True),
        )
        run = train(config, tmp_path / "run")
    expected, _ = read_params(run, 3)
    present = json.loads((run / "msmrc.json").read_text())
    fields = json.loads((HERE / "version_1/reag_run/msmrc.json").read_text())
    fields["config"] = {name: present["training"]["config"][name] for name in fields["config"]}
    fields["architecture"] = present["spec"]["architecture"]
    fields |= {"data": present["training"]["data"], "finished": False}
    (run / "msmrc.json").write_text(json.dumps(fields | written_since))
    for step in ("2", "3"):
        shutil.rmtree(run / "checkpoints" / step)

    def stop(line):
        raise KeyboardInterrupt

    # The second start reads the present format, which the first has written.
    with pytest.raises(KeyboardInterrupt):
        train(None, run, callbacks=[stop])
    resumed, _ = read_params(train(config, run), 3)
    np.testing.assert_equal(resumed, expected)
    assert not list(run.glob("checkpoints/damaged-*"))
    pretrained = open_model(config.model.backbone).params
    np.testing.assert_equal(*(p["backbone"]["encoder"]["norm"] for p in (resumed, pretrained)))
