"""A cohort's rows are those of single tests, and a rerun neither loses nor mixes any."""

import contextlib
import csv
import gzip
import json
import shutil
import sqlite3
from pathlib import Path

import nibabel
import numpy as np
import onnx
import pytest
import tifffile
from cohorts import MODEL, images, outputs, write_scans
from PIL import Image
from scan_files import PATIENT, dicom, dicom_series, nifti
from scipy.stats import false_discovery_control
from simulation import exact_test

import roitest
from roitest import OptionError, demo
from roitest.datasets import dataset
from roitest.inference.analysis import Analysis

SAMPLE = Path(__file__).parent / "data" / "cohort-v1"


@pytest.fixture(scope="module")
def model():
    return demo.load_network()


@pytest.fixture
def run(model, tmp_path, monkeypatch):
    """Runs the folder "scans" into "out". `run.tests` counts the tests of the last run."""
    monkeypatch.chdir(tmp_path)

    def counted(analysis, record, test=Analysis.test):
        call.tests += 1
        return test(analysis, record)

    def call(scans="scans", model=model, **keywords):
        call.tests = 0
        return roitest.cohort_test(
            model, scans, **{"sigma": 1.0, "out": "out", "workers": 0} | keywords
        )

    call.tests = 0
    monkeypatch.setattr(Analysis, "test", counted)
    return call


@pytest.fixture
def scans(tmp_path):
    return write_scans(tmp_path / "scans")


def table(name="results.csv"):
    with open(Path("out", name), newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def pvalues(cohort):
    return [row["pvalue"] for row in cohort.rows]


def test_rows_corrections_and_files(run, model, scans):
    (scans / "s3b.png").write_bytes(b"")
    seen = []
    cohort = run(on_row=lambda row: seen.append(row["image"]), confidence_level=0.9, method="exact")
    assert cohort.counts == {"ok": 5, "no_region": 1, "incomplete": 0, "failed": 1}
    assert seen == [row["image"] for row in cohort.rows] == [row["image"] for row in table()]
    assert cohort.rows[4]["error"] == "scans/s3b.png: The file is empty."

    singles = [exact_test(model, image, sigma=1.0) for image in images(6)[1:]]
    p = np.array([single.pvalue for single in singles])
    holm = [min(1, max(q * np.sum(p >= q) for q in p[p <= own])) for own in p]
    tested = [row for row in table() if row["status"] == "ok"]
    expected = {"pvalue": p, "holm_pvalue": holm, "bh_pvalue": false_discovery_control(p)}
    expected["confidence_low"] = [single.confidence_interval(0.9)[0] for single in singles]
    frame = cohort.to_pandas().query("status == 'ok'")
    for column, values in expected.items():
        assert [float(row[column]) for row in tested] == pytest.approx(values, rel=1e-12)
        assert frame[column].tolist() == pytest.approx(values, rel=1e-12)
    for row, single in zip(tested, singles, strict=True):
        assert np.array_equal(np.load(Path("out", row["region_file"])), single.region)
    assert roitest.load_cohort("out") == cohort


def test_a_rerun_tests_only_what_changed(run, scans):
    run()
    before = outputs(Path("out"))
    run()
    assert (run.tests, outputs(Path("out"))) == (0, before)
    np.save(scans / "s2.npy", demo.lesion_image(40))
    np.save(scans / "s9.npy", demo.lesion_image(41))
    (scans / "s3.npy").rename(scans / "renamed.npy")
    (scans / "s4.npy").unlink()
    run()
    assert run.tests == 2
    run(out="fresh")
    assert outputs(Path("out")) == outputs(Path("fresh"))


def test_a_changed_mask_counts_as_a_changed_scan(run, scans):
    np.save("mask.npy", np.ones((32, 32)))
    first = run(mask="mask.npy")
    np.save("mask.npy", demo.disc((14, 18), 12))
    assert pvalues(run(mask="mask.npy")) != pvalues(first)
    assert run.tests == 6


def ring_of(width):
    return lambda region: roitest.Ring(width).weights(region, None, (1, 32, 32))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {"sigma": 1.5}),
        ({}, {"select": roitest.Threshold(0.6)}),
        ({}, {"lesions": True}),
        ({}, {"model": roitest.load_model(MODEL, scaling=roitest.FixedScaling(0.1))}),
        ({"contrast": ring_of(2)}, {"contrast": ring_of(3)}),
        ({"sigma": np.ones((32, 32))}, {"sigma": 1 + 1e-9 * demo.disc((16, 16), 1)}),
    ],
)
def test_other_settings_are_refused_until_overwriting_is_asked(run, scans, first, second):
    run(**first)
    before = outputs(Path("out"))
    run(**first)
    with pytest.raises(OptionError, match="another model or other settings"):
        run(**second)
    assert outputs(Path("out")) == before
    run(**second, overwrite=True)
    run(**second, out="fresh")
    assert outputs(Path("out")) == outputs(Path("fresh"))


