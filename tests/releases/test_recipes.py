"""Models that format 2 stored with the shipped recipes answer and resume as they did then.

`version_2_recipes/README.md` describes them.
"""

import json
import shutil
from pathlib import Path

import pytest

from msmrc_jax import InputError, Reader, load_config, train
from msmrc_jax.cli import process
from msmrc_jax.cli.main import main
from tests.processes import logged
from tests.releases.recorded import assert_answers_as_recorded

RECIPES = Path(__file__).with_name("version_2_recipes")
MANIFEST = json.loads((RECIPES / "manifest.json").read_text())
# Minimum-risk choice decided these answers. Each model has a second case, without it.
MINIMUM_RISK = ("reag_small_export", "reag_small_run", "reag_small_unfinished")


def cases(section, but=()):
    return [
        pytest.param(case, id=name, marks=[] if case.get("quick") else pytest.mark.full)
        for name, case in MANIFEST[section].items()
        if name not in but
    ]


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    """The models name their ranker, backbone and data by relative paths."""
    monkeypatch.chdir(shutil.copytree(RECIPES, tmp_path / "copy"))
    monkeypatch.setattr(process, "configure", lambda: None)


def assert_answers(reader, recorded_file, **options):
    assert_answers_as_recorded(reader, "questions.jsonl", recorded_file, **options)


@pytest.mark.parametrize("case", cases("models", but=MINIMUM_RISK))
def test_a_model_answers_as_it_did_and_so_does_its_new_export(case, caplog):
    settings = {name: value for name, value in case["settings"].items() if name != "choice"}
    assert_answers(Reader.load(case["model"], **settings), case["answers"])
    assert ("minimum-risk choice" in caplog.text) == ("choice" in case["settings"])

    assert main(["export", case["model"], "new_export"]) == 0
    shutil.rmtree("ranker")
    assert_answers(Reader.load("new_export", **settings), case["answers"])


@pytest.mark.parametrize("with_config", [False, pytest.param(True, marks=pytest.mark.full)])
@pytest.mark.parametrize("case", cases("unfinished_runs", but=["joint"]))
def test_an_unfinished_run_resumes_as_it_did(case, with_config):
    folder = Path(case["run"])
    before = logged(folder, "train")
    train(load_config(case["config"], case["overrides"]) if with_config else None, folder)

    after = logged(folder, "train")
    # A run that started afresh would reach the same losses, but log other speeds on the way.
    assert after[0] == before[0]
    losses = {
        str(line["step"]): line["loss"] for line in after if line["step"] > case["checkpoint"]
    }
    assert losses == pytest.approx(case["losses"], rel=1e-2)
    if case["run"] not in MINIMUM_RISK:
        assert_answers(Reader.load(folder), case["answers"], tolerance=1e-2, is_retuned=True)


def test_a_run_with_rationale_feedback_goes_on_learning_it_and_a_new_one_from_it_has_none():
    def feedback(folder):
        return Reader.load(folder).model.params.get("feedback")

    before = feedback("reag_small_unfinished")["vector"]
    train(None, "reag_small_unfinished")
    assert (feedback("reag_small_unfinished")["vector"] != before).any()

    start = {"model.backbone": "reag_small_unfinished", "data.train": "sentences.jsonl"}
    train(load_config("finetune", start | {"train.steps": 1, "data.dev": "none"}), "new")
    assert feedback("new") is None


def test_a_run_that_began_with_recasing_goes_on_without_it_and_says_so(caplog):
    case = MANIFEST["unfinished_runs"]["ranked"]
    path = Path(case["run"], "msmrc.json")
    fields = json.loads(path.read_text())
    fields["config"]["data.recase_share"] = 0.5
    path.write_text(json.dumps(fields))
    first = logged(path.parent, "train")[0]

    lines = logged(train(None, path.parent), "train")
    assert "trains on without recasing" in caplog.text
    assert lines[0] == first
    assert lines[-1]["loss"] == pytest.approx(case["losses"][str(lines[-1]["step"])], rel=1e-2)


def test_an_unfinished_run_with_joint_passages_says_how_to_go_on():
    before = Path("joint_unfinished", "msmrc.json").read_bytes()
    with pytest.raises(InputError, match=r"no longer trained.*model\.backbone=joint_unfinished"):
        train(None, "joint_unfinished")
    assert Path("joint_unfinished", "msmrc.json").read_bytes() == before


@pytest.mark.parametrize("case", cases("saved_evaluations"))
def test_a_saved_evaluation_reaches_a_new_card_if_it_still_describes_the_model(case):
    assert main(["export", case["model"], "new_export"]) == 0
    card = Path("new_export", "README.md").read_text()
    assert (f"| {case['rouge_l']:.1f} " in card) == (case["model"] not in MINIMUM_RISK)
