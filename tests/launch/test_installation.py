import importlib
import random

import pytest

from msmrc_jax import load_config
from msmrc_jax.config.loading import config_names
from msmrc_jax.text.parsing import PROCESSORS
from tests.launch.world import CHECKOUT


@pytest.fixture
def installation(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(CHECKOUT / "launch")
    monkeypatch.chdir(tmp_path)
    return importlib.import_module("installation")


def test_stanza_is_installed_for_just_the_shipped_configs_that_need_it(installation):
    for name in config_names():
        extras = installation.extras("tpu", [], ["train", f"--config={name}"])
        is_evaluated_so = name.startswith("multispan_table")
        parses = is_evaluated_so or load_config(name).decode.composer == "syntactic"
        assert ("parse" in extras) == parses, name
    assert f"processors='{PROCESSORS}'" in (CHECKOUT / "launch/install.sh").read_text()


@pytest.mark.parametrize(
    ("arguments", "extras"),
    [
        (["--config.decode.composer", "syntactic"], "gcs,parse,tpu"),
        (["--composer=syntactic"], "gcs,parse,tpu"),
        (["--config.decode.parser=/mnt/parser"], "gcs,parse,tpu"),
        (["--config=mine.py"], "gcs,parse,tpu"),
        (["--config.train.trackers=wandb,mlflow"], "gcs,mlflow,tpu,wandb"),
        (["--question=what is a syntactic span"], "gcs,tpu"),
    ],
)
def test_extras_follow_the_settings(installation, tmp_path, arguments, extras):
    (tmp_path / "mine.py").write_text("def get_config(): return load_config('multispan_full')")
    assert installation.extras("tpu", [], arguments) == extras


def test_only_files_that_the_workers_lack_are_sent(installation, tmp_path):
    for arguments in (
        ["--config=quickstart"],
        ["--config=configs/quickstart.py"],
        ["--plugin", "/mnt/mine.py"],
    ):
        assert installation.pack_user_files(arguments) == installation.UserFiles("", arguments)
    (tmp_path / "huge.py").write_bytes(random.Random(0).randbytes(100_000))
    with pytest.raises(installation.UsageError, match="too large"):
        installation.pack_user_files(["--plugin=huge.py"])


def test_another_language_needs_a_parser_of_its_own(installation):
    arguments = ["train", "--config=multispan_syntactic", "--config.data.language=de"]
    with pytest.raises(installation.UsageError, match="only Stanza's English model"):
        installation.extras("tpu", [], arguments)
    assert "parse" in installation.extras("tpu", [], [*arguments, "--config.decode.parser=/mnt/de"])
