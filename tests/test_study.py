"""Whole studies on the command line: controls, options from a file, and maps for a viewer."""

import csv
import json
import sys
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK
from cohorts import MODEL
from scan_files import dicom, nifti

import roitest
from roitest import demo
from roitest.cli.main import main

pytestmark = pytest.mark.filterwarnings("ignore:.*control patient")
AFFINE = np.array([[0, -2.0, 0, 40], [1.5, 0, 0, -10], [0, 0, 4, 7], [0, 0, 0, 1]])


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def call(line, status=0):
        words = [str(MODEL) if word == "MODEL" else word for word in line.split()]
        monkeypatch.setattr(sys, "argv", ["roitest", *words])
        with pytest.raises(SystemExit) as ended:
            main()
        printed = "".join(capsys.readouterr())
        assert ended.value.code == status, printed
        return printed

    return call


def table(path):
    with open(path, encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write_subject(study, subject, session, scores):
    name = f"sub-{subject:02}_ses-{session}"
    folder = Path(study, f"sub-{subject:02}", f"ses-{session}", "anat")
    for each in (folder, Path("predictions")):
        each.mkdir(parents=True, exist_ok=True)
    image = np.random.default_rng([subject, session]).normal(100, 5, scores.shape)
    nifti(folder / f"{name}_FLAIR.nii.gz", image.astype(np.float32), AFFINE)
    nifti(Path("predictions", f"{name}_probseg.nii.gz"), scores.astype(np.float32), AFFINE)


def spots(*boxes):
    scores = np.zeros((12, 14, 6))
    for box, score in boxes:
        scores[box] = score
    return scores


def test_from_a_bids_folder_and_saved_predictions_to_a_report(command):
    for subject in range(20):
        for session in (1, 2):
            write_subject("clear", subject, session, spots((np.s_[1, 1, 1], 0.6 + subject / 100)))
    lesions = spots((np.s_[2:5, 6:10, 3:5], 0.95), (np.s_[9, 2, 0], 0.655))
    write_subject("study", 3, 3, lesions)
    write_subject("study", 77, 1, lesions)
    fitted = command("controls predictions clear --threshold 0.5 --out controls.json --workers 0")
    assert "40 images of 20 patients" in fitted
    with pytest.warns(UserWarning, match="Holm's correction needs 39 patients"):
        command("test predictions study --threshold 0.5 --controls controls.json --lesions --out o")

    rows = table("o/lesions.csv")
    assert [float(row["pvalue"]) for row in rows] == pytest.approx(
        [1 / 20, 15 / 20, 1 / 21, 15 / 21]
    )
    assert [float(row["volume_mm3"]) for row in rows] == pytest.approx([24 * 12, 12] * 2)
    assert [float(rows[0][f"centre_{axis}"]) for axis in "ijk"] == [3, 7.5, 3.5]
    scan = table("o/results.csv")[0]
    assert float(scan["holm_pvalue"]) == pytest.approx(2 / 21)
    region = SimpleITK.ReadImage(Path("o", scan["region_file"]))
    (shapes := SimpleITK.LabelShapeStatisticsImageFilter()).Execute(region)
    world = np.multiply(shapes.GetCentroid(1), [-1, -1, 1])
    assert [float(rows[0][f"centre_{axis}"]) for axis in "xyz"] == pytest.approx(world)
    pvalues = nibabel.load(Path("o", scan["pvalue_file"]))
    assert pvalues.affine == pytest.approx(AFFINE)
    expected = np.select([lesions > 0.9, lesions > 0], [1 / 20, 15 / 20], 1)
    assert pvalues.get_fdata() == pytest.approx(expected)
    assert "40 clear images of 20 patients" in Path("o/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("axis", [0, 2])
def test_lesions_of_slices_are_numbered_and_placed_in_their_volume(command, axis):
    regions = spots((np.s_[2:4, 6:9, 1:3], 1), (np.s_[8, 1:3, 2], 1), (np.s_[10:, 11:, 5], 1))
    write_subject("study", 1, 1, regions)
    line = f"test predictions study --sigma 5 --lesions --slices {axis} --out o --workers 0"
    for _ in range(2):  # the second run reads stored rows
        command(line)
        rows = table("o/lesions.csv")
        labels = nibabel.load(Path("o", table("o/results.csv")[0]["region_file"])).get_fdata()
        assert [int(row["lesion"]) for row in rows] == np.unique(labels)[1:].tolist()
        for row in rows:
            centre = np.argwhere(labels == int(row["lesion"])).mean(axis=0)
            assert [float(row[f"centre_{each}"]) for each in "ijk"] == pytest.approx(centre)
            world = nibabel.affines.apply_affine(AFFINE, centre)
            assert [float(row[f"centre_{each}"]) for each in "xyz"] == pytest.approx(world)


def test_a_scan_read_in_python_gives_its_lesions_volumes(tmp_path):
    region = spots((np.s_[2:5, 6:10, 3:5], 1))
    image = np.random.default_rng(0).normal(size=region.shape)
    scan = roitest.read_scan(nifti(tmp_path / "a.nii", image, AFFINE))
    (lesion,) = roitest.lesion_tests(roitest.Prediction(region), scan, sigma=1).lesions
    assert (lesion.volume_mm3, lesion.centre_world) == (pytest.approx(288), [25, -5.5, 21])
    assert roitest.region_test(roitest.Prediction(region), image, sigma=1).volume_mm3 is None


def write_clear(count=12):
    for index in range(count):
        Path(folder := f"clear/site{index % 2}").mkdir(parents=True, exist_ok=True)
        np.save(f"{folder}/p{index // 2}x{index % 2}_{index}.npy", demo.anatomy_image(index))
    Path("site1").mkdir()
    np.save("site1/p2x1_new.npy", demo.patient_image())
    np.save("site1/other.npy", demo.patient_image())


def test_the_controls_patterns_also_find_the_tested_scans_patient_and_stratum(command):
    write_clear()
    command(r"controls MODEL clear --patient (p\d)x --stratum site\d --out c.json")
    printed = command("test MODEL site1 --controls c.json --json --workers 0 --out o")
    rows = [json.loads(line) for line in printed.splitlines() if line[:1] == "{"]
    assert [row["control_patients"] for row in rows] == [6, 5]
    Path("site1/other.npy").rename("site1/p3x1.npy")
    command("test MODEL site1 --controls c.json --workers 0 --out o")
    assert [row["control_patients"] for row in roitest.load_cohort("o").rows] == [5, 5]
    assert "given a region" in command("test MODEL site1/p3x1.npy --controls c.json")
    assert "among all the null images" in command("calibrate MODEL clear --controls c.json")
    for option in ("--sigma site1/p3x1.npy", "--reference site1", "--confidence 0.9", "--ring 2"):
        assert "against controls" in command(f"test MODEL site1 --controls c.json {option}", 2)


def test_strata_from_a_table_as_a_spreadsheet_saves_it(command):
    write_clear()
    lines = ["participant_id,age,site", *(f"p{n}, 40 ,{'AAAABB'[n]} " for n in range(6)), ",,"]
    Path("people.csv").write_text("\r\n".join(lines), encoding="utf-8-sig")
    options = r"--patient (p\d)x --stratum people.csv:site"
    command(f"controls MODEL clear {options} --out c.json --workers 0")
    row = json.loads(command(f"test MODEL site1/p2x1_new.npy --controls c.json {options} --json"))
    assert row["control_patients"] == 3
    assert "one column 'sit'" in command(f"controls MODEL clear {options[:-1]} --out d.json", 2)


def test_dicom_slices_belong_to_the_patient_in_their_header(command):
    Path("clear").mkdir()
    for index in range(6):
        pixels = (demo.anatomy_image(index) + 5).round().astype(np.uint8)
        dicom(f"clear/{index}.dcm", pixels, PatientID=f"ID-{index // 3}")
    assert "6 images of 2 patients" in command("controls MODEL clear --out c.json --workers 0")


def test_options_come_from_a_file_and_typed_ones_win(command):
    np.save("a.npy", demo.lesion_image())
    text = "threshold = 0.7\nlevel = 0.1\n[test]\nsigma = [2]\nnull_value = 1\njson = true"
    Path("o.toml").write_text(text, encoding="utf-8-sig")
    typed = command("test MODEL a.npy --threshold 0.7 --sigma 2 --null-value 0.5 --json")
    assert command("test MODEL a.npy --null-value 0.5 --options o.toml") == typed
    Path("o.toml").write_text("[controls]\nout = 'c.json'")
    command("controls MODEL a.npy --options o.toml")
    assert roitest.load_controls("c.json").scans == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sigmas = 1", "Did you mean sigma?"),
        ("[tests]\nsigma = 1", "table for no command"),
        ("[noise]\nthreshold = 1", "unknown option under [noise]"),
        ("sigma = 0,5", "not valid TOML"),
        ("lesions = 'no'", "true or false"),
        ("threshold = true", "must be a number or text"),
        ("min-size = 2.5", "min-size"),
        ("min-size = 2\nmin_size = 3", "only one of"),
        ('mask = "C:\\temp\\new.png"', "single quotes"),
    ],
)
def test_a_bad_file_of_options_is_refused(command, text, message):
    Path("o.toml").write_text(text)
    assert message in command("test MODEL a.npy --options o.toml", 2)
