"""Models that format 2 stored with the shipped recipes answer and resume as they did then.

`version_2_recipes/README.md` describes them. Only documented interfaces are used here.
"""

import json
import shutil
from pathlib import Path

import pytest

from msmrc_jax import Reader, read_examples
from tests.processes import logged, run

RECIPES = Path(__file__).with_name("version_2_recipes")
MANIFEST = json.loads((RECIPES / "manifest.json").read_text())


def cases(section):
    return [
        pytest.param(case, id=name, marks=[] if case.get("quick") else pytest.mark.full)
        for name, case in MANIFEST[section].items()
    ]


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    """The models name their ranker, backbone and data by relative paths."""
    monkeypatch.chdir(shutil.copytree(RECIPES, tmp_path / "copy"))


def essentials(record, number=float):
    """An answer's text, spans and figures. `number` is applied to each figure."""
    places = ("source", "passage", "start", "end", "text")
    return {
        "id": record["id"],
        "answer": record["answer"],
        "score": number(record["score"]),
        "confidence": number(record["confidence"]),
        "spans": [[span.get(name) for name in places] for span in record["spans"]],
        "parts": [[part.get(name) for name in places] for part in record.get("parts", [])],
    }


def assert_answers(reader, recorded_file, tolerance):
    answers = reader.answer_batch(read_examples("questions.jsonl"))
    recorded = map(json.loads, Path(recorded_file).read_text().splitlines())
    for answer, record in zip(answers, recorded, strict=True):
        expected = essentials(record, lambda figure: pytest.approx(figure, abs=tolerance))
        assert essentials(answer.to_dict()) == expected
        assert (answer.text is None) == record["abstained"]


@pytest.mark.parametrize("case", cases("models"))
def test_a_model_answers_as_it_did(case):
    reader = Reader.load(case["model"], **case["settings"])
    assert_answers(reader, case["answers"], tolerance=1e-3)


@pytest.mark.parametrize("case", cases("unfinished_runs"))
def test_an_unfinished_run_resumes_as_it_did(case):
    folder = Path(case["run"])
    Path("config.py").write_text(
        "from msmrc_jax import load_config\n"
        f"def get_config(): return load_config({case['config']!r}, {case['overrides']!r})"
    )
    before = logged(folder, "train")
    run("train", "--config=config.py", f"--workdir={folder}")

    after = logged(folder, "train")
    # A run that started afresh would reach the same losses, but log other speeds on the way.
    assert after[0] == before[0]
    losses = {
        str(line["step"]): line["loss"] for line in after if line["step"] > case["checkpoint"]
    }
    assert losses == pytest.approx(case["losses"], rel=1e-2)
    assert_answers(Reader.load(folder), case["answers"], tolerance=1e-2)


@pytest.mark.parametrize("case", cases("saved_evaluations"))
def test_a_saved_evaluation_reaches_the_card_of_a_new_export(case):
    run("export", case["model"], "new_export")
    assert f"| {case['rouge_l']:.1f} |" in Path("new_export", "README.md").read_text()
