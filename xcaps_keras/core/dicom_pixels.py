"""DICOM's pixel pipeline (PS3.4, N.2): stored values, modality LUT, VOI LUT, presentation."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from xcaps_keras.core.dicom_files import TagError, numbers_in, text_in
from xcaps_keras.core.dicom_shutters import shuttered
from xcaps_keras.core.errors import InputError

if TYPE_CHECKING:
    from pydicom import Dataset

# pydicom has no decoder of its own for 12-bit and lossless JPEG, nor for HTJ2K.
_JPEGS = [f"1.2.840.10008.1.2.4.{number}" for number in (51, 57, 70)]
_HTJ2KS = [f"1.2.840.10008.1.2.4.{number}" for number in (201, 202, 203)]
_END_OF_IMAGE = b"\xff\xd9"
_WHITE = 0xFFFF  # as a presentation value
_MOST_SATURATED = 0.9  # of an image; a window that leaves less was not made for it


@contextmanager
def decoding(file: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except TagError as error:
        raise InputError(f"can't be used: {error}. Export it again.", file=file) from error
    except PermissionError as error:
        raise InputError("may not be read. Change its permissions.", file=file) from error
    except Exception as error:  # damage surfaces from pydicom and its decoders as any type
        raise InputError(
            "can't be decoded: it is damaged, cut short, or compressed in an unusual way. "
            "Copy it again, or export it uncompressed.",
            file=file,
        ) from error


def check_syntax(dataset: "Dataset") -> None:
    from pydicom.pixels import get_decoder

    syntax = dataset.file_meta.TransferSyntaxUID
    with suppress(NotImplementedError):
        if syntax in _JPEGS + _HTJ2KS or get_decoder(syntax).is_available:
            return
    raise TagError(
        f"there is no decoder for its transfer syntax, {syntax.name[:80]} (GDCM's "
        "`gdcmconv --raw` converts many)"
    )


def rescale_of(holder: "Dataset") -> tuple[float, float]:
    """The slope and the intercept. Some systems write a slope of 0 where there is none."""
    [slope] = numbers_in(holder, "RescaleSlope", 1, default=1)
    [intercept] = numbers_in(holder, "RescaleIntercept", 1, default=0)
    return slope or 1, intercept


def modality_values(
    dataset: "Dataset", frame: int = 0, rescale: "Dataset | None" = None
) -> tuple[np.ndarray, np.ndarray]:
    """A grey frame as float32 after its modality LUT or rescale, and which pixels are padding."""
    from pydicom.pixels import apply_modality_lut

    stored = stored_values(dataset, frame)
    if dataset.get("ModalityLUTSequence"):
        _regularise_table(dataset.ModalityLUTSequence[0], stored)
        values = apply_modality_lut(stored.astype(np.int32), dataset).astype(np.float32)
    else:
        slope, intercept = rescale_of(dataset if rescale is None else rescale)
        values = stored.astype(np.float32)
        values *= slope
        values += intercept
    return values, _padding(dataset, frame, stored)


def displayed_values(dataset: "Dataset") -> np.ndarray:
    """The image as a viewer shows it, where larger is brighter. Colour has a last axis."""
    from pydicom.pixels import apply_color_lut

    photometric = text_in(dataset, "PhotometricInterpretation")
    padding = covered = shuttered(dataset)
    if photometric.startswith("MONOCHROME"):
        values, padding = modality_values(dataset)
        if (padding | covered).all():
            raise TagError("its display shutter covers the whole image")
        values = _presented(_windowed(values, dataset, ~(padding | covered)), dataset)
    else:
        values = stored_values(dataset, 0)
        values = apply_color_lut(values, dataset) if photometric == "PALETTE COLOR" else values
    # MONOCHROME1 comes with the shape INVERSE, and the two mean one inversion.
    if photometric == "MONOCHROME1" or text_in(dataset, "PresentationLUTShape") == "INVERSE":
        values = -values.astype(np.float32)
    if (hidden := padding | covered).any():
        black, white = float(values[~hidden].min()), float(values[~hidden].max())
        values[padding] = black
        shade = (dataset.get("ShutterPresentationValue") or 0) / _WHITE
        values[covered] = black + shade * (white - black)
    return values


def display_notes(header: "Dataset") -> list[str]:
    """Warnings for the tags that change how a film looks and that are not applied."""
    notes = []
    if text_in(header, "PresentationIntentType") == "FOR PROCESSING":
        notes.append(
            "Its PresentationIntentType is FOR PROCESSING, so it holds the detector's raw values. "
            "Give the image that is FOR PRESENTATION."
        )
    for keyword in ("PixelAspectRatio", "PixelSpacing", "ImagerPixelSpacing"):
        with suppress(TagError):
            shorter, longer = sorted(numbers_in(header, keyword, 2))
            if longer > 1.02 * shorter > 0:
                notes.append(f"Its {keyword} is not applied: its pixels are read as squares.")
            break
    for keyword, usual in (("ImageRotation", "0"), ("ImageHorizontalFlip", "N")):
        if header.get(keyword) and str(header.get(keyword)) != usual:
            notes.append(f"Its {keyword} is not applied: the image is read as it is stored.")
    across, _, down = text_in(header, "PatientOrientation").partition("\\")
    if across[:1] in ("R", "H", "F") or down[:1] in ("H", "L", "R"):
        notes.append(
            "Its PatientOrientation says that it is mirrored or turned, and it is read as it is "
            "stored. The head should be at the top, and the patient's left on the right."
        )
    return notes


def stored_values(dataset: "Dataset", frame: int, *, high_bits: bool = False) -> np.ndarray:
    """`high_bits` keeps the bits of each pixel that are not the image's."""
    from pydicom.pixels import pixel_array

    check_syntax(dataset)
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax in _JPEGS + _HTJ2KS:
        stored = _decoded(dataset, frame)
    elif syntax.is_compressed:
        return pixel_array(dataset, index=frame, correct_unused_bits=not high_bits)
    else:
        _check_length(dataset)
        stored = pixel_array(dataset, index=frame, correct_unused_bits=False)
    unused = 8 * stored.itemsize - dataset.get("BitsStored", 8 * stored.itemsize)
    if high_bits or unused <= 0 or stored.dtype.kind == "f":
        return stored
    trimmed = stored << unused >> unused
    above = dataset.BitsAllocated - 1 - (dataset.get("HighBit") or 0)
    # A HighBit is often wrong, so it counts only where the values don't fit in the low bits.
    if 0 <= above < unused and not syntax.is_compressed and (trimmed != stored).any():
        return stored << above >> unused
    return trimmed


