"""What scanners and microscopes write is read as it is meant, and regions lie on their scans."""

import gzip
import warnings
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as itk
import tifffile
from cohorts import MODEL
from PIL import Image
from scan_files import PATIENT, dicom, dicom_series, nifti, pages, picture

import roitest
from roitest import ImageError, OptionError, demo, read_scan
from roitest.datasets.arranging import model_image, on_grid_of, slice_of
from roitest.datasets.cases import Case
from roitest.datasets.dataset import Reader
from roitest.frontend.images import ImageInput
from roitest.inference.frame import Frame
from roitest.io.files import open_source
from roitest.io.formats import data_files
from roitest.io.regions import encode_region, region_format
from roitest.io.sources import find_files, one_source

FLAT, COLOUR = (ImageInput("x", (1, n, None, None), 1) for n in (1, 3))
SOLID = ImageInput("x", (1, 1, None, None, None), 1)
STACK = picture(shape=(5, 12, 16))
NICOM = Path(nibabel.__file__).parent / "nicom" / "tests" / "data"
TURN = np.array([[0.6, -0.8, 0], [0.8, 0.6, 0], [0, 0, 1]])
OBLIQUE = nibabel.affines.from_matvec(TURN * [2, 0.5, 3], [10, -20, 30])
AXIAL = {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0], "PixelSpacing": [2, 0.5]}


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def item(**elements):
    dataset = pydicom.Dataset()
    dataset.update(elements)
    return [dataset]


def enhanced(path, frames, depths, times=None):
    groups = []
    for index, depth in enumerate(depths):
        groups += item(
            PlanePositionSequence=item(ImagePositionPatient=[10, 20, int(depth)]),
            FrameContentSequence=item(TemporalPositionIndex=int(times[index]) if times else 1),
        )
    shared = item(
        PlaneOrientationSequence=item(ImageOrientationPatient=AXIAL["ImageOrientationPatient"]),
        PixelMeasuresSequence=item(PixelSpacing=AXIAL["PixelSpacing"]),
    )
    return dicom(
        path,
        frames,
        SOPClassUID=pydicom.uid.EnhancedMRImageStorage,
        PerFrameFunctionalGroupsSequence=groups,
        SharedFunctionalGroupsSequence=shared,
    )


def series(folder, depths, **elements):
    Path(folder).mkdir()
    for index, depth in enumerate(depths):
        place = AXIAL | {"ImagePositionPatient": [0, 0, depth], "SeriesInstanceUID": "1.2.3"}
        dicom(Path(folder, f"I{index}"), STACK[index], **place | elements)
    return folder


def through_itk(path, pixels, compress=True):
    image = itk.ReadImage(nifti("source.nii", pixels, OBLIQUE))
    image.SetMetaData("patient", PATIENT["PatientName"])
    itk.WriteImage(image, path, compress)


def in_units(path, pixels, unit, millimetres):
    image = nibabel.Nifti1Image(pixels, np.diag([1 / millimetres] * 3 + [1]) @ OBLIQUE)
    image.header.set_xyzt_units(unit, "sec")
    nibabel.save(image, path)


def written(path, values):
    kind, stored = open_source(one_source(path))
    name = "region" + region_format(kind, stored, values.dtype.kind == "f").suffixes[0]
    Path(name).write_bytes(encode_region(values, kind, stored))
    return name


def test_enhanced_frames_are_sorted_and_their_times_become_channels():
    volumes = np.stack([STACK, STACK + 1, STACK + 2])
    times, slices = np.divmod(np.random.default_rng(1).permutation(15), 5)
    scan = read_scan(enhanced("a.dcm", volumes[times, slices], 3 * slices, list(times + 1)))
    assert np.array_equal(scan, np.moveaxis(volumes, 0, -1))
    assert scan.position([4, 2, 9]).tolist() == [-(10 + 9 * 0.5), -(20 + 2 * 2), 4 * 3]
    assert scan.voxel_volume == 3
    with pytest.raises(OptionError, match="--channel"):
        model_image(scan, SOLID, None)


