"""A stored model is whole in itself, and keeps what its user chose."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import msmrc_jax
from msmrc_jax import InputError, Reader, load_config, read_examples, train
from msmrc_jax.cli import process
from msmrc_jax.cli.main import main
from tests.tiny import make_checkpoint

RELEASES = Path(__file__).parents[1] / "releases"
RECIPES = RELEASES / "version_2_recipes"
SPANS = RELEASES / "version_2" / "multispan_export"
GENERATOR = RELEASES / "version_2" / "reag_export"
QUESTION = ("how deep", ["the 4 river of 7 well", "people in the city"])
BRIEF = {"train__steps": 4, "train__evaluate_every": 2, "train__checkpoint_every": 2}


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    monkeypatch.setattr(process, "configure", lambda: None)


def stored(folder):
    return json.loads(Path(folder, "msmrc.json").read_text())


@pytest.fixture(scope="module")
def ranked_run(toy, tmp_path_factory):
    """A run whose ranker's own folder has been given other weights since."""
    private = tmp_path_factory.mktemp("private")
    ranker = make_checkpoint(private / "model", "bert", head="relevance")
    options = {"decode__ranker": ranker, "decode__abstain_threshold": 0.5, "data__dev": toy.test}
    config = toy.config(data__cache_dir=private / "cache", **options, **BRIEF)
    run = train(config, private / "run")
    answer = Reader.load(run).answer(*QUESTION, abstain=False)
    make_checkpoint(ranker, "bert", head="relevance", seed=1)
    return run, answer


def test_a_run_and_its_export_keep_the_ranker_that_they_were_calibrated_with(ranked_run, tmp_path):
    run, answer = ranked_run
    assert main(["export", str(run), str(tmp_path / "export")]) == 0
    moved = shutil.move(tmp_path / "export", tmp_path / "moved")
    for model in (run, moved):
        assert Reader.load(model).answer(*QUESTION, abstain=False) == answer

    (copy,) = Path(moved).glob("ranker-*")
    shutil.rmtree(copy)
    with pytest.raises(InputError, match=f"{copy.name} is missing"):
        Reader.load(moved)


def test_no_file_of_an_export_names_a_local_folder(ranked_run, toy, tmp_path):
    run, _ = ranked_run
    export = tmp_path / "export"
    assert main(["export", str(run), str(export)]) == 0
    ranker = toy.checkpoint("bert", "relevance")
    for _ in range(2):
        files = [path for path in export.rglob("*") if path.is_file()]
        assert len(files) > 10
        assert not [path for path in files if str(tmp_path.parent).encode() in path.read_bytes()]
        assert main(["tune", str(export), str(toy.test), f"--ranker={ranker}"]) == 0
    assert stored(export)["training"]["config"]["data.train"] == ["train.jsonl"]


def test_a_ranker_is_never_read_from_outside_the_export(ranked_run, tmp_path):
    assert main(["export", str(ranked_run[0]), str(tmp_path)]) == 0
    fields = stored(tmp_path)
    fields["ranker_folders"] = dict.fromkeys(fields["ranker_folders"], "../elsewhere")
    (tmp_path / "msmrc.json").write_text(json.dumps(fields))
    with pytest.raises(InputError, match="damaged"):
        Reader.load(tmp_path)


def test_a_chosen_threshold_outlasts_tuning_even_if_it_is_a_half(ranked_run, toy, tmp_path):
    run = shutil.copytree(ranked_run[0], tmp_path / "run")
    assert stored(run)["decoding"]["abstain_threshold"] == 0.5
    assert main(["tune", str(run), str(toy.test), "--abstain-threshold=0.99"]) == 0
    assert main(["tune", str(run), str(toy.test)]) == 0
    assert "threshold of 0.99" in Reader.load(run).answer(*QUESTION).reason

    assert main(["tune", str(run), str(toy.test), "--abstain-threshold=auto"]) == 0
    assert stored(run)["decoding"]["abstain_threshold"] is None
    assert stored(run)["calibration"]["threshold"] <= 0.95


