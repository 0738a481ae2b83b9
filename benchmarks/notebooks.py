"""Run notebooks at full size and store their outputs: python benchmarks/notebooks.py [file ...]

Their prose quotes the outputs, so read it again afterwards.
"""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[1] / "notebooks"


def rerun(path: Path) -> None:
    notebook = nbformat.read(path, 4)
    NotebookClient(notebook, record_timing=False).execute()
    for cell in notebook.cells:
        if cell.cell_type == "code":
            # Standard error has the progress bars, which leave nothing behind on a screen.
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    nbformat.write(notebook, path)


if __name__ == "__main__":
    with TemporaryDirectory() as os.environ["MATPLOTLIBRC"]:
        Path(os.environ["MATPLOTLIBRC"], "matplotlibrc").write_text("figure.dpi: 72\n")
        for path in map(Path, sys.argv[1:] or sorted(FOLDER.glob("*.ipynb"))):
            rerun(path)
            print(path.name)
