"""Plugins: the examples of docs/extending.md, read from that page, and the mistakes around them."""

import json
import random
import re
import shlex
import subprocess
import sys
import types
from pathlib import Path

import cloudpickle
import numpy as np
import pytest

import msmrc_jax
from msmrc_jax import Example, InputError, Reader, analysis, load_config, load_plugin, train
from msmrc_jax.artifacts.metadata import read_metadata
from msmrc_jax.artifacts.stored import open_weights
from msmrc_jax.cli import process
from msmrc_jax.cli.main import main
from msmrc_jax.dataset import sources
from msmrc_jax.tasks.losses import EXTRA_LOSSES
from msmrc_jax.tasks.registry import TASKS, build_task, check_names
from msmrc_jax.tasks.spans.composers import COMPOSERS
from msmrc_jax.text.words import split_words
from tests.plugins import forgetting_plugins

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs" / "extending.md").read_text()
SENTENCES, BEGINNINGS = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
# A one-layer reader that has learnt to mark the numbers in a passage.
EXPORT = ROOT / "tests" / "releases" / "version_1" / "multispan_export"
BRIEF_TRAINING = {
    "model.backbone": EXPORT,
    "model.max_length": 64,
    "model.max_question_length": 12,
    "model.window_overlap": 8,
    "loss.anchor_weight": 0,
    "data.dev": "none",
    "train.steps": 2,
    "train.batch_size": 4,
    "train.learning_rate": 1e-5,
    "train.log_every": 1,
}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(process, "configure", lambda: None)
    Path("sentences.py").write_text(SENTENCES)
    Path("beginnings.py").write_text(BEGINNINGS)
    with forgetting_plugins():
        yield


def write_questions(name, count):
    """Each answer is the first and the last of three sentences: those that hold a number."""
    rng = random.Random(name)
    with Path(name).open("w") as file:
        for _ in range(count):
            first = f"on {rng.randint(1, 9)} river"
            last = f"in {rng.randint(1, 9)} well"
            # The tiny model knows no full stop, but a blank line ends a sentence too.
            passage = f"{first}\n\nthe city\n\n{last}"
            record = {"question": "how deep", "passage": passage, "answer": f"{first}, {last}"}
            print(json.dumps(record), file=file)


def json_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def run_command(words):
    with forgetting_plugins():
        return main(words)


def task_with(**overrides):
    model = open_weights(EXPORT)
    overrides = {name.replace("__", "."): value for name, value in overrides.items()}
    config = load_config(None, BRIEF_TRAINING | overrides)
    return build_task(config, model.spec.architecture, model.tokenizer)


def three_sentences():
    words = split_words("The 4 of river. People at the city. Water in 7 well.")
    word_scores = np.array([{"4": 0.9, "7": 0.6}.get(key, 0.0) for key in words.keys])
    passage = msmrc_jax.PassageScores(words, word_scores, confidence=0.0)
    return msmrc_jax.Scores(Example("how deep", [words.text]), {0: passage})


