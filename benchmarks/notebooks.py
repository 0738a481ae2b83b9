"""Run notebooks at full size and store their outputs: python benchmarks/notebooks.py [file ...]

Their prose quotes the outputs, so read it again afterwards.
"""

import os
import re
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[1] / "notebooks"
PROGRESS = re.compile(r"\s*((SVI|MAP|NUTS):[^\r\n]*\s*)*")


def is_progress(output) -> bool:
    """A bar leaves nothing behind on a screen. Warnings stay, so that the tests see them."""
    return output.get("name") == "stderr" and bool(PROGRESS.fullmatch(output.text))


def rerun(path: Path) -> None:
    notebook = nbformat.read(path, 4)
    NotebookClient(notebook, record_timing=False).execute()
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if not is_progress(output)]
    nbformat.write(notebook, path)


if __name__ == "__main__":
    # NumPyro's import of tqdm asks for ipywidgets, which the notebooks do not need.
    os.environ["PYTHONWARNINGS"] = "ignore:IProgress not found"
    with TemporaryDirectory() as os.environ["MATPLOTLIBRC"]:
        Path(os.environ["MATPLOTLIBRC"], "matplotlibrc").write_text("figure.dpi: 72\n")
        for path in map(Path, sys.argv[1:] or sorted(FOLDER.glob("*.ipynb"))):
            rerun(path)
            print(path.name)
