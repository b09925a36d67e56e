"""`msmrc ask` and `serve --documents`, with tiny models or with scripted ones."""

import io
import json
import socket
import types
from pathlib import Path

import openpyxl
import pytest

from msmrc_jax import Answer, Documents, Example, Span, asking, read_examples
from msmrc_jax.artifacts import hub
from msmrc_jax.cli import asking as command
from tests.cli.conftest import msmrc  # noqa: F401
from tests.documents.making import write_pdf
from tests.inference.models import MULTISPAN, NUMBERS, QUOTED, RELEASE

(RANKER,) = (RELEASE.parent / "version_3" / "reag_export").glob("ranker-*")
TINY = ("--model", MULTISPAN, "--ranker", RANKER)
WELL = "The well is 42 metres deep."
TOOLS = "To draw water, bring:\n• a bucket\n• a long rope"


@pytest.fixture(autouse=True)
def notes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("notes").mkdir()
    Path("notes/toy.txt").write_text(f"{NUMBERS}.")
    tools = "To draw water, bring:\n\n- a bucket\n- a long rope"
    Path("notes/well.md").write_text(f"# Depth\n\n{WELL}\n\n# Tools\n\n{tools}\n")


def scripted(logit, said=None, confidence=0.99):
    """Its ranker prefers the tools. Its reader says `said`, and cites it."""

    def score(examples, _):
        texts = examples[0].passages
        logits = {index: logit - ("bucket" not in text) for index, text in enumerate(texts)}
        return [types.SimpleNamespace(relevance=logits)]

    def answer(example):
        index = next(index for index, text in enumerate(example.passages) if said in text)
        start = example.passages[index].index(said)
        span = Span(index, start, start + len(said), said, 1.0)
        return Answer(said, 0.99, (span,), confidence=confidence)

    def answer_batch(examples, **_):
        return [answer(example) if said else Answer(None, 0.01) for example in examples]

    asker = asking.Asker.__new__(asking.Asker)
    asker._documents = Documents.open("notes")
    asker._ranker = types.SimpleNamespace(score=score)
    asker._reader = types.SimpleNamespace(answer_batch=answer_batch, warm_up=lambda: None)
    return asker


def record(asker, question="how deep is the well"):
    return asker.answer_batch([Example(question, [])])[0].to_dict()


def test_a_sure_answer_puts_its_quote_first():
    found = record(scripted(5, "42 metres"))
    assert (found["answer"], found["confidence"]) == ("42 metres", 0.99)
    place = {"file": "notes/well.md", "line": 3, "headings": ["Depth"]}
    assert found["quotes"][0] == {"text": WELL, **place, "marks": [[12, 21]]}
    assert found["quotes"][1]["text"] == TOOLS


@pytest.mark.parametrize(
    ("question", "said", "expected"),
    [
        ("what do I bring to the well", "a bucket", None),
        ("what do I bring to the well", "• a bucket\n• a long rope", "a bucket, a long rope"),
        ("which rope for the well", "long", "long"),
        ("how deep is the well and who dug it", "42 metres", None),
        ("do I bring a rope", "long", "a long rope"),
        ("is the well deep", "42 metres", WELL),
        ("what is measured at the well", "Depth", None),
        ("what is measured at the well", "well > Depth: The well", "The well"),
    ],
)
def test_an_answer_is_whole_and_in_its_quote_or_the_quotes_stand_alone(question, said, expected):
    found = record(scripted(0, said), question)
    assert (found["answer"], bool(found["quotes"])) == (expected, True)


def test_an_answer_that_the_model_could_not_spell_is_not_given():
    asker = scripted(5)
    ranking = asker.rank(Example("how deep is the well", []))
    start = ranking.example.passages[1].index("42")
    answer = Answer("\ufffd 42", 0.99, (Span(1, start, start + 2, "42", 1.0),), confidence=0.99)
    assert asking._reply(ranking, answer, abstain=True).text is None


def test_likely_text_is_quoted_and_unlikely_text_is_not():
    for likely in (record(scripted(5)), record(scripted(0, "42", confidence=0.3))):
        assert (likely["answer"], likely["quotes"][0]["text"]) == (None, TOOLS)
    for found in (record(scripted(0)), record(scripted(-9, "42")), record(scripted(5), "zebra")):
        assert (found["answer"], found["confidence"], found["quotes"]) == (None, 0, [])


