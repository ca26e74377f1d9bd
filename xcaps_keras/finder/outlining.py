"""A lesion's edge on the scan's own voxels, inside the region that was marked."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import ndimage
from scipy.special import expit

from xcaps_keras.core.schema import AIR_HU, DENSEST_HU
from xcaps_keras.ct.body import Body
from xcaps_keras.ct.measures import width_mm
from xcaps_keras.ct.scans import Scan, Voxel
from xcaps_keras.finder import views
from xcaps_keras.finder.blocks import Block, place_of, places_on
from xcaps_keras.finder.marking import Region
from xcaps_keras.finder.networks import Network

_ROUGH_PASSES, _ROUGH_SLICES = 2, 7
_SLACK_MM, _SLACK_SHARE = 3.0, 0.15  # of its width: how far an outline may pass its region
_NARROWEST = 0.75  # of its region; from closer by, a part of a lesion looks like all of it
_SOLID_FROM_HU = -300
_IN_PLANE = np.ones((1, 3, 3), bool)


@dataclass(frozen=True, eq=False)
class _Aim:
    centre: np.ndarray  # a place
    width_mm: float


def outline(network: Network, scan: Scan, region: Region) -> Body | None:
    """`None` if the network draws nothing there.

    It draws a few slices first, to learn the lesion's middle and size, and then all of them.
    """
    reach = _reach_of(region)
    corners = place_of(scan.origins, scan)
    lowest, highest = region.places[[0, -1], 0] + np.array([-1, 1]) * _slack_mm(region)
    nearest = np.abs(corners[:, 0] - region.centre[0]).argmin()
    slices = np.union1d(
        np.flatnonzero((corners[:, 0] >= lowest) & (corners[:, 0] <= highest)), nearest
    )
    few = np.union1d(slices[:: len(slices) // _ROUGH_SLICES + 1], nearest)
    aim = _Aim(region.centre, region.width_mm)
    for chosen in [*[few] * _ROUGH_PASSES, slices]:
        shares, corner = _draw(network, scan, corners, chosen, aim)
        box = tuple(map(slice, corner, corner + shares.shape[1:]))
        places = places_on(scan, chosen, box)
        if region.scale is views.MASSES:
            shares = np.maximum(shares, _solid_part(region, scan, chosen, box, places))
        shares = _main_part(shares, reach.at(places))
        if not shares.any():
            continue
        widest = np.argwhere(shares[shares.sum(axis=(1, 2)).argmax()] >= min(shares.max(), 0.5))
        centre = np.tensordot(shares, places, 3) / shares.sum()
        if len(chosen) < len(slices):
            centre[0] = aim.centre[0]  # a few slices say little of its height
        drawn_mm = width_mm(widest, scan.spacing) if len(widest) else aim.width_mm
        aim = _Aim(centre, max(drawn_mm, _NARROWEST * region.width_mm))
    if not shares.any():
        return None
    return Body.of_shares(Voxel(int(slices[0]), *corner.tolist()), shares)


def _slack_mm(region: Region) -> float:
    return _SLACK_MM + _SLACK_SHARE * region.width_mm


def _reach_of(region: Region) -> Block:
    """Above 0 where the outline may lie: the slack, less the distance from the region."""
    inside, slack_mm = region.inside, _slack_mm(region)
    margin = int(slack_mm / inside.step) + 2
    distances = ndimage.distance_transform_edt(~np.pad(inside.values, margin), inside.step)
    return Block(slack_mm - distances, inside.places(-margin), inside.step)


def _draw(
    network: Network, scan: Scan, corners: np.ndarray, slices: np.ndarray, aim: _Aim
) -> tuple[np.ndarray, np.ndarray]:
    """The share of each voxel [slice, row, column] that is lesion, and their first pixel."""
    heights, field_mm = corners[:, 0], views.field_for(aim.width_mm)
    middle = int(np.abs(heights - aim.centre[0]).argmin())
    centre = np.clip(
        (aim.centre - corners[middle])[1:] / scan.spacing, 0, np.subtract(scan.shape, 1)
    )
    view = views.View(tuple(centre), scan.spacing, field_mm)
    gap_mm = np.median(np.diff(heights)) if len(heights) > 1 else 1.0
    steps = max(round(views.inner_distance_mm(field_mm) / gap_mm), 1)

    @cache
    def cut(index: int) -> np.ndarray:
        return view.cut(scan.read_slice(index)).clip(AIR_HU, DENSEST_HU)

    inputs = [
        views.outliner_input(
            cut(index),
            cut(index + max(min(middle - index, steps), -steps)),
            cut(middle),
            (heights[index] - heights[middle]) / field_mm,
        )
        for index in slices.tolist()
    ]
    return view.paste(expit(network(np.array(inputs))), scan.shape)


def _solid_part(
    region: Region, scan: Scan, slices: np.ndarray, box: tuple[slice, ...], places: np.ndarray
) -> np.ndarray:
    """Where a mass meets an organ, one slice shows no edge, and only its region knows of one."""
    inside = region.inside
    smooth = ndimage.gaussian_filter(np.pad(inside.values, 2).astype(np.float32), 0.7)
    is_inside = Block(smooth, inside.places(-2), inside.step).at(places) > 0.55
    images = np.array([scan.read_slice(index)[box] for index in slices.tolist()])
    return is_inside & (ndimage.uniform_filter(images, (1, 3, 3)) > _SOLID_FROM_HU)


def _main_part(shares: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """Only the part that lies most within reach, with the partial voxels at its edge."""
    shares = shares * (reach > 0)
    parts, count = ndimage.label(shares >= 0.5, np.ones((3, 3, 3)))
    if not count:
        return np.zeros_like(shares)
    main = parts == 1 + np.bincount(parts.ravel(), reach.ravel())[1:].argmax()
    rim = ndimage.binary_dilation(ndimage.binary_dilation(main), _IN_PLANE) & (parts == 0)
    return shares * (main | rim)
