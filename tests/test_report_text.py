"""The words in a report: its methods paragraph, and names without local paths."""

import json
import re

import numpy as np
import pytest
from cohorts import write_scans

import roitest
from roitest import demo
from roitest.report.names import Names


@pytest.fixture(scope="module")
def model():
    return demo.load_network()


@pytest.mark.parametrize(
    ("keywords", "said", "unsaid"),
    [
        (
            {"sigma": 1.5},
            [
                "3 scans",
                "exceeded 0.5",
                "deviation of 1.5",
                "no region to test in 1 scan",
                "No seed",
            ],
            ["mask", "lesion", "approximate", "confidence", "reference"],
        ),
        (
            {
                "sigma": "estimate",
                "method": "split",
                "gamma": 0.7,
                "rng": 41,
                "contrast": roitest.Ring(3),
            },
            ["γ = 0.7", "within 3 pixels", "approximate", "seed 41"],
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


@pytest.mark.parametrize(
    ("scans", "expected"),
    [
        (["/data/study/a.nii"], ["a.nii"]),
        (["/data/study/s1/a.nii", "/data/study/s10/a.nii"], ["s1/a.nii", "s10/a.nii"]),
        (["../study/a.nii", "../study/b/c.nii"], ["a.nii", "b/c.nii"]),
        (["/data/ann/a.nii", "/mnt/bob/a.nii"], ["folder 1/a.nii", "folder 2/a.nii"]),
    ],
)
def test_scans_are_named_from_the_folder_that_they_share(scans, expected):
    assert list(map(Names(scans).of_scan, scans)) == expected


def test_only_paths_are_shortened():
    names = Names(["/data/my study/a.nii", "/data/my study/b/c.nii"], ["/ann b/masks/1/m.nii"])
    text = "/data/my study/b/c.nii and /ann b/masks/1/m.nii: see C:\\ann\\x.txt, and/or 1/20 of it"
    assert names.in_message(text) == "b/c.nii and …/m.nii: see …/x.txt, and/or 1/20 of it"
    assert names.in_settings({"of": ["Output('/down/Conv')"]}) == {"of": ["Output('/down/Conv')"]}


def test_no_local_folder_reaches_the_page(tmp_path):
    home = tmp_path / "ann private"
    scans, masks = write_scans(home / "secret study", 4), home / "hidden masks"
    masks.mkdir()
    np.save(masks / "s1.npy", np.ones((32, 32)))
    np.save(masks / "s2.npy", np.zeros((32, 32)))
    (masks / "s3.npy").touch()
    (model := home / "net.onnx").write_bytes(demo.NETWORK.read_bytes())
    cohort = roitest.cohort_test(model, scans, sigma=1, mask=masks, out=home / "out", workers=0)
    assert sum("hidden masks" in row.get("error", "") for row in cohort.rows) == 3
    page = (home / "out" / "report.html").read_text("utf-8")
    words = re.sub('base64,[^"]*', "", page)
    assert re.findall(f"private|secret|hidden masks/|{tmp_path.name}", words) == []
    assert "The mask is zero everywhere" in words