@pytest.mark.parametrize("depths", [[0, 1, 2, 4, 6], [0, 0, 1, 1, 2], [7] * 5])
def test_slices_off_a_grid_are_tested_alone_but_never_as_a_volume(depths):
    for path in (enhanced("a.dcm", STACK, depths), series("series", depths)):
        reader = Reader(FLAT, slices=0)
        assert np.array_equal([reader.record(each).image for each in reader.find(path, [])], STACK)
        for reader in (Reader(SOLID), Reader(FLAT, slices=1), Reader(None)):
            with pytest.raises(ImageError, match=r"not parallel and evenly spaced.*--slices 0"):
                reader.record(*reader.find(path, []))
        region = read_scan(written(path, STACK > 120))
        assert region.affine is None
        assert np.array_equal(region.pixels > 0, STACK > 120)


def test_a_siemens_mosaic():
    with warnings.catch_warnings(action="ignore"):
        from nibabel.nicom.dicomwrappers import wrapper_from_file

        with gzip.open(NICOM / "siemens_dwi_0.dcm.gz") as file:
            dataset = pydicom.dcmread(file)
        dataset.PixelData = np.random.default_rng(0).integers(0, 999, 896**2, "u2").tobytes()
        dataset.save_as("a.dcm")
        expected = wrapper_from_file("a.dcm")
    scan = read_scan("a.dcm")
    assert np.array_equal(scan, np.moveaxis(expected.get_data(), -1, 0))
    assert scan.position([40, 3, 7]) * [-1, -1, 1] == pytest.approx(
        expected.affine[:3] @ [3, 7, 40, 1]
    )
    with pytest.raises(ImageError, match="mosaic of slices"):
        read_scan(dicom("bare.dcm", picture(), ImageType=["ORIGINAL", "PRIMARY", "M", "MOSAIC"]))


@pytest.mark.parametrize(
    "kind", ["1.2.840.10008.1.3.10", pydicom.uid.RawDataStorage, "1.3.46.670589.11.0.0.12.2"]
)
def test_index_files_beside_a_series_are_no_scans(kind):
    (index,) = item(SOPClassUID=kind, SOPInstanceUID="1.2.3")
    folder = dicom_series(Path("series"), STACK, suffix="")
    index.save_as(folder / "DIRFILE", enforce_file_format=True, implicit_vr=True)
    assert np.array_equal(read_scan(folder), STACK)


def test_the_advice_for_a_missing_decoder_names_one_that_pydicom_can_use():
    syntax = pydicom.uid.HTJ2KLossless
    if not (missing := pydicom.pixels.get_decoder(syntax).missing_dependencies):
        pytest.skip("the decoder is installed")
    dataset = pydicom.dcmread(dicom("a.dcm", picture()))
    dataset.PixelData = pydicom.encaps.encapsulate([b"\0\0"])
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as("a.dcm")
    with pytest.raises(ImageError, match="pip install") as caught:
        read_scan("a.dcm")
    assert all(name in missing[0] for name in str(caught.value).split("pip install")[1].split())


@pytest.mark.parametrize(
    "padding", [[("SS", -2000)], [("US", 63536)], [("SS", -1500), ("SS", -2100)]]
)
def test_padding_lies_outside_every_mask(padding):
    inside, own = demo.disc((16, 16), 14), np.indices((32, 32))[0] > 4
    stored = np.where(inside, np.round(100 * demo.lesion_image()), -2000).astype("i2")
    dataset = pydicom.dcmread(dicom("a.dcm", stored, RescaleSlope=0.01, RescaleIntercept=0))
    for keyword, (kind, value) in zip(
        ("PixelPaddingValue", "PixelPaddingRangeLimit"), padding, strict=False
    ):
        dataset.add_new(keyword, kind, value)
    dataset.save_as("a.dcm")
    np.save("mask.npy", own)
    model, options = demo.load_network(), {"sigma": 1, "method": "exact"}
    for mask, place in ((None, None), (own, own), (own, "mask.npy")):
        both = inside if mask is None else inside & own
        expected = roitest.region_test(model, 0.01 * stored, mask=both, **options).statistic
        single = roitest.region_test(model, read_scan("a.dcm"), mask=mask, **options)
        (row,) = roitest.cohort_test(model, "a.dcm", mask=place, **options).rows
        assert single.statistic == row["statistic"] == expected


