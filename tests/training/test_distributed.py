"""Simulated devices, and real processes over gloo on loopback.

Each process compiles for itself, so by default each test takes one method, and the full tests
take the other.
"""

import functools
import json
import os
import re
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from msmrc_jax import Reader, read_examples, train
from msmrc_jax.artifacts.checkpoints import saved_steps
from tests.object_store import object_store
from tests.processes import config_flag, logged, run, started, wait_until
from tests.tiny import make_checkpoint
from tests.toy import records, write

STEPS = 150
RELEASED = Path(__file__).parents[1] / "releases/version_1"
FAMILIES = {"multispan": "bert", "reag": "t5"}


def both_tasks(default):
    marks = {task: () if task == default else pytest.mark.full for task in FAMILIES}
    return pytest.mark.parametrize("task", [pytest.param(t, marks=m) for t, m in marks.items()])


@pytest.fixture(scope="module")
def train_alone(toy, tmp_path_factory):
    """Gives a task's config, which has dropout, and its run on one device."""

    @functools.cache
    def train_once(task):
        config = toy.config(
            task,
            FAMILIES[task],
            data__dev="none",
            model__attention_dropout=0.1,
            train__steps=STEPS,
            train__log_every=1,
            train__checkpoint_every=1000,
        )
        return config, train(config, tmp_path_factory.mktemp("alone"))

    return train_once


def steps_logged(folder):
    return len(logged(folder, "train"))


def tokens_in_batch(line):
    return round(16 * line["tokens_per_second"] / line["questions_per_second"])


def assert_same_ten_steps(folder, reference):
    lines = logged(folder, "train")[:10]
    assert [line["step"] for line in lines] == list(range(1, 11))
    for line, expected in zip(lines, logged(reference, "train")[:10], strict=True):
        assert tokens_in_batch(line) == tokens_in_batch(expected)
        assert line["loss"] == pytest.approx(expected["loss"], abs=1e-4)


def signal_process(launcher, index, number):
    *_, pid = re.findall(rf"process {index}: pid (\d+)", launcher.log.read_text())
    os.kill(int(pid), number)


def statuses(launcher, index):
    """The exit statuses of one process, a start at a time."""
    found = re.findall(rf"process {index}: exit status (\d+)", launcher.log.read_text())
    return list(map(int, found))


@both_tasks(default="multispan")
def test_eight_devices_give_the_losses_of_one_and_save_on_sigterm(train_alone, task, tmp_path):
    config, reference = train_alone(task)
    folder = tmp_path / "eight"
    arguments = ["train", config_flag(config, tmp_path), f"--workdir={folder}"]
    arguments += ["--config.mesh.data=2", "--config.mesh.fsdp=2", "--config.mesh.tensor=2"]
    with started(tmp_path / "log", *arguments, JAX_NUM_CPU_DEVICES="8") as process:
        wait_until(lambda: steps_logged(folder) >= 10, process)
        process.terminate()
        assert process.wait(120) == 143, process.log.read_text()
    assert saved_steps(folder) == [steps_logged(folder)]
    assert_same_ten_steps(folder, reference)


@both_tasks(default="multispan")
def test_two_processes_agree_die_together_and_resume_on_one(train_alone, task, tmp_path):
    config, reference = train_alone(task)
    folder = tmp_path / "two"
    arguments = ["train", config_flag(config, tmp_path), f"--workdir={folder}"]
    arguments += ["--config.mesh.fsdp=2"]
    with started(tmp_path / "first", *arguments, processes=2) as launcher:
        wait_until(lambda: steps_logged(folder) >= 10, launcher)
        signal_process(launcher, 1, signal.SIGTERM)
        launcher.wait(120)
    assert statuses(launcher, 0) == statuses(launcher, 1) == [143], launcher.log.read_text()
    assert_same_ten_steps(folder, reference)
    [stopped] = saved_steps(folder)
    assert stopped == steps_logged(folder)
    assert Reader.load(folder).answer("how deep", "the 4 of 7", abstain=False).spans

    with started(tmp_path / "second", *arguments, processes=2) as launcher:
        wait_until(lambda: steps_logged(folder) > stopped, launcher)
        signal_process(launcher, 1, signal.SIGKILL)
        wait_until(lambda: "restart 1 of" in launcher.log.read_text(), launcher)
    assert statuses(launcher, 0) == [75], launcher.log.read_text()
    assert launcher.log.read_text().count("Resuming from step") == 1

    train(config, folder)
    losses = [line["loss"] for line in logged(folder, "train")]
    expected = [line["loss"] for line in logged(reference, "train")]
    assert len(losses) == STEPS
    after_resume = slice(stopped, stopped + 3)
    np.testing.assert_allclose(losses[after_resume], expected[after_resume], rtol=0.02)


