"""Each notebook, from top to bottom in a real kernel."""

import json
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[2] / "notebooks"


def outputs(name, tmp_path, **parameters):
    """The HTML and the charts that the notebook shows."""
    papermill = pytest.importorskip("papermill")
    given = {key: str(value) for key, value in parameters.items()} | {"limit": 12}
    source = json.loads((FOLDER / name).read_text())
    assert not any(cell.get("outputs") for cell in source["cells"])
    done = papermill.execute_notebook(
        FOLDER / name, tmp_path / name, given, progress_bar=False, cwd=FOLDER.parent
    )
    shown = [output.get("data", {}) for cell in done.cells for output in cell.get("outputs", ())]
    return "".join(d.get("text/html", "") for d in shown), sum("image/svg+xml" in d for d in shown)


def test_the_tour(toy, tmp_path):
    html, charts = outputs("1_tour.ipynb", tmp_path, run=toy.multispan, data=toy.test)
    assert "<mark" in html and "rouge_l" in html and charts == 1


@pytest.mark.parametrize("parses", [False, pytest.param(True, marks=pytest.mark.full)])
def test_the_multispan_figures(toy, tmp_path, request, parses):
    parser = {"parser": request.getfixturevalue("parser_folder")} if parses else {}
    html, charts = outputs(
        "2_multispan.ipynb", tmp_path, run=toy.multispan, data=toy.test, **parser
    )
    assert (html.count("<th>passes</th>"), charts) == ((2, 7) if parses else (1, 5))


def test_reag(toy, tmp_path):
    models = {"run": toy.reag, "baseline": toy.multispan}
    html, charts = outputs(
        "3_reag.ipynb", tmp_path, **models, data=toy.test, sheet=tmp_path / "s.csv"
    )
    assert "gold_agreement_rouge_l" in html and "greenhouse" in html and charts == 2
    assert (tmp_path / "s.csv").exists() and "semantic_accuracy" in html


def test_the_comparison(toy, tmp_path):
    other = toy.checkpoint("bert", "pointer")
    html, charts = outputs(
        "4_compare.ipynb", tmp_path, run=toy.multispan, other=other, data=toy.test
    )
    assert html.count("<th>difference</th>") == 2 and "Second · score" in html and charts == 1
