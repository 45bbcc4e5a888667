"""Files give the intensities that their format defines, or a message that names them."""

import gzip
import io
import pickle
import struct
import subprocess
import sys
import traceback
import zipfile
import zlib
from pathlib import Path

import imagecodecs
import nibabel
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image
from scan_files import LOSSLESS, PATIENT, dicom, dicom_series, nifti, pages, picture, rgb

from roitest import ImageError, OptionError, Prediction, region_test
from roitest.datasets.arranging import model_image, on_grid_of
from roitest.frontend.images import ImageInput
from roitest.io.files import open_source, read_array, read_scan
from roitest.io.regions import encode_region
from roitest.io.sources import as_sources, find_files, one_source

GREY_MODEL, COLOUR_MODEL = (ImageInput("x", (1, n, None, None), 1) for n in (1, 3))
NIBABEL = Path(nibabel.__file__).parent / "tests" / "data"
PYDICOM = Path(pydicom.__file__).parent / "data" / "test_files"
STACK = picture(shape=(5, 12, 16))


def seen_by(model, path, channel=None):
    return model.fit(model_image(read_scan(path), model, channel))


@pytest.mark.parametrize("name", LOSSLESS)
def test_every_form_of_a_picture_is_the_same_to_the_model(tmp_path, name):
    LOSSLESS[name](tmp_path / name, picture())
    assert np.array_equal(seen_by(GREY_MODEL, tmp_path / name), picture()[None])


@pytest.mark.parametrize("name", ["grey.png", "deep.png", "a.tif", "lzw.tif", "a.nii", "a.dcm"])
def test_sixteen_bits_are_kept(tmp_path, name):
    deep = picture() * np.uint16(251)
    LOSSLESS[name](tmp_path / name, deep)
    assert np.array_equal(read_array(tmp_path / name), deep)


