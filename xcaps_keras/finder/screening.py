"""Is it a nodule at all? By its look on one slice, and by whether it runs on as a vessel does."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from xcaps_keras.ct.measures import width_mm
from xcaps_keras.ct.scans import Scan, Voxel
from xcaps_keras.finder import views
from xcaps_keras.finder.networks import Network
from xcaps_keras.finder.vessels import tube_length_mm

_WIDEST_SCREENED = 0.8  # of the screen's field; a wider object is shown smaller
# The screen learned from a detector's points. At an outline's centre, all looks more like a nodule.
_CENTRED_LOG_ODDS = 0.8
_NODULE_WIDTHS, _TUBE_WIDTHS = 1.2, 4.0
_LOG_ODDS_A_WIDTH = 1.5


@dataclass(frozen=True)
class Screening:
    p_nodule: float
    tube_mm: float | None  # how far it runs on, if that is far


def screen(network: Network, scan: Scan, centre: Voxel, pixels: np.ndarray) -> Screening:
    """`pixels` [n, 2] are the outline on the centre's slice."""
    field_mm = max(views.SCREEN_FIELD_MM, width_mm(pixels, scan.spacing) / _WIDEST_SCREENED)
    view = views.View(centre[1:], scan.spacing, field_mm, views.SCREEN_SIDE)
    plain = views.screened(view, scan.read_slice(centre.slice))
    by_look = float(network(np.array([plain, plain[::-1]])).mean()) - _CENTRED_LOG_ODDS

    diameter = 2 * math.sqrt(len(pixels) * math.prod(scan.spacing) / math.pi)
    length_mm = tube_length_mm(scan, centre, pixels, diameter)
    # Length only weighs against the look, since a nodule may sit on a vessel as thick as itself.
    excess = np.clip(length_mm / diameter, _NODULE_WIDTHS, _TUBE_WIDTHS) - _NODULE_WIDTHS
    is_long = length_mm > 2 * _NODULE_WIDTHS * diameter
    return Screening(
        float(expit(by_look - _LOG_ODDS_A_WIDTH * excess)), length_mm if is_long else None
    )
