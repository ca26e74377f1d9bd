"""Past a limit, the refusal comes before the memory is spent."""

import gzip
import struct
import subprocess
import sys
import zipfile
import zlib

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from PIL import Image

from xcaps_keras.core import limits

# The cap leaves 128 MiB beyond the imports: less than any of these inputs would take.
CAPPED = """
import resource, sys
import nibabel, openpyxl, pydicom, SimpleITK
from pathlib import Path
from xcaps_keras import InputError
from xcaps_keras.radiographs.data.images import read_radiograph
from xcaps_keras.ct.scans import read_scan
from xcaps_keras.core.tables import read_table

cap = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + 128 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))  # seconds: a hang fails, however busy the machine
readers = {
    "table": lambda path: read_table(path, ["image"]),
    "radiograph": read_radiograph,
    "scan": read_scan,
}
for path in map(Path, sys.argv[1:]):
    try:
        readers[path.parent.name](path)
    except InputError as error:
        print(error)
"""


def png_claiming(path, width, height):
    Image.new("L", (1, 1)).save(path)
    content = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", width, height) + content[24:29]
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])


def dicom_of_side(path, side, **tags):
    """Its pixels are all there, as a hole in the file."""
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.ComputedRadiographyImageStorage
    dataset.set_pixel_data(np.zeros((2, 2), np.uint16), "MONOCHROME2", 16)
    dataset.update({**tags, "Rows": side, "Columns": side})
    dataset.save_as(path, enforce_file_format=True)
    with path.open("r+b") as file:
        file.seek(-12, 2)
        file.write(struct.pack("<I", 2 * side**2))
        file.truncate(file.tell() + 2 * side**2)


def compressed_claiming(path, side):
    dicom_of_side(path, 2)
    dataset = pydicom.dcmread(path)
    dataset.compress(pydicom.uid.RLELossless)
    dataset.Rows = dataset.Columns = side
    dataset.save_as(path)


def series_of_side(folder, side, slices):
    folder.mkdir()
    for z in range(slices):
        dicom_of_side(
            folder / f"{z}.dcm",
            side,
            Modality="CT",
            SeriesInstanceUID="1.2.3",
            PixelSpacing=[1, 1],
            ImagePositionPatient=[0, 0, z],
            ImageOrientationPatient=[1, 0, 0, 0, 1, 0],
        )


def volumes_of_side(folder, side):
    """The voxels of the NIfTI and MHD files are all there, as holes."""
    sitk.WriteImage(sitk.Image(2, 2, 2, sitk.sitkInt16), folder / "ct.nii")
    with (folder / "ct.nii").open("r+b") as file:
        file.seek(42)  # dim[1:4]
        file.write(struct.pack("<3h", side, side, side))
        file.seek(0)
        (folder / "ct.nii.gz").write_bytes(gzip.compress(file.read()))
        file.truncate(352 + 2 * side**3)
    (folder / "ct.mhd").write_text(
        f"NDims = 3\nDimSize = {side} {side} {side}\nElementType = MET_SHORT\n"
        "HeaderSize = 352\nElementDataFile = ct.nii\n"
    )
    (folder / "ct.nrrd").write_text(
        f"NRRD0004\ntype: short\ndimension: 3\nsizes: {side} {side} {side}\n"
        "endian: little\nencoding: raw\n\n"
    )


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap needs Linux")
def test_inputs_past_the_limits_are_refused_under_a_memory_cap(tmp_path):
    for kind in ("radiograph", "scan", "table"):
        (tmp_path / kind).mkdir()
    png_claiming(tmp_path / "radiograph/large.png", 9_000, 9_000)
    png_claiming(tmp_path / "radiograph/huge.png", 60_000, 60_000)
    png_claiming(tmp_path / "radiograph/thread.png", 20_000_000, 1)
    compressed_claiming(tmp_path / "radiograph/claims.dcm", 65_000)
    with zipfile.ZipFile(tmp_path / "table/book.xlsx", "w") as book:
        book.writestr("xl/sharedStrings.xml", b"")
        book.infolist()[0].file_size = limits.MAX_WORKBOOK_BYTES + 1
    (tmp_path / "table/packed.csv.gz").write_bytes(gzip.compress(bytes(2**20)) * 513)
    dicom_of_side(tmp_path / "radiograph/large.dcm", 20_000)
    volumes_of_side(tmp_path / "scan", 1_025)
    series_of_side(tmp_path / "scan/series", 20_000, slices=3)
    (tmp_path / "table/long.csv").write_text("image\n" + "a\n" * (limits.MAX_TABLE_ROWS + 1))
    with (tmp_path / "table/heavy.csv").open("wb") as file:
        file.truncate(limits.MAX_TABLE_BYTES + 1)

    files = sorted(tmp_path.glob("*/*"))
    done = subprocess.run([sys.executable, "-c", CAPPED, *files], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for file, message in zip(files, done.stdout.splitlines(), strict=True):
        assert message.startswith(str(file))
        assert "limit" in message
