"""Figures, notebook views, the methods paragraph, and the report in a real browser."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from cohorts import MODEL, write_scans
from matplotlib.figure import Figure
from networks import Net

import roitest
from roitest import demo
from roitest.drawing.previews import preview
from roitest.drawing.views import NOT_SIGNIFICANT, SIGNIFICANT, outline
from roitest.report.page import report_page

HOSTILE = "<img src=x onerror=document.title='run'><!--<script>$style&amp;.npy"
# A real lesion, in the noise in which the network marks a false one.
TWO_LESIONS = demo.noise_image() + 2.5 * demo.disc((8, 8), 3)


@pytest.fixture(scope="module")
def model():
    return demo.load_network()


def test_an_outline_encloses_exactly_its_region():
    region = np.random.default_rng(0).random((9, 13)) < 0.5
    crossings = np.zeros(region.shape, int)
    for x0, y0, x1, y1 in outline(region):
        if x0 == x1:
            crossings[y0:y1, x0:] += 1
    assert np.array_equal(crossings % 2, region)
    assert sorted(outline(region.T)) == sorted((b, a, d, c) for a, b, c, d in outline(region))


@pytest.mark.parametrize(
    "keywords", [{}, {"alternative": "less"}, {"null_value": 1.0}, {"method": "split"}]
)
def test_the_shaded_share_of_the_drawn_density_is_the_pvalue(model, keywords):
    result = roitest.region_test(model, demo.noise_image(), sigma=1, **keywords)
    selective = result.plot(figure=Figure()).axes[-1]
    curves = [line.get_data() for line in selective.lines[:-1]]
    shaded = [area.get_paths()[0].vertices.T for area in selective.collections]
    total = sum(np.trapezoid(y, x) for x, y in curves)
    share = sum(abs(np.trapezoid(y, x)) for x, y in shaded) / total
    assert share == pytest.approx(result.pvalue, abs=0.005)
    assert selective.lines[-1].get_xdata()[0] == result.statistic


@pytest.mark.parametrize("shape", [(500,), (3, 400), (5, 6, 7)])
@pytest.mark.parametrize("threshold", [1.0, 99.0])
def test_signals_strips_and_volumes_are_drawn(tmp_path, shape, threshold):
    net = Net(shape=(1, 1, *shape))
    image = np.random.default_rng(0).standard_normal(shape)
    result = roitest.region_test(
        net.model(net.op("Relu", "image")), image, sigma=1, select=roitest.Threshold(threshold)
    )
    figure = result.plot(title="$not_math^$", figure=Figure(dpi=30))
    figure.savefig(tmp_path / "figure.png")
    assert ("No region" in figure.axes[0].get_xlabel()) == (threshold == 99)
    assert ("<path" in result._repr_html_()) == (threshold == 1)


def test_lesions_are_coloured_in_a_notebook(model):
    html = roitest.lesion_tests(model, TWO_LESIONS, sigma=1, method="split", rng=0)._repr_html_()
    assert re.findall('<path stroke="(.*?)"', html)[0] == SIGNIFICANT
    assert NOT_SIGNIFICANT in roitest.region_test(model, demo.noise_image(), sigma=1)._repr_html_()


@pytest.mark.parametrize(
    ("keywords", "said", "unsaid"),
    [
        (
            {"sigma": 1.5},
            ["3 scans", "exceeded 0.5", "deviation of 1.5", "no region to test in 1 scan"],
            ["mask", "lesion", "approximate", "confidence", "reference"],
        ),
        (
            {"sigma": "estimate", "method": "split", "gamma": 0.7, "contrast": roitest.Ring(3)},
            ["γ = 0.7", "within 3 pixels", "approximate"],
            ["conditioning", "upper bound"],
        ),
        (
            {
                "covariance": roitest.Stationary(np.ones((1, 1))),
                "select": roitest.TopK(9, of=roitest.Output().box(3)),
                "lesions": True,
                "alternative": "greater",
                "confidence_level": 0.9,
                "mask": demo.disc((14, 18), 12),
                "contrast": roitest.Reference(demo.noise_image(), sigma=2),
            },
            ["stationary", "9 pixels", "box", "one-sided", "90%", "mask", "reference", "lesion"],
            ["two-sided"],
        ),
    ],
)
def test_the_methods_paragraph_says_what_was_run(model, tmp_path, keywords, said, unsaid):
    roitest.cohort_test(model, write_scans(tmp_path, 3), out=tmp_path, workers=0, **keywords)
    data = re.search('class="run">(.*?)</script>', (tmp_path / "report.html").read_text())[1]
    methods = json.loads(data)["methods"]
    assert [words for words in said + unsaid if words in methods] == said


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        missing = pytest.fail if os.environ.get("CI") else pytest.skip
        missing("Chromium is not on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])


@pytest.fixture
def page(browser):
    page, problems = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: problems.append(message.text))
    page.on(
        "request", lambda sent: sent.url.startswith(("file:", "data:")) or problems.append(sent)
    )
    yield page
    page.close()
    assert problems == []


def names(page):
    return page.eval_on_selector_all("td.name", "cells => cells.map(c => c.firstChild.data)")


def test_the_report_in_a_browser(page, model, tmp_path, monkeypatch):
    monkeypatch.chdir(write_scans(tmp_path, 4))
    np.save(HOSTILE, TWO_LESIONS)
    Path("<").mkdir()
    Path("<", "script><b>empty.png").touch()
    cohort = roitest.cohort_test(model, ".", sigma=1, lesions=True, out="out", workers=0)
    page.goto((tmp_path / "out" / "report.html").as_uri())

    by_p = sorted((row for row in cohort.rows if row["pvalue"]), key=lambda row: row["pvalue"])
    assert names(page) == [row["image"] for row in by_p] + ["</script><b>empty.png", "s0.npy"]
    assert (page.title(), page.locator("img, b").count()) == ("roitest report", 0)
    assert page.locator("#statuses dd").all_inner_texts() == ["4", "0", "1", "1"]
    page.click("#sort-pvalue")
    assert names(page)[:4] == [row["image"] for row in by_p[::-1]]
    page.select_option("#filter", "failed")
    assert "The file is empty" in page.inner_text("#results")

    page.select_option("#filter", "")
    page.fill("#search", "ONERROR")
    page.select_option("#correction", "pvalue")
    p = [row["pvalue"] for row in cohort.lesion_rows() if row["image"] == HOSTILE]
    page.fill("#level", f"{(min(p) + max(p)) / 2:.6f}")
    page.click("td button")
    assert page.inner_text("#detail-name") == HOSTILE
    strokes = page.eval_on_selector_all(
        "#detail path", "s => s.map(p => getComputedStyle(p).stroke)"
    )
    colours = [SIGNIFICANT if each == min(p) else NOT_SIGNIFICANT for each in p]
    assert len(p) == 2
    assert strokes == [f"rgb{tuple(bytes.fromhex(colour[1:]))}" for colour in colours]


def test_a_large_report_draws_one_page_at_a_time(page, tmp_path):
    small = roitest.cohort_test(MODEL, write_scans(tmp_path, 2), sigma=1, workers=0)
    rows = [small.rows[1] | {"image": f"scan {i}", "statistic": i} for i in range(2000)]
    pictures = [preview(demo.lesion_image()[None], demo.disc((14, 18), 4))] * len(rows)
    pieces = report_page(roitest.Cohort(rows, small.record), pictures, "")
    (tmp_path / "report.html").write_bytes(b"".join(pieces))
    page.goto((tmp_path / "report.html").as_uri())
    page.click("#sort-statistic", click_count=2)
    page.click("#next")
    assert names(page) == [f"scan {i}" for i in range(1949, 1899, -1)]
    assert page.locator("svg").count() == 50