def test_the_manuals_composer_and_loss_train_tune_export_and_answer(capsys):
    for name in ("train.jsonl", "dev.jsonl", "test.jsonl"):
        write_questions(name, 30 if name == "dev.jsonl" else 8)
    (script,) = re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)
    lines = [shlex.split(line)[1:] for line in script.replace("\\\n", "").splitlines()]
    assert [words[0] for words in lines] == ["train", "tune", "export", "answer"]
    lines[0] += [f"--config.{key}={value}" for key, value in BRIEF_TRAINING.items()]
    for words in lines:
        assert run_command(words) == 0, capsys.readouterr().err

    logged = analysis.training_log("runs/sentences").rows
    assert len(logged) == 2 and all(0 < line["smoothness_loss"] < 1 for line in logged)
    tuned = read_metadata(Path("exported")).decoding
    assert (tuned.composer, tuned.composer_options) == ("sentences", ("share=0.25",))
    expected = [record["answer"] for record in json_lines("test.jsonl")]
    assert [record["answer"] for record in json_lines("answers.jsonl")] == expected

    plugin = ["--plugin", "sentences.py"]
    capsys.readouterr()
    assert run_command(["evaluate", *plugin, "exported", "test.jsonl", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["rouge_l"] == pytest.approx(100)
    assert run_command(["report", *plugin, "exported", "test.jsonl", "--output=page.html"]) == 0
    assert "share=0.25" in Path("page.html").read_text()

    # The model names its composer, but never imports it, though the file is at hand.
    assert run_command(["answer", "exported", "--input=test.jsonl"]) == 2
    assert re.search(r"'sentences'.* --plugin FILE_OR_MODULE", capsys.readouterr().err)
    # The loss is not needed to answer.
    study = analysis.Study("exported", "test.jsonl", abstain=False, composer="ngram")
    assert "smoothness" not in EXTRA_LOSSES and study.answers[0].text
    load_plugin("sentences.py")
    two, one = study.sweep(composer="sentences", composer_options=["share=0.25", "share=1"]).rows
    assert one["rouge_l"] < two["rouge_l"] == pytest.approx(100)


def test_the_manuals_task_trains_resumes_and_answers_with_workers(monkeypatch):
    monkeypatch.setattr(sources, "CHUNK_QUESTIONS", 2)
    write_questions("train.jsonl", 8)
    settings = {"task": "beginnings", "data.train": "train.jsonl", "train.checkpoint_every": 1}
    config = load_config(None, BRIEF_TRAINING | settings | {"data.workers": 2})

    with forgetting_plugins():
        load_plugin("beginnings.py")
        run = train(config, "run")
        _, before = analysis.training_log(run).rows
        examples = [Example("how deep", ["the 4 of river 7 well"], ["4 7"])] * 2
        # The plugin's own class of scores comes back from the workers.
        study = analysis.Study(run, examples, abstain=False, workers=2)
        assert [answer.text for answer in study.answers] == ["4 of river 7"] * 2

    metadata = json.loads((run / "msmrc.json").read_text())
    metadata["training"]["finished"] = False
    (run / "msmrc.json").write_text(json.dumps(metadata))
    (run / "checkpoints" / "2").rename("second_step")
    for needs_the_task in (lambda: Reader.load(run), lambda: train(config, run)):
        with pytest.raises(InputError, match=r"not 'beginnings'.* --plugin FILE_OR_MODULE"):
            needs_the_task()
    load_plugin("beginnings.py")
    _, after = analysis.training_log(train(config, run)).rows
    assert (run / "checkpoints" / "2").exists()
    assert after["begins_loss"] == pytest.approx(before["begins_loss"])


WORKER = """
import json, pickle, sys
featurizer, composer, reag, scores = pickle.load(sys.stdin.buffer)
import collections
from msmrc_jax import Example
example = Example("how", ["the 4 7 of 9"], ["4 7 9"], selected=[True])
(row,) = featurizer.label(featurizer.features(example, [0]), collections.Counter())
(answer,) = composer.answers([scores], composer.decoding)
import msmrc_jax.tasks.spans.compose
imported = [name for name in ("jax", "flax", "optax") if name in sys.modules]
print(json.dumps([row["begins"][row["in_passage"]].tolist(), answer.text, imported]))
"""


def test_featurizers_and_composers_work_in_a_process_with_no_jax_and_no_plugin_file():
    for name in ("sentences.py", "beginnings.py"):
        load_plugin(name)
        Path(name).unlink()
    featurizer = task_with(task="beginnings").featurizer
    composer = task_with(
        decode__composer="sentences", decode__composer_options="share=0.5"
    ).composer
    classes = TASKS["reag"].featurizer, TASKS["reag"].composer
    sent = cloudpickle.dumps((featurizer, composer, classes, three_sentences()))
    worker = subprocess.run(
        [sys.executable, "-c", WORKER], input=sent, capture_output=True, cwd=ROOT
    )
    assert worker.returncode == 0, worker.stderr.decode()
    begins, answer, imported = json.loads(worker.stdout)
    assert begins == [False, True, False, False, True]
    assert answer == "The 4 of river. Water in 7 well."
    assert imported == []


def test_the_featurizers_fingerprint_follows_the_code_that_was_loaded():
    assert task_with().parts.fingerprint == ""
    load_plugin("beginnings.py")
    first = task_with(task="beginnings").parts.fingerprint
    load_plugin("beginnings.py")
    Path("beginnings.py").write_text(BEGINNINGS.replace('"], 1)', '"], 2)'))
    assert task_with(task="beginnings").parts.fingerprint == first
    load_plugin("beginnings.py")
    assert task_with(task="beginnings").parts.fingerprint not in ("", first)


@pytest.mark.parametrize(
    "line",
    [
        "import rules",
        "from rules import SHIFT",
        "def later():\n    import rules",
        "rules = __import__('rules')",
        "from kit import front",
    ],
)
def test_the_fingerprint_follows_what_a_plugin_imports(line):
    Path("kit").mkdir()
    Path("kit/front.py").write_text("from . import back")
    Path("kit/back.py").write_text("import rules")
    Path("beginnings.py").write_text(f"{line}\n{BEGINNINGS}")

    def fingerprint(rules, is_new_process=True):
        Path("rules.py").write_text(rules)
        load_plugin("beginnings.py")
        for name in ("rules", "kit", "kit.front", "kit.back") if is_new_process else ():
            sys.modules.pop(name, None)
        return TASKS["beginnings"].fingerprint

    first = fingerprint("SHIFT = 1")
    Path("unrelated.py").write_text("SHIFT = 3")
    assert fingerprint("SHIFT = 1", is_new_process=False) == first
    is_loaded = "rules" in sys.modules
    with_old_code = fingerprint("SHIFT = 22")
    edited = fingerprint("SHIFT = 22")
    assert edited != first
    # Rows from code that was loaded before the edit must not pass for the edited code's.
    assert (with_old_code != edited) == is_loaded


def test_the_fingerprint_follows_the_version_of_an_imported_library(monkeypatch):
    load_plugin("beginnings.py")
    first = TASKS["beginnings"].fingerprint
    monkeypatch.setattr("importlib.metadata.version", lambda _: "99")
    load_plugin("beginnings.py")
    assert TASKS["beginnings"].fingerprint != first


def test_tuning_never_changes_whether_a_plugin_is_needed():
    load_plugin("sentences.py")
    tried = [trial["composer"] for trial in task_with().composer.tuning_grid()]
    assert tried == ["expected_overlap"] * 4 + ["ngram"] * 24
    assert task_with(decode__composer="sentences").composer.tuning_grid() == [
        {"composer": "sentences", "composer_options": (f"share={share}",)}
        for share in (0.25, 0.5, 0.75, 1.0)
    ]


@pytest.mark.parametrize(
    ("key", "value", "nearest"),
    [
        ("task", "multi-span", "multispan"),
        ("task", "REAG", "reag"),
        ("decode.composer", "ngrams", "ngram"),
        ("loss.extra", "smoothnes=1", "smoothness"),
    ],
)
def test_a_misspelt_name_gets_the_nearest(key, value, nearest):
    load_plugin("sentences.py")
    with pytest.raises(InputError, match=f"{key} must be one of .* Did you mean '{nearest}'"):
        check_names(load_config(None, {key: value}))


def test_a_misspelt_composer_is_refused_by_a_task_that_would_not_use_it():
    with pytest.raises(InputError, match="Did you mean 'ngram'"):
        train(load_config(None, {"task": "onespan", "decode.composer": "ngam"}), "run")


def test_loading_again_replaces_a_name_but_another_file_may_not_take_it():
    load_plugin("sentences.py")
    Path("sentences.py").write_text(SENTENCES.replace('"share": 1.0', '"share": 0.5'))
    load_plugin(Path("sentences.py").resolve())
    assert COMPOSERS["sentences"].options == {"share": 0.5}
    Path("other.py").write_text(SENTENCES)
    with pytest.raises(InputError, match=r"other\.py: .* already registered by .*sentences\.py"):
        load_plugin("other.py")
    assert COMPOSERS["sentences"].options == {"share": 0.5}


def test_a_notebooks_cell_may_run_twice_and_has_a_fingerprint(monkeypatch):
    notebook = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", notebook)
    fingerprints = set()
    for shift in (1, 2):
        exec(BEGINNINGS.replace('"], 1)', f'"], {shift})'), vars(notebook))
        fingerprints.add(task_with(task="beginnings").parts.fingerprint)
    assert len(fingerprints) == 2


def test_a_plugin_may_be_a_module_import_its_neighbours_or_share_a_modules_name(monkeypatch):
    Path("lab").mkdir()
    Path("lab/lab_neighbour.py").write_text("VALUE = 3")
    Path("lab/json.py").write_text(
        "import json\nfrom lab_neighbour import VALUE\nX = json.dumps(VALUE)"
    )
    assert load_plugin("lab/json.py").X == "3" and sys.modules["json"] is json
    Path("lab/lab_sentences.py").write_text(SENTENCES)
    load_plugin("lab_sentences")
    assert "sentences" in COMPOSERS


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\nimport not_installed", r"No module named 'not_installed' \(.*bad\.py, line 2\)"),
        ("def broken(:", r"SyntaxError: .*bad\.py, line 1"),
        ("raise SystemExit(0)", "failed to load: SystemExit"),
        (SENTENCES.replace('"sentences"', '"ngram"'), "'ngram' is a built-in composer"),
        (SENTENCES.replace('"smoothness"', '"word"'), "'word' is a built-in loss"),
        (BEGINNINGS.replace('"beginnings",', '"reag",'), "'reag' is a built-in task"),
        (SENTENCES.replace('("smoothness")', ""), "a loss needs a name"),
        (SENTENCES.replace('"smoothness"', '"a=b"'), "a loss needs a name"),
        (SENTENCES.replace("def choose", "def chose"), "'sentences' must define choose"),
        (SENTENCES.replace("(SpanComposer)", ""), "must be a subclass of SpanComposer"),
        (SENTENCES.replace('"share": 1.0', '"threshold": 1.0'), "'threshold' is a built-in"),
        (SENTENCES.replace('"share": 1.0', '"share": None'), "must be a bool, an int"),
        (BEGINNINGS.replace("=BeginningsModel", "=dict"), "needs a subclass of Model"),
    ],
    ids=range(13),
)
def test_a_faulty_plugin_is_explained(source, message):
    Path("bad.py").write_text(source)
    with pytest.raises(InputError, match=rf"plugin bad\.py.*{message}"):
        load_plugin("bad.py")


