"""Where a scan's nodules are, whether a mark is one, and its outline."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from xcaps_keras.ct.body import Body
from xcaps_keras.ct.scans import Scan, Voxel
from xcaps_keras.finder.networks import Network, shipped_finder
from xcaps_keras.finder.plausibility import doubt_at
from xcaps_keras.finder.screening import screen
from xcaps_keras.finder.tracing import trace


@dataclass(frozen=True, eq=False)
class Verdict:
    body: Body | None
    p_nodule: float
    doubt: str | None  # why it looks like no nodule, as a sentence


class Finder:
    @classmethod
    def load(cls, run: object = None) -> Self:
        return cls()

    def examine(self, scan: Scan, point: np.ndarray, body: Body | None = None) -> Verdict:
        """Outline and judge what lies at an LPS point. `body` is the user's own outline."""
        networks = shipped_finder()
        body = body or trace(networks.outliner, scan, point)
        voxel = body.centre if body else scan.voxel_at(point)
        section = body.sections[voxel.slice] if body else None
        return Verdict(body, *_is_it_a_nodule(networks.screen, scan, voxel, section))


def _is_it_a_nodule(
    network: Network, scan: Scan, centre: Voxel, section: np.ndarray | None
) -> tuple[float, str | None]:
    """The probability, and a warning if it is under a half."""
    if (doubt := doubt_at(scan, centre, section)) or section is None:
        return 0.0, f"Nothing like a nodule is at this point: {doubt}."
    screening = screen(network, scan, centre, section)
    p_nodule = round(screening.p_nodule, 4)
    if p_nodule >= 0.5:
        return p_nodule, None
    if screening.tube_mm is None:
        return (
            p_nodule,
            "This is probably no nodule: it looks more like a vessel, a scar or a wall.",
        )
    return p_nodule, (
        "This is probably a vessel, not a nodule: "
        f"it runs on for {screening.tube_mm:.0f} mm or more."
    )
