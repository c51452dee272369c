"""The quickstart notebook's cells, run in order in an empty folder, with small networks and budgets."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from PIL import Image
from test_guides import reader  # noqa: F401

NOTEBOOK = Path(__file__).parents[1] / "examples/quickstart.ipynb"


def code_cells():
    return [cell for cell in json.loads(NOTEBOOK.read_text(encoding="utf-8"))["cells"] if cell["cell_type"] == "code"]


def test_it_is_stored_without_outputs():
    assert not any(cell["outputs"] or cell["execution_count"] for cell in code_cells())


@pytest.mark.usefixtures("reader")
def test_it_shows_an_animation_and_names_the_report(monkeypatch, capsys):
    shown, names = [], {"__name__": "__main__"}
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(Image=shown.append))
    for cell in code_cells():
        source = "".join(line for line in cell["source"] if not line.startswith("%pip "))
        exec(compile(source, f"<cell {cell['id']}>", "exec"), names)

    with Image.open(*shown) as animation:
        assert animation.n_frames > 1
    assert Path(capsys.readouterr().out.splitlines()[-1]).is_file()
