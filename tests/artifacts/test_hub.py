"""The real Hub client, offline, with a cache that each test lays out."""

import json
import shutil
import types
from pathlib import Path

import pytest
from huggingface_hub.utils import filter_repo_objects

from msmrc_jax import InputError, train
from msmrc_jax.artifacts.hub import resolve
from msmrc_jax.artifacts.stored import describe_model, open_model
from msmrc_jax.errors import InfrastructureError

pytestmark = pytest.mark.smoke

RELEASED = Path(__file__).parents[1] / "releases/version_1"
NAME = "someone/tiny"
OLD = "a" * 40
NEW = "b" * 40


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Puts a folder into the cache as a commit, and points a branch or tag at it."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    repository = tmp_path / "models--someone--tiny"
    (repository / "refs").mkdir(parents=True)

    def run(commit, reference="main", folder="backbone"):
        (repository / "refs" / reference).write_text(commit)
        return shutil.copytree(RELEASED / folder, repository / "snapshots" / commit)

    return run


def test_a_revision_chooses_the_commit_which_is_recorded(publish):
    config = publish(OLD, "v1") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"layer_norm_eps": 0.5}))
    publish(NEW)
    assert open_model(NAME).backbone_commit == NEW
    assert describe_model(NAME, "")[0].norm_epsilon != 0.5
    for name, revision in [(NAME, "v1"), (NAME, OLD), (f"{NAME}@v1", None)]:
        model = open_model(name, revision=revision)
        assert model.commit == model.backbone_commit == OLD
        assert model.spec.architecture == describe_model(name, revision)[0]
        assert model.spec.architecture.norm_epsilon == 0.5


def test_a_run_keeps_its_commit_when_the_branch_moves(publish, toy, tmp_path):
    brief = {"data__dev": "none", "train__steps": 2, "train__checkpoint_every": 1}
    config = toy.config(model__backbone=NAME, **brief)
    run = tmp_path / "run"

    def stop(line):
        raise KeyboardInterrupt

    publish(OLD)
    with pytest.raises(KeyboardInterrupt):
        train(config, run, callbacks=[stop])
    publish(NEW, folder="multispan_export")
    with pytest.raises(InputError, match=r"other settings: model\.revision"):
        train(toy.config(model__backbone=NAME, model__revision=NEW, **brief), run)
    resumed = open_model(train(config, run))
    assert (resumed.step, resumed.backbone_commit) == (2, OLD)


def test_an_export_on_the_hub_opens_with_its_heads_and_is_not_written_to(publish):
    publish(OLD, folder="multispan_export")
    model = open_model(NAME)
    assert (model.spec.task, model.is_writable, model.commit) == ("multispan", False, OLD)


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json", "heads.safetensors"])
def test_a_partly_cached_model_says_so_offline(publish, name):
    (publish(OLD, folder="multispan_export") / name).unlink()
    with pytest.raises(InputError, match=f"lacks {name}. If it is only partly downloaded"):
        open_model(NAME)


def test_a_repository_with_only_pickled_weights_points_to_a_pull_request(publish):
    snapshot = publish(OLD)
    (snapshot / "model.safetensors").rename(snapshot / "pytorch_model.bin")
    with pytest.raises(InputError, match=f"never read.* {NAME}@refs/pr/N"):
        open_model(NAME)
    (snapshot.parents[1] / "refs/refs/pr").mkdir(parents=True)
    publish(NEW, "refs/pr/4")
    assert open_model(f"{NAME}@refs/pr/4").commit == NEW


def test_an_exports_ranker_is_fetched_with_it(publish, monkeypatch):
    snapshot = publish(OLD, folder="multispan_export")
    ranker = shutil.copytree(RELEASED / "multispan_export", snapshot / "ranker-1")
    expected = {f"ranker-1/{path.name}" for path in ranker.iterdir()}
    (ranker / "heads.safetensors").unlink()
    with pytest.raises(InputError, match=r"lacks ranker-1/heads\.safetensors"):
        resolve(NAME)

    fetched = set()

    def download(*_, allow_patterns, local_files_only=False, **__):
        if not local_files_only:
            offered = [*expected, "ranker-1/model.onnx"]
            fetched.update(filter_repo_objects(offered, allow_patterns=allow_patterns))
            shutil.copy(RELEASED / "multispan_export/heads.safetensors", ranker)
        return snapshot

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    assert resolve(NAME) == snapshot and fetched == expected


@pytest.mark.parametrize("read", [open_model, describe_model])
@pytest.mark.parametrize(
    ("name", "revision", "message"),
    [
        (NAME, "v9", "at revision v9 is not a folder, and can't be fetched"),
        (NAME, "../..", "not the name of a branch"),
        (str(RELEASED / "backbone"), "v1", "only a model on Hugging Face has revisions"),
    ],
)
def test_a_revision_that_cannot_be_had_is_refused(publish, read, name, revision, message):
    publish(OLD)
    with pytest.raises(InputError, match=message):
        read(name, revision=revision)


@pytest.mark.parametrize(("status", "kind"), [(503, InfrastructureError), (404, InputError)])
def test_a_busy_hub_is_no_mistake(publish, monkeypatch, status, kind):
    def download(*_, **__):
        error = OSError(f"HTTP {status}")
        error.response = types.SimpleNamespace(status_code=status)
        raise error

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    with pytest.raises(kind, match=f"HTTP {status}"):
        open_model(NAME)
