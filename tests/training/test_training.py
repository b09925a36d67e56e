import json
import shutil

import filelock
import jax
import numpy as np
import pytest

from msmrc_jax import InputError, Reader, train
from msmrc_jax.artifacts.checkpoints import Checkpoints, read_params, saved_steps
from msmrc_jax.artifacts.stored import open_model
from tests.processes import logged
from tests.toy import records, write


@pytest.mark.smoke
def test_a_run_learns_and_records_itself(toy):
    run = toy.multispan
    assert [line["step"] for line in logged(run, "dev")] == [60, 120]
    assert logged(run, "dev")[-1]["rouge_l"] > 90
    metadata = json.loads((run / "msmrc.json").read_text())
    assert metadata["config"]["train.steps"] == 120 and metadata["calibration"]["relevance"] > 0
    assert json.loads((run / "versions.json").read_text())["jax"] == jax.__version__
    assert b"train/word_loss" in next((run / "tensorboard").iterdir()).read_bytes()


def test_an_interrupted_run_resumes_to_the_same_bits(toy, tmp_path, monkeypatch):
    save = Checkpoints.save

    def interrupted(self, step, *arguments):
        if step == 90:
            raise KeyboardInterrupt
        save(self, step, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoints, "save", interrupted)
        train(toy.config(), tmp_path / "run")
    # Neither the run's place nor the data's matters.
    run, data = (tmp_path / "run").rename(tmp_path / "moved"), shutil.copy(toy.train, tmp_path)
    train(toy.config(data__train=data), run)
    np.testing.assert_equal(read_params(run, 120), read_params(toy.multispan, 120))
    ours, straight = (
        [(x["step"], x["loss"]) for x in logged(r, "train")] for r in (run, toy.multispan)
    )
    assert ours == straight


def test_a_finished_run_is_left_alone_and_a_changed_one_refused(toy, tmp_path):
    before = (toy.multispan / "metrics.jsonl").read_bytes()
    train(toy.config(train__log_every=1), toy.multispan)
    with pytest.raises(InputError, match=r"train\.steps \(was 120\).*model\.backbone="):
        train(toy.config(train__steps=200), toy.multispan)
    with pytest.raises(InputError, match=r"the content of data\.train"):
        train(toy.config(data__train=toy.test), toy.multispan)
    with filelock.FileLock(toy.multispan / ".lock"), pytest.raises(InputError, match="another"):
        train(toy.config(), toy.multispan)
    assert (toy.multispan / "metrics.jsonl").read_bytes() == before
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(InputError, match="is not a run"):
        train(toy.config(), tmp_path)


def test_a_loss_that_is_not_finite_is_never_saved(toy, tmp_path):
    with pytest.raises(InputError, match="stopped being finite"):
        train(toy.config(train__learning_rate=1e30), tmp_path)
    with pytest.raises(InputError, match="no checkpoint yet"):
        Reader.load(tmp_path)


def test_training_freezes_starts_from_a_run_and_leaves_untaught_heads_off(toy, tmp_path):
    spans_only = [row for row in records(64, 2) if row["answers"] != ["Yes"]]
    settings = {"data__train": write(tmp_path / "spans.jsonl", spans_only), "train__steps": 2}
    settings |= {"data__dev": "none", "train__learning_rate": 1e-6, "train__log_every": 1}
    frozen = {"train__frozen_share": 0.5, "train__learning_rate": 0.01}
    fresh = train(toy.config("onespan", "distilbert", **settings | frozen), tmp_path / "fresh")
    before, after = (open_model(model).params for model in (toy.checkpoint("distilbert"), fresh))
    assert after.keys() == {"backbone", "pointer", "relevance"}
    same = jax.tree.map(np.array_equal, before["backbone"], after["backbone"])
    assert [name for name in same if not jax.tree.all(same[name])] == ["layer_1"]
    run = train(toy.config(model__backbone=toy.multispan, **settings), tmp_path / "continued")
    first = logged(run, "train")[0]
    assert first["word_loss"] < 0.2 and 0 < first["anchor_loss"] < 5


def test_a_run_stopped_while_evaluating_scores_that_step_on_resuming(toy, tmp_path, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    config = toy.config(train__profile_start=70, train__peak_tflops=0.5)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoints, "record_score", interrupted)
        train(config, tmp_path)
    assert saved_steps(tmp_path)[-1] == 60
    train(config, tmp_path)
    assert logged(tmp_path, "dev") == logged(toy.multispan, "dev")
    assert len(list(tmp_path.glob("tensorboard/plugins/profile/*/*.xplane.pb"))) == 1
    line = logged(tmp_path, "train")[-1]
    assert (
        line["mfu"] == pytest.approx(line["model_tflops"] / 0.5) and 0 < line["padding_share"] < 0.5
    )