def _check_length(dataset: "Dataset") -> None:
    """pydicom drops what is left over, though it means that the header describes other pixels."""
    from pydicom.pixels.utils import get_expected_length

    if "PixelData" in dataset and not dataset.file_meta.TransferSyntaxUID.is_compressed:
        is_full_colour = dataset.PhotometricInterpretation == "YBR_FULL_422"  # often mislabelled
        if not is_full_colour and len(set(dataset.PixelData[get_expected_length(dataset) :])) > 1:
            raise TagError(
                "its PixelData is longer than Rows, Columns, NumberOfFrames and BitsAllocated say"
            )


def _decoded(dataset: "Dataset", frame: int) -> np.ndarray:
    import imagecodecs
    from pydicom.encaps import get_frame

    frames = int(numbers_in(dataset, "NumberOfFrames", default=1)[0])
    packed = get_frame(dataset.PixelData, frame, number_of_frames=frames)
    if _END_OF_IMAGE not in packed[-len(packed) // 8 :]:  # libjpeg would fill in the rest
        raise TagError("its pixels are cut short")
    is_jpeg = dataset.file_meta.TransferSyntaxUID in _JPEGS
    decode: Any = imagecodecs.jpeg8_decode if is_jpeg else imagecodecs.jpeg2k_decode
    width = dataset.BitsAllocated // 8
    # With room for the stated size alone, a stream that claims more is refused before it is read.
    stored = decode(
        packed, out=bytearray(dataset.Rows * dataset.Columns * dataset.SamplesPerPixel * width)
    )
    if stored.shape[:2] != (dataset.Rows, dataset.Columns):
        raise TagError("its Rows and Columns are not those of its pixels")
    return stored.astype(f"{'i' if dataset.PixelRepresentation else 'u'}{width}", copy=False)


def _padding(dataset: "Dataset", frame: int, stored: np.ndarray) -> np.ndarray:
    nothing = np.zeros(stored.shape, bool)
    ends = [dataset.get(key) for key in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    if ends[0] in (None, b"") or stored.dtype.kind == "f":
        return nothing
    # Files mix up signed and unsigned here, so each end is taken as the pixels' type would have it.
    whole = [int.from_bytes(end, "little") if isinstance(end, bytes) else end for end in ends]
    limits = np.array([end for end in whole if end is not None]).astype(stored.dtype)
    if limits.max() >= 2**dataset.BitsStored:
        stored = stored_values(dataset, frame, high_bits=True)
    padding = (stored >= limits.min()) & (stored <= limits.max())
    if padding.all():
        return nothing
    if (stored < limits.min()).any() and (stored > limits.max()).any():
        # The value is one of the image's own, against the standard: only the margins are padding.
        left = np.logical_and.accumulate(padding, axis=1)
        return left | np.logical_and.accumulate(padding[:, ::-1], axis=1)[:, ::-1]
    return padding


def _windowed(values: np.ndarray, dataset: "Dataset", imaged: np.ndarray) -> np.ndarray:
    """Through the first VOI table, or else the first window, unless that is unusable."""
    import pydicom
    from pydicom.pixels import apply_voi, apply_windowing

    shown = values
    if dataset.get("VOILUTSequence") and dataset.VOILUTSequence[0].get("LUTData"):
        _regularise_table(dataset.VOILUTSequence[0], values)
        shown = apply_voi(np.rint(values).astype(np.int32), dataset)
    elif text_in(dataset, "WindowCenter") and text_in(dataset, "WindowWidth"):
        window = pydicom.Dataset()  # the file's own numbers may have decimal commas
        window.PhotometricInterpretation, window.PixelRepresentation = "MONOCHROME2", 0
        window.BitsStored = 16
        window.VOILUTFunction = text_in(dataset, "VOILUTFunction") or "LINEAR"
        window.WindowCenter = numbers_in(dataset, "WindowCenter")[0]
        window.WindowWidth = numbers_in(dataset, "WindowWidth")[0]
        with suppress(ValueError), np.errstate(all="ignore"):  # such as a width of 0
            shown = apply_windowing(values, window)
    if shown is values:
        return values
    inside = shown[imaged]
    saturated = (inside == inside.min()) | (inside == inside.max())
    return values if saturated.mean() > _MOST_SATURATED else shown.astype(np.float32)


def _presented(values: np.ndarray, dataset: "Dataset") -> np.ndarray:
    """Through the presentation LUT, whose entries span the range of the values."""
    if not dataset.get("PresentationLUTSequence"):
        return values
    _regularise_table(item := dataset.PresentationLUTSequence[0], values)
    table = np.frombuffer(item.LUTData, "<u2") if isinstance(item.LUTData, bytes) else item.LUTData
    inputs = np.linspace(values.min(), values.max(), len(table))
    return np.interp(values, inputs, table).astype(np.float32)


def _regularise_table(item: "Dataset", inputs: np.ndarray) -> None:
    """Restate a lookup table with 16-bit entries: with 8, pydicom's index wraps at 256."""
    count, first, _ = item.LUTDescriptor
    count %= 2**16
    if first >= 2**15 and inputs.max() < 2**15:  # a negative start, written as unsigned
        first -= 2**16
    if isinstance(item.LUTData, bytes) and len(item.LUTData) < 2 * (count or 2**16):
        item.add_new("LUTData", "US", list(item.LUTData[: count or None]))
    item["LUTDescriptor"].VR = "SS" if first < 0 else "US"
    item.LUTDescriptor = [count, first, 16]