def test_jpeg_is_read_as_viewers_show_it(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # show it turned clockwise by a quarter
    Image.fromarray(np.rot90(picture())).save(tmp_path / "a.JPG", quality=100, exif=exif)
    assert np.abs(read_array(tmp_path / "a.JPG") - picture().astype(int)).max() <= 2


def appended(path, stack):
    for page in stack:
        tifffile.imwrite(path, page, append=True)


STACKS = {
    "pillow.tif": pages,
    "lzw-pages.tif": lambda path, x: pages(path, x, compression="tiff_lzw"),
    "shaped.tif": tifffile.imwrite,
    "appended.tif": appended,
    "imagej.tif": lambda path, x: tifffile.imwrite(path, x, imagej=True, metadata={"axes": "ZYX"}),
    "stack.ome.tif": lambda path, x: tifffile.imwrite(path, x, metadata={"axes": "ZYX"}),
    "frames.dcm": dicom,
    "volume.nii.gz": nifti,
}


@pytest.mark.parametrize("name", STACKS)
def test_stacks(tmp_path, name):
    STACKS[name](tmp_path / name, STACK)
    assert np.array_equal(read_array(tmp_path / name), STACK)
    with pytest.raises(OptionError, match="--slices"):
        seen_by(GREY_MODEL, tmp_path / name)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.npy"])
def test_colour(tmp_path, name):
    colours, path = np.stack([picture(seed) for seed in range(3)]), tmp_path / name
    if name == "a.npy":
        np.save(path, np.moveaxis(colours, 0, -1))
    else:
        Image.fromarray(np.moveaxis(colours, 0, -1)).save(path)
    with pytest.raises(OptionError, match="--channel"):
        seen_by(GREY_MODEL, path)
    with pytest.raises(OptionError, match=f"{name}.*no channel 3"):
        read_scan(path, channel=3)
    assert np.array_equal(seen_by(GREY_MODEL, path, channel=1)[0], colours[1])
    assert np.array_equal(seen_by(COLOUR_MODEL, path), colours)


def test_copies_of_a_grey_picture_are_not_passed_off_as_independent_channels(tmp_path):
    Image.fromarray(rgb(picture())).save(tmp_path / "a.png")
    copies, region = seen_by(COLOUR_MODEL, tmp_path / "a.png"), picture() > np.median(picture())
    grey, colour = (
        region_test(Prediction(region), image, sigma=10) for image in (picture(), copies)
    )
    assert colour.standard_error == pytest.approx(grey.standard_error)


def test_an_archive_of_several_arrays_needs_a_key(tmp_path):
    np.savez(tmp_path / "a.npz", flair=picture(0), t1=picture(1))
    with pytest.raises(OptionError, match=r"a\.npz.*flair.*t1.*--key"):
        read_scan(tmp_path / "a.npz")
    assert np.array_equal(read_scan(tmp_path / "a.npz", key="t1"), picture(1))


def test_slope_and_intercept(tmp_path):
    image = nibabel.Nifti1Image(picture().astype("i2"), np.eye(4))
    image.header.set_slope_inter(0.25, -7)
    nibabel.save(image, tmp_path / "a.nii")
    dicom(tmp_path / "a.dcm", picture(), RescaleSlope=0.25, RescaleIntercept=-7)
    for name in ("a.nii", "a.dcm"):
        assert np.array_equal(read_array(tmp_path / name), 0.25 * picture() - 7)


def test_each_frame_of_an_enhanced_dicom_file_has_its_own_slope(tmp_path):
    groups = [pydicom.Dataset() for _ in STACK]
    for index, group in enumerate(groups):
        group.PixelValueTransformationSequence = [rescale := pydicom.Dataset()]
        rescale.RescaleSlope, rescale.RescaleIntercept = index + 1, 0
    dicom(tmp_path / "a.dcm", STACK, PerFrameFunctionalGroupsSequence=groups)
    assert np.array_equal(read_array(tmp_path / "a.dcm"), STACK * np.arange(1, 6)[:, None, None])


@pytest.mark.parametrize(
    ("path", "shape", "dtype", "shift"),
    [
        (NIBABEL / "anatomical.nii", (33, 41, 25), ">i2", 0),
        (NIBABEL / "example4d.nii.gz", (128, 96, 24, 2), "<i2", 0),
        (PYDICOM / "MR_small.dcm", (64, 64), "<i2", 0),
        (PYDICOM / "CT_small.dcm", (128, 128), "<i2", -1024),
    ],
)
def test_real_files_against_their_raw_bytes(path, shape, dtype, shift):
    data, size = path.read_bytes(), 2 * np.prod(shape)
    if path.suffix == ".dcm":
        start = data.index(b"\xe0\x7f\x10\x00OW") + 12
        raw = np.frombuffer(data[start : start + size], dtype).reshape(shape)
    else:
        data = gzip.decompress(data) if path.suffix == ".gz" else data
        raw = np.frombuffer(data[-size:], dtype).reshape(shape, order="F")
    assert np.array_equal(read_array(path), raw + shift)


@pytest.mark.parametrize(
    "form", ["RLE", "bigendian", "implicit", "jp2klossless", "jpeg_ls_lossless"]
)
def test_dicom_transfer_syntaxes(form):
    expected = read_array(PYDICOM / "MR_small.dcm")
    assert np.array_equal(read_array(PYDICOM / f"MR_small_{form}.dcm"), expected)


def lossless_jpeg_dicom(path, values):
    """Signed, with 12 bits stored in 16."""
    dataset = pydicom.dcmread(dicom(path, values.astype("i2"), BitsStored=12, HighBit=11))
    stream = imagecodecs.ljpeg_encode((values.astype("i2") % 4096).astype("u2"), bitspersample=12)
    dataset.PixelData = pydicom.encaps.encapsulate([stream])
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.JPEGLossless
    dataset.save_as(path)


def test_negative_values_survive_lossless_jpeg(tmp_path):
    values = 13 * picture().astype(int) - 1400
    lossless_jpeg_dicom(tmp_path / "a.dcm", values)
    assert np.array_equal(read_array(tmp_path / "a.dcm"), values)


def test_a_series_is_sorted_by_position_and_its_region_overlays_it(tmp_path):
    folder = dicom_series(tmp_path / "series", STACK, suffix="")
    scan = read_scan(folder)
    assert np.array_equal(scan, STACK)
    region = np.zeros(STACK.shape, bool)
    region[4, 2, 9] = True
    (tmp_path / "r.nii.gz").write_bytes(encode_region(region, *open_source(one_source(folder))))
    written = nibabel.load(tmp_path / "r.nii.gz")
    place = nibabel.affines.apply_affine(written.affine, np.argwhere(written.get_fdata()))
    # DICOM counts to the left and the back, NIfTI to the right and the front.
    assert place.tolist() == [[-(10 + 9 * 0.5), -(20 + 4 * 3), 30 - 2 * 2]]
    assert np.array_equal(on_grid_of(scan, read_scan(tmp_path / "r.nii.gz")), region)


def test_a_series_with_a_missing_slice_is_refused(tmp_path):
    with pytest.raises(ImageError, match=r"series.*missing"):
        read_scan(dicom_series(tmp_path / "series", STACK, skip=2))


def test_two_series_in_one_folder_stay_apart(tmp_path):
    dicom_series(tmp_path, STACK)
    dicom_series(tmp_path, STACK[:3], suffix=".ima")
    sources = as_sources(find_files([tmp_path]), join_series=True)
    assert [len(source.files) for source in sources] == [5, 3]
    assert len({source.name for source in sources}) == 2


def test_a_mask_on_another_grid_is_turned_or_refused(tmp_path):
    scan = read_scan(NIBABEL / "anatomical.nii")
    turned = nibabel.load(NIBABEL / "anatomical.nii").as_reoriented([[2, 1], [0, -1], [1, -1]])
    nibabel.save(turned, tmp_path / "turned.nii")
    assert np.array_equal(on_grid_of(scan, read_scan(tmp_path / "turned.nii")), scan)
    shifted = scan.affine + 2 * np.eye(4, k=3)
    with pytest.raises(ImageError, match="grid"):
        on_grid_of(scan, read_scan(nifti(tmp_path / "shifted.nii", scan.pixels, shifted)))


@pytest.mark.parametrize("name", [*LOSSLESS, *STACKS, "a.jpg", "jpeg.dcm"])
def test_a_cut_off_file_is_refused_unless_all_its_pixels_are_there(tmp_path, name, capfd):
    path = tmp_path / name
    write = (LOSSLESS | STACKS | {"jpeg.dcm": lossless_jpeg_dicom}).get(name, LOSSLESS["grey.png"])
    write(path, STACK if name in STACKS else picture())
    whole, data, messages = read_array(path), path.read_bytes(), []
    for length in np.linspace(0, len(data) - 1, 40).astype(int):
        path.write_bytes(data[:length])
        try:
            assert np.array_equal(read_array(path), whole), length
        except ImageError as error:
            messages.append(str(error))
    assert "empty" in messages[0]
    assert all(message.startswith(f"{path}: ") for message in messages)
    assert all("cut off" in message or "not supported" in message for message in messages[1:])
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("true", "named", "message"),
    [
        ("grey.png", "a.jpg", "starts like a PNG"),
        ("a.npz", "b.npy", "starts like a NumPy archive"),
        ("second.nii.gz", "a.nii", "starts like a compressed NIfTI"),
        ("a.tif", "a.dcm", "starts like a TIFF"),
        ("a.npy", "a.txt", "not supported"),
    ],
)
def test_mislabelled_files(tmp_path, true, named, message):
    LOSSLESS[true](tmp_path / true, picture())
    with pytest.raises(ImageError, match=f"{named}: .*{message}"):
        read_scan((tmp_path / true).rename(tmp_path / named))


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_nothing_is_unpickled(tmp_path):
    trap = Trap(tmp_path / "sprung")
    np.save(tmp_path / "a.npy", np.array([trap]))
    np.savez(tmp_path / "a.npz", np.array([trap]))
    (tmp_path / "b.npy").write_bytes(pickle.dumps(trap))
    for name, message in (("a.npy", "pickled"), ("a.npz", "pickled"), ("b.npy", "not a NumPy")):
        with pytest.raises(ImageError, match=message):
            read_scan(tmp_path / name)
    assert not trap.path.exists()


