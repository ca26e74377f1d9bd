"""Read a radiograph from DICOM or an ordinary image file, as grey levels with bone bright."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from xcaps_keras.core import limits
from xcaps_keras.core.dicom_files import is_dicom, numbers_in, read_dataset, text_in
from xcaps_keras.core.dicom_pixels import decoding, displayed_values
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import PathLike
from xcaps_keras.core.folders import archive_advice, check_name

DICOM_SUFFIXES = (".dcm", ".dicom")
_JPEG_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".j2k")
PICTURE_SUFFIXES = (".png", *_JPEG_SUFFIXES, ".tif", ".tiff", ".bmp", ".webp")
_PICTURE_FORMATS = ("PNG", "JPEG", "JPEG2000", "TIFF", "BMP", "WEBP")
_PICTURE_STARTS = (b"\x89PNG", b"\xff\xd8\xff", b"II*\0", b"MM\0*")
_NOT_RADIOGRAPHS = ("CT", "MR", "PT", "US", "SEG")
_HEADER_TAGS = ("Modality", "ViewPosition", "PatientSex", "PatientAge")
_SUBFILE_TYPE, _PHOTOMETRIC, _WHITE_IS_ZERO = 254, 262, 0  # of TIFF
_STRIPS, _TILES = (273, 279), (324, 325)  # the tags of their starts and their lengths
_MOST_PREVIEWS = 16
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_WHITE = 255.0


@dataclass(frozen=True)
class ImageHeader:
    width: int
    height: int
    modality: str = ""
    view: str = ""
    sex: str = ""
    age: str = ""


def is_image(path: Path) -> bool:
    """By suffix, or else by content: archives name their DICOM files 1.2.840.1 or IM0001."""
    if path.suffix.lower() in PICTURE_SUFFIXES + DICOM_SUFFIXES:
        return True
    if path.name.upper() == "DICOMDIR" or not path.is_file():
        return False
    return is_dicom(path) or _is_picture(path)


def read_header(path: PathLike) -> ImageHeader:
    path = Path(path)
    with _decoding(path):
        if _is_dicom(path):
            return _dicom_header(path)[0]
        with Image.open(path, formats=_PICTURE_FORMATS) as picture:
            return ImageHeader(*picture.size)


def read_radiograph(path: PathLike) -> np.ndarray:
    """Float32 [H, W], stretched to 0..255 so that neither bit depth nor file format matters."""
    path = Path(path)
    with _decoding(path):
        pixels = _dicom_pixels(path) if _is_dicom(path) else _picture_pixels(path)
    low, high = pixels.min(), pixels.max()
    if not np.isfinite(high - low):
        raise InputError("has pixels that are not numbers. Export the image again.", file=path)
    pixels -= low
    if high > low:
        pixels *= _WHITE
        pixels /= high - low
    return pixels


@contextmanager
def _decoding(path: Path) -> Iterator[None]:
    if not path.is_file():
        cause = "is a folder" if path.is_dir() else "does not exist"
        raise InputError(f"{cause}. Give the path of an image file.", file=path)
    check_name(path)  # it becomes an id in a table
    try:
        yield
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise _too_large(path, "more pixels") from error
    except PermissionError as error:
        raise InputError("may not be read. Change its permissions.", file=path) from error
    except (
        OSError,
        RuntimeError,
        SyntaxError,
        ValueError,
        TypeError,
        EOFError,
        zlib.error,
    ) as error:
        raise InputError(
            f"can't be decoded: it is damaged, cut short, or not a DICOM, PNG, JPEG, TIFF, "
            f"BMP or WebP image. {archive_advice([path]) or 'Copy or export it again.'}",
            file=path,
        ) from error


def _is_picture(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4).startswith(_PICTURE_STARTS)


def _is_dicom(path: Path) -> bool:
    return is_dicom(path) or (path.suffix.lower() in DICOM_SUFFIXES and not _is_picture(path))


def _dicom_header(path: Path) -> tuple[ImageHeader, int]:
    """With the number of frames. A file without an image has a size of 0."""
    with decoding(path):
        tags = [*_HEADER_TAGS, "Rows", "Columns", "NumberOfFrames"]
        header = read_dataset(path, stop_before_pixels=True, specific_tags=tags)
        texts = [text_in(header, keyword).upper() for keyword in _HEADER_TAGS]
        frames = int(numbers_in(header, "NumberOfFrames", default=1)[0])
        return ImageHeader(header.get("Columns") or 0, header.get("Rows") or 0, *texts), frames


def _dicom_pixels(path: Path) -> np.ndarray:
    header, frames = _dicom_header(path)
    if header.modality in _NOT_RADIOGRAPHS:
        raise InputError(
            f"is a {header.modality} image, not a radiograph. Give a chest X-ray.", file=path
        )
    if not header.width * header.height:
        raise InputError(
            "can't be decoded: it is cut short, or is a report or other DICOM file "
            "without an image. Copy it again, or move it away.",
            file=path,
        )
    _check_size(path, header.width, header.height, frames)
    with decoding(path):
        return _grey(displayed_values(read_dataset(path)))


def _picture_pixels(path: Path) -> np.ndarray:
    with Image.open(path, formats=_PICTURE_FORMATS) as picture:
        _check_size(path, *picture.size, _frames(picture))
        _check_deflated(picture, path)
        is_deep = picture.mode.startswith(("I", "F"))  # converting would clip these at 255
        is_negative = is_deep and getattr(picture, "tag_v2", {}).get(_PHOTOMETRIC) == _WHITE_IS_ZERO
        if not is_deep and ";16" in str(picture.tile[:1]) and picture.format in ("PNG", "TIFF"):
            return _deep_colour_pixels(picture, path)
        ImageOps.exif_transpose(picture, in_place=True)
        picture.info.pop("transparency", None)
        pixels = np.array(picture if is_deep else picture.convert("L"), np.float32)
        return -pixels if is_negative else pixels  # Pillow turns only 8 bits round itself


def _check_deflated(picture: Any, path: Path) -> None:
    """libtiff stops at a strip's last pixel, and so never reaches its checksum."""
    if picture.format != "TIFF" or "deflate" not in picture.info["compression"]:
        return
    content, tags = memoryview(path.read_bytes()), picture.tag_v2
    starts, lengths = _TILES if _TILES[0] in tags else _STRIPS
    for start, length in zip(tags.get(starts, ()), tags.get(lengths, ()), strict=True):
        unpacker = zlib.decompressobj()
        unpacker.decompress(content[start : start + length], 8 * limits.MAX_IMAGE_PIXELS)
        if not unpacker.eof:
            raise EOFError