def test_another_checkpoint_does_not_take_the_best_ones_calibration(tmp_path, caplog):
    run = shutil.copytree(RELEASES / "version_2" / "multispan_run", tmp_path / "run")
    best = Reader.load(run)
    (other,) = {int(path.name) for path in run.glob("checkpoints/[0-9]*")} - {best.model.step}
    assert best.model.calibration
    assert Reader.load(run, step=best.model.step).model.calibration
    assert not caplog.records

    chosen = Reader.load(run, step=other)
    shutil.rmtree(run / "checkpoints" / str(best.model.step) / "params")
    for reader in (chosen, Reader.load(run)):
        answer = reader.answer(*QUESTION)
        assert answer.score == max(answer.relevance)  # As it is with no calibration.
    assert caplog.text.count(f"calibrated at step {best.model.step}, not {other}") == 2


def test_a_value_in_a_config_file_is_not_inherited_over_though_it_is_the_default(toy, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from msmrc_jax import load_config\n"
        "def get_config():\n"
        "    config = load_config('finetune')\n"
        "    config.model.max_length = 512\n"
        "    return config\n"
    )
    overrides = {
        "model.backbone": toy.multispan,
        "data.train": toy.test,
        "train.steps": 1,
    }
    config = load_config(tmp_path / "mine.py", overrides | {"data.dev": "none"})
    spec = stored(train(config, tmp_path / "run"))["spec"]
    assert spec["max_length"] == 512
    assert spec["max_question_length"] == 12


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        (SPANS, {"beams": 9}, "is a span reader; did you mean top_k"),
        (SPANS, {"threshold": 0.99}, "composer=ngram or syntactic.*mean abstain_threshold"),
        (SPANS, {"fusion": True}, "is a span reader"),
        (SPANS, {"composer": "ngram", "run_charge": 1}, "composer=expected_overlap"),
        (SPANS, {"shortlist_ranker": "other"}, "shortlist is 0"),
        (SPANS, {"treshold": 0.3}, "did you mean 'threshold'"),
        (RECIPES / "squad", {"composer": "ngram"}, "points at one span"),
        (GENERATOR, {"threshold": 0.3}, "is a generator; did you mean abstain_threshold"),
        (GENERATOR, {"max_span_length": 9}, "did you mean max_answer_length"),
        (GENERATOR, {"length_weight": 1}, "rationale=expected_overlap"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(model, settings, message):
    with pytest.raises(InputError, match=message):
        Reader.load(model, **settings)


def test_a_run_resumes_from_its_folder_alone_and_not_on_another_backbone(toy, tmp_path, capsys):
    backbone = make_checkpoint(tmp_path / "backbone", "bert")
    config = toy.config(model__backbone=backbone, data__dev="none", **BRIEF)
    run = tmp_path / "run"

    def stop(line):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(config, run, callbacks=[stop])
    before = {path: path.read_bytes() for path in run.glob("*.json")}
    make_checkpoint(backbone, "bert", seed=1)
    assert main(["train", f"--workdir={run}"]) == 2
    assert "no longer the model" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in run.glob("*.json")} == before

    make_checkpoint(backbone, "bert")
    assert main(["train", f"--workdir={run}", "--config.train.log_every=1"]) == 0
    assert stored(run)["training"]["finished"]
    assert main(["train", f"--workdir={tmp_path / 'none'}"]) == 2
    assert "give --config" in capsys.readouterr().err


def test_styles_that_the_training_records_name_can_be_asked_for(toy, tmp_path):
    records = map(json.loads, toy.test.read_text().splitlines())
    data = tmp_path / "styled.jsonl"
    data.write_text("".join(json.dumps(record | {"style": "long"}) + "\n" for record in records))
    reader = Reader.load(
        train(toy.config(data__train=data, data__dev="none", **BRIEF), tmp_path / "run")
    )
    assert len(reader.answer_batch(read_examples(data))) == 40
    with pytest.raises(InputError, match="named style"):
        Reader.load(SPANS).answer_batch(read_examples(data))


def test_one_question_passes_through_few_files(monkeypatch):
    monkeypatch.chdir(RECIPES)
    reader = Reader.load("quickstart_export")
    question = ("how deep is the well", ["The well is 4 2 metres deep.", "People in the city."])
    reader.answer(*question, abstain=False)
    files = set()
    sys.setprofile(lambda frame, *_: files.add(Path(frame.f_code.co_filename)))
    try:
        reader.answer(*question, abstain=False)
    finally:
        sys.setprofile(None)
    ours = {path for path in files if path.is_relative_to(Path(msmrc_jax.__file__).parent)}
    assert 10 < len(ours) <= 18, sorted(ours)
