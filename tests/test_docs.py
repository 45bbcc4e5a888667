"""The manual keeps up with the code."""

import dataclasses
import doctest
import inspect
import re
from pathlib import Path

import numpy as np
import pytest
import typer

import roitest
from roitest.cli.main import app
from roitest.frontend.catalogue import page

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def text_of(path):
    return path.read_text(encoding="utf-8")


def test_the_operator_table_comes_from_the_code():
    assert text_of(ROOT / "docs" / "operators.md") == page()


def test_the_reference_names_the_whole_api():
    fields = [f.name for f in dataclasses.fields(roitest.Result) if not f.name.startswith("_")]
    names = {*roitest.__all__, *fields, *inspect.signature(roitest.region_test).parameters}
    assert names - set(re.findall(r"\w+", text_of(ROOT / "docs" / "reference.md"))) == set()


def test_every_option_is_in_the_manual():
    commands = typer.main.get_command(app).commands.values()
    options = {o for c in commands for p in c.params for o in p.opts if o.startswith("--")}
    assert options - set(re.findall(r"--[\w-]+", "".join(map(text_of, PAGES)))) == set()


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", text_of(path)):
        target = path.parent / file if file else path
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", text_of(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


@pytest.mark.parametrize("name", roitest.__all__)
def test_the_examples_in_docstrings(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    public, runner = getattr(roitest, name), doctest.DocTestRunner()
    if inspect.isfunction(public):
        assert "Examples:" in public.__doc__
        assert "Returns:" in public.__doc__ or name.startswith("save_")
    names = {"roitest": roitest, "np": np}
    examples = doctest.DocTestParser().get_doctest(public.__doc__ or "", names, name, None, None)
    assert not runner.run(examples).failed
