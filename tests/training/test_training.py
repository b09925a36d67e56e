import json
import os
import shutil
import subprocess
import sys

import filelock
import jax
import numpy as np
import pytest

from msmrc_jax import InputError, Reader, train
from msmrc_jax.config import flatten
from msmrc_jax.runtime.checkpoints import Checkpoints, read_params
from msmrc_jax.runtime.stored import open_model
from msmrc_jax.training import prepare
from tests.toy import records, write


def logged(run, split):
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [line for line in lines if line["split"] == split]


@pytest.mark.smoke
def test_a_run_learns_and_records_itself(toy):
    run = toy.multispan
    assert [line["step"] for line in logged(run, "dev")] == [60, 120]
    assert logged(run, "dev")[-1]["rouge_l"] > 90
    card = json.loads((run / "msmrc.json").read_text())
    assert card["config"]["train.steps"] == 120 and card["calibration"]["relevance"] > 0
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


def test_the_best_checkpoint_is_kept_and_opened(tmp_path):
    checkpoints = Checkpoints(tmp_path, keep=2)
    for step, score in enumerate([5.0, 9.0, None, 7.0, None, None], 1):
        checkpoints.save(step, {"params": {"w": np.array([step])}}, score)
    checkpoints.close()
    assert read_params(tmp_path, None) == ({"w": [2]}, 2)
    with pytest.raises(InputError, match=r"no checkpoint at step 4; it has \[2, 5, 6\]"):
        read_params(tmp_path, 4)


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


def test_the_store_follows_content_and_the_dev_slice_ignores_the_seed(toy, tmp_path):
    def store(**overrides):
        task = toy.task(**overrides)
        return prepare.prepare(task, prepare.data_fingerprints(task.config))

    first = store()
    assert store(seed=5, data__train=shutil.copy(toy.train, tmp_path)).folder == first.folder
    assert store(model__max_length=48).folder != first.folder
    assert 20 <= len(first.held_out) <= 70
    both = store(data__train=[toy.train, toy.test], data__dev="none")
    assert both.counts["questions read"] == 840 and not both.held_out
    unlabelled = write(tmp_path / "u.jsonl", [{"question": "q", "passages": ["p"]}])
    with pytest.raises(InputError, match=r"no question to train on.*no reference answer: 1"):
        store(data__train=unlabelled)


@pytest.mark.full
@pytest.mark.parametrize(("task", "family"), [("multispan", "bert"), ("reag", "t5")])
def test_eight_devices_give_the_losses_of_one(toy, tmp_path, task, family):
    short = {"train__steps": 6, "train__log_every": 1, "train__tune": False}
    short |= {"model__dropout": 0, "model__attention_dropout": 0}
    one = train(toy.config(task, family, **short), tmp_path / "one")
    config = flatten(toy.config(task, family, mesh__fsdp=2, mesh__tensor=2, **short))
    (tmp_path / "c.py").write_text(f"def get_config(): return {config!r}")
    command = ["train", f"--config={tmp_path}/c.py", f"--workdir={tmp_path}/eight"]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "8"}
    subprocess.run([sys.executable, "-m", "msmrc_jax", *command], env=environment, check=True)
    losses = [[line["loss"] for line in logged(run, "train")] for run in (one, tmp_path / "eight")]
    np.testing.assert_allclose(*losses, rtol=1e-4)
    assert Reader.load(tmp_path / "eight").answer("how", "the 4 of", abstain=False).spans
