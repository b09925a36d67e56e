"""Simulated devices, and real processes over gloo on loopback."""

import json
import os
import re
import signal

import numpy as np
import pytest

from msmrc_jax import Reader, read_examples, train
from msmrc_jax.artifacts.checkpoints import saved_steps
from tests.object_store import object_store
from tests.processes import METHODS, config_flag, logged, run, started, wait_until
from tests.toy import records, write

STEPS = 150


@pytest.fixture(scope="module", params=METHODS, ids=lambda method: method[0])
def alone(request, toy, tmp_path_factory):
    """A config with dropout, and its run on one device."""
    settings = {"train__steps": STEPS, "train__log_every": 1, "train__tune": False}
    config = toy.config(*request.param, train__evaluate_every=0, **settings)
    return config, train(config, tmp_path_factory.mktemp("alone"))


def assert_same_ten_steps(*runs):
    ours, theirs = (logged(folder, "train")[:10] for folder in runs)
    assert [line["step"] for line in ours] == list(range(1, 11))
    for a, b in zip(ours, theirs, strict=True):
        tokens = [round(16 * x["tokens_per_second"] / x["questions_per_second"]) for x in (a, b)]
        assert tokens[0] == tokens[1] and a["loss"] == pytest.approx(b["loss"], abs=1e-4)


def pid_of(launcher, index):
    return int(re.search(rf"process {index}: pid (\d+)", launcher.log.read_text())[1])


def statuses(launcher):
    found = re.findall(r"process (\d): exit status (\d+)", launcher.log.read_text())
    return [int(status) for _, status in sorted(found)]


def test_eight_devices_give_the_losses_of_one_and_save_on_sigterm(alone, tmp_path):
    (config, reference), folder = alone, tmp_path / "eight"
    arguments = ["train", config_flag(config, tmp_path), f"--workdir={folder}"]
    arguments += ["--config.mesh.data=2", "--config.mesh.fsdp=2", "--config.mesh.tensor=2"]
    arguments += ["--config.train.checkpoint_every=1000"]
    with started(tmp_path / "log", *arguments, JAX_NUM_CPU_DEVICES="8") as process:
        wait_until(lambda: len(logged(folder, "train")) >= 10, process)
        process.terminate()
        assert process.wait(120) == 143, process.log.read_text()
    assert saved_steps(folder) == [logged(folder, "train")[-1]["step"]]
    assert_same_ten_steps(folder, reference)


def test_two_processes_agree_die_together_and_resume_on_one(alone, tmp_path):
    (config, reference), folder = alone, tmp_path / "two"
    arguments = ["train", config_flag(config, tmp_path), f"--workdir={folder}"]
    arguments += ["--config.mesh.fsdp=2", "--config.train.checkpoint_every=25"]
    with started(tmp_path / "first", *arguments, processes=2) as launcher:
        wait_until(lambda: saved_steps(folder), launcher)
        os.kill(pid_of(launcher, 1), signal.SIGKILL)
        assert launcher.wait(120)
    assert statuses(launcher)[0] not in (0, 137), launcher.log.read_text()
    assert_same_ten_steps(folder, reference)

    reached = len(logged(folder, "train"))
    with started(tmp_path / "second", *arguments, processes=2) as launcher:
        wait_until(lambda: len(logged(folder, "train")) > reached, launcher)
        os.kill(pid_of(launcher, 1), signal.SIGTERM)
        launcher.wait(120)
    assert statuses(launcher) == [143, 143], launcher.log.read_text()
    assert launcher.log.read_text().count("Resuming from step") == 1
    stopped = saved_steps(folder)[-1]
    assert stopped == len(logged(folder, "train")) > reached
    assert Reader.load(folder).answer("how deep", "the 4 of 7", abstain=False).spans

    train(config, folder)
    losses = [[line["loss"] for line in logged(r, "train")] for r in (folder, reference)]
    assert len(losses[0]) == STEPS
    np.testing.assert_allclose(*(x[stopped : stopped + 3] for x in losses), rtol=0.02)


def test_two_processes_answer_each_question_once_and_in_order(alone, tmp_path):
    # The last chunk holds one question, so the second process has none of it.
    data = write(tmp_path / "data.jsonl", records(257, 4))
    flags = ["--input", data, "--no-abstain", "--beams=2"]
    lines = run("answer", alone[1], *flags, processes=2).stdout.splitlines()
    expected = Reader.load(alone[1], beams=2).answer_batch(read_examples(data), abstain=False)
    answers = list(map(json.loads, lines))
    assert [(a["id"], a["answer"]) for a in answers] == [(a.id, a.text) for a in expected]
    np.testing.assert_allclose(
        [a["score"] for a in answers], [a.score for a in expected], atol=1e-4
    )


@pytest.mark.smoke
def test_a_mistake_that_one_process_finds_stops_both(toy, tmp_path):
    (tmp_path / "thesis.tex").touch()
    arguments = ["train", config_flag(toy.config(), tmp_path), f"--workdir={tmp_path}"]
    done = run(*arguments, processes=2, status=2)
    assert "is not a run" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.full
def test_two_processes_train_into_an_object_store(toy, tmp_path):
    short = {"train__steps": 8, "train__checkpoint_every": 2, "train__evaluate_every": 8}
    config = toy.config(data__cache_dir="gs://bucket/cache", **short)
    arguments = ["train", config_flag(config, tmp_path), "--workdir=gs://bucket/run"]
    question = ["--question=how deep", "--passage=the 4 of 7", "--no-abstain"]
    with object_store() as (objects, environment):
        run(*arguments, processes=2, **environment)
        kept = {name.split("/")[2] for name in objects if name.startswith("run/checkpoints/")}
        assert kept == {"6", "8", "scores.json"}
        assert any(re.fullmatch(r"cache/prepared/\w+/00000.array_record", name) for name in objects)
        assert any(name.startswith("run/tensorboard/events") for name in objects)
        metadata = json.loads(objects["run/msmrc.json"][0])
        assert metadata["finished"] and metadata["calibration"]

        # As after a kill during the last save, on a host that has never seen the data.
        del objects["run/checkpoints/8/commit_success.txt"]
        objects["run/msmrc.json"] = json.dumps(metadata | {"finished": False}).encode(), 1
        resumed = run(*arguments, MSMRC_CACHE_DIR=str(tmp_path / "cache"), **environment)
        assert "Resuming from step 6" in resumed.stderr
        lines = map(json.loads, objects["run/metrics.jsonl"][0].splitlines())
        assert [line["step"] for line in lines] == [2, 4, 6, 8, 8]
        run("export", "gs://bucket/run", "gs://bucket/export", **environment)
        run("answer", "gs://bucket/export", *question, "--output=gs://bucket/out", **environment)
    for name, (content, _) in objects.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    local = Reader.load(tmp_path / "run").answer("how deep", "the 4 of 7", abstain=False)
    assert json.loads(objects["out"][0]) == local.to_dict()
