"""The trackers' real clients, offline, and stand-ins that fail."""

import json
import os
import struct
import time
from pathlib import Path

import pytest

from msmrc_jax import load_config, train
from msmrc_jax.config import KEYS
from msmrc_jax.devices import hosts
from msmrc_jax.training import tracker_process, trackers
from tests.processes import logged

LINES = [
    {"step": 10, "split": "train", "loss": 2.5},
    {"step": 20, "split": "train", "loss": 1.5},
    {"step": 20, "split": "dev", "rouge_l": 60.0},
]


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("WANDB_", "MLFLOW_"))]:
        monkeypatch.delenv(name)
    environment = {
        "DO_NOT_TRACK": "1",
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        **{f"WANDB_{name}DIR": tmp_path for name in ("", "CACHE_", "CONFIG_", "DATA_")},
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_ALLOW_FILE_STORE": "true",
        "MLFLOW_TRACKING_URI": (tmp_path / "mlflow").as_uri(),
    }
    for name, value in environment.items():
        monkeypatch.setenv(name, str(value))


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Puts a module's source in the place of a client library, in the trackers' processes."""
    folder = tmp_path / "libraries"
    folder.mkdir()
    monkeypatch.setenv("PYTHONPATH", str(folder))
    return lambda name, source: (folder / f"{name}.py").write_text(source)


def stop_and_resume(name, folder):
    """Logs two lines and is interrupted. Then resumes with a changed setting, and finishes."""
    config = load_config(None, {"train.trackers": name})
    with pytest.raises(KeyboardInterrupt), trackers.tracking(folder, config) as send:
        send(LINES[0])
        send(LINES[1])
        raise KeyboardInterrupt
    config.train.log_every = 5
    with trackers.tracking(folder, config) as send:
        send(LINES[1])
        send(LINES[2])


@pytest.fixture
def patient(monkeypatch):
    """Here a run stops before its tracker has even been imported."""
    monkeypatch.setattr(trackers, "_SECONDS_AFTER_STOPPING", 300)
    monkeypatch.setattr(trackers, "_SECONDS_AFTER_FINISHING", 300)


def wandb_records(path):
    """A short `.wandb` file: a header, then each record after its checksum, length and kind."""
    from wandb.proto.wandb_internal_pb2 import Record

    content = path.read_bytes()[7:]
    while content:
        _, length, _ = struct.unpack_from("<IHB", content)
        yield Record.FromString(content[7 : 7 + length])
        content = content[7 + length :]


def test_wandb_gets_one_run_across_a_resume(patient, tmp_path):
    stop_and_resume("wandb", tmp_path / "mine")
    paths = sorted(tmp_path.glob("wandb/offline-run-*/*.wandb"))
    records = [record for path in paths for record in wandb_records(path)]
    first, second = (record.run for record in records if record.HasField("run"))
    assert first.run_id == second.run_id and first.display_name == "mine"
    assert {item.key: item.value_json for item in second.config.update}["train.log_every"] == "5"
    rows = [
        {
            item.key or item.nested_key[0]: json.loads(item.value_json)
            for item in record.history.item
        }
        for record in records
        if record.HasField("history")
    ]
    assert [(row["step"], row.get("train/loss"), row.get("dev/rouge_l")) for row in rows] == [
        (10, 2.5, None),
        (20, 1.5, None),
        (20, 1.5, None),
        (20, None, 60),
    ]
    assert [record.exit.exit_code for record in records if record.HasField("exit")] == [1, 0]


def test_mlflow_gets_one_run_across_a_resume(patient, tmp_path):
    stop_and_resume("mlflow", tmp_path / "mine")
    (run,) = (path.parent for path in tmp_path.glob("mlflow/*/*/params"))

    def history(name):
        lines = (run / "metrics" / name).read_text().splitlines()
        return [(int(step), float(value)) for _, value, step in map(str.split, lines)]

    assert history("train/loss") == [(10, 2.5), (20, 1.5), (20, 1.5)]
    assert history("dev/rouge_l") == [(20, 60)]
    assert (run / "params" / "train.log_every").read_text() == "20"
    assert (run / "tags" / "train.log_every").read_text() == "5"
    assert (run / "tags" / "mlflow.runName").read_text() == "mine"
    assert "status: 3" in (run / "meta.yaml").read_text()  # FINISHED


def test_a_tracker_that_hangs_holds_nothing_up(stand_in, tmp_path, monkeypatch, caplog):
    pid_file = tmp_path / "pid"
    note_pid = f"import os, time; open({str(pid_file)!r}, 'w').write(str(os.getpid()))"
    stand_in("wandb", f"{note_pid}; time.sleep(600)")
    monkeypatch.setattr(trackers, "_SECONDS_AFTER_FINISHING", 0.1)
    start = time.monotonic()
    with trackers.tracking(tmp_path, load_config(None, {"train.trackers": "wandb"})) as send:
        for _ in range(10_000):  # Far more than a pipe holds.
            send(LINES[0])
        while not pid_file.exists() or not pid_file.read_text():
            time.sleep(0.01)
    assert time.monotonic() - start < 60 and "wandb did not answer in time" in caplog.text
    assert not Path("/proc", pid_file.read_text()).exists()


FLAKY_WANDB = """
import sys
Settings = dict
class init:
    def __init__(self, **_): pass
    def define_metric(self, *_, **__): pass
    def finish(self, exit_code): print("finished with", exit_code, file=sys.stderr)
    def log(self, values):
        if values["step"] == 1: raise ConnectionError("the server is down")
        print("logged", values["step"], values["train/loss"], file=sys.stderr)
"""


def test_training_outlives_a_missing_tracker_and_a_failing_one(stand_in, toy, tmp_path, capfd):
    stand_in("wandb", FLAKY_WANDB)
    stand_in("mlflow", "raise ModuleNotFoundError(name='mlflow')")
    settings = {"train__steps": 2, "train__log_every": 1, "train__evaluate_every": 0}
    config = toy.config(train__trackers="mlflow,wandb", train__tune=False, **settings)
    *_, last = logged(train(config, tmp_path / "run"), "train")
    messages = capfd.readouterr().err
    assert "install the mlflow extra" in messages and "missed step 1: the server is" in messages
    assert f"logged 2 {last['loss']}\n" in messages and "finished with 0" in messages


def test_only_the_first_process_tracks(stand_in, tmp_path, monkeypatch, capfd):
    stand_in("wandb", FLAKY_WANDB)
    monkeypatch.setattr(hosts, "is_first", lambda: False)
    with trackers.tracking(
        tmp_path / "run", load_config(None, {"train.trackers": "wandb"})
    ) as send:
        send(LINES[0])
    assert not capfd.readouterr().err and not (tmp_path / "run").exists()


def test_the_config_offers_each_client():
    assert KEYS["train.trackers"].range.wording == f"any of {', '.join(tracker_process.CLIENTS)}"
