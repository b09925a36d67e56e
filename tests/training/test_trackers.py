"""The trackers' real clients, offline, and stand-ins that fail."""

import json
import os
import struct
import sys
import types
from unittest import mock

import pytest

from msmrc_jax import load_config, train
from msmrc_jax.config.keys import KEYS
from msmrc_jax.devices import hosts
from msmrc_jax.training import logs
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
def wandb(monkeypatch):
    """A stand-in for the client library."""
    module = types.SimpleNamespace(init=mock.Mock())
    monkeypatch.setitem(sys.modules, "wandb", module)
    return module


def stop_and_resume(name, folder):
    """Logs two lines and is interrupted. Then resumes with a changed setting, and finishes."""
    config = load_config(None, {"train.trackers": name})
    with pytest.raises(KeyboardInterrupt), logs.tracking(folder, config) as send:
        send(LINES[0])
        send(LINES[1])
        raise KeyboardInterrupt
    config.train.log_every = 5
    with logs.tracking(folder, config) as send:
        send(LINES[1])
        send(LINES[2])


def wandb_records(path):
    """A short `.wandb` file: a header, then each record after its checksum, length and kind."""
    from wandb.proto.wandb_internal_pb2 import Record

    content = path.read_bytes()[7:]
    while content:
        _, length, _ = struct.unpack_from("<IHB", content)
        yield Record.FromString(content[7 : 7 + length])
        content = content[7 + length :]


def test_wandb_gets_one_run_across_a_resume(tmp_path):
    stop_and_resume("wandb", tmp_path / "mine")
    sys.modules["wandb"].teardown()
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


def test_mlflow_gets_one_run_across_a_resume(tmp_path, capsys):
    stop_and_resume("mlflow", tmp_path / "mine")
    assert not capsys.readouterr().out
    (run,) = (path.parent for path in tmp_path.glob("mlflow/*/*/params"))

    def history(name):
        lines = (run / "metrics" / name).read_text().splitlines()
        return sorted((int(step), float(value)) for _, value, step in map(str.split, lines))

    assert history("train/loss") == [(10, 2.5), (20, 1.5), (20, 1.5)]
    assert history("dev/rouge_l") == [(20, 60)]
    assert (run / "params" / "train.log_every").read_text() == "20"
    assert (run / "tags" / "train.log_every").read_text() == "5"
    assert (run / "tags" / "mlflow.runName").read_text() == "mine"
    assert "status: 3" in (run / "meta.yaml").read_text()  # FINISHED


def test_training_outlives_a_missing_tracker_and_a_failing_one(
    wandb, toy, tmp_path, monkeypatch, caplog
):
    tracked = wandb.init.return_value
    tracked.log.side_effect = [ConnectionError("the server is down"), None]
    monkeypatch.setitem(sys.modules, "mlflow", None)
    settings = {"train__steps": 2, "train__log_every": 1, "train__evaluate_every": 0}
    config = toy.config(train__trackers="mlflow,wandb", train__tune=False, **settings)
    *_, last = logged(train(config, tmp_path / "run"), "train")
    assert "install the mlflow extra" in caplog.text
    assert "wandb failed, which does not stop training: the server is" in caplog.text
    [sent] = tracked.log.call_args.args
    assert (sent["step"], sent["train/loss"]) == (2, last["loss"])
    tracked.finish.assert_called_once_with(exit_code=0)


def test_only_the_first_process_tracks(wandb, tmp_path, monkeypatch):
    monkeypatch.setattr(hosts, "is_first", lambda: False)
    config = load_config(None, {"train.trackers": "wandb"})
    with logs.tracking(tmp_path / "run", config) as send:
        send(LINES[0])
    assert not wandb.init.called and not (tmp_path / "run").exists()


def test_the_config_offers_each_client():
    assert KEYS["train.trackers"].range.wording == f"any of {', '.join(logs.TRACKERS)}"