def test_a_terminal_gets_the_quotes_before_the_reader_starts():
    asker = scripted(5, "42 metres")
    reader = vars(asker).pop("_reader")
    shown = command._conversation(asker, asker.rank(Example("well", [])), io.StringIO(), True)
    assert "notes/well.md:7  Tools\n   To draw water" in next(shown) + next(shown)
    asker._reader = reader
    assert "".join(shown) == (
        "A: 42 metres  (confidence 0.99)\n\n"
        "notes/well.md:3  Depth\n   The well is [[42 metres]] deep.\n\n"
    )


def test_a_document_cant_command_the_terminal():
    quote = asking.Quote("a \x1b[2J\x02 b", "\x1b.pdf", ("\x07",), page=3)
    shown = command._shown(quote, [(8, 9)], io.StringIO())
    assert shown == "\\x1b.pdf, page 3  \\x07\n   a \\x1b[2J\\x02 [[b]]\n\n"


def test_the_command_answers_offline_and_names_what_it_cant_read(msmrc, monkeypatch, caplog):  # noqa: F811
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it connected"))
    write_pdf("notes/scan.pdf", [[]])
    Path("notes/well.md").unlink()
    Path("notes/toy.txt").rename("notes/the.txt")
    Path("questions.jsonl").write_text('{"query": "how deep river", "id": "a"}\n{"id": "b"}\n')
    status, out, _ = msmrc("ask", "notes", "--input=questions.jsonl", "--no-abstain", *TINY)
    first, second = map(json.loads, out.splitlines())
    assert (status, first["id"], first["answer"]) == (1, "a", QUOTED)
    assert first["quotes"][0]["file"] == "notes/the.txt"
    assert second["error"].startswith("questions.jsonl:2: no 'question'")
    assert "notes/scan.pdf was not read" in caplog.text


def test_questions_and_passages_are_written_as_a_data_file_with_no_reader(msmrc):  # noqa: F811
    Path("q.csv").write_text("Question;Answer\nhow many metres;42 metres\nwhich rope;\n")
    flags = ("--input=q.csv", "--output-format=data", "--output=data.jsonl", "--model=./none")
    assert msmrc("ask", "notes", *flags, "--ranker", RANKER)[0] == 0
    labelled, unlabelled = read_examples("data.jsonl")
    assert (labelled.passages, labelled.answers) == ((f"well > Depth: {WELL}",), ("42 metres",))
    assert (unlabelled.passages, unlabelled.answers) == ((f"well > Tools: {TOOLS}",), None)


@pytest.mark.parametrize("flags", [["--input=q.xlsx"], ["--input=q.txt", "--format=csv"]])
def test_a_table_needs_only_a_column_of_questions(msmrc, flags):  # noqa: F811
    def ask(header):
        book = openpyxl.Workbook()
        book.active.append([header])
        book.active.append(["which rope"])
        book.save("q.xlsx")
        Path("q.txt").write_text(f"{header}\nwhich rope\n")
        return msmrc("ask", "notes", *flags, "--output-format=data", *TINY)

    assert json.loads(ask("Question")[1])["question"] == "which rope"
    assert "a question column; add one" in ask("Topic")[2]


def test_mistakes_are_explained(msmrc):  # noqa: F811
    for path in ("notes", "notes/well.md"):
        assert f"run: msmrc ask {path} " in msmrc("answer", MULTISPAN, "--input", path)[2]
    assert "give a MODEL to serve, or --documents" in msmrc("serve")[2]
    overwriting = ("notes/well.md", "--question=deep", "--output=notes/well.md")
    assert "is an input of this command" in msmrc("ask", *overwriting, *TINY)[2]


def test_a_download_is_announced_before_any_model_opens(monkeypatch, caplog):
    def snapshot_download(name, dry_run=False, **_):
        if not dry_run:
            raise FileNotFoundError
        size = 3_100_000_000 if name == asking.DEFAULT_MODEL else 90_000_000
        return [types.SimpleNamespace(file_size=size, will_download=flag) for flag in (True, False)]

    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot_download)
    monkeypatch.setattr(hub, "resolve", lambda *_: 1 / 0)
    with caplog.at_level("INFO", "msmrc_jax"), pytest.raises(ZeroDivisionError):
        asking.Asker(Documents.open("notes"), None, {})
    assert "L6-v2 is a download of 90 MB" in caplog.text
    assert "flan-t5-large is a download of 3,100 MB" in caplog.text
