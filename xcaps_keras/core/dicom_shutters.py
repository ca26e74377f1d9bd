"""Display shutters (PS3.3, C.7.6.11 and C.7.6.15): the parts of an image that a viewer hides."""

from typing import TYPE_CHECKING

import numpy as np

from xcaps_keras.core.dicom_files import TagError, numbers_in, text_in

if TYPE_CHECKING:
    from pydicom import Dataset


def shuttered(dataset: "Dataset") -> np.ndarray:
    """The pixels that any of the shutters covers."""
    covered = np.zeros((dataset.Rows, dataset.Columns), bool)
    for shape in filter(None, text_in(dataset, "ShutterShape").upper().split("\\")):
        covered |= ~_opening(shape.strip(), dataset)
    if covered.all():
        raise TagError("its display shutter covers the whole image")
    return covered


def _opening(shape: str, dataset: "Dataset") -> np.ndarray:
    rows, columns = np.ogrid[1 : dataset.Rows + 1, 1 : dataset.Columns + 1]  # shutters count from 1
    if shape == "RECTANGULAR":
        edges = ("LeftVertical", "RightVertical", "UpperHorizontal", "LowerHorizontal")
        left, right, top, bottom = (numbers_in(dataset, f"Shutter{e}Edge", 1)[0] for e in edges)
        return (columns >= left) & (columns <= right) & (rows >= top) & (rows <= bottom)
    if shape == "CIRCULAR":
        row, column = numbers_in(dataset, "CenterOfCircularShutter", 2)
        [radius] = numbers_in(dataset, "RadiusOfCircularShutter", 1)
        return np.hypot(rows - row, columns - column) <= radius
    if shape == "POLYGONAL":
        return _polygon(numbers_in(dataset, "VerticesOfThePolygonalShutter"), dataset)
    if shape == "BITMAP":
        return ~_overlay(dataset)
    raise TagError(f"its ShutterShape is {shape[:20]!r}, which the standard doesn't have")


def _polygon(vertices: tuple[float, ...], dataset: "Dataset") -> np.ndarray:
    from PIL import Image, ImageDraw

    if len(vertices) < 6 or len(vertices) % 2:
        raise TagError("its VerticesOfThePolygonalShutter are not three or more points")
    inside = Image.new("1", (dataset.Columns, dataset.Rows))
    corners = np.reshape(vertices, (-1, 2))[:, ::-1] - 1
    ImageDraw.Draw(inside).polygon(corners.ravel().tolist(), fill=1)
    return np.array(inside)


def _overlay(dataset: "Dataset") -> np.ndarray:
    try:
        bits = dataset.overlay_array(dataset.ShutterOverlayGroup)
        return bits.reshape(dataset.Rows, dataset.Columns) > 0
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise TagError("its ShutterOverlayGroup names no overlay of the image's size") from error