def test_nan_outside_a_mask_with_rounding_dust():
    inside, image = demo.disc((16, 16), 14), demo.lesion_image()
    dusty = inside + np.random.default_rng(0).normal(0, 1e-6, inside.shape)
    dusty[0, 0] = np.nan
    for name, values in (("a", image), ("sigma", np.ones((32, 32)))):
        nifti(f"{name}.nii", np.where(inside, values, np.nan))
    nifti("mask.nii", dusty)
    expected = roitest.region_test(MODEL, image * inside, sigma=1, mask=inside, method="exact")
    single = roitest.region_test(MODEL, read_scan("a.nii"), sigma=1, mask=dusty, method="exact")
    (row,) = roitest.cohort_test(
        MODEL, "a.nii", sigma="sigma.nii", mask="mask.nii", method="exact"
    ).rows
    assert single.pvalue == expected.pvalue == pytest.approx(row["pvalue"])
    for mask in (None, demo.disc((16, 16), 15)):
        with pytest.raises(ImageError, match=r"NaN.*outside the `mask`"):
            roitest.region_test(MODEL, read_scan("a.nii"), sigma=1, mask=mask)
    for values in (inside * (1 + image / 100), inside * 5000.0 + ~inside):
        with pytest.raises(ImageError, match="only 0 and one other"):
            roitest.region_test(MODEL, image, sigma=1, mask=values)


VOLUMES = {
    "metres.nii": lambda path, x: in_units(path, x, "meter", 1e3),
    "microns.nii.gz": lambda path, x: in_units(path, x, "micron", 1e-3),
    "pair.hdr": lambda path, x: nifti(path, x, OBLIQUE, nibabel.Nifti1Pair),
    "pair.img.gz": lambda path, x: nifti(path, x, OBLIQUE, nibabel.Nifti1Pair),
    "a.mgz": lambda path, x: nifti(path, x, OBLIQUE, nibabel.MGHImage),
    "a.mgh": lambda path, x: nifti(path, x, OBLIQUE, nibabel.MGHImage),
    **dict.fromkeys(("a.nrrd", "a.nhdr", "a.mha", "a.mhd"), through_itk),
}


