"""Studies as nnU-Net, BraTS and BIDS store them."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image
from scan_files import nifti, picture

import roitest
from roitest import ImageError, OptionError
from roitest.datasets.dataset import Reader
from roitest.datasets.patients import with_patients
from roitest.frontend.images import ImageInput

ONE, TWO, THREE = (ImageInput("x", (1, n, None, None), 1) for n in (1, 2, 3))


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(*names):
    """Each with other pixels."""
    for seed, name in enumerate(names):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        nifti(f"{name}.nii.gz", picture(seed))


def stems(source):
    return "+".join(file.name.split(".")[0] for file in source.files)


def found(images, layout=ONE, modalities=None, **places):
    """For each scan's name: its files and then its partners', or its problem."""
    samples = Reader(layout, modalities=modalities).find(images, list(places.items()))
    return {
        Path(case.scan.name).name.split(".")[0]: case.problem
        or [stems(source) for source in (case.scan, *dict(case.partners).values())]
        for case, *_ in samples
    }


def first_minus_second():
    weights = onnx.numpy_helper.from_array(np.float32([1, -1]).reshape(1, 2, 1, 1), "w")
    x, y = (
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, channels, 12, 16])
        for name, channels in (("x", 2), ("y", 1))
    )
    node = onnx.helper.make_node("Conv", ["x", "w"], ["y"])
    graph = onnx.helper.make_graph([node], "difference", [x], [y], [weights])
    return onnx.helper.make_model(
        graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=8
    )


@pytest.mark.parametrize(
    ("ends", "modalities"),
    [
        (("_0000", "_0001"), None),
        (("_t2", "_flair"), ["t2", "flair"]),
        (("-t2w", "-t2f"), "T2,flair"),
    ],
)
def test_a_case_is_one_scan_with_its_channels_in_order(ends, modalities):
    write(f"scans/a{ends[0]}", f"scans/a{ends[1]}", f"scans/b{ends[0]}")
    Path("masks").mkdir()
    nifti("masks/a.nii.gz", mask := np.uint8(np.indices((12, 16))[0] > 2))
    options = {"sigma": 10, "select": roitest.Threshold(9.5), "method": "exact"}
    whole, lacking = roitest.cohort_test(
        first_minus_second(),
        "scans",
        modalities=modalities,
        mask="masks",
        out="out",
        workers=0,
        **options,
    ).rows
    image = np.stack([picture(0), picture(1)])
    single = roitest.region_test(first_minus_second(), image, mask=mask, **options)
    assert (whole["image"], whole["pvalue"]) == (str(Path("scans/a")), single.pvalue)
    assert np.array_equal(roitest.read_scan("out/regions/a.nii.gz"), single.region)
    assert f"modality {'flair' if modalities else '0001'} is missing" in lacking["error"]


def test_numbered_frames_stay_scans_of_their_own():
    write("grey/f_0000", "grey/f_0001")
    assert list(found("grey")) == ["f_0000", "f_0001"]
    assert list(found("grey", layout=None)) == ["f"]
    Path("colour").mkdir()
    for number in range(3):
        Image.fromarray(picture(number, (12, 16, 3))).save(f"colour/f_000{number}.png")
    assert len(found("colour", THREE)) == len(found("colour", layout=None)) == 3


def test_an_order_of_channels_is_never_guessed():
    write("a/x_t1", "a/x_flair", "a/x_seg", "b/y_0000", "b/y_0001", "b/y_0002")
    for layout in (TWO, None):
        with pytest.raises(OptionError, match=r"each of flair, t1\. .*--modalities"):
            found("a", layout)
    assert "0000, 0001, 0002, but the model takes 2" in found("b", TWO)["y"]
    assert found("b", TWO, [2, 0]) == {"y": ["y_0002+y_0000"]}
    with pytest.raises(OptionError, match="end in: flair, t1"):
        found("a", ONE, "pd")
    with pytest.raises(OptionError, match="once"):
        found("a", TWO, "t1,T1w")


def test_modalities_on_different_grids_are_turned_or_refused():
    write("a/x_0000")
    reader = Reader(TWO)
    flipped = np.diag([-1.0, 1, 1, 1]) + 11 * np.eye(4, k=3)
    nifti("a/x_0001.nii.gz", picture(1)[::-1], flipped)
    assert np.array_equal(reader.record(*reader.find("a", [])).image[0, 1], picture(1))
    for pixels, scale, message in (
        (picture(1), 2, "grid"),
        (picture()[1:], 1, "shape"),
        (picture(), 1, "copy"),
    ):
        nifti("a/x_0001.nii.gz", pixels, np.diag([scale, 1, 1, 1]))
        with pytest.raises(ImageError, match=f"x_0001.nii.gz: .*{message}"):
            reader.record(*reader.find("a", []))


def test_brats():
    case = "BraTS-GLI-00005-001"
    write(*(f"data/{case}/{case}-{end}" for end in ("t1n", "t2f", "seg")), f"saved/{case}")
    assert list(found("data")) == [f"{case}-t1n", f"{case}-t2f"]
    assert found("data", ONE, "flair", mask="data", prediction="saved") == {
        case: [f"{case}-t2f", f"{case}-seg", case]
    }
    assert {
        each.case.patient for each in with_patients(Reader(ONE).find("data", []), None, None)
    } == {"BraTS-GLI-00005"}


def test_files_that_are_named_by_modality_alone():
    write("d/p1/adc", "d/p1/dwi", "d/p1/brain", "d/p2/adc", "d/atlas")
    cases = found("d", TWO, "dwi,adc", mask="{folder}/brain.nii.gz")
    assert cases.pop("p1") == ["dwi+adc", "brain"]
    assert list(cases) == ["p2"]


@pytest.fixture
def bids():
    for subject in ("sub-01", "sub-010"):
        for session in ("ses-1", "ses-2"):
            start = f"{subject}/{session}/anat/{subject}_{session}"
            write(
                f"bids/{start}_FLAIR",
                f"bids/{start}_acq-fast_T1w",
                f"bids/sourcedata/{start}_FLAIR",
            )
            ends = ("desc-brain_mask", "space-MNI_desc-brain_mask", "desc-preproc_FLAIR")
            write(*(f"bids/derivatives/prep/{start}_{end}" for end in ends))
            write(f"bids/{start}_label-lesion_mask", f"saved/{subject}_{session}_dseg")


@pytest.mark.usefixtures("bids")
@pytest.mark.parametrize(
    ("images", "reference"),
    [
        ("bids", "ses-1"),
        ("bids", "bids"),
        ("bids", "bids/sub-*/ses-1"),
        ("bids/sub-*/ses-2", "bids"),
        ("bids/sub-*/ses-2", "ses-1"),
    ],
)
def test_bids_pairs_by_subject_and_session(images, reference):
    assert found(images, TWO, "flair,t1", mask="bids", prediction="saved", reference=reference) == {
        f"{subject}_ses-2": [
            f"{subject}_ses-2_FLAIR+{subject}_ses-2_acq-fast_T1w",
            f"{subject}_ses-2_desc-brain_mask",
            f"{subject}_ses-2_dseg",
            f"{subject}_ses-1_FLAIR+{subject}_ses-1_acq-fast_T1w",
        ]
        for subject in ("sub-01", "sub-010")
    }
    cases = found(images, reference=reference)
    assert len(cases) == 4
    assert all(before == scan.replace("ses-2", "ses-1") != scan for scan, before in cases.values())


@pytest.mark.usefixtures("bids")
def test_bids_scans_and_patients():
    samples = Reader(ONE).find("bids", [])
    assert [each.case.patient for each in with_patients(samples, None, None)] == ["sub-01"] * 4 + [
        "sub-010"
    ] * 4
    assert len(found("bids/derivatives")) == 4


@pytest.mark.usefixtures("bids")
def test_bids_ambiguity_gives_a_message():
    write("saved/sub-01_ses-2_probseg", "bids/sub-01/ses-3/anat/sub-01_ses-3_FLAIR")
    write("bids/sub-01/ses-3/anat/sub-01_ses-3_label-lesion_mask")
    assert "could be its prediction" in found("bids", prediction="saved")["sub-01_ses-2_FLAIR"]
    assert found("bids", prediction="saved/*_probseg.*")["sub-01_ses-2_FLAIR"][1].endswith(
        "probseg"
    )
    assert "could be its reference" in found("bids", reference="bids")["sub-01_ses-3_FLAIR"]
    assert "no mask of its subject" in found("bids", mask="bids")["sub-01_ses-3_FLAIR"]
    write("bids/sub-01/ses-1/anat/sub-01_ses-1_ce-gad_T1w")
    assert "could be its t1" in found("bids", TWO, "flair,t1")["sub-01_ses-1"]
    assert found("bids", TWO, "ce-gad_T1w,T1w")["sub-01_ses-1"] == [
        "sub-01_ses-1_ce-gad_T1w+sub-01_ses-1_acq-fast_T1w"
    ]
