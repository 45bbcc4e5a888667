"""The report in a real browser, from file:// and on paper."""

import csv
import os
import re
import shutil
import subprocess
import unicodedata
from pathlib import Path

import nibabel
import numpy as np
import pytest
from cohorts import MODEL

import roitest
from roitest import demo
from roitest.cohort.table import add_corrections
from roitest.drawing.previews import pictures
from roitest.drawing.views import NOT_SIGNIFICANT, SIGNIFICANT
from roitest.report.page import report_page

HOSTILE = "<img src=x onerror=document.title='run'><!--<script>$style&amp;.npy"
RENEE = unicodedata.normalize("NFD", "Renée.npy")
ORANGE, BLUE = (f"rgb{tuple(bytes.fromhex(each[1:]))}" for each in (SIGNIFICANT, NOT_SIGNIFICANT))
# As the page's menu names them: the table and column that must give the same verdicts.
CORRECTIONS = {
    "none": ("results.csv", "pvalue"),
    "bh": ("results.csv", "bh_pvalue"),
    "holm": ("results.csv", "holm_pvalue"),
    "bh-lesions": ("lesions.csv", "bh_pvalue"),
    "holm-lesions": ("lesions.csv", "holm_pvalue"),
}


def program(name):
    if (path := shutil.which(name)) is None:
        missing = pytest.fail if os.environ.get("CI") else pytest.skip
        missing(f"{name} is not on the PATH")
    return path


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium-browser") or program("chromium")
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


def run(folder, model=MODEL, **keywords):
    roitest.cohort_test(model, folder / "scans", out=folder / "out", workers=0, **keywords)
    return folder / "out"


@pytest.fixture(scope="module")
def lesions(tmp_path_factory):
    """Sixty scans with two discs of various heights, one with no region, and one broken."""
    folder = tmp_path_factory.mktemp("lesions")
    (scans := folder / "scans").mkdir()
    names = [HOSTILE, RENEE, "Müller.npy", *(f"s{index:02}.npy" for index in range(3, 60))]
    for index, name in enumerate(names):
        heights = 9 / (1 + index / 6), 1 + index % 3
        discs = heights[0] * demo.disc((8, 8), 3) + heights[1] * demo.disc((22, 22), 3)
        np.save(scans / name, demo.noise_image(index) + discs)
    np.save(scans / "clear.npy", demo.noise_image() - 3)
    (scans / "<").mkdir()
    (scans / "<" / "script><b>empty.png").touch()
    return run(folder, sigma=1, lesions=True, confidence_level=0.95, method="split", rng=5)


def bright(image):
    return image > 6


@pytest.fixture(scope="module")
def heads(tmp_path_factory):
    """Volume a has lesions in slices 3 to 5 and 9; b has none; c is cut off."""
    folder = tmp_path_factory.mktemp("heads")
    (folder / "scans").mkdir()
    volumes = np.random.default_rng(0).standard_normal((3, 16, 20, 12))
    volumes[0, 2:7, 3:8, 3:6] += 12
    volumes[0, 10:14, 12:16, 9] += 12
    for name, volume in zip("abc", volumes, strict=True):
        path = folder / "scans" / f"{name}.nii"
        nibabel.save(nibabel.Nifti1Image(volume, np.diag([1, 1, 3, 1])), path)
    path.write_bytes(path.read_bytes()[:9000])
    return folder


def run_heads(heads, **keywords):
    return run(heads, bright, sigma=1, method="simultaneous", overwrite=True, **keywords)


def visit(page, out, choices=""):
    page.goto(f"{(out / 'report.html').as_uri()}#{choices}")


def show_rows(page, rows, like, folder, preview, choices=""):
    """Made-up rows, with the record of the output folder `like`."""
    add_corrections(rows)
    cohort = roitest.Cohort(rows, roitest.load_cohort(like).record)
    (folder / "report.html").write_bytes(b"".join(report_page(cohort, [preview] * len(rows), "")))
    visit(page, folder, choices)