def _frames(picture: Any) -> int:
    """Without the smaller previews that cameras and scanners add."""
    if picture.format == "MPO":
        return 1
    count = getattr(picture, "n_frames", 1)
    if picture.format != "TIFF" or count > _MOST_PREVIEWS:
        return count
    width, full = picture.width, 1
    for page in range(1, count):
        picture.seek(page)
        full += picture.width >= width and not picture.tag_v2.get(_SUBFILE_TYPE, 0) & 1
    picture.seek(0)
    return full


def _deep_colour_pixels(picture: Any, path: Path) -> np.ndarray:
    """Of 16 bits a channel Pillow keeps the upper 8, which for 12-bit values are 16 greys."""
    if picture.tile[0].args == "LA;16B":  # ITK can't read these, and their four bytes fit RGBA
        picture.tile = [tile._replace(args="RGBA") for tile in picture.tile]
        return np.array(ImageOps.exif_transpose(picture)).view(">u2")[..., 0].astype(np.float32)
    import SimpleITK as sitk  # slow to import, and only these pictures need it

    orientation = picture.getexif().get(ExifTags.Base.Orientation, 1)
    picture.load()  # refuses a file that is cut short, which ITK may fill with black
    image = sitk.ReadImage(path, imageIO=f"{picture.format}ImageIO")
    pixels = sitk.GetArrayFromImage(image)
    grey = Image.fromarray(_grey(pixels[0] if image.GetDimension() == 3 else pixels))
    if picture.format == "PNG":  # ITK turns a TIFF itself
        grey.getexif()[ExifTags.Base.Orientation] = orientation
    return np.array(ImageOps.exif_transpose(grey))


def _grey(pixels: np.ndarray) -> np.ndarray:
    if pixels.ndim == 2:
        return pixels.astype(np.float32, copy=False)
    is_colour = pixels.shape[2] >= len(_LUMA)
    return (pixels[..., :3] @ _LUMA if is_colour else pixels[..., 0]).astype(np.float32)


def _check_size(path: Path, width: int, height: int, frames: int) -> None:
    if width * height > limits.MAX_IMAGE_PIXELS:
        raise _too_large(path, f"{width:,} x {height:,} pixels, more")
    if max(width, height) > limits.MAX_IMAGE_ASPECT * min(width, height):
        raise InputError(
            f"has {width:,} x {height:,} pixels, and the limit for one side is "
            f"{limits.MAX_IMAGE_ASPECT} times the other. Give a chest radiograph.",
            file=path,
        )
    if frames > 1:
        raise InputError(
            f"holds {frames} frames. Save the one radiograph as its own file.", file=path
        )


def _too_large(path: Path, size: str) -> InputError:
    return InputError(
        f"has {size} than the limit of {limits.MAX_IMAGE_PIXELS:,}. Scale it down.", file=path
    )