@pytest.mark.parametrize("lost", [0, 1])
@pytest.mark.full
def test_a_run_outlives_a_process_that_is_lost_during_a_save(toy, tmp_path, lost):
    folder = tmp_path / "run"
    config = toy.config(data__dev="none", train__steps=12, train__checkpoint_every=2)
    arguments = ["train", config_flag(config, tmp_path), f"--workdir={folder}"]
    with started(tmp_path / "log", *arguments, processes=2) as launcher:
        wait_until(lambda: any(folder.glob("checkpoints/4.*tmp*")), launcher)
        signal_process(launcher, lost, signal.SIGKILL)
        assert launcher.wait(600) == 0, launcher.log.read_text()
    # JAX itself aborts a process that has lost the coordinator, which is process 0.
    assert statuses(launcher, 1 - lost) in ([75, 0], [134, 0]), launcher.log.read_text()
    assert "Resuming from step" in launcher.log.read_text()
    assert saved_steps(folder) == [10, 12]


@both_tasks(default="reag")
def test_two_processes_answer_each_question_once_and_in_order(task, tmp_path):
    model = RELEASED / f"{task}_export"
    # The last round holds one question, so the second process has none of it.
    data = write(tmp_path / "data.jsonl", records(513, 4))
    settings = {"beams": 2} if task == "reag" else {}
    flags = ["--input", data, "--no-abstain", *(f"--{k}={v}" for k, v in settings.items())]
    lines = run("answer", model, *flags, processes=2).stdout.splitlines()
    answers = list(map(json.loads, lines))
    expected = Reader.load(model, **settings).answer_batch(read_examples(data), abstain=False)
    assert [(a["id"], a["answer"]) for a in answers] == [(a.id, a.text) for a in expected]
    np.testing.assert_allclose(
        [a["score"] for a in answers], [a.score for a in expected], atol=1e-4
    )


@pytest.mark.full
@pytest.mark.parametrize("task", FAMILIES)
def test_two_processes_evaluate_and_tune_sharded_weights_as_one_does(toy, task, tmp_path):
    start = getattr(toy, task)
    settings = {"model__dropout": 0, "train__steps": 2, "train__learning_rate": 1e-5}
    config = toy.config(task, model__backbone=start, data__dev=toy.test, **settings)
    folder = tmp_path / "two"
    arguments = ["train", config_flag(config, tmp_path), f"--workdir={folder}"]
    run(*arguments, "--config.mesh.fsdp=2", processes=2, MSMRC_CACHE_DIR=str(tmp_path / "cache"))
    reference = train(config, tmp_path / "one")
    assert logged(folder, "dev") == logged(reference, "dev") != []
    ours, expected = (
        Reader.load(path).answer("how deep", "the 4 of 7") for path in (folder, reference)
    )
    assert ours.text == expected.text
    assert (ours.score, ours.confidence) == pytest.approx(
        (expected.score, expected.confidence), abs=1e-3
    )


@pytest.mark.smoke
def test_a_mistake_that_one_process_finds_stops_both(toy, tmp_path):
    (tmp_path / "thesis.tex").touch()
    arguments = ["train", config_flag(toy.config(), tmp_path), f"--workdir={tmp_path}"]
    done = run(*arguments, processes=2, status=2)
    assert "is not a run" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.full
def test_two_processes_train_with_a_ranker_into_an_object_store(toy, tmp_path):
    ranker = make_checkpoint(tmp_path / "ranker", "bert", head="relevance")
    short = {"train__steps": 8, "train__checkpoint_every": 2, "train__evaluate_every": 8}
    config = toy.config(data__cache_dir="gs://bucket/cache", decode__ranker=ranker, **short)
    arguments = ["train", config_flag(config, tmp_path), "--workdir=gs://bucket/run"]
    question = ["--question=how deep", "--passage=the 4 of 7", "--no-abstain"]
    with object_store() as (objects, environment):
        run(*arguments, processes=2, **environment)
        kept = {name.split("/")[2] for name in objects if name.startswith("run/checkpoints/")}
        assert kept == {"6", "8", "scores.json"}
        assert any(re.fullmatch(r"cache/prepared/\w+/00000.array_record", name) for name in objects)
        assert any(name.startswith("run/tensorboard/events") for name in objects)
        metadata = json.loads(objects["run/msmrc.json"][0])
        assert metadata["training"]["finished"] and metadata["calibration"]

        # As after a kill during the last save, on a host that has never seen the data or ranker.
        shutil.rmtree(ranker)
        del objects["run/checkpoints/8/commit_success.txt"]
        metadata["training"]["finished"] = False
        objects["run/msmrc.json"] = json.dumps(metadata).encode(), 1
        resume = ["train", "--workdir=gs://bucket/run"]
        resumed = run(*resume, MSMRC_CACHE_DIR=str(tmp_path / "cache"), **environment)
        assert "Resuming from step 6" in resumed.stderr
        lines = map(json.loads, objects["run/metrics.jsonl"][0].splitlines())
        assert [line["step"] for line in lines] == [2, 4, 6, 8, 8]
        run("export", "gs://bucket/run", "gs://bucket/export", **environment)
        run("answer", "gs://bucket/export", *question, "--output=gs://bucket/out", **environment)
    [ranker_folder] = metadata["ranker_folders"].values()
    assert {f"{model}/{ranker_folder}/model.safetensors" for model in ("run", "export")} < {
        *objects
    }
    for name, (content, _) in objects.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    local = Reader.load(tmp_path / "run").answer("how deep", "the 4 of 7", abstain=False)
    assert json.loads(objects["out"][0]) == local.to_dict()