@pytest.mark.parametrize("name", VOLUMES)
def test_every_form_of_a_volume_has_the_same_voxels_in_the_same_place(name, tmp_path):
    (tmp_path / "in").mkdir()
    VOLUMES[name](path := f"in/{name}", STACK)
    (found,) = find_files(["in"])
    for scan in (read_scan(path), read_scan(found)):
        assert np.array_equal(scan, STACK)
        assert scan.affine == pytest.approx(OBLIQUE, abs=1e-4)
        assert scan.voxel_volume == pytest.approx(3)
    assert slice_of(scan, scan.space, 1, 7).position([4, 9]) == pytest.approx(
        scan.position([4, 7, 9])
    )
    labels = np.uint16(STACK > 120) * np.uint16(300)
    region = read_scan(name := written(path, labels))
    assert np.array_equal(region, labels)
    assert region.affine == pytest.approx(OBLIQUE, abs=1e-4)
    assert b"Zebedee" not in Path(name).read_bytes()

    before, data = (
        Case(one_source(path)).fingerprint(),
        [found, *data_files(found)][-1],
    )
    whole = data.read_bytes()
    for damaged in (whole[: len(whole) // 2], whole[:100]):
        data.write_bytes(damaged)
        with pytest.raises(ImageError, match="cut off"):
            read_scan(path)
    data.write_bytes(whole + b"\0")
    assert Case(one_source(path)).fingerprint() != before


def test_analyze_gives_a_size_but_no_place():
    nifti("a.img", STACK, np.diag([2, 0.5, 3, 1]), nibabel.AnalyzeImage)
    scan = read_scan("a.img")
    assert np.array_equal(scan, STACK)
    assert (scan.affine, scan.voxel_volume) == (None, 3)
    assert np.array_equal(
        nibabel.load(written("a.img", STACK > 120)).affine, nibabel.load("a.img").affine
    )
    Path("a.img").unlink()
    with pytest.raises(ImageError, match=r"no \.img file"):
        read_scan("a.hdr")


def test_a_damaged_or_distant_metaimage_stream_is_refused():
    through_itk("a.mha", STACK)
    whole = Path("a.mha").read_bytes()
    Path("a.mha").write_bytes(whole[:-500] + bytes(20) + whole[-480:])
    with pytest.raises(ImageError, match="damaged"):
        read_scan("a.mha")
    Path("in").mkdir()
    Path("in/a.mha").write_bytes(whole.replace(b"LOCAL", b"../source.nii"))
    with pytest.raises(ImageError, match="beside it"):
        read_scan("in/a.mha")


def test_channels_and_units_of_nrrd_and_colours_of_nifti():
    colours = picture(shape=(5, 12, 16, 3))
    itk.WriteImage(itk.GetImageFromArray(colours.transpose(2, 1, 0, 3), isVector=True), "v.nrrd")
    itk.WriteImage(itk.GetImageFromArray(colours.T, isVector=False), "t.mha")
    nifti("rgb.nii", colours.view([(letter, "u1") for letter in "RGB"])[..., 0])
    for name in ("v.nrrd", "t.mha", "rgb.nii"):
        assert read_scan(name).has_channels
        assert np.array_equal(read_scan(name), colours)
        assert read_scan(written(name, STACK > 120)).space == STACK.shape
    units = b'space units: "um" "um" "um"\nspace origin'
    Path("v.nrrd").write_bytes(Path("v.nrrd").read_bytes().replace(b"space origin", units))
    for name in ("v.nrrd", written("v.nrrd", STACK > 120)):
        assert read_scan(name).voxel_volume == pytest.approx(1e-9, abs=0)


def test_a_mask_in_other_units_or_in_none():
    in_units("a.nii", STACK, "micron", 1e-3)
    in_units("metres.nii", STACK, "meter", 1e3)
    in_units("none.nii", STACK, "unknown", 1e-3)
    in_units("wrong.nii", STACK, "mm", 1e-3)
    for name in ("metres.nii", "none.nii"):
        assert np.array_equal(on_grid_of(read_scan("a.nii"), read_scan(name)), STACK)
    with pytest.raises(ImageError, match="grid"):
        on_grid_of(read_scan("a.nii"), read_scan("wrong.nii"))


def separate_images(path, images):
    with tifffile.TiffWriter(path) as file:
        for image in images:
            file.write(image, metadata={"axes": "ZYX"[-image.ndim :]})


def test_time_points_and_separate_images_of_a_tiff_are_no_depth():
    two = np.stack([STACK, STACK + 1])
    for name, options in (("time.ome.tif", {}), ("time.tif", {"imagej": True})):
        tifffile.imwrite(name, STACK, metadata={"axes": "TYX"}, **options)
        tifffile.imwrite(f"3d-{name}", two, metadata={"axes": "TZYX"}, **options)
    separate_images("apart.ome.tif", STACK)
    separate_images("3d-apart.ome.tif", two)
    for name in ("time.ome.tif", "time.tif", "apart.ome.tif"):
        with pytest.raises(ImageError, match=r"not the slices of a volume.*--slices 0"):
            model_image(read_scan(name), SOLID, None)
        with pytest.raises(ImageError, match="not the slices of a volume"):
            Frame.of(SOLID, read_scan(name))
        reader = Reader(FLAT, slices=0)
        assert np.array_equal([reader.record(each).image for each in reader.find(name, [])], STACK)
        assert np.array_equal(read_scan(f"3d-{name}"), np.moveaxis(two, 0, -1))
        for each in (name, f"3d-{name}"):
            assert np.array_equal(read_scan(written(each, STACK > 120)).pixels > 0, STACK > 120)


def test_three_slices_are_no_colours():
    tifffile.imwrite("imagej.tif", STACK[:3], imagej=True, metadata={"axes": "ZYX"})
    pages("pages.tif", STACK[:3])
    for name in ("imagej.tif", "pages.tif", nifti("a.nii", STACK[:3].T), dicom("a.dcm", STACK[:3])):
        for model in (FLAT, COLOUR):
            with pytest.raises(OptionError, match=r"--slices AXIS\)\.$"):
                model_image(read_scan(name), model, None)
        with pytest.raises(ImageError, match="all space"):
            Frame.of(COLOUR, read_scan(name))


MICROSCOPES = {
    "imagej.tif": {
        "imagej": True,
        "resolution": (2, 4),
        "metadata": {"axes": "ZYX", "spacing": 3, "unit": "um"},
    },
    "a.ome.tif": {
        "metadata": {"axes": "ZYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.25, "PhysicalSizeZ": 3}
    },
}


@pytest.mark.parametrize("name", MICROSCOPES)
def test_a_tiff_region_keeps_the_voxels_size(name):
    tifffile.imwrite(name, STACK, **MICROSCOPES[name])
    first = Path(written(name, STACK > 120)).read_bytes()
    for path in (name, written(name, STACK > 120)):
        assert read_scan(path).voxel_volume == pytest.approx(0.375e-9, rel=1e-6, abs=0)
    assert Path(path).read_bytes() == first


@pytest.mark.parametrize("words", ["images=5", "images=5\nslices=5\nunit=µm\nspacing=3"])
def test_the_region_of_an_unusual_imagej_file(words):
    text = f"ImageJ=1.54\n{words}\n".encode()
    tifffile.imwrite("a.tif", STACK, description=text, metadata=None, resolution=(2, 4))
    with tifffile.TiffFile("a.tif", mode="r+") as file:
        file.pages.first.tags["ResolutionUnit"].overwrite(0)
    region = read_scan(written("a.tif", STACK > 120))
    assert np.array_equal(region.pixels > 0, STACK > 120)
    assert region.voxel_volume == read_scan("a.tif").voxel_volume


def upside_down(path, pixels):
    tifffile.imwrite(
        path,
        pixels,
        resolution=(20, 40),
        resolutionunit="centimeter",
        extratags=[(274, "H", 1, 4, False)],
    )


PLACED = {name: write for name, write in VOLUMES.items() if "mg" not in name.split(".")[1][:2]} | {
    "series": lambda path, x: dicom_series(Path(path), x),
    "enhanced.dcm": lambda path, x: enhanced(path, x, range(0, 15, 3)),
    "stack.tif": upside_down,
    "flat.tif": lambda path, x: upside_down(path, x[0]),
    "flat.nrrd": lambda path, x: through_itk(path, x[0]),
    "flat.png": lambda path, x: Image.fromarray(x[0]).save(path),
    "flat.dcm": lambda path, x: dicom(
        path, x[0], ImagePositionPatient=[1, 2, 3], SliceThickness=3, **AXIAL
    ),
}


@pytest.mark.parametrize("name", PLACED)
def test_regions_and_maps_lie_on_their_scans_in_itk(name):
    PLACED[name](name, STACK)
    scan = itk.ReadImage(
        itk.ImageSeriesReader.GetGDCMSeriesFileNames(name) if name == "series" else name
    )
    pixels, seen = read_scan(name).pixels, itk.GetArrayFromImage(scan)
    forms = [lambda x: np.where(x > 120, x / 1000, np.nan)]
    forms += [] if name == "flat.dcm" else [lambda x: x > 120]  # its PNG has no place
    for form in forms:
        path = written(name, form(pixels))
        region = itk.ReadImage(path)
        # ITK's NIfTI reader turns NaN into 0.
        values, expected = (
            np.nan_to_num(each) for each in (itk.GetArrayFromImage(region), form(seen))
        )
        assert np.allclose(values > 0 if expected.dtype == bool else values, expected)
        for corner in ([0] * scan.GetDimension(), [n - 1 for n in scan.GetSize()]):
            place = scan.TransformIndexToPhysicalPoint(corner)
            if name != "flat.png":  # which has no size either
                assert region.TransformIndexToPhysicalPoint(corner) == pytest.approx(
                    place, abs=1e-3
                )
        if expected.dtype != bool:
            back = read_scan(path).pixels
            assert (back.dtype, np.isnan(back).sum()) == (np.float32, np.sum(pixels <= 120))


def test_the_region_of_a_tilted_series_is_never_misplaced():
    series("tilted", range(0, 15, 3), ImageOrientationPatient=[1, 0, 0, 0, 0.8, 0.6])
    path = written("tilted", STACK > 120)
    place = nibabel.load(path).affine[:3] @ [9, 10, 4, 1]
    assert place == pytest.approx([-9 * 0.5, -10 * 2 * 0.8, 4 * 3 + 10 * 2 * 0.6])
    assert read_scan("tilted").voxel_volume == pytest.approx(3 * 0.8)
    with pytest.raises(RuntimeError, match="orthonormal"):
        itk.ReadImage(path)
