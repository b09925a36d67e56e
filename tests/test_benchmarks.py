"""Every benchmark runs from end to end at toy sizes, and its two sides agree."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tokenizers

from benchmarks.drift import cites_evidence, verdict
from benchmarks.general import DATA_SETS
from benchmarks.speed import made_up
from msmrc_jax import Answer, Reader, Span, read_examples, score
from tests.toy import records, write

ROOT = Path(__file__).parents[1]
RECIPES = ROOT / "tests/releases/version_2_recipes"
SYNTHETIC = ["--layers=1", "--width=64", "--batch-size=2", "--length=32", "--questions=8"]


def run(*arguments, folder=ROOT):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.check_output(command, cwd=folder, text=True)


def speed(*arguments):
    return run("-m", "benchmarks.speed", "--rounds=1", "--steps=1", *arguments)


def measured(output):
    """The figures that are printed beside a target, by the target."""
    rows = re.findall(r"^\| ([^|]+) \| ([^|]+) \| ([^|]+) \|$", output, re.MULTILINE)
    return {target: figure for _, figure, target in rows}


@pytest.fixture
def data(tmp_path):
    return write(tmp_path / "data.jsonl", records(64, 0))


@pytest.fixture
def flags(toy, data):
    encoder = toy.checkpoint("bert", "relevance")
    models = [f"--encoder={encoder}", f"--generator={toy.checkpoint('t5')}"]
    return [*models, f"--data={data}", f"--ranked={data}"]


def test_made_up_text_has_the_lengths_of_ms_marco(tmp_path):
    language = made_up.Language()
    language.save_tokenizer(tmp_path)
    tokenizer = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    passages = [text for _ in range(100) for text in language.example(10).passages]
    ids = [tokenizer.encode(text, add_special_tokens=False).ids for text in passages]
    assert np.mean(list(map(len, ids))) == pytest.approx(71.8, rel=0.05)
    assert np.concatenate(ids).min() > made_up.END_ID  # No unknown token.


@pytest.mark.full
def test_training_and_ranking_agree_with_transformers(flags):
    output = speed("multispan", "reag", "spans", *flags)
    assert output.count("loss without dropout") == 2 and "transformers 100%" in output
    assert output.count("on every side: glibc keeps freed memory") == 4
    assert "ONNX Runtime float32 100%" in output


@pytest.mark.full
def test_a_shortlist_agrees_with_transformers(toy, flags):
    ranker = toy.checkpoint("bert", "relevance")
    output = speed("shortlist", "--shortlist=2", f"--shortlist-ranker={ranker}", *flags)
    assert "transformers, shortlist 100%" in output


@pytest.mark.full
def test_the_server_loses_nothing(flags):
    output = speed("serving", "--questions=32", "--single-questions=4", "--requests=300", *flags)
    assert "| 300 | 0 |" in output


@pytest.mark.full
def test_generation_agrees_with_transformers(flags, toy, tmp_path):
    # Untrained, a generator writes ids that its tokenizer lacks, which only we leave out.
    run("-m", "msmrc_jax", "export", toy.reag, tmp_path / "export")
    flags = [*flags, f"--generator={tmp_path / 'export'}"]
    output = speed("generation", "--questions=8", *flags)
    assert "The same result as ours: transformers" in output


@pytest.mark.full
def test_the_host_is_timed_with_and_without_workers(flags):
    output = speed("host", "--questions=8", "--workers=2", *flags)
    assert re.findall(r"Building (\w+) batches", output) == ["multispan", "reag"]
    assert re.findall(r"workers=(\d)", output) == ["1", "2", "1", "2"]
    assert output.count("CPU ms a question") == 4


@pytest.mark.full
def test_a_baseline_runs_the_code_of_its_own_checkout(flags, tmp_path):
    package = shutil.copytree(ROOT / "msmrc_jax", tmp_path / "baseline" / "msmrc_jax")
    with (package / "__init__.py").open("a") as file:
        file.write("import multiprocessing as m\nprint('Baseline in', m.current_process().name)\n")
    output = speed("spans", "--questions=8", f"--baseline={package.parent}", *flags)
    assert output.count("Baseline in SpawnProcess") == 1
    assert "The same result as ours: msmrc_jax, baseline 100%." in output


@pytest.mark.full
def test_sentences_are_scored_on_the_questions_that_were_asked(toy, data, tmp_path):
    pytest.importorskip("ctranslate2", reason="the benchmarks extra is not installed")
    from benchmarks.speed.options import Options
    from benchmarks.speed.sentences import SETTINGS, labelled_examples

    export = tmp_path / "export"
    run("-m", "msmrc_jax", "export", toy.reag, export)
    flags = (f"--generator={export}", f"--data={data}", "--questions=8")
    output = speed("sentences", "sentence-batches", "sentence-beams", *flags)
    asked = labelled_examples(Options(data=str(data), questions=8, rounds=1))
    answers = Reader.load(export, beams=1, **SETTINGS).answer_batch(asked, abstain=False)
    assert f"| {score(answers, asked)['rouge_l']:.1f} | 100% |" in output
    assert output.count("| 16 questions |") == 3


@pytest.mark.full
@pytest.mark.parametrize(
    "part, targets",
    [
        ("synthetic-bert", ["1.3", "1.0", "2.0", "within 60 s", "under 5%, to be the default"]),
        ("synthetic-t5", ["1.5", "2.0", "within 60 s"]),
        ("synthetic-answering", ["1,000"]),
    ],
)
def test_the_synthetic_parts_need_no_model(part, targets):
    # Inductor would take minutes to compile C++ for a CPU.
    output = speed(part, *SYNTHETIC, "--compile-backend=aot_eager")
    figures = measured(output)
    assert all(re.match(r"-?\d", figures[target]) for target in targets)
    assert "not run" not in output


@pytest.mark.parametrize(
    "text, expected",
    [("42 m", "right"), ("17 m", "near miss"), ("42 or 17", "both"), ("420 m", "neither")],
)
def test_a_near_miss_is_told_from_the_answer(text, expected):
    assert verdict(text, "about 42 metres", near_miss="17") == expected


@pytest.mark.full
def test_each_near_miss_question_gets_one_verdict():
    output = run("benchmarks/drift.py", "tests/releases/version_2/reag_export")
    _, row = output.splitlines()
    assert sum(map(int, re.findall(r"\d+", row)[:4])) == 200


def test_a_citation_counts_only_if_all_of_it_is_evidence():
    def cited(*ranges):
        return Answer("a", spans=tuple(Span(0, *ends, "", 1.0) for ends in ranges))

    found = [cites_evidence(cited(*ranges), [[0, 5, 9]]) for ranges in ([], [(5, 9)], [(4, 6)])]
    assert found == [False, True, False]


@pytest.mark.full
def test_the_general_readers_table(tmp_path, monkeypatch):
    rows = [row for row in records(16, 0) if row["answers"] != ["Yes"]]
    for row in rows:
        row["gold_spans"] = [
            [index, *digit.span()]
            for index, passage in enumerate(row["passages"])
            for digit in re.finditer(r"\d", passage["text"])
        ]
    for data_set in DATA_SETS.values():
        (tmp_path / data_set.file).parent.mkdir(exist_ok=True)
        write(tmp_path / data_set.file, rows)
    monkeypatch.chdir(RECIPES)  # The model names its ranker by a relative path.
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    output = run(ROOT / "benchmarks/general.py", "general_export", tmp_path, folder=RECIPES)
    values = re.findall(r"^\| ([^|]+) \| \w+ \| ([\d.]+)", output, re.MULTILINE)
    assert [title for title, _ in values] == list(DATA_SETS)
    tales = tmp_path / DATA_SETS["FairytaleQA"].file
    reader = Reader.load("general_export", style="long")
    answers = reader.answer_batch(read_examples(tales), abstain=False)
    assert dict(values)["FairytaleQA"] == f"{score(answers, tales)['rouge_l']:.1f}"


@pytest.mark.full
def test_refusals_are_counted_as_the_reader_makes_them(tmp_path):
    rows = list(records(12, 0))
    for row in rows[:4]:
        row["answers"] = []
        row["passages"] = ["the city of the river"]
    data = write(tmp_path / "dev.jsonl", rows)
    model = "tests/releases/version_3/multispan_export"
    answers = Reader.load(ROOT / model).answer_batch(read_examples(data))
    rightly = sum(answer.text is None for answer in answers[:4])
    wrongly = sum(answer.text is None for answer in answers[4:])
    balanced_accuracy = 50 * (rightly / 4 + (8 - wrongly) / 8)
    output = run("benchmarks/refusals.py", model, data)
    assert f"| {wrongly} of 8 | {rightly} of 4 | {balanced_accuracy:.1f} |" in output


@pytest.mark.full
@pytest.mark.parametrize("kind", ["pdf", "md", "html"])
def test_indexing(kind):
    figures = measured(run("benchmarks/indexing.py", f"--kind={kind}", "--pages=40", "--rounds=1"))
    assert float(figures["under 1,000"]) < 1000
    assert float(figures["at most 2"]) > 0