def test_other_weights_under_the_same_name_are_refused(run, scans):
    proto = onnx.load(MODEL)
    onnx.save(proto, "model.onnx")
    run(model="model.onnx")
    weights = proto.graph.initializer[0]
    weights.CopyFrom(
        onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weights) * 2, weights.name)
    )
    onnx.save(proto, "model.onnx")
    with pytest.raises(OptionError, match="model_sha256"):
        run(model="model.onnx")


def test_nothing_of_the_users_is_replaced_unasked(run, scans):
    run()
    before = outputs(Path("out"))
    with pytest.raises(OptionError, match="leaves out"):
        run("scans/s[12].npy")
    with pytest.raises(roitest.NoiseError):
        run(sigma=-1, overwrite=True)
    with pytest.raises(OptionError, match="is an input"):
        run(mask="out/regions", overwrite=True)
    with pytest.raises(OptionError, match="Another run"):
        run(on_row=lambda row: run())
    assert outputs(Path("out")) == before
    for name in ("results.csv", "regions/s1.npy"):
        Path("out", name).write_text("my notes")
        with pytest.raises(OptionError, match=f"{name} was not written by this run"):
            run()
        assert Path("out", name).read_text() == "my notes"
        run(overwrite=True)
    assert outputs(Path("out")) == before


@pytest.mark.parametrize("out", ["scans", "scans/out"])
def test_results_among_the_scans_are_not_taken_for_scans(run, scans, out):
    assert run(out=out) == run(out=out) == run("scans/**/*.npy", out=out)


def test_bad_settings_stop_the_run_once(run, tmp_path):
    write_scans(tmp_path / "scans", 40)
    with pytest.raises(OptionError, match="no channel 4"):
        run(contrast=roitest.Background(channel=4), on_row=pytest.fail)
    assert run.tests < 10


def test_one_scan_that_needs_an_option_fails_alone(run, scans):
    Image.fromarray(np.arange(3072, dtype="u1").reshape(32, 32, 3)).save(scans / "colour.png")
    cohort = run()
    assert "--channel" in cohort.rows[0]["error"]
    assert cohort.counts["ok"] == 5


def test_partners_pair_by_name(run, model):
    rng, expected = np.random.default_rng(0), []
    for index, patient in enumerate(("ann", "bob", "cy")):
        scan, reference = demo.lesion_image(index), rng.standard_normal((32, 32))
        mask = demo.disc((14, 18), 9 + index)
        for folder in ("scans", "masks"):
            Path(folder, patient).mkdir(parents=True)
        np.save(f"scans/{patient}/t1.npy", scan)
        tifffile.imwrite(f"scans/{patient}/t1_before.tif", reference)
        if patient != "cy":
            Image.fromarray(mask).save(f"masks/{patient}/t1.PNG")
            contrast = roitest.Reference(reference, contrast=roitest.Ring(8))
            single = roitest.region_test(model, scan, sigma=1, mask=mask, contrast=contrast)
            expected.append(single.pvalue)
    cohort = run(mask="masks", reference="{folder}/{name}_before.tif", contrast=roitest.Ring(8))
    assert pvalues(cohort) == [*expected, None]
    assert "cy/t1.npy: There is no mask" in cohort.rows[2]["error"]


def test_slices_of_a_nifti_volume(run, model):
    volume = np.stack(images(4), axis=1)
    mask = np.stack([demo.disc((14, 18), radius) for radius in (9, 10, -1, 12)], axis=1)
    template = np.random.default_rng(0).normal(0, 0.1, volume.shape)
    affine = np.array([[0, -2, 0, 5], [1, 0, 0, 6], [0, 0, 3, 7], [0, 0, 0, 1.0]])
    scan = nibabel.Nifti1Image(volume, affine)
    scan.header["descrip"] = PATIENT["PatientName"]
    nibabel.save(scan, "scan.nii")
    for name, values in (("mask", mask.astype("u1")), ("template", template)):
        flipped = nibabel.Nifti1Image(values, affine).as_reoriented([[0, -1], [1, -1], [2, 1]])
        nibabel.save(flipped, f"{name}.nii.gz")
    cohort = run("scan.nii", slices=1, mask="mask.nii.gz", template="template.nii.gz")
    assert [row["status"] for row in cohort.rows] == ["no_region", "ok", "no_region", "ok"]
    written = nibabel.load(Path("out", cohort.rows[0]["region_file"]))
    assert np.array_equal(written.affine, affine)
    assert written.header["descrip"] == b""
    for index in (1, 3):
        parts = {"mask": mask[:, index], "template": template[:, index]}
        single = roitest.region_test(model, volume[:, index], sigma=1, **parts)
        assert cohort.rows[index]["pvalue"] == single.pvalue
        assert np.array_equal(written.get_fdata()[:, index], single.region)


