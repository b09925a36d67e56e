"""Which files are read, when they are read again, and what a search finds."""

import gzip
import json
import multiprocessing
import os
import stat
import sys
import zipfile

import pytest

from msmrc_jax import Documents, InputError, Reader
from msmrc_jax.documents import docx, files, index, pdf
from msmrc_jax.documents.index import _read
from tests.documents.making import paragraph, write_docx, write_pdf
from tests.inference.models import MULTISPAN, NUMBERS, QUOTED


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MSMRC_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "notes"
    (folder / "town").mkdir(parents=True)
    (folder / "town" / "well.md").write_text(f"# Water\n\n{NUMBERS}\n")
    (folder / "mill.txt").write_text("The mill grinds barley.\n")
    return folder


@pytest.fixture
def read(monkeypatch):
    """The names of the files that have been read."""
    names = []
    read_quotes = files.read_quotes
    monkeypatch.setattr(
        files, "read_quotes", lambda path: names.append(path.name) or read_quotes(path)
    )
    return names


def found(question, *paths):
    return [passage["file"] for passage in Documents.open(*paths or ["notes"]).search(question)]


def test_a_reader_takes_what_a_search_gives(folder):
    passages = Documents.open("notes").search("how deep are the rivers")
    place = {"file": "notes/town/well.md", "line": 3, "headings": ["Water"]}
    assert passages == [{"text": f"well > Water: {NUMBERS}", **place}]
    answer = Reader.load(MULTISPAN).answer("how deep", passages, abstain=False)
    assert (answer.text, answer.spans[0].metadata) == (QUOTED, place)


def test_a_question_is_never_read_as_a_query(folder):
    (folder / "jp.txt").write_text("井戸の深さは四十二メートルです。", encoding="utf-8")
    assert found('barley" NOT mill* OR (terms:') == ["notes/mill.txt"]
    assert found("井戸はどこ") == ["notes/jp.txt"]
    assert found("?!") == found("_") == found("zebra") == []


def test_a_name_that_is_not_utf8_can_be_written_out(folder):
    (folder / "caf\udce9.txt").write_text("Coffee is free.")
    assert found("coffee") == ["notes/caf\\xe9.txt"]


def test_only_a_changed_file_is_read_again(folder, read):
    assert found("barley") == ["notes/mill.txt"]
    assert found("barley", folder) == [str(folder / "mill.txt")]
    assert sorted(read) == ["mill.txt", "well.md"]
    (folder / "mill.txt").write_text("The mill grinds millet.\n")
    assert (found("barley"), found("millet")) == ([], ["notes/mill.txt"])
    (folder / "mill.txt").unlink()
    assert found("millet") == []
    assert read[2:] == ["mill.txt"]


def test_workers_read_a_large_folder_alike(folder, read, monkeypatch):
    monkeypatch.setattr(index, "_BYTES_BEFORE_WORKERS", 0)
    monkeypatch.setattr(index, "available_cores", lambda: 2)
    (folder / "cut.pdf").write_bytes(b"%PDF-1.4\n")
    for number in range(20):
        (folder / f"{number}.txt").write_text(f"Sack{number} is full.")
    assert list(Documents.open("notes").skipped) == ["notes/cut.pdf"]
    assert [found(f"sack{n}") for n in range(20)] == [[f"notes/{n}.txt"] for n in range(20)]
    assert read == []  # By this process.


def read_or_crash(state, path):
    if path.name == "crash.pdf":
        assert multiprocessing.parent_process(), "the crash would end the user's process"
        os._exit(1)
    return _read(state, path)


@pytest.mark.parametrize("bytes_before_workers", [0, 10**9])
def test_a_pdf_that_crashes_its_reader_is_named(folder, monkeypatch, bytes_before_workers):
    monkeypatch.setattr(index, "_BYTES_BEFORE_WORKERS", bytes_before_workers)
    monkeypatch.setattr(index, "available_cores", lambda: 2)
    monkeypatch.setattr(index, "_read", read_or_crash)
    for name in ("a.pdf", "crash.pdf", "z.pdf"):
        write_pdf(folder / name, [[(72, 700, "Oats are rolled.")]])
    documents = Documents.open("notes")
    assert list(documents.skipped) == ["notes/crash.pdf"]
    assert "crashed" in documents.skipped["notes/crash.pdf"]
    assert {quote.file for quote in documents.quotes("oats", 5)} == {"notes/a.pdf", "notes/z.pdf"}
    assert not multiprocessing.active_children()
    monkeypatch.setattr(index, "_read", _read)
    assert len(found("oats")) == 3  # It is tried again.


