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
    assert metadata["training"]["config"]["train.steps"] == 120
    assert metadata["calibration"]["ranker_weight"] > 0
    assert json.loads((run / "versions.json").read_text())["jax"] == jax.__version__
    assert b"train/word_loss" in next((run / "tensorboard").iterdir()).read_bytes()


def test_an_interrupted_run_resumes_to_the_same_bits(toy, tmp_path, monkeypatch):
    """One run is stopped three ways: while it evaluates, while it saves, and by a callback."""
    save = Checkpoints.save
    reported = []

    def interrupt(*_):
        raise KeyboardInterrupt

    def interrupt_the_save_at_90(self, step, *arguments):
        if step == 90:
            raise KeyboardInterrupt
        save(self, step, *arguments)

    def stop_at_the_end(line):
        if (line["step"], line["split"]) == (120, "dev"):
            raise LookupError

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoints, "record_score", interrupt)
        train(toy.config(), tmp_path / "run", callbacks=[reported.append])
    assert saved_steps(tmp_path / "run")[-1] == 60
    assert reported == logged(tmp_path / "run", "train")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoints, "save", interrupt_the_save_at_90)
        train(toy.config(), tmp_path / "run", callbacks=[reported.append])

    # Neither the run's place nor the data's matters.
    run = (tmp_path / "run").rename(tmp_path / "moved")
    data = shutil.copy(toy.train, tmp_path)
    config = toy.config(data__train=data, train__profile_start=70, train__peak_tflops=0.5)
    with pytest.raises(LookupError):
        train(config, run, callbacks=[reported.append, stop_at_the_end])

    np.testing.assert_equal(read_params(run, 120), read_params(toy.multispan, 120))
    ours, straight = (
        [(line["step"], line["loss"]) for line in logged(folder, "train")]
        for folder in (run, toy.multispan)
    )
    assert ours == straight
    assert logged(run, "dev") == logged(toy.multispan, "dev")
    assert logged(run, "dev") == [line for line in reported if line["split"] == "dev"]
    assert json.loads((run / "checkpoints" / "scores.json").read_text()).keys() == {"60", "120"}
    assert len(list(run.glob("tensorboard/plugins/profile/*/*.xplane.pb"))) == 1
    last = logged(run, "train")[-1]
    assert last["mfu"] == pytest.approx(last["model_tflops"] / 0.5)
    assert 0 < last["padding_share"] < 0.5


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
    with pytest.raises(InputError, match="callbacks must be a list of functions"):
        train(toy.config(), toy.multispan, callbacks=print)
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
