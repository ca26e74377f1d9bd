"""A finder for drawn scans: whatever is denser than lung is a nodule, and scores by its size."""

from types import SimpleNamespace

import numpy as np
from scipy import ndimage

from xcaps_keras.ct.formats.placing import body_of
from xcaps_keras.finder.finder import Finder, Verdict

VESSEL = "This is probably a vessel."


class StandIn:
    """A ball's score is a tenth of its radius in millimetres."""

    threshold, weak_threshold, lungs = 0.4, 0.2, "whole"
    performance = SimpleNamespace(sensitivity=0.9, false_marks_per_scan=1.2, basis="on drawn balls")

    def use(self, monkeypatch):
        monkeypatch.setattr(Finder, "load", lambda run=None: self)
        return self

    def search(self, scan):
        candidates = [
            SimpleNamespace(point=scan.point_of(body.centre), score=self._score(body, scan))
            for body in self._bodies(scan)
        ]
        candidates.sort(key=lambda each: -each.score)
        return SimpleNamespace(candidates=candidates, lungs=self.lungs)

    def examine(self, scan, point, body=None):
        near = (each for each in self._bodies(scan) if each.distance_to(point, scan) < 3)
        if (body := body or next(near, None)) is None:
            return Verdict(None, 0.0, "Nothing like a nodule is at this point.")
        score = self._score(body, scan)
        return Verdict(body, score, VESSEL if score < self.threshold else None)

    def examine_candidate(self, scan, candidate):
        return self.examine(scan, candidate.point)

    def _bodies(self, scan):
        voxels = np.stack([scan.read_slice(at) for at in range(len(scan.origins))])
        parts = ndimage.value_indices(ndimage.label(voxels > -750)[0], ignore_value=0)
        return [body_of(np.column_stack(part)) for part in parts.values()]

    def _score(self, body, scan):
        radius = (body.inside.sum() * abs(np.linalg.det(scan.axes)) * 3 / 4 / np.pi) ** (1 / 3)
        return min(round(radius / 10, 2), 1.0)
