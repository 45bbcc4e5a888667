"""Figures, notebook views, and the pictures of a report."""

import base64
import io
import re
from xml.etree import ElementTree

import nibabel
import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from networks import Net
from PIL import Image

import roitest
from roitest import demo
from roitest.drawing.outlines import number_places
from roitest.drawing.previews import pictures
from roitest.drawing.views import NOT_SIGNIFICANT, SIGNIFICANT, outline
from roitest.grids import Grid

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
    "keywords",
    [{}, {"alternative": "less"}, {"null_value": 1.0}, {"method": "split"}, {"search": "lattice"}],
)
def test_the_shaded_share_of_the_drawn_density_is_the_pvalue(model, keywords):
    result = roitest.region_test(model, demo.noise_image(), sigma=1, **keywords)
    selective = result.plot(figure=Figure()).axes[-1]
    curves = [line.get_data() for line in selective.lines[:-1]]
    shaded = [area.get_paths()[0].vertices.T for area in selective.collections]
    total = sum(np.trapezoid(y, x) for x, y in curves)
    share = sum(abs(np.trapezoid(y, x)) for x, y in shaded) / total
    in_title = float(re.search(r"p = ([\d.]+)", selective.get_title("left"))[1])
    assert in_title == pytest.approx(result.pvalue, rel=0.011)  # the hybrid's other 1%
    assert share == pytest.approx(in_title, abs=0.03 if result.search == "lattice" else 0.005)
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
    "keywords",
    [
        {},
        {"method": "simultaneous"},
        {"method": "simultaneous", "alternative": "greater", "null_value": 0.2},
    ],
)
def test_at_the_level_of_its_pvalue_the_statistic_just_reaches_the_drawn_bound(model, keywords):
    result = roitest.region_test(model, demo.lesion_image(), sigma=1, **keywords)
    _, bars = result.plot(alpha=result.pvalue, figure=Figure()).axes
    observed, limit, naive = (bar.get_width() for bar in bars.patches)
    assert observed == pytest.approx((result.statistic - result.null_value) / result.standard_error)
    assert limit == pytest.approx(observed)
    assert naive < limit


def test_against_controls_the_scan_lies_on_the_curve_of_their_scores(model):
    clear = [demo.anatomy_image(patient) for patient in range(20)] + [demo.noise_image() - 3] * 2
    controls = roitest.fit_controls(model, clear, groups=[*range(20), 0, 0])
    result = roitest.region_test(model, demo.anatomy_image(77), controls=controls)
    scan, ranks = result.plot(figure=Figure()).axes
    curve, no_region, tail = ranks.patches
    ((place, score),) = ranks.lines[0].get_xydata()
    heights, edges, _ = curve.get_data()
    step = np.abs(edges - place).argmin()
    assert heights[step - 1] < score == result.score < heights[step]
    assert no_region.get_width() == pytest.approx(2 / 3)
    assert tail.get_width() / np.ptp(ranks.get_xlim()) == pytest.approx(result.pvalue)
    assert "nan" not in scan.get_xlabel() + re.sub("<svg.*</svg>", "", result._repr_html_())


def test_a_pvalue_below_every_float_is_shown_as_a_bound(model):
    result = roitest.region_test(model, demo.noise_image() + 60 * demo.disc((9, 9), 5), sigma=1)
    assert result.log_pvalue < -10_000
    assert "selective p < 1e-300" in result.plot(figure=Figure()).axes[0].get_xlabel()
    assert re.search("selective p-value</td><td[^>]*>below 1e-300<", result._repr_html_())
    assert "all regions at once" in result._repr_html_()


@pytest.mark.parametrize("search", ["engine", "lattice"])
def test_a_search_that_found_nothing_says_so(model, search):
    result = roitest.region_test(model, demo.noise_image(), sigma=1, search=search, time_limit=0)
    assert "No other value" in result.plot(figure=Figure()).axes[-1].texts[0].get_text()


@pytest.mark.parametrize("shape", [(32, 32), (10, 12, 14)])
def test_each_lesion_is_numbered_and_coloured_where_it_lies(tmp_path, shape):
    image, marked = np.random.default_rng(0).standard_normal(shape), np.zeros(shape, bool)
    false, real = (slice(1, 5),) * len(shape), (slice(6, 9),) * len(shape)
    marked[false] = marked[real] = True
    image[real] += 9
    results = roitest.lesion_tests(roitest.Prediction(marked), image, sigma=1)
    figure = results.plot(title="$not_math^$", figure=Figure(dpi=30))
    figure.savefig(tmp_path / "figure.png")
    *panels, table = figure.axes
    assert len(panels) == (3 if len(shape) == 3 else 1)
    for panel in panels:
        drawn = [
            (
                text.get_text(),
                text.get_position()[0],
                to_hex(lines.get_color()),
                np.min(lines.get_segments()),
            )
            for text, lines in zip(panel.texts, panel.collections, strict=True)
        ]
        assert drawn == [("1", 2.5, NOT_SIGNIFICANT, 0.5), ("2", 7, SIGNIFICANT, 5.5)]
    assert [text.get_text() for text in table.texts[3::4]] == [
        "verdict",
        "not significant",
        "significant",
    ]


def test_a_scan_without_lesions_is_drawn(model):
    results = roitest.lesion_tests(model, demo.noise_image() / 100, sigma=0.01)
    assert results.plot(figure=Figure()).axes[-1].get_title("left") == "No lesion to test"


def test_the_numbers_of_neighbouring_lesions_do_not_run_together():
    (x, y), (other_x, other_y) = number_places([(50, 50), (52, 50)], size=10, width=100)
    assert (x, y) == (50, 50)
    assert abs(other_x - x) > 10 or abs(other_y - y) > 10


def decoded(svg):
    link = ElementTree.fromstring(svg).find(".//image").get("href")
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(link.partition(",")[2]))))


@pytest.mark.parametrize("codes", ["RAS", "LPS", "PIL", "SLA"])
def test_a_volume_is_shown_as_radiologists_view_it_however_it_is_stored(codes):
    """The bright voxel is to the right, to the front and near the top of the head."""
    values = np.zeros((8, 10, 6))
    values[6, 7, 5] = 1
    turn = nibabel.orientations.ornt_transform(
        *map(nibabel.orientations.axcodes2ornt, ("RAS", codes))
    )
    scan = nibabel.Nifti1Image(values, np.diag([1.0, 1, 3, 1])).as_reoriented(turn)
    stored = scan.get_fdata()
    grid = Grid(stored.shape, scan.affine)
    found = {}
    for svg in pictures(stored[None], stored > 0, grid).splitlines()[1:]:
        root = ElementTree.fromstring(svg)
        place = np.argwhere(decoded(svg) > 128).tolist()
        found[root.findtext("title").split()[0]] = (
            root.get("data-sides"),
            root.get("viewBox"),
            place,
        )
    assert found == {
        "axial": ("RA", "0 0 8 10", [[2, 1]]),
        "coronal": ("RS", "0 0 8 18", [[0, 1]]),
        "sagittal": ("AS", "0 0 10 18", [[0, 2]]),
    }


def test_a_lesion_of_one_pixel_survives_in_a_small_picture():
    labels = np.zeros((600, 500), np.uint8)
    labels[100:200, 100:201], labels[100, 202] = 1, 2
    small, full = pictures(labels[None] * 1.0, labels).splitlines()
    assert (max(decoded(small).shape), decoded(full).shape) == (150, (600, 500))
    assert re.findall('data-label="(.)"', small) == ["1", "2"]
