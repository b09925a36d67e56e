"""The manual's commands and programs. Those that need a cluster or a download are only parsed."""

import json
import re
import shlex
from pathlib import Path

import pytest

from msmrc_jax import asking, load_config
from msmrc_jax.cli import flags, process
from msmrc_jax.cli.main import main
from msmrc_jax.config import loading
from tests.documents.test_asking import RANKER

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands(page):
    for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        words = shlex.split(line, comments=True)
        if words[:1] == ["msmrc"]:
            yield words[1:]
        elif "--" in words:  # A launcher's.
            yield words[words.index("--") + 1 :]


@pytest.fixture
def home(toy, tmp_path, monkeypatch):
    """A folder with the files that the manual speaks of. Every config trains the toy model."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(process, "configure", lambda: None)
    Path("train.jsonl").symlink_to(toy.train)
    Path("test.jsonl").symlink_to(toy.test)
    Path("runs").mkdir()
    Path("runs/quickstart").symlink_to(toy.multispan)
    Path("handbook").mkdir()
    Path("handbook/well.md").write_text("The well is 42 metres deep.")
    monkeypatch.setattr(asking, "DEFAULT_MODEL", "runs/quickstart")
    monkeypatch.setattr(asking, "DEFAULT_RANKER", str(RANKER))
    monkeypatch.setattr(asking, "_DEFAULT_MODEL_SETTINGS", {})
    tiny = toy.config(train__steps=2, train__evaluate_every=0, train__tune=False)
    monkeypatch.setattr(loading, "call_config_file", lambda *_: tiny)


def test_every_command_and_its_config_is_accepted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("benchmarks").symlink_to(ROOT / "benchmarks")
    for code in (block for page in PAGES for block in blocks(page, "python")):
        if named := re.match(r"# (\w+\.py)\n", code):
            Path(named[1]).write_text(code)
    found = [flags.parse(words) for page in PAGES for words in commands(page)]
    for arguments in found:
        if getattr(arguments, "config", None):
            load_config(arguments.config, arguments.overrides)
    assert len(found) > 20


def test_every_link_leads_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else [""]
            assert anchor in [re.sub(r"[^\w-]", "", t.lower().replace(" ", "-")) for t in titles]


def test_the_commands_and_programs_of_a_first_day_run(home, capsys):
    Path("export.csv").write_text("Prompt,Intro,Body,Answer\nhow deep,the 4,of 7,4\n")
    for page in ("README.md", "docs/analysis.md", "docs/data.md"):
        for words in commands(page):
            with_toy = [word for word in words if not word.startswith("--config.model.backbone")]
            assert main(with_toy) == 0, words
    assert "<article" in Path("report.html").read_text()
    assert "| mine " in capsys.readouterr().out
    for page in ("README.md", "docs/answering.md", "docs/analysis.md", "docs/documents.md"):
        for program in blocks(page, "python"):
            exec(program, {})
            assert capsys.readouterr().out
    Path("record.jsonl").write_text(blocks("README.md", "json")[0])
    assert main(["check", "record.jsonl", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["labelled"] == 1


def test_the_tutorial_goes_from_a_folder_to_an_answer(home, toy, capsys):
    for written in ("train.jsonl", "test.jsonl"):
        Path(written).unlink()
    exec(blocks("docs/tutorial.md", "python")[0], {})
    for words in commands("docs/tutorial.md"):
        assert main(words) == 0, words
    assert Path("report.html").read_text().count("<article") == 30
    assert "quotes" in json.loads(capsys.readouterr().out.splitlines()[-1])


def test_the_example_config_file(tmp_path):
    (tmp_path / "mine.py").write_text(blocks("docs/training.md", "python")[0])
    assert load_config(tmp_path / "mine.py").data.train == ("support.csv", "manuals.jsonl")
