import contextlib
import io
import json
import os
import pty
import re
import shutil
import subprocess
import sys
import termios

import pytest

from msmrc_jax import Answer, Example, InputError, Reader
from msmrc_jax.answer import Span
from msmrc_jax.cli import output
from msmrc_jax.cli.main import main
from msmrc_jax.config.keys import READER_SETTINGS
from tests import processes
from tests.inference.models import MULTISPAN, NUMBERS, QUOTED
from tests.toy import records, write


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


@pytest.mark.smoke
def test_help_imports_nothing_slow():
    command = [sys.executable, "-X", "importtime", "-m", "msmrc_jax", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "msmrc_jax.cli.flags" in imported and "evaluate" in done.stdout
    assert not {"jax", "numpy", "spacy", "ml_collections"} & imported


@pytest.mark.smoke
def test_one_question_as_a_real_process(toy):
    question = ["--question", "how deep", "--passage", "the 4 river of 7 well é"]
    command = [sys.executable, "-m", "msmrc_jax", "answer", toy.multispan, *question]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    (record,) = lines(done.stdout)
    assert " ".join(record) == "id answer score confidence warnings spans relevance alternatives"
    assert record["spans"][0].keys() == {"passage", "start", "end", "text", "score"}
    assert done.stderr == "Answering on the CPU, in float32.\n"


def test_help_shows_the_common_flags_and_help_all_the_rest(capsys):
    def listed(flag):
        with pytest.raises(SystemExit, match="0"):
            main(["answer", flag])
        return re.findall(r"^  (?:-h, )?(--[\w-]+)", capsys.readouterr().out, re.MULTILINE)

    common = listed("--help")
    assert len(common) <= 25 and common[1:4] == ["--question", "--input", "--passage"]
    assert "--help-all" in common and "--beams" not in common
    settings = {f"--{name.replace('_', '-')}" for name in READER_SETTINGS}
    assert set(listed("--help-all")) == set(common) | settings


@pytest.mark.parametrize("command", ["answer", "evaluate", "tune", "report", "train"])
def test_a_command_names_its_device_once(msmrc, toy, tmp_path, caplog, command):
    out = tmp_path / "out"
    model = [MULTISPAN, f"--ranker={MULTISPAN}", f"--output={out}"]
    config = toy.config(train__steps=2, data__dev=toy.test, decode__ranker=MULTISPAN)
    arguments = {
        "answer": [*model, "--input", toy.test],
        "train": [processes.config_flag(config, tmp_path), f"--workdir={out}"],
    }
    with caplog.at_level("INFO", "msmrc_jax"):
        status, _, messages = msmrc(command, *arguments.get(command, [*model, toy.test]))
    said = " ".join([*caplog.messages, messages]).replace(str(tmp_path), "")
    assert status == 0 and said.lower().count("cpu") == said.count("float32") == 1


def test_control_characters_in_a_users_text_never_reach_the_terminal(tmp_path):
    """The file's name goes into a log line, and the other name into an error."""
    rows = [{"question": "how\x1b[2J", "passages": f"\x9b\x07{NUMBERS}"}, {"question": "how"}]
    data = write(tmp_path / "a\x1b[31m\r.jsonl", rows)
    line = "answer", MULTISPAN, "--output-format=text", "--input"
    answered = processes.run(*line, data, status=1)
    refused = processes.run(*line, tmp_path / "absent\x1b]0;title\x07", status=2)
    assert r"a\x1b[31m\r.jsonl:2: no 'passages'" in answered.stderr
    assert r"Q: how\x1b[2J" in answered.stdout
    assert r"absent\x1b]0;title\x07: no such file" in refused.stderr
    printed = answered.stdout + answered.stderr + refused.stderr
    assert printed.replace("\n", "").isprintable()


def test_progress_lines_hold_no_control_character_of_a_users(tmp_path):
    rows = [{"id": "\x1b[2J", "question": "how\x1b[2J", "passages": NUMBERS}, {"id": "\x1b[2J"}]
    data = write(tmp_path / "a\x1b[2J.jsonl", rows)
    line = processes.command("answer", MULTISPAN, "--input", data, "--output", tmp_path / "out")
    terminal, child_side = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    shown = b""
    with subprocess.Popen(line, stderr=child_side), contextlib.suppress(OSError):
        os.close(child_side)
        while block := os.read(terminal, 4096):
            shown += block
    os.close(terminal)
    assert b"Answering: 2 questions" in shown and rb"a\x1b[2J.jsonl:2" in shown
    assert b"\x1b[2J" not in shown


def test_a_style_that_the_model_lacks_spoils_only_its_record(msmrc, tmp_path):
    plain = {"question": "how deep", "passages": NUMBERS}
    data = write(tmp_path / "data.jsonl", [plain, plain | {"style": "long"}, plain])
    status, out, _ = msmrc("answer", MULTISPAN, "--input", data)
    assert (status, [record["answer"] for record in lines(out)]) == (1, [QUOTED, None, QUOTED])
    assert lines(out)[1]["error"].startswith(f"{data}, record 2: this model was not trained on")


def test_evaluate_is_answer_then_score(msmrc, toy, tmp_path):
    rows = list(records(24, 3))
    for row in rows[:6]:
        row |= {"answers": [], "passages": [p for p in row["passages"] if not p["selected"]]}
    data = write(tmp_path / "data.jsonl", rows)
    status, out, _ = msmrc("evaluate", toy.multispan, data, "--json")
    evaluated = json.loads(out)
    assert (status, evaluated["count"], evaluated["answerability_auroc"]) == (0, 24, 100)
    assert evaluated["answerability_f1"] > evaluated["always_answer_f1"] == pytest.approx(600 / 7)
    for style in ("jsonl", "marco"):
        path = tmp_path / style
        msmrc("answer", toy.multispan, "--input", data, "--output", path, "--output-format", style)
        assert json.loads(msmrc("score", path, data, "--json")[1]).items() <= evaluated.items()
    worse = ["--composer=ngram", "--threshold=0", "--no-abstain", "--output", tmp_path / "worse"]
    msmrc("evaluate", toy.multispan, data, *worse, "--per-example", tmp_path / "each")
    assert [row["id"] for row in lines((tmp_path / "each").read_text())] == [r["id"] for r in rows]
    compared = msmrc("score", path, data, "--baseline", tmp_path / "worse", "--json")[1]
    difference, low, high = json.loads(compared)["minus_baseline"]["rouge_l"]
    assert 0 < low < difference < high


def test_evaluate_says_when_sentences_are_scored_against_plain_answers(
    msmrc, toy, tmp_path, caplog
):
    export = tmp_path / "export"
    msmrc("export", toy.multispan, export)
    stored = json.loads((export / "msmrc.json").read_text())
    stored["spec"]["knows_styles"] = True
    (export / "msmrc.json").write_text(json.dumps(stored))
    rows = [row | {"well_formed_answers": ["It is 4."]} for row in records(3, 3)]
    data = write(tmp_path / "data.jsonl", rows)
    caplog.set_level("INFO", "msmrc_jax")
    assert msmrc("evaluate", export, data, "--style=short")[0] == 0
    assert msmrc("evaluate", export, data, "--style=long", "--references=well_formed")[0] == 0
    assert "plain answers" not in caplog.text
    msmrc("evaluate", export, data, "--style=long")
    assert "--references=well_formed" in caplog.text


def test_score_prints_the_official_figures(msmrc, shared):
    files = (shared / "data" / "metric" / f"{name}.jsonl" for name in ("candidates", "references"))
    table = " ".join(msmrc("score", *files)[1].split())
    assert "| ROUGE-L | 12.1 (" in table and "| BLEU-4 | 7.6 (" in table


def test_bad_records_get_an_error_and_the_rest_an_answer(msmrc, toy, shared):
    status, out, _ = msmrc("answer", toy.multispan, "--input", shared / "cases/user_dirty.jsonl")
    errors = [record.get("error", "").split(": ")[0][-2:] for record in lines(out)]
    assert (status, errors) == (1, ["", "", ":4", ":5", "", ":7"])


def test_a_file_that_fails_part_way_is_not_taken_for_finished(msmrc, toy, tmp_path, monkeypatch):
    def read_records(*_, **__):
        yield from [Example("how deep", "the 4 river")] * 3
        raise InputError("the rest is unreadable")

    monkeypatch.setattr("msmrc_jax.cli.answering.read_records", read_records)
    line = "answer", toy.multispan, "--input", toy.test
    status, _, err = msmrc(*line)
    assert status == 2 and "the rest is unreadable" in err
    assert msmrc(*line, "--output", tmp_path / "out")[0] == 2
    assert [path.suffix for path in tmp_path.iterdir()] == [".journal"]


def test_plugins_are_loaded_in_order_before_the_config(msmrc, tmp_path):
    for name in ("first", "second", "config"):
        (tmp_path / f"{name}.py").write_text(f"print({name!r})")
    plugins = "--plugin", tmp_path / "first.py", "--plugin", tmp_path / "second.py"
    out = msmrc("train", "--config", tmp_path / "config.py", "--workdir", tmp_path, *plugins)[1]
    assert out.split() == ["first", "second", "config"]


def test_check_lists_faults_and_exits_1(msmrc, toy, tmp_path):
    status, out, _ = msmrc("check", toy.test, "--json")
    assert (status, json.loads(out)["examples"], json.loads(out)["shares"]["yes_no"]) == (
        0,
        40,
        12.5,
    )
    (tmp_path / "bad.jsonl").write_text(toy.test.read_text() + "{oops\n")
    status, out, _ = msmrc("check", tmp_path / "bad.jsonl")
    assert status == 1 and "bad.jsonl:41: invalid JSON" in out and "ROUGE-L ceiling" in out


def test_a_named_encoding_reaches_the_reader(msmrc, tmp_path):
    data = tmp_path / "data.csv"
    data.write_text("id,question,passage,answer\n1,gdzie,w Łodzi,Łódź\n", encoding="iso8859-2")
    predictions = write(tmp_path / "answers.jsonl", [{"id": "1", "answer": "Łódź"}])
    printed = msmrc("score", predictions, data, "--encoding=iso8859-2", "--json")[1]
    assert json.loads(printed)["exact_match"] == 100
    assert msmrc("check", data, "--encoding=utf-8")[0] != 0


def test_mistakes_exit_2_with_one_message(msmrc, toy, tmp_path):
    data, run = shutil.copy(toy.test, tmp_path), toy.multispan
    (tmp_path / "link").symlink_to(data)
    out, out_link = tmp_path / "out", tmp_path / "out_link"
    out_link.symlink_to(out)
    train = ["train", "--config=multispan_small", f"--workdir={tmp_path}/run"]
    for arguments, message in [
        (train, "--config.data.train=FILE"),
        ([*train, "--config.train.stpes=3"], "did you mean 'train.steps'"),
        ([*train, "--config.data.train", "absent.jsonl"], "absent.jsonl: no such file"),
        ([*train, f"--config.data.train={data}", "--config.mesh.fsdp=3"], "does not fit 1 device"),
        (["answer", run, "--input", data, "--output", tmp_path / "link"], "is an input"),
        (["answer", run, "--input", data, "--output", run / "msmrc.json"], "is an input"),
        (["evaluate", run, data, "--output", run / "metrics.jsonl"], "is an input"),
        (["evaluate", run, data, "--output", out, "--per-example", out], "two outputs"),
        (["evaluate", run, data, "--output", out, "--per-example", out_link], "two outputs"),
        ([*train, "--config.data.columns=colour=red"], "no such field"),
        (["answer", run, "--input", data, "--workers", "many"], "must be a whole number"),
        (["export", run, out, "--revision", "v1"], "revision"),
        (["answer", run, "--question", "how"], "needs at least one --passage"),
        (["answer", run, "--input", data, "--composer", "best"], "must be one of"),
        (["answer", run, "--input", data, "--step", 7], "no checkpoint at step 7"),
        (["answer", tmp_path / "absent", "--input", data], "is not a folder"),
        (["tune", toy.checkpoint("bert", "pointer"), data], "add --output DIR"),
    ]:
        status, printed, err = msmrc(*arguments)
        assert (status, printed, err.count("\n")) == (2, "", 1) and message in err, arguments
    assert toy.test.read_bytes() == (tmp_path / "link").read_bytes()


def test_tune_finds_better_settings_and_saves_them(msmrc, toy, tmp_path):
    poor = ["--composer=ngram", "--threshold=0"]
    status, out, _ = msmrc("tune", toy.multispan, toy.test, *poor, "--output", tmp_path / "tuned")
    with_grid = msmrc("tune", toy.multispan, toy.test, *poor, "--grid", "--output", tmp_path / "b")
    result, grid, thresholds = with_grid[1].split("\n\n")
    assert out == result + "\n" and len(out.splitlines()) == 2 and "|" not in out
    assert "Abstain threshold" in thresholds
    rows = grid.splitlines()[2:]
    current, *swept = (float(row.split("|")[2]) for row in rows)
    assert status == 0 and max(swept) > current + 20
    assert "overall ROUGE-L went from" in out
    evaluated = msmrc("evaluate", tmp_path / "tuned", toy.test, "--no-abstain", "--json")[1]
    assert json.loads(evaluated)["rouge_l"] == pytest.approx(max(swept), abs=0.051)
    assert msmrc("tune", tmp_path / "tuned", toy.test, "--ranker=order", "--workers=1")[0] == 0
    assert 'workers": 1' not in (tmp_path / "tuned" / "msmrc.json").read_text()
    tuned = Reader.load(tmp_path / "tuned").model
    assert tuned.decoding.ranker == tuned.calibration.ranker == "order"

    shutil.copy(tmp_path / "tuned/msmrc.before-tune-1.json", tmp_path / "tuned/msmrc.json")
    assert Reader.load(tmp_path / "tuned").model.calibration.ranker == "model"
    few = write(tmp_path / "few.jsonl", records(29, 1))
    status, _, error = msmrc("tune", tmp_path / "tuned", few)
    assert status == 2 and "29 labelled questions are too few" in error


def test_evaluate_reports_a_generators_drift(msmrc, toy):
    figures = json.loads(msmrc("evaluate", toy.reag, toy.test, "--no-abstain", "--json")[1])
    assert figures["rationale_f1"] > 30 and figures["yes_no_questions"] == 5


def test_highlighting_marks_spans_and_disarms_control_codes():
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    spans = (Span(1, 2, 3, "4", 1), Span(1, 8, 9, "7", 1))
    other = Answer("b", confidence=0.1)
    answer = Answer("4 7", 0.9, spans, ("careful",), confidence=0.8, alternatives=(other,))
    plain, coloured = (
        output.highlighted(Example("how", ["", "a 4\x1b[2J 7 b"]), answer, file)
        for file in (io.StringIO(), Terminal())
    )
    assert plain.splitlines()[1:] == [
        "A: 4 7  (confidence 0.80, score 0.90)",
        "   passage 1: a [[4]]\\x1b[2J [[7]] b",
        "   or: b  (confidence 0.10)",
        "   warning: careful",
    ]
    assert coloured.replace("\x1b[1;30;43m", "[[").replace("\x1b[0m", "]]") == plain


def test_saved_evaluations_reach_the_tables_and_a_report_is_written(msmrc, toy, tmp_path):
    run = shutil.copytree(toy.multispan, tmp_path / "runs" / "a")
    line = "evaluate", run, toy.test, "--json", "--save", "--composer=ngram", "--threshold=0.5"
    rouge_l = json.loads(msmrc(*line, "--n-max=4")[1])["rouge_l"]
    status, out, _ = msmrc("tables", tmp_path / "runs")
    (row,) = (line for line in out.splitlines() if "| a " in line)
    assert status == 0 and "n-gram (4, 0.5)" in row and f" {rouge_l:.1f} " in row and " * " in row
    assert "not run" in out and "quoted" in out and msmrc("tables", tmp_path / "none")[0] == 2
    worse = json.loads(msmrc(*line[:-1], "--threshold=0")[1])["rouge_l"]
    groups = "--compare", "decode.n_max=4", "decode.threshold=0"
    (compared,) = json.loads(msmrc("tables", run, *groups, "--json")[1])["comparisons"]
    assert compared["metrics"]["rouge_l"]["difference"] == pytest.approx(rouge_l - worse)
    assert f" {rouge_l - worse:.1f} " in msmrc("tables", run, *groups)[1]
    page = tmp_path / "report.html"
    assert msmrc("report", run, toy.test, "--output", page, "--limit=9", "--show-answers=4")[0] == 0
    assert page.read_text().count("<article") == 4 and "9 labelled questions" in page.read_text()
    assert msmrc("report", run, toy.test, "--output", toy.test)[0] == 2
