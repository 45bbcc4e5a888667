"""Writes scans in each format, through that format's own library."""

import imagecodecs
import nibabel
import numpy as np
import pydicom
import tifffile
from PIL import Image
from pydicom.uid import MRImageStorage, generate_uid

PATIENT = {"PatientName": "Zebedee^Quux", "PatientID": "ID-7731-XQ", "PatientBirthDate": "19310417"}


def picture(seed=0, shape=(12, 16)):
    """Noise with a bright patch off the centre, so that no flip or turn leaves it the same."""
    values = np.random.default_rng(seed).normal(100, 10, shape)
    values[..., 2:6, 9:14] += 40
    return values.round().astype(np.uint8)


def dicom(path, pixels, **elements):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = MRImageStorage
    dataset.set_pixel_data(pixels, "MONOCHROME2", 8 * pixels.itemsize)
    dataset.update(PATIENT | elements)
    dataset.save_as(path, enforce_file_format=True)
    return path


def dicom_series(folder, volume, suffix=".dcm", skip=None):
    """Coronal slices 3 mm apart, with 2 mm between rows. Names and numbers are out of order."""
    folder.mkdir(exist_ok=True, parents=True)
    series = generate_uid()
    for index, number in enumerate(np.random.default_rng(0).permutation(len(volume))):
        if index != skip:
            dicom(
                folder / f"IM{number}{suffix}",
                volume[index],
                SeriesInstanceUID=series,
                InstanceNumber=int(number),
                ImageOrientationPatient=[1, 0, 0, 0, 0, -1],
                ImagePositionPatient=[10, 20 + 3 * index, 30],
                PixelSpacing=[2, 0.5],
            )
    return folder


def nifti(path, pixels, affine=None, kind=nibabel.Nifti1Image):
    nibabel.save(kind(pixels, np.eye(4) if affine is None else affine), path)
    return path


def palette(pixels):
    """The indices are not the grey values."""
    image = Image.fromarray(255 - pixels).convert("P")
    image.putpalette(np.repeat(np.arange(255, -1, -1, dtype=np.uint8), 3).tobytes())
    return image


def pages(path, stack, **options):
    first, *rest = map(Image.fromarray, stack)
    first.save(path, save_all=True, append_images=rest, **options)


def rgb(pixels, *alpha):
    return np.stack([pixels] * 3 + [np.full_like(pixels, value) for value in alpha], axis=-1)


LOSSLESS = {
    "a.npy": np.save,
    "spare.npy": lambda path, x: np.save(path, x[None, None]),
    "big-endian.npy": lambda path, x: np.save(path, np.asfortranarray(x.astype(">f4"))),
    "rgba.npy": lambda path, x: np.save(path, rgb(x, 255)),
    "a.npz": np.savez_compressed,
    "grey.png": lambda path, x: Image.fromarray(x).save(path),
    "脳 É.PNG": lambda path, x: Image.fromarray(x).save(path),
    "grey-alpha.png": lambda path, x: Image.fromarray(x).convert("LA").save(path),
    "palette.png": lambda path, x: palette(x).save(path),
    "rgb.png": lambda path, x: Image.fromarray(rgb(x)).save(path),
    "rgba.png": lambda path, x: Image.fromarray(rgb(x, 255)).save(path),
    "deep.png": lambda path, x: path.write_bytes(imagecodecs.png_encode(rgb(x.astype("u2")))),
    "a.tif": tifffile.imwrite,
    "spare.TIFF": lambda path, x: tifffile.imwrite(path, x[None, ..., None]),
    "lzw.tif": lambda path, x: Image.fromarray(x).save(path, compression="tiff_lzw"),
    "palette.tif": lambda path, x: palette(x).save(path),
    "rgba.tif": lambda path, x: Image.fromarray(rgb(x, 255)).save(path),
    "planar.tif": lambda path, x: tifffile.imwrite(path, np.stack([x] * 3), photometric="rgb"),
    "a.nii": nifti,
    "A.NII.GZ": lambda path, x: nifti(path, x[..., None, None]),
    "second.nii.gz": lambda path, x: nifti(path, x[..., None], kind=nibabel.Nifti2Image),
    "a.dcm": dicom,
    "IM0001": dicom,
}
