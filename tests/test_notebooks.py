"""The notebooks run, and read well as they are stored."""

import re
import sys
from pathlib import Path

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from nbclient import NotebookClient

FOLDER = Path(__file__).resolve().parents[1] / "notebooks"
MOST_BYTES = 450_000
SECONDS_A_CELL = 600  # A first run compiles kernels.

each_notebook = pytest.mark.parametrize(
    "path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem
)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def outputs(notebook):
    return [output for cell in code_cells(notebook) for output in cell.outputs]


def pictures(notebook):
    return sum("image/png" in output.get("data", {}) for output in outputs(notebook))


def complaints(notebook):
    return [output.text for output in outputs(notebook) if output.get("name") == "stderr"]


@pytest.mark.slow
@each_notebook
def test_a_notebook_runs(path, monkeypatch, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    stored_pictures = pictures(notebook)
    monkeypatch.delenv("MPLBACKEND", raising=False)  # The kernel then draws inline.
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    kernel = AsyncKernelManager()
    # A kernel that the user has installed under the same name may be another environment's.
    kernel.kernel_spec.argv = [sys.executable, "-m", "ipykernel", "-f", "{connection_file}"]

    client = NotebookClient(notebook, kernel, timeout=SECONDS_A_CELL)
    client.execute(cwd=FOLDER, cleanup_kc=True)

    assert pictures(notebook) == stored_pictures
    assert [text for text in complaints(notebook) if "CpmlcWarning" in text] == []


@each_notebook
def test_a_notebook_is_stored_with_the_outputs_of_one_clean_run(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    cells = code_cells(notebook)

    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert 0 < pictures(notebook) < len(outputs(notebook))
    assert "error" not in [output.output_type for output in outputs(notebook)]
    assert complaints(notebook) == []
    assert not any("execution" in cell.metadata for cell in cells)
    assert path.stat().st_size <= MOST_BYTES


@each_notebook
def test_the_links_of_a_notebook_lead_somewhere(path):
    cells = nbformat.read(path, as_version=4).cells
    prose = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    for target in re.findall(r"\]\((?!https?:)([^)#]*)", prose):
        assert (FOLDER / target).exists(), target


def test_there_are_notebooks():
    assert list(FOLDER.glob("*.ipynb"))
