"""Every benchmark runs from end to end at toy sizes, and its two sides agree."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.general import DATA_SETS
from benchmarks.speed import made_up
from msmrc_jax import Reader, read_examples, score
from msmrc_jax.evaluation.metrics import measure
from tests.inference.models import MULTISPAN
from tests.toy import records, write

SYNTHETIC = ["--layers=1", "--width=64", "--batch-size=2", "--length=32", "--questions=8"]


def run(*arguments):
    command = [sys.executable, *map(str, arguments)]
    root = Path(__file__).parents[1]
    return subprocess.run(command, cwd=root, check=True, stdout=subprocess.PIPE, text=True).stdout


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


def test_made_up_text_has_the_lengths_of_ms_marco():
    language = made_up.Language()
    tokenizer = language.tokenizer()
    passages = [text for _ in range(100) for text in language.example(10).passages]
    ids = [tokenizer.encode(text).ids for text in passages]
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
def test_the_other_parts_for_a_cpu(flags, toy, tmp_path):
    # Untrained, a generator writes ids that its tokenizer lacks, which only we leave out.
    run("-m", "msmrc_jax", "export", toy.reag, tmp_path / "export")
    flags = [*flags, f"--generator={tmp_path / 'export'}"]
    parts = ["generation", "ctranslate2", "latency", "composing", "host", "startup"]
    output = speed(*parts, "--questions=8", "--single-questions=8", "--workers=2", *flags)
    assert output.count("The same result as ours") >= 3 and output.count("The same words") == 2
    assert len(re.findall(r"passage\(s\) \| (?:none|2) \| \d", output)) == 6
    assert "s at first" in output


@pytest.mark.full
def test_a_long_row_agrees_with_transformers(toy):
    output = speed("long-context", f"--long-encoder={toy.checkpoint('modernbert')}", "--context=60")
    assert re.findall(r"One row of (\d+) tokens", output) == ["6", "60"]


@pytest.mark.full
def test_a_trained_generator_is_scored_on_the_timed_questions(toy, data, tmp_path):
    pytest.importorskip("ctranslate2", reason="the benchmarks extra is not installed")
    export = tmp_path / "export"
    run("-m", "msmrc_jax", "export", toy.reag, export)
    output = speed("trained-generator", f"--generator={export}", f"--data={data}", "--questions=8")
    timed = list(read_examples(data))[1:16:2]
    answers = Reader.load(export, ranker="order").answer_batch(timed, abstain=False)
    expected = measure([answer.text for answer in answers], [row.answers for row in timed])
    assert f"as trained | {100 * expected.rouge_l.mean():.1f} |" in output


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


@pytest.mark.full
def test_the_scripts(data, parser_folder, tmp_path):
    assert "| Expected overlap |" in run("benchmarks/composers.py", data, "--multispan", MULTISPAN)
    assert "paired 0.0" in run(
        "benchmarks/ranking.py", MULTISPAN, data, "--cross-encoder", MULTISPAN
    )
    lengths = ["--words", 50, 100, "--rounds=1"]
    assert run("benchmarks/long_passages.py", MULTISPAN, data, *lengths).count("longest") == 4
    parsing = ["--parser", parser_folder, "--limit=8", "--rounds=1"]
    assert "Identical answers: 8 of 8" in run("benchmarks/parsing.py", MULTISPAN, data, *parsing)
    assert "64 questions" in run("benchmarks/retrieve.py", data, tmp_path / "retrieved.jsonl")

    passage = {"is_selected": 1, "passage_text": "the 4 of 7"}
    row = {"query_id": 1, "query": "how deep", "passages": [passage], "answers": ["4 7"]}
    config = tmp_path / "config.py"
    config.write_text(f"def get_config(): return {json.dumps({'model.backbone': str(MULTISPAN)})}")
    rows = write(tmp_path / "rows.jsonl", [row])
    assert "CPU seconds" in run(
        "benchmarks/preparing.py", rows, "--megabytes=0.01", "--config", config
    )


@pytest.mark.full
def test_the_general_readers_table(tmp_path):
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
    output = run("benchmarks/general.py", MULTISPAN, tmp_path)
    values = re.findall(r"^\| ([^|]+) \| \w+ \| ([\d.]+)", output, re.MULTILINE)
    assert [title for title, _ in values] == list(DATA_SETS)
    tales = tmp_path / DATA_SETS["FairytaleQA"].file
    answers = Reader.load(MULTISPAN).answer_batch(read_examples(tales), abstain=False)
    assert dict(values)["FairytaleQA"] == f"{score(answers, tales)['rouge_l']:.1f}"
    # The toy's answer is two numbers that stand apart, so one span can't match it.
    assert re.search(r"the pointer's one span: \+[1-9]", output)