def test_a_plugin_that_is_not_there_is_named():
    with pytest.raises(InputError, match=r"plugin missing\.py: there is no such file"):
        load_plugin("missing.py")
    with pytest.raises(InputError, match=r"plugin no\.where .*No module named 'no'"):
        load_plugin("no.where")


@pytest.mark.parametrize(
    ("options", "edit", "message"),
    [
        ("shar=1", ("", ""), "has no option 'shar'; it has share"),
        ("share=most", ("", ""), "option share of composer 'sentences' must be a number"),
        ("", ("totals[sentence_of_word] >=", "totals >="), "one boolean for each of the 15 words"),
    ],
)
def test_a_composers_faulty_options_or_result_are_explained(options, edit, message):
    Path("sentences.py").write_text(SENTENCES.replace(*edit))
    load_plugin("sentences.py")
    task = task_with(decode__composer="sentences", decode__composer_options=options)
    with pytest.raises(InputError, match=message):
        task.composer.answers([three_sentences()], task.decoding)


def test_importing_the_package_imports_nothing_heavy():
    program = "import sys, msmrc_jax; msmrc_jax.load_plugin; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", program], text=True, cwd=ROOT).split()
    assert "msmrc_jax.plugins" in imported
    assert not {"jax", "numpy", "ml_collections"} & set(imported)