def test_a_damaged_dicom_file_gives_no_element_away(tmp_path):
    path = dicom(tmp_path / "a.dcm", picture(), RescaleSlope="1.2345678901", RescaleIntercept=0)
    path.write_bytes(path.read_bytes().replace(b"1.2345678901", PATIENT["PatientName"].encode()))
    with pytest.raises(ImageError, match="damaged") as caught:
        read_scan(path)
    assert "Zebedee" not in "".join(traceback.format_exception(caught.value))


def write_headers_of_huge_images(folder, side=30_000):
    header = io.BytesIO()
    fields = {"descr": "<f8", "fortran_order": False, "shape": (side, side)}
    np.lib.format.write_array_header_1_0(header, fields)
    (folder / "a.npy").write_bytes(header.getvalue())
    with zipfile.ZipFile(folder / "a.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())

    png = bytearray(imagecodecs.png_encode(picture()))
    png[16:24] = struct.pack(">II", side, side)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (folder / "a.png").write_bytes(png)

    Image.fromarray(picture()).save(jpeg := folder / "a.jpg")
    sizes = struct.pack(">HH", *picture().shape), struct.pack(">HH", side, side)
    jpeg.write_bytes(jpeg.read_bytes().replace(*sizes, 1))

    tiles = (zlib.compress(b"") for _ in range(4))
    options = {"shape": (2**15, 2**15), "tile": (2**14, 2**14), "dtype": "f8", "compression": 8}
    tifffile.imwrite(folder / "a.tif", tiles, **options)

    header = nibabel.Nifti1Header()
    header.set_data_shape((side, side, 2))
    (folder / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(4)))
    dicom(folder / "a.dcm", picture(), Rows=side, Columns=side)
    dicom(folder / "frames.dcm", picture(), NumberOfFrames=2**31 - 1)


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_the_pixel_limit_is_checked_from_the_header_under_a_memory_cap(tmp_path):
    write_headers_of_huge_images(tmp_path)
    script = """
import resource, sys, imagecodecs, nibabel, pydicom, roitest.io.files
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 200_000_000,) * 2)
for path in sys.argv[1:]:
    try:
        roitest.io.files.read_scan(path)
    except roitest.LimitError as error:
        print(error)
"""
    paths = sorted(map(str, tmp_path.iterdir()))
    run = subprocess.run([sys.executable, "-c", script, *paths], capture_output=True, text=True)
    assert [line.split(": ")[0] for line in run.stdout.splitlines()] == paths, run.stderr


def test_folders_and_patterns(tmp_path):
    names = ["s2.png", "s10.npy", "sub/[a].NII.GZ"]
    for name in [*names, "notes.txt", "._s2.png", ".cache/a.png", "__MACOSX/s2.png"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "sub" / "up").symlink_to(tmp_path)
    expected = [tmp_path / name for name in names]
    assert find_files([tmp_path, tmp_path / "s2.png"]) == expected
    assert find_files([f"{tmp_path}/s*.*", expected[2]]) == expected
    with pytest.raises(ImageError, match=r"\*\.tif: There is no scan"):
        find_files([tmp_path / "*.tif"])
