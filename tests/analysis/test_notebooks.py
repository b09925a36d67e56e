"""Each notebook, from top to bottom: in this process, and as a full check in a real kernel."""

import ast
import json
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[2] / "notebooks"


def run_in_kernel(path, parameters, tmp_path):
    """What each cell displays, by media type."""
    papermill = pytest.importorskip("papermill")
    done = papermill.execute_notebook(
        path, tmp_path / path.name, parameters, progress_bar=False, cwd=FOLDER.parent
    )
    return [output.get("data", {}) for cell in done.cells for output in cell.get("outputs", ())]


def run_in_process(path, parameters, tmp_path):
    """The same, without the seconds that a new kernel takes to import JAX."""
    formatter = pytest.importorskip("IPython.core.formatters").DisplayFormatter()
    names, shown = {}, []
    for cell in json.loads(path.read_text())["cells"]:
        if cell["cell_type"] != "code":
            continue
        statements = ast.parse("".join(cell["source"]))
        # A notebook displays the value of a cell's last line.
        last = statements.body.pop() if isinstance(statements.body[-1], ast.Expr) else None
        exec(compile(statements, path, "exec"), names)
        if last:
            value = eval(compile(ast.Expression(last.value), path, "eval"), names)
            shown.append(formatter.format(value)[0])
        if "parameters" in cell["metadata"].get("tags", ()):
            assert parameters.keys() <= names.keys()
            names |= parameters
    return shown


@pytest.fixture(params=[run_in_process, pytest.param(run_in_kernel, marks=pytest.mark.full)])
def outputs(request, tmp_path):
    def html_and_chart_count(name, **parameters):
        assert not any(
            cell.get("outputs") for cell in json.loads((FOLDER / name).read_text())["cells"]
        )
        parameters = {key: str(value) for key, value in parameters.items()} | {"limit": 12}
        shown = request.param(FOLDER / name, parameters, tmp_path)
        html = "".join(display.get("text/html", "") for display in shown)
        return html, sum("image/svg+xml" in display for display in shown)

    return html_and_chart_count


def test_the_tour(toy, outputs):
    html, charts = outputs("1_tour.ipynb", run=toy.multispan, data=toy.test)
    assert "<mark" in html and "<td>ROUGE-L</td>" in html and charts == 1


@pytest.mark.parametrize("parses", [False, pytest.param(True, marks=pytest.mark.full)])
def test_the_multispan_figures(toy, outputs, request, parses):
    parser = {"parser": request.getfixturevalue("parser_folder")} if parses else {}
    html, charts = outputs("2_multispan.ipynb", run=toy.multispan, data=toy.test, **parser)
    assert (html.count("<th>Passes</th>"), charts) == ((2, 7) if parses else (1, 5))


def test_reag(toy, outputs, tmp_path):
    models = {"run": toy.reag, "baseline": toy.multispan}
    html, charts = outputs("3_reag.ipynb", **models, data=toy.test, sheet=tmp_path / "s.csv")
    assert "Gold agreement ROUGE-L" in html and "greenhouse" in html and charts == 2
    assert "<th>Difference</th>" in html
    assert (tmp_path / "s.csv").exists() and "Semantic accuracy" in html


def test_the_comparison(toy, outputs):
    other = toy.checkpoint("bert", "pointer")
    html, charts = outputs("4_compare.ipynb", run=toy.multispan, other=other, data=toy.test)
    assert html.count("<th>Difference</th>") == 2 and "Second · score" in html and charts == 1