def table_of(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def names(page):
    return texts(page, "#results td.name button")


def strokes(page, selector):
    return page.eval_on_selector_all(selector, "all => all.map(p => getComputedStyle(p).stroke)")


def printed(page, folder):
    """The text of each A4 page."""
    page.pdf(path=folder / "report.pdf", format="A4")
    command = [program("pdftotext"), "-layout", folder / "report.pdf", "-"]
    return subprocess.check_output(command, encoding="utf-8").split("\f")[:-1]


def test_paper_has_every_row_and_lesion_with_whole_numbers(page, lesions, tmp_path):
    visit(page, lesions, "search=s1")
    sheets = printed(page, tmp_path)
    text, rows = "\n".join(sheets), table_of(lesions / "lesions.csv")
    listed = text.partition("Results")[2]
    assert set(re.findall(r"s\d\d\.npy", listed)) == {f"s{n:02}.npy" for n in range(3, 60)}
    lines = re.findall(r"lesion \d+ +(?:not )?significant +(\S+) +(\S+)", listed)
    for column, name in enumerate(("adjusted_pvalue", "pvalue")):
        expected = sorted(float(row[name]) for row in rows)
        shown = sorted(float(line[column]) for line in lines)
        assert shown == pytest.approx(expected, rel=0.05, abs=0)
    assert expected[0] < 1e-30
    assert listed.count("95% interval") == len(rows)
    assert all("verdict" in sheet for sheet in sheets if "lesion 1" in sheet)
    assert "an even spread" in text
    assert "We analysed 62 scans" in sheets[-1] + sheets[-2]
    assert re.search(rf"{len(sheets)} ?/ ?{len(sheets)}\s*$", sheets[-1])
    assert len(names(page)) == 10  # the screen is as it was


def test_the_histogram_is_printed_without_backgrounds(page, lesions):
    visit(page, lesions)
    page.emulate_media(media="print")
    pvalues = [float(row["pvalue"]) for row in table_of(lesions / "lesions.csv")]
    counts = np.histogram(pvalues, 20, (0, 1))[0]
    heights = np.array(
        [bar.bounding_box()["height"] for bar in page.locator("#histogram rect").all()]
    )
    assert heights / heights.max() == pytest.approx(counts / counts.max(), abs=0.01)


def test_verdicts_agree_with_the_tables_and_with_the_outlines(page, lesions):
    visit(page, lesions, "filter=significant")
    seen = set()
    for level in (0.05, 1e-4):
        page.fill("#level", str(level))
        for correction, (file, column) in CORRECTIONS.items():
            page.select_option("#correction", correction)
            found = [row for row in table_of(lesions / file) if float(row[column] or 1) <= level]
            scans = {Path(row["image"]).name for row in found}
            if file == "results.csv":
                found = [
                    row
                    for row in table_of(lesions / "lesions.csv")
                    if Path(row["image"]).name in scans and float(row["adjusted_pvalue"]) <= level
                ]
            summary = page.inner_text("#summary")
            assert summary.startswith(f"{len(scans)} of 61 scans have a significant lesion")
            assert f"({len(found)} of " in summary
            assert set(names(page)) <= scans
            assert page.inner_text("#range").endswith(f"of {len(scans)}")
            for name, colours in page.evaluate(OUTLINES_BY_ROW):
                assert (
                    colours.count(ORANGE) == sum(row["image"].endswith(name) for row in found) > 0
                )
            page.select_option("#filter", "not significant")
            assert set(strokes(page, "#results path")) == {BLUE}
            page.select_option("#filter", "significant")
            seen.add((len(scans), len(found)))
    assert len(seen) >= 7


OUTLINES_BY_ROW = """() => Array.from(document.querySelectorAll("#results tbody tr"), (row) => [
    row.querySelector(".name button").textContent,
    Array.from(row.querySelectorAll("path"), (path) => getComputedStyle(path).stroke),
])"""


def test_the_hybrids_corrections_are_those_of_the_table(page, tmp_path):
    """Its second part counts the scans without a region too, so the p-values alone do not do."""
    (tmp_path / "scans").mkdir()
    for index, image in enumerate([demo.lesion_image(), *[np.zeros((32, 32))] * 3]):
        np.save(tmp_path / "scans" / f"{index}.npy", image)
    out = run(tmp_path, sigma=1)
    row = table_of(out / "results.csv")[0]
    assert float(row["bh_pvalue"]) == pytest.approx(4 * float(row["pvalue"]))
    for factor, verdict in ((1, "significant"), (0.999, "not significant")):
        visit(page, out, f"level={factor * float(row['bh_pvalue'])}")
        page.wait_for_selector(f"#results .verdict:text-is('{verdict}')")


def test_going_back_restores_the_controls_with_the_table(page, lesions):
    visit(page, lesions)
    page.select_option("#correction", "holm")
    page.fill("#level", "0.01")
    before = texts(page, "#summary, #results, #methods")
    page.goto((lesions / "run.json").as_uri())
    page.go_back()
    assert (page.input_value("#correction"), page.input_value("#level")) == ("holm", "0.01")
    assert texts(page, "#summary, #results, #methods") == before
    assert re.search(r"seed 5\b.* had p ≤ 0\.01 after Holm", before[-1])


def test_a_level_is_understood_or_refused(page, lesions):
    visit(page, lesions)
    for text, level in {"0,01": 0.01, " 2% ": 0.02, "1e-3": 0.001, ".1": 0.1}.items():
        page.fill("#level", text)
        assert f"at level {level} " in page.inner_text("#summary")
        assert page.inner_text("#level-problem") == ""
    for text in ("5", "1", "0", "-0.05", "", "0.05x", "1,000"):
        page.fill("#level", text)
        assert "at level 0.1 " in page.inner_text("#summary")
        assert "between 0 and 1" in page.inner_text("#level-problem")


def test_search_ignores_case_and_accents(page, lesions):
    visit(page, lesions)
    for text, name in (
        ("Renée", RENEE),
        (RENEE, RENEE),
        ("RENEE", RENEE),
        ("muller", "Müller.npy"),
    ):
        page.fill("#search", text)
        assert names(page) == [name]


def test_names_stay_text(page, lesions):
    visit(page, lesions, "search=<")
    assert names(page) == [HOSTILE, "</script><b>empty.png"]
    assert "The file is empty" in page.inner_text("#results")
    page.click("#results td.name button")
    assert page.inner_text("#viewer-name") == HOSTILE
    assert (page.title(), page.locator("img, b").count()) == ("roitest report", 0)


def test_the_viewer_steps_zooms_and_hides_outlines_by_key(page, lesions):
    visit(page, lesions, "sortBy=name&search=s1")
    page.focus("#results td.name button")
    for key, name in (
        ("Enter", "s10"),
        ("ArrowRight", "s11"),
        ("Enter", "s12"),
        ("ArrowLeft", "s11"),
    ):
        page.keyboard.press(key)
        assert page.inner_text("#viewer-name") == f"{name}.npy"
    rows = [row for row in table_of(lesions / "lesions.csv") if row["image"].endswith("s11.npy")]
    assert (
        texts(page, "#stage text") == texts(page, "#lesions button") == [r["lesion"] for r in rows]
    )
    page.click("#lesions button >> nth=1")
    assert texts(page, "#facts dt:text-is('pixels') + dd") == [rows[1]["region_size"]]

    outline = page.locator("#stage path.selected")
    width = outline.evaluate(width_on_screen := "p => p.getBBox().width * p.getScreenCTM().a")
    page.keyboard.press("+")
    assert outline.evaluate(width_on_screen) == pytest.approx(2 * width)
    page.keyboard.press("o")
    assert not outline.is_visible()
    page.keyboard.press("o")
    assert outline.is_visible()
    page.keyboard.press("Escape")
    assert page.evaluate("document.activeElement.textContent") == "s10.npy"


def test_the_viewer_has_the_scan_at_full_resolution(page, tmp_path):
    (tmp_path / "scans").mkdir()
    image = np.random.default_rng(0).standard_normal((200, 300))
    image[50:70, 50:70] += 12
    np.save(tmp_path / "scans" / "large.npy", image)
    visit(page, run(tmp_path, lambda image: image > 8, sigma=1, method="split", gamma=0.1))
    page.click(".card")
    assert [page.get_attribute(f"{at} image", "width") for at in ("#results", "#stage")] == [
        "150",
        "300",
    ]
    assert page.inner_text("#resolution") == "Full resolution."


def test_a_volume_shows_where_its_lesions_lie_in_three_planes(page, heads):
    visit(page, run_heads(heads, lesions=True))
    assert texts(page, "#volumes .name small") == [
        "2 of 2 lesions significant: slices 3–5, 9",
        "no region",
    ]
    page.click(".card")
    page.click("#lesions button >> nth=1")
    assert texts(page, "#stage figcaption") == [
        "axial slice [:, :, 9]",
        "sagittal slice [10, :, :]",
        "coronal slice [:, 12, :]",
    ]
    assert strokes(page, "#stage path.selected") == [ORANGE] * 3


@pytest.mark.parametrize(
    ("has_lesions", "count"), [(False, "4 of 12 slices"), (True, "4 of 4 lesions")]
)
def test_slices_are_counted_by_volume_and_a_broken_file_is_one_row(page, heads, has_lesions, count):
    visit(page, out := run_heads(heads, slices=2, lesions=has_lesions), "filter=failed")
    assert names(page) == ["c.nii [slices 0–11]"]
    assert page.inner_text("#summary").endswith("20 slices had no region and 1 file failed.")
    expected = [f"{count} significant: slices 3–5, 9", "no region", "failed"]
    assert texts(page, "#volumes .name small") == expected
    strip = page.locator("#volumes svg").first
    width = strip.bounding_box()["width"]
    bars = strip.locator(".significant").bounding_box()
    assert bars["width"] / width == pytest.approx(7 / 12, abs=0.02)
    strip.click(position={"x": width * 9.5 / 12, "y": 5})
    assert page.inner_text("#viewer-name") == "a.nii [slice 9]"
    if has_lesions:
        assert texts(page, "#stage text") == [table_of(out / "lesions.csv")[-1]["lesion"]]


@pytest.mark.parametrize("has_lesions", [False, True])
def test_against_few_controls_the_page_starts_uncorrected_and_says_why(page, tmp_path, has_lesions):
    controls = roitest.fit_controls(
        MODEL, list(map(demo.anatomy_image, range(24))), groups=range(24)
    )
    (tmp_path / "scans").mkdir()
    np.save(tmp_path / "scans" / "ill.npy", demo.patient_image())
    np.save(tmp_path / "scans" / "well.npy", demo.anatomy_image(77))
    with pytest.warns(UserWarning, match="24 control"):
        visit(page, out := run(tmp_path, controls=controls, lesions=has_lesions))
    assert re.match("1 of 2 scans .* against controls .* without corr", page.inner_text("#summary"))
    assert "no p-value is below 0.04: too high" in page.inner_text("#limit")
    well = table_of(out / "results.csv")[1]
    shown = texts(page, "#results tbody tr:last-child td")[2:5]
    expected = [f"{float(well[name]):.3g}" for name in ("pvalue", "pvalue_given_region")]
    assert shown == ["not significant", *expected]
    assert re.findall("naive|Gaussian|Holm's|NaN|undefined", page.inner_text("body")) == []
    page.select_option("#correction", "holm")
    assert page.inner_text("#summary").startswith("None of 2 scans")
    page.fill("#level", "0.01")
    assert "nothing can be significant" in page.inner_text("#limit")


def test_the_widest_table_fits_on_paper(page, lesions, tmp_path):
    numbers = {"status": "ok", "approximate": True, "region_size": 1234567, "volume_mm3": 7654321}
    numbers |= {"pvalue": 5.9e-197, "adjusted_pvalue": 6.9e-197, "statistic": -1.234e-12}
    rows = [numbers | {"image": "a" * 200, "slice": 0, "lesions": [numbers | {"lesion": 1}]}]
    rows += [{"image": "a" * 200, "slice": n, "status": "no_region"} for n in (1, 2, 3)]
    for row in rows[1:]:
        row |= {"pvalue": None, "region_size": 0, "lesions": []}
    show_rows(page, rows, lesions, tmp_path, "", "correction=holm-lesions")
    text = "".join(printed(page, tmp_path))
    line = " ".join(re.search("lesion 1 .*", text)[0].split())
    assert line.endswith("≈ 5.9e-197 ≈ 6.9e-197 ≈ 5.9e-197 -1.23e-12 1,234,567 7,654,321")
    assert text.partition("Results")[2].partition("Methods")[0].count("no region") == 1


def is_in_view(page, selector):
    box, window = page.locator(selector).first.bounding_box(), page.viewport_size
    return all(
        0 <= box[at] <= window[size] - box[size] for at, size in (("x", "width"), ("y", "height"))
    )


@pytest.mark.parametrize(("width", "height"), [(360, 740), (800, 600), (1280, 720)])
def test_findings_headings_and_the_corrected_pvalue_stay_in_view(page, lesions, width, height):
    page.set_viewport_size({"width": width, "height": height})
    visit(page, lesions)
    assert is_in_view(page, "#summary")
    assert is_in_view(page, ".card .picture")
    page.locator("#results tbody tr").nth(30).scroll_into_view_if_needed()
    assert page.inner_text("#sort-corrected") == "BH p"
    assert is_in_view(page, "#sort-corrected")
    assert is_in_view(page, "#results tbody tr:nth-child(31) td:nth-child(4)")
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_focus_is_visible_and_survives_sorting(page, lesions):
    visit(page, lesions, "search=s11")
    outline = "getComputedStyle(document.activeElement).outline"
    while page.evaluate("document.activeElement.id") != "sort-name":
        page.keyboard.press("Tab")
        assert "solid 3px" in page.evaluate(outline)
    page.keyboard.press("Enter")
    assert page.inner_text("th[aria-sort] :focus") == "scan"


TEXT_COLOURS = """() => Array.from(document.querySelectorAll("body *"))
  .filter((node) => node.checkVisibility() && !node.closest(".picture svg"))
  .filter((node) => [...node.childNodes].some((child) => child.data?.trim()))
  .map((node) => {
    const behind = (each) => {
      const colour = getComputedStyle(each).backgroundColor;
      return colour === "rgba(0, 0, 0, 0)" ? behind(each.parentElement) : colour;
    };
    return [getComputedStyle(node)[node.closest("svg") ? "fill" : "color"], behind(node)];
  })"""


def luminance(colour):
    values = np.array(re.findall(r"\d+", colour), float) / 255
    linear = np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)
    return linear @ [0.2126, 0.7152, 0.0722]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_meets_wcag_aa(page, lesions, scheme):
    page.emulate_media(color_scheme=scheme)
    visit(page, lesions, "page=1")
    page.click(".card")
    pairs = set(map(tuple, page.evaluate(TEXT_COLOURS)))
    assert len(pairs) >= 8
    for pair in pairs:
        dark, light = sorted(map(luminance, pair))
        assert (light + 0.05) / (dark + 0.05) >= 4.5, pair


