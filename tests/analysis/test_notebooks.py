"""The notebooks' stored outputs, and a run of each: in this process, and in a real kernel."""

import ast
import json
import re
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[2] / "notebooks"
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))
# Not a closing tag, a URL, a relative path or a fraction.
ABSOLUTE_PATH = re.compile(r"(?<![\w<./:])/[\w.-]+/|\b[A-Z]:\\")


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_can_be_read_without_running_it(path):
    """`python notebooks/execute.py` stores the outputs."""
    notebook = json.loads(path.read_text())
    introduction = "".join(notebook["cells"][0]["source"])
    assert "msmrc train" in introduction and "model-written" in introduction
    assert notebook["metadata"].keys() == {"kernelspec", "language_info"}
    assert path.stat().st_size < 150_000

    for cell in notebook["cells"]:
        assert cell["metadata"].keys() <= {"tags"}
        if cell["cell_type"] != "code":
            continue
        source = "".join(cell["source"])
        shows = isinstance(ast.parse(source).body[-1], ast.Expr)
        # An error, a warning or a progress bar would be another type.
        types = [output["output_type"] for output in cell["outputs"]]
        assert types == (["execute_result"] if shows else []), source
        for output in cell["outputs"]:
            shown = "".join("".join(form) for form in output["data"].values())
            assert shown and "No questions." not in shown, source
            assert not ABSOLUTE_PATH.search(shown), source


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
    shown = []

    def display(value):
        shown.append(formatter.format(value)[0])

    names = {"display": display}
    for cell in json.loads(path.read_text())["cells"]:
        if cell["cell_type"] != "code":
            continue
        statements = ast.parse("".join(cell["source"]))
        # A notebook displays the value of a cell's last line.
        last = statements.body.pop() if isinstance(statements.body[-1], ast.Expr) else None
        exec(compile(statements, path, "exec"), names)
        if last:
            display(eval(compile(ast.Expression(last.value), path, "eval"), names))
        if "parameters" in cell["metadata"].get("tags", ()):
            assert parameters.keys() <= names.keys()
            names |= parameters
    return shown


@pytest.fixture(params=[run_in_process, pytest.param(run_in_kernel, marks=pytest.mark.full)])
def outputs(request, tmp_path):
    def html_and_chart_count(name, **parameters):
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
    data = {"data": toy.test, "references": "answers"}
    html, charts = outputs("3_reag.ipynb", **models, **data, sheet=tmp_path / "s.csv")
    assert "Gold agreement ROUGE-L" in html and "greenhouse" in html and charts == 2
    assert "<th>Difference</th>" in html
    assert (tmp_path / "s.csv").exists() and "Semantic accuracy" in html


def test_the_comparison(toy, outputs):
    other = toy.checkpoint("bert", "pointer")
    html, charts = outputs("4_compare.ipynb", run=toy.multispan, other=other, data=toy.test)
    assert html.count("<th>Difference</th>") == 2 and "Second · score" in html and charts == 1