def test_the_cache_is_private_and_may_be_damaged(folder, tmp_path):
    found("barley")
    cache = tmp_path / "cache" / "documents"
    assert stat.S_IMODE(cache.stat().st_mode) == 0o700
    (database,) = cache.iterdir()
    for damaged in (database.read_bytes()[:5000], b"not a database" * 100):
        database.write_bytes(damaged)
        assert found("barley") == ["notes/mill.txt"]


def test_hidden_files_and_links_that_leave_are_skipped(folder, tmp_path):
    (tmp_path / "outside").mkdir()
    (folder / ".git").mkdir()
    for name in ("outside/a.txt", "notes/.a.txt", "notes/.git/a.txt", "notes/~$a.txt"):
        (tmp_path / name).write_text("A secret.")
    (folder / "file.txt").symlink_to(tmp_path / "outside" / "a.txt")
    (folder / "unhidden.txt").symlink_to(folder / ".a.txt")
    (folder / "folder").symlink_to(tmp_path / "outside")
    (folder / "loop.txt").symlink_to(folder / "loop.txt")
    assert found("secret") == []
    assert found("secret", "notes/.a.txt") == ["notes/.a.txt"]  # Unless it is named.


def test_a_file_that_cant_be_read_is_named_and_the_rest_are_read(folder, monkeypatch):
    # The limits are lowered only in this process, so no worker may read.
    monkeypatch.setattr(index, "_read_all", lambda paths: (_read(None, path) for path in paths))
    monkeypatch.setattr(pdf, "MAX_PAGES", 2)
    monkeypatch.setattr(docx, "MAX_UNZIPPED_BYTES", 5000)
    monkeypatch.setattr(files, "MAX_TEXT_BYTES", 500)
    page = [(72, 700, "Barley.")]
    write_pdf(folder / "scan.pdf", [[]])
    write_pdf(folder / "locked.pdf", [page], encrypt="password")
    write_pdf(folder / "long.pdf", [page] * 3)
    (folder / "cut.pdf").write_bytes(b"%PDF-1.4\n")
    write_docx(folder / "large.docx", paragraph("barley " * 1000))
    zipfile.ZipFile(folder / "empty.docx", "w").close()
    (folder / "large.md").write_text("barley " * 100)
    (folder / "zipped.txt").write_bytes(gzip.compress(b"barley " * 1000))
    causes = {
        "scan.pdf": "may be a scan",
        "locked.pdf": "password",
        "long.pdf": "3 pages; the limit is 2",
        "cut.pdf": "broken",
        "large.docx": "limit of 5,000 bytes",
        "empty.docx": "broken",
        "large.md": "limit of 500 bytes",
        "zipped.txt": "not text",
    }
    for _ in ("read", "cached"):
        skipped = Documents.open("notes").skipped
        assert skipped.keys() == {f"notes/{name}" for name in causes}
        assert all(cause in skipped[f"notes/{name}"] for name, cause in causes.items()), skipped
    assert found("barley") == ["notes/mill.txt"]


def test_mistakes_are_explained(folder, tmp_path, monkeypatch):
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match="nowhere: no such file or folder"):
        Documents.open("nowhere")
    with pytest.raises(InputError, match=r"no documents in empty; the kinds are \.md"):
        Documents.open("empty")
    monkeypatch.setitem(sys.modules, "markdown_it", None)
    monkeypatch.delitem(sys.modules, "msmrc_jax.documents.markdown", raising=False)
    with pytest.raises(InputError, match=r"needs markdown_it.*\.\[documents\]"):
        Documents.open("notes")


def test_a_search_of_real_documents_finds_the_answers(shared):
    data = shared / "data" / "documents"
    documents = Documents.open(data / "files")
    lines = (data / "questions.jsonl").read_text(encoding="utf-8").splitlines()[::2]
    is_found = []
    for row in (row for row in map(json.loads, lines) if row["keys"]):
        texts = [quote.text.lower() for quote in documents.quotes(row["question"], 30)]
        is_found.append(any(all(key.lower() in text for key in row["keys"]) for text in texts))
    assert sum(is_found) > 0.9 * len(is_found)
