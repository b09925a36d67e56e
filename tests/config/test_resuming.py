"""A run resumes with the values that it started with, or is refused with the keys that differ.

`released_configs.jsonl` holds every value of every config of the first release. Never edit a line.
"""

import copy
import dataclasses
import json
import shutil
from pathlib import Path

import pytest

from msmrc_jax import InputError, load_config, train
from msmrc_jax.config.keys import KEYS
from msmrc_jax.config.loading import flatten
from msmrc_jax.dataset import sources
from msmrc_jax.training import run_folder
from tests.processes import logged
from tests.toy import SETTINGS

HERE = Path(__file__).parent
VERSION_1 = HERE.parent / "releases" / "version_1"
RELEASED = {
    record["name"]: record["config"] | {"data.train": record["config"]["data.train"] or ["a.jsonl"]}
    for record in map(json.loads, (HERE / "released_configs.jsonl").read_text().splitlines())
}
DATA = json.loads((VERSION_1 / "multispan_run" / "msmrc.json").read_text())["data"]


def released_run(folder, values):
    """A run as the first release left it, with these settings and an empty checkpoint."""
    metadata = json.loads((VERSION_1 / "multispan_run" / "msmrc.json").read_text())
    (folder / "checkpoints" / "10").mkdir(parents=True)
    (folder / "msmrc.json").write_text(json.dumps(metadata | {"config": values, "finished": False}))
    return folder


def resumed(folder, requested):
    """The values that `train` would go on with."""
    config = run_folder.continuing(requested, run_folder.started_run(folder))
    with run_folder.claimed(folder, config, DATA):
        return flatten(config)


def test_a_run_on_the_sample_resumes_though_its_rows_have_gained_sentences(tmp_path):
    released = "59ff67607b999eb1add4ea64915ce832c467cf47c104ce35b5e6f2830cc7254b"
    extra = "461950319d6dc889c7e43848021a4dbf8c2d6a69f8f4411ab816b601791d4e71 {'weight': 2.0}"
    values = RELEASED["quickstart"] | {
        "data.train": ["sample:train", "sample:train_extra:weight=2"]
    }
    path = released_run(tmp_path, values) / "msmrc.json"
    stored = json.loads(path.read_text()) | {"data": {"data.train": [released, extra]}}
    path.write_text(json.dumps(stored))
    config = run_folder.continuing(
        run_folder.stored_config(tmp_path, {}), run_folder.started_run(tmp_path)
    )
    with run_folder.claimed(tmp_path, config, sources.fingerprints(config)) as is_finished:
        assert not is_finished


def config_file(path, *assignments):
    lines = ["config = load_config()", *assignments, "return config"]
    body = "".join(f"    {line}\n" for line in lines)
    path.write_text(f"from msmrc_jax import load_config\ndef get_config():\n{body}")
    return path


def change_default(monkeypatch, name, default):
    """As the next release might."""
    monkeypatch.setitem(KEYS, name, dataclasses.replace(KEYS[name], default=default))


@pytest.fixture(scope="module")
def started(toy, tmp_path_factory):
    """A run that chose its seed, its negatives and `loss.word`, the last two at their defaults."""
    folder = tmp_path_factory.mktemp("resuming")
    mine = config_file(folder / "mine.py", "config.data.negatives = 3")
    overrides = SETTINGS | {
        "model.backbone": toy.checkpoint("bert"),
        "data.train": toy.test,
        "data.dev": "none",
        "train.steps": 2,
        "train.checkpoint_every": 1,
        "seed": 4,
        "loss.word": "squared",
    }
    return train(load_config(mine, overrides), folder / "run"), mine, overrides


@pytest.mark.parametrize("name", RELEASED)
def test_a_run_of_every_released_config_resumes_from_its_folder_with_its_values(name, tmp_path):
    run = released_run(tmp_path / "run", RELEASED[name])
    values = json.loads(json.dumps(resumed(run, run_folder.stored_config(run))))
    expected = dict(RELEASED[name])
    if expected["decode.abstain_threshold"] == 0.5:  # It left the choice to tuning.
        expected["decode.abstain_threshold"] = None
    assert {key: values[key] for key in expected} == expected


def test_a_shipped_config_that_has_changed_is_refused_with_the_earlier_value(tmp_path):
    requested = load_config("reag_t5_base")
    released = RELEASED["reag_t5_base"]
    assert resumed(released_run(tmp_path / "same", released), requested)["model.dtype"] != "auto"
    run = released_run(tmp_path / "changed", released | {"train.batch_size": 96})
    with pytest.raises(InputError, match=r"batch_size \(was 96\)\. Leave out --config to resume"):
        resumed(run, requested)


def test_a_key_that_was_chosen_neither_then_nor_now_keeps_the_runs_value(
    started, tmp_path, monkeypatch
):
    original, mine, overrides = started
    run = shutil.copytree(original, tmp_path / "run")
    *_, last_line = logged(run, "train")
    finished = json.loads((run / "msmrc.json").read_text())
    unfinished = finished | {"training": finished["training"] | {"finished": False}}
    (run / "msmrc.json").write_text(json.dumps(unfinished))
    shutil.rmtree(run / "checkpoints" / "2")

    change_default(monkeypatch, "model.dropout", 0.5)
    change_default(monkeypatch, "decode.run_charge", 0.9)
    config = copy.deepcopy(load_config(mine, overrides))
    assert (config.model.dropout, config.decode.run_charge) == (0.5, 0.9)
    new_lines = []
    train(config, run, callbacks=[new_lines.append])
    assert [(line["step"], line["loss"]) for line in new_lines] == [(2, last_line["loss"])]
    assert json.loads((run / "msmrc.json").read_text()) == finished


def test_a_dropped_or_changed_override_is_refused(started, tmp_path, monkeypatch):
    run, mine, overrides = started

    def without(name):
        return {key: value for key, value in overrides.items() if key != name}

    def program(**model):
        config = copy.deepcopy(load_config(mine, overrides))
        config.model.update(model)
        return config

    # None of these changes a value that shapes training.
    train(program(dropout=0.1), run)
    train(load_config(mine, without("loss.word")), run)
    train(load_config(mine, overrides | {"decode.alpha": 0.2, "train.log_every": 7}), run)

    edited = config_file(tmp_path / "edited.py", "config.data.negatives += 1")
    refused = [
        (load_config(mine, without("seed")), r"seed \(was 4\)"),
        (load_config(mine, overrides | {"seed": 5}), r"seed \(was 4\)"),
        (load_config(edited, overrides), r"data.negatives \(was 3\)"),
        (program(dropout=0.2), r"model.dropout \(was 0.1\)"),
    ]
    change_default(monkeypatch, "loss.word", "cross_entropy")
    change_default(monkeypatch, "model.dropout", 0.5)
    refused += [
        (load_config(mine, without("loss.word")), r"loss.word \(was 'squared'\)"),
        (program(dropout=0.5), r"model.dropout \(was 0.1\)"),  # Though that is the new default.
    ]
    for config, change in refused:
        with pytest.raises(InputError, match=rf"other settings: {change}\. Leave out"):
            train(config, run)
