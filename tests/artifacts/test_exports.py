import dataclasses
import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

from msmrc_jax import InputError, atomic, locks
from msmrc_jax.artifacts.exports import export_model, save_settings
from msmrc_jax.artifacts.stored import open_model

pytestmark = pytest.mark.smoke

RELEASED = Path(__file__).parents[1] / "releases/version_1/reag_export"
FILES = sorted(path.name for path in RELEASED.iterdir())


@pytest.fixture(scope="module")
def model():
    return open_model(RELEASED)


@pytest.fixture
def export(model, tmp_path):
    export_model(model, tmp_path / "export")
    return tmp_path / "export"


def test_an_export_opens_as_it_was_and_has_a_checksum_for_each_other_file(model, export):
    opened = open_model(export)
    jax.tree.map(np.testing.assert_array_equal, opened.params, model.params)
    unchecked = ("msmrc.json", "README.md")
    assert {*opened.checksums, *unchecked} == {path.name for path in export.iterdir()}
    assert len({path.stat().st_mode for path in export.iterdir()}) == 1


@pytest.mark.parametrize("name", FILES)
def test_a_file_that_is_half_zeros_or_missing_is_named(export, name):
    content = (export / name).read_bytes()
    (export / name).write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    with pytest.raises(InputError, match=f"{name} is damaged"):
        open_model(export)
    (export / name).unlink()
    with pytest.raises(InputError, match=f"{name} is missing"):
        open_model(export)


def test_an_export_without_any_weights_is_not_taken_for_a_run(export):
    for path in export.glob("*.safetensors"):
        path.unlink()
    with pytest.raises(InputError, match=r"model\.safetensors is missing"):
        open_model(export)


def test_tuning_in_place_leaves_the_checksums_in_force(export):
    save_settings(open_model(export, settings={"beams": 2}), export)
    assert open_model(export).decoding.beams == 2
    config = export / "config.json"
    config.write_bytes(config.read_bytes().replace(b"\n", b"\r\n"))
    (export / "README.md").touch()
    open_model(export)
    config.write_text("{}")
    with pytest.raises(InputError, match=r"config\.json is damaged"):
        open_model(export)


@pytest.mark.parametrize("room", [0, 50_000])
def test_a_full_disk_gets_one_message_and_leaves_nothing(model, tmp_path, full_disk, room):
    with (
        pytest.raises(InputError, match=r"export could not be written.*too large"),
        full_disk(room),
    ):
        export_model(model, tmp_path / "export")
    assert not list(tmp_path.iterdir())


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    path = shutil.copytree(RELEASED, tmp_path / "export") / "msmrc.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match="newer than this msmrc_jax; upgrade"):
        open_model(path.parent)


def test_the_model_card_has_data_figures_terms_and_config_but_no_folder(model, tmp_path):
    values = model.training.config | {
        "model.backbone": "/private/encoder",
        "data.train": ("msmarco/v2.1/all:train:weight=2", "/private/faq`|.csv"),
        "data.dev": "msmarco/private/dev.json",  # A folder, and not a named split.
        "data.cache_dir": "/private/cache",
        "train.epochs": 7,
    }
    training = dataclasses.replace(model.training, config=values)
    figures = {"rouge_l": 61.27, "bleu_1": 60.0, "f1": 70.51, "count": 1000}
    export = tmp_path / "export"
    export_model(
        dataclasses.replace(model, training=training), export, [("/private/d.json", figures)]
    )
    card = (export / "README.md").read_text()
    assert "private" not in (export / "msmrc.json").read_text()
    assert "private" not in card and "non-commercial" in card
    assert "- `msmarco/v2.1/all:train`\n- `faq  .csv`" in card
    assert "| `d.json` | 61.3 | 60.0 | 70.5 | 1000 |" in " ".join(card.split())
    assert '"train.epochs": 7' in card
    (export / "README.md").write_text("Edited.")
    assert open_model(export).training.config["train.epochs"] == 7


def test_a_killed_exports_hidden_folder_is_removed_but_not_a_running_ones(model, tmp_path):
    out = tmp_path / "export"
    with locks.writing(out):
        unfinished = atomic.staged(out)
        hidden = shutil.copytree(RELEASED, unfinished.__enter__())
        with pytest.raises(InputError, match="another command is writing"):
            export_model(model, out)
    assert hidden.exists()
    export_model(model, out)
    assert list(tmp_path.iterdir()) == [out]