def test_there_is_a_legend_and_a_repeated_note_is_said_once(page, lesions):
    visit(page, lesions, "level=0.001")
    assert texts(page, "#legend li") == ["significant lesion", "not significant"]
    assert page.inner_text("body").count("independent, sigma 1") == 1
    assert re.search(r"sigma 1 \(60 scans\)", page.inner_text("#notes"))


def test_a_picture_that_an_earlier_release_stored_is_shown(page, tmp_path):
    cohort = roitest.load_cohort(Path(__file__).parent / "data" / "cohort-v1")
    stored = (Path(__file__).parent / "data" / "cohort-v1" / "progress.sql").read_text()
    pieces = report_page(cohort, re.findall("<svg.*</svg>", stored), "")
    (tmp_path / "report.html").write_bytes(b"".join(pieces))
    visit(page, tmp_path, "level=0.2")
    page.click(".card")
    assert strokes(page, "#stage path") == [ORANGE]


def test_a_large_report_draws_one_page_at_a_time(page, lesions, tmp_path):
    row = {"status": "ok", "pvalue": 0.01, "region_size": 49}
    rows = [row | {"image": f"scan {i}", "statistic": i} for i in range(2000)]
    show_rows(
        page, rows, lesions, tmp_path, pictures(demo.lesion_image()[None], demo.disc((14, 18), 4))
    )
    page.click("#sort-statistic", click_count=2)
    page.click("#next")
    assert names(page) == [f"scan {i}" for i in range(1949, 1899, -1)]
    assert page.locator(".picture").count() == 50 + 12
