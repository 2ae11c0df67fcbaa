"""Every code block and example runs, and the package keeps the shape that the manual describes."""

import ast
import re
import runpy
import sys
from pathlib import Path

import pytest

import skclinrl
import skclinrl.datasets
import skclinrl.reporting

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted((ROOT / "doc").glob("*.md"))]
DATA = {"mimic_ventilation": "mimic4_demo", "ctn0030_decision_aid": "ctn0030"}

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=lambda p: p.name
)
def test_the_code_on_each_page_runs(page):
    exec(compile("\n".join(BLOCK.findall(page.read_text("utf-8"))), page.name, "exec"), {})


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.py")), ids=lambda p: p.stem)
def test_each_example_runs(example, request, monkeypatch, capsys):
    folder = DATA.get(example.stem)
    data = [str(request.getfixturevalue("real_data") / folder)] if folder else []
    monkeypatch.setattr(sys, "argv", [str(example), *data, "--quick"])
    runpy.run_path(str(example), run_name="__main__")
    assert len(capsys.readouterr().out.splitlines()) > 5


def test_the_reference_lists_every_public_name():
    listed = set((ROOT / "doc" / "api.rst").read_text("utf-8").split())
    for module in (skclinrl, skclinrl.datasets, skclinrl.reporting):
        assert set(module.__all__) <= listed


def test_each_package_imports_only_from_those_above_it():
    layers = ["trajectories", "preprocessing", "behavior", "evaluation", "learners", "preferences"]
    for position, layer in enumerate(layers):
        forbidden = {*layers[position + 1 :], "datasets", "reporting"}
        for path in (ROOT / "skclinrl" / layer).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text("utf-8"))):
                if isinstance(node, ast.ImportFrom):
                    assert forbidden.isdisjoint(node.module.split(".")[1:2]), path