def test_a_damaged_volume_is_decoded_once_and_fails_every_slice(run, scans, monkeypatch):
    np.save(path := scans / "volume.npy", np.stack(images(5)))
    path.write_bytes(path.read_bytes()[:-8])
    read, original = [], dataset.read_source
    monkeypatch.setattr(
        dataset, "read_source", lambda *args: read.append(args[0].name) or original(*args)
    )
    cohort = run(slices=0)
    assert (cohort.counts["ok"], cohort.counts["failed"]) == (5, 5)
    assert read.count("scans/volume.npy") == 1


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "a.dcm", "a.nii.gz", "a.npz"])
def test_a_region_file_overlays_its_scan(run, name):
    pixels = np.clip(100 + 20 * demo.lesion_image()[:24], 0, 255).astype(np.uint8)
    writers = {"a.dcm": dicom, "a.nii.gz": lambda p, x: nifti(p, x[..., None]), "a.npz": np.savez}
    writers.get(name, lambda path, x: Image.fromarray(x).save(path))(name, pixels)
    model = roitest.load_model(MODEL, scaling=roitest.FixedScaling(100, 20))
    (row,) = run(name, model=model, sigma=20).rows
    scan, region = roitest.read_scan(name), roitest.read_scan(Path("out", row["region_file"]))
    expected = roitest.region_test(model, scan, sigma=20).region
    assert expected.any()
    assert np.array_equal(region.pixels != 0, expected.reshape(scan.space))


@pytest.mark.parametrize("slices", [None, 0])
def test_no_patient_field_reaches_an_output(run, tmp_path, slices):
    volume = np.round(100 * np.stack(images(3))).astype("i2")
    dicom_series(tmp_path / "scans" / "series", volume)
    broken = dicom(tmp_path / "scans" / "broken.dcm", volume[1])
    broken.write_bytes(broken.read_bytes()[:-100])
    model = roitest.load_model(MODEL, scaling=roitest.FixedScaling(0, 100))
    cohort = run(model=model, sigma=100, slices=slices)
    assert cohort.counts == {"ok": 2, "no_region": 1, "incomplete": 0, "failed": 1}
    for path in filter(Path.is_file, Path("out").rglob("*")):
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        assert not any(value[:7].encode() in content for value in PATIENT.values()), path


def test_lesions(run, model, scans):
    image = demo.lesion_image(3) + 3 * demo.disc((26, 6), 3)
    np.save(scans / "s9.npy", image)
    cohort = run(lesions=True, min_size=3)
    single = roitest.lesion_tests(model, image, sigma=1, min_size=3)
    assert len(single.lesions) > 1
    assert cohort.rows[-1]["pvalue"] == single.adjusted_pvalues.min()
    assert np.array_equal(np.load("out/regions/s9.npy"), single.labels)
    lesions = table("lesions.csv")
    p = [float(row["pvalue"]) for row in lesions]
    assert p[-len(single.lesions) :] == [lesion.pvalue for lesion in single.lesions]
    assert [float(row["bh_pvalue"]) for row in lesions] == pytest.approx(false_discovery_control(p))
    with pytest.raises(OptionError, match="alone"):
        run(lesions=True, condition_on="lesion", correction="none")


def test_names_stay_text_in_a_spreadsheet(run):
    names = ["=1+1.npy", "+a.npy", "-a.npy", "@a.npy", "\t=a.npy", 'a",=1+1,"\n.npy', "=bad.png"]
    for name in names:
        Path(name).write_bytes(write_scans(Path("scans"), 2).joinpath("s1.npy").read_bytes())
    run(names)
    assert [Path(row["image"]) for row in table()] == list(map(Path, names))
    texts = [row[column] for row in table() for column in ("image", "region_file", "error")]
    assert not any(text.lstrip().startswith(tuple("=+-@")) for text in texts)


def test_a_stored_folder_of_version_1(run, tmp_path):
    """The sample's row has a p-value that no test would give, so it must have been reused."""
    assert pvalues(roitest.load_cohort(SAMPLE)) == [0.125]
    out = shutil.copytree(SAMPLE, tmp_path / "out")
    with contextlib.closing(sqlite3.connect(out / "progress.sqlite")) as database:
        database.executescript((SAMPLE / "progress.sql").read_text())
        # Settings name the release and the demo's weights, which may both move on.
        settings = run(out / "scan.npy", out=None).record["settings"]
        database.execute("UPDATE runs SET settings = ?", [json.dumps(settings, sort_keys=True)])
        database.commit()
    assert pvalues(run(out / "scan.npy")) == [0.125]
    with contextlib.closing(sqlite3.connect(out / "progress.sqlite")) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(OptionError, match="version 2"):
        run(out / "scan.npy")
