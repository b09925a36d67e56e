"""Runs notebooks and stores their outputs in place: `python notebooks/execute.py [NOTEBOOK ...]`.

Train the models that each one names first. Nothing of the machine or the time is stored, so that
a notebook changes only when its results do.
"""

import re
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

# Without these, Matplotlib draws each letter as a path, and gives its elements random ids.
_CHART_SETTINGS = "{'svg.fonttype': 'none', 'svg.hashsalt': 'msmrc'}"
_METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}


def execute(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    setup = f"import matplotlib; matplotlib.rcParams.update({_CHART_SETTINGS})"
    notebook.cells.insert(0, nbformat.v4.new_code_cell(setup))
    NotebookClient(notebook, record_timing=False).execute(cwd=str(path.parent))
    del notebook.cells[0]

    notebook.metadata = nbformat.from_dict(_METADATA)
    code_cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    for count, cell in enumerate(code_cells, 1):
        for output in cell.outputs:
            if output.output_type == "stream":
                print(output.text, end="", file=sys.stderr)
        cell.outputs = [output for output in cell.outputs if "data" in output]
        cell.execution_count = count
        for output in cell.outputs:
            if "execution_count" in output:
                output.execution_count = count
            output.data = _compact(output.data)
    nbformat.write(notebook, path)


def _compact(data: dict[str, str]) -> dict[str, str]:
    """Keeps the form that a viewer shows. The plain one may hold an object's address."""
    if "image/svg+xml" in data:
        return {"image/svg+xml": re.sub(r"\s*\n\s*", " ", data["image/svg+xml"]).strip()}
    if "text/html" in data:
        return {"text/html": data["text/html"]}
    return data


if __name__ == "__main__":
    for name in sys.argv[1:] or sorted(Path(__file__).parent.glob("*.ipynb")):
        execute(Path(name))
