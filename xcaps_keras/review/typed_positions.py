"""Positions as the user types them: `--at`, `--ras` or `--voxel`, once or repeated."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from xcaps_keras.core.errors import InputError
from xcaps_keras.ct.formats.marks import Mark, Marks, check_count, faulty
from xcaps_keras.ct.scans import RAS_TO_LPS, Scan


@dataclass(frozen=True)
class TypedPositions:
    kind: str
    values: np.ndarray  # [3], or [n, 3]

    @classmethod
    def checked(cls, kind: str, typed: ArrayLike) -> Self:
        try:
            values = np.asarray(typed)
        except ValueError:  # rows of unequal length
            values = np.empty(0)
        is_shaped = values.size and values.ndim in (1, 2) and values.shape[-1] == 3
        if not (is_shaped and values.dtype.kind in "iuf" and np.isfinite(values).all()):
            raise InputError(
                f"`{kind}` is {typed!r:.200}. Give three numbers, or a list of such positions."
            )
        check_count(values.size // 3, f"`{kind}`")
        return cls(kind, values.astype(float))

    @property
    def is_one(self) -> bool:
        return self.values.ndim == 1

    def marks(self, scan: Scan) -> Marks:
        return Marks([self._mark(values, scan) for values in self.values.reshape(-1, 3)])

    def _mark(self, values: np.ndarray, scan: Scan) -> Mark:
        if self.kind != "voxel":
            return Mark("", values * (RAS_TO_LPS if self.kind == "ras" else 1.0))
        try:
            return Mark("", scan.point_of_stored(values))
        except InputError as error:
            return faulty("", str(error))


def typed_positions(given: Mapping[str, ArrayLike | None], has_file: bool) -> TypedPositions | None:
    """`None` where a file gives them instead, or the scan is to be searched."""
    typed = [(kind, values) for kind, values in given.items() if values is not None]
    if len(typed) + has_file > 1:
        raise InputError(
            "Give one position, or several of one kind: --at=X,Y,Z in LPS millimetres, --ras or "
            "--voxel. Or give a file of points or outlines as --nodules."
        )
    return TypedPositions.checked(*typed[0]) if typed else None
