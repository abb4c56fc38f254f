import re
from pathlib import Path

import matplotlib
import pytest

import fastnn

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))


def run_examples(page):
    names = {}
    exec(compile(examples(page), page.name, "exec"), names)
    return names


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    if "import torch" in examples(page):
        pytest.importorskip("torch")
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    assert run_examples(page)  # each page asserts what it shows


def test_the_example_solver_trains(monkeypatch):
    solver = run_examples(ROOT / "docs/architecture.md")["SignDescent"]
    monkeypatch.setitem(fastnn.solvers.SOLVERS, "sign", solver)
    net = fastnn.Network([1, 1], seed=0)
    result = fastnn.train(net, [[0], [1]], [1, 2], "sign", step_size=0.03)
    assert result.n_iter == 99
    assert result.loss < 0.01


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text("utf-8")):
        assert (page.parent / target).exists()


def test_the_reference_has_every_name_and_option():
    words = set(re.findall(r"\w+", (ROOT / "docs/reference.md").read_text("utf-8")))
    options = [name for solver in fastnn.solvers.SOLVERS.values() for name in solver.options()]
    assert {*fastnn.__all__, *options, *fastnn.Status.__members__} <= words
