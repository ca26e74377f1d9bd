"""The one table that every radiograph data set becomes: images, labels and boxes."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.schema import BOX_COLUMNS, UNCERTAIN
from xcaps_keras.core.tables import column_key
from xcaps_keras.radiographs.data.copies import are_few, marks_of

LATERAL = "lateral"  # as a view; such images are left out unless asked for
_VIEWS = {"AP": "AP", "PA": "PA"} | dict.fromkeys(("LL", "RL", "LAT", "LATERAL"), LATERAL)
_SEXES = dict.fromkeys(("f", "female", "woman"), "female") | dict.fromkeys(
    ("m", "male", "man"), "male"
)
_AGE = re.compile(r"(\d+(?:[.,]\d+)?(?:e\+?0?[012])?)\s*([ymwd]?)[a-z]*")
_PER_YEAR = {"": 1, "y": 1, "m": 12, "w": 52, "d": 365}
_OLDEST = 120  # NIH's table has a few ages in the hundreds
UNKNOWN = -2.0  # as a label: nobody said. Unlike an uncertain one, it never counts as 0 or 1
_UNKNOWN_NOTE = "Labels such as NA are unknown, and stay out of the loss and the figures."
_POLICY_TARGETS = {"one": 1.0, "zero": 0.0, "ignore": np.nan}
_UNCERTAIN_IS_POSITIVE = ("edema", "atelectasis")


def no_boxes() -> pd.DataFrame:
    types = {"image": str, "finding": str} | dict.fromkeys(BOX_COLUMNS, float)
    return pd.DataFrame(columns=list(types)).astype(types)


@dataclass(frozen=True, eq=False)
class RadiographTable:
    source: str  # an absolute path
    kind: str  # "chexpert", "chexpert-plus", "mimic", "nih", "rsna", "image-table" or "images"
    # By image id, as text: path, patient, view, sex, age, and part where the data set fixes its
    # test part. A table that is split three ways, or by its user, has a column `split` too.
    images: pd.DataFrame
    labels: pd.DataFrame  # the same index, and a column per finding: 1, 0, UNCERTAIN, UNKNOWN
    boxes: pd.DataFrame = field(default_factory=no_boxes)  # in each file's own pixels
    default_findings: tuple[str, ...] = ()
    notes: list[str] = field(default_factory=list)

    def targets(
        self, findings: Sequence[str], uncertain: Mapping[str, str] | None = None
    ) -> np.ndarray:
        """Float32 [images, findings], with NaN for an unknown or an ignored label."""
        policies = {self.column(name): policy for name, policy in (uncertain or {}).items()}
        columns = [self.column(name) for name in findings]
        targets = self.labels[columns].to_numpy(np.float32, copy=True)
        for values, name in zip(targets.T, columns, strict=True):
            default = "one" if column_key(name) in _UNCERTAIN_IS_POSITIVE else "zero"
            values[values == UNCERTAIN] = _POLICY_TARGETS[policies.get(name, default)]
        return np.where(targets == UNKNOWN, np.nan, targets)

    def __post_init__(self) -> None:
        if np.any(self.labels == UNKNOWN) and _UNKNOWN_NOTE not in self.notes:
            self.notes.append(_UNKNOWN_NOTE)

    def column(self, finding: str) -> str:
        """The table's own spelling of a finding."""
        for name in self.labels:
            if column_key(name) == column_key(finding):
                return str(name)
        raise InputError(
            f"{self.source} has no labels for {finding!r}. Its findings are: "
            f"{', '.join(self.labels) or 'none'}. Use those, or data that has this column."
        )

    def subset(self, ids: Iterable[str]) -> Self:
        wanted = pd.Index(list(ids), dtype=str, name="image")
        if len(absent := wanted[~wanted.isin(self.images.index)]):
            raise InputError(
                f"{self.source} lacks {len(absent)} of the images asked for, such as "
                f"{absent[0]!r}. Restore the data that the run was trained on."
            )
        return replace(
            self,
            images=self.images.loc[wanted],
            labels=self.labels.loc[wanted],
            boxes=self.boxes[self.boxes["image"].isin(wanted)].reset_index(drop=True),
        )

    def without(self, dropped: np.ndarray | pd.Series, reason: str) -> Self:
        """Leave out the marked images, and count them in a note."""
        if not dropped.any():
            return self
        if dropped.all():
            raise InputError(f"{self.source} has no image to use: all are {reason}")
        note = f"{dropped.sum():,} of {len(dropped):,} images are left out as {reason}"
        return replace(self.subset(self.images.index[~dropped]), notes=[*self.notes, note])

    def without_laterals(self) -> Self:
        reason = "lateral views. Training with `--set laterals=true` uses them."
        return self.without(self.images["view"] == LATERAL, reason)

    def without_missing(self) -> Self:
        """A published data set may be there in part; in a user's own table, it is a slip."""
        paths = self.images["path"]
        missing = np.array([not Path(path).is_file() for path in paths.tolist()])
        if not missing.any():
            return self
        first = paths.iloc[missing.argmax()]
        if self.kind == "image-table":
            raise InputError(
                f"{self.source} names {missing.sum():,} images that don't exist, first {first}. "
                "Paths are absolute or relative to the table: correct them, or remove the rows."
            )
        return self.without(missing, f"missing, first {first}. Unpack the images beside the table.")

    def marks(self, ids: Sequence[str]) -> Iterator[tuple[str, list[int]]]:
        """Each image with the marks that it and its copies are known by."""
        paths = self.images.loc[list(ids), "path"].tolist()
        return zip(ids, marks_of(paths, by_pixels=are_few(paths)), strict=True)

    @cached_property
    def pixel_keys(self) -> pd.Series | None:
        """By image, the same for copies of one picture; `None` where decoding all takes long."""
        if not are_few(paths := self.images["path"].tolist()):
            return None
        marks = list(marks_of(paths))
        own = {each[0] for each in marks if each}
        keys = [str(min(own.intersection(each), default="")) for each in marks]
        return pd.Series(keys, self.images.index)

    def fingerprint(self) -> str:
        """A digest of ids, patients, parts, labels and file sizes, wherever the files lie.

        Sizes stand in for the pixels, which would take an hour to read for CheXpert.
        """
        rows = self.images[["patient", "part"]].assign(
            size=[Path(path).stat().st_size for path in self.images["path"]]
        )
        digest = hashlib.sha256()
        for frame in (rows, self.labels.replace(UNKNOWN, 0).astype(int).sort_index(axis="columns")):
            digest.update(frame.sort_index().to_csv(lineterminator="\n").encode())
        return digest.hexdigest()


def image_frame(
    written: Sequence[str],
    paths: Sequence[str],
    patients: Sequence[str] | None = None,
    views: Sequence[str] | None = None,
    parts: Sequence[str] | None = None,
    *,
    sexes: Iterable[str] | None = None,
    ages: Iterable[str] | None = None,
) -> pd.DataFrame:
    """A table's `images`. Ids are names without suffix where unique, else paths as `written`."""
    stems = [_stem(text) for text in written]
    ids = stems if len(set(stems)) == len(stems) else list(written)
    columns = {
        "path": list(paths),
        "patient": ids if patients is None else list(patients),
        "view": "" if views is None else list(views),
        "part": "" if parts is None else list(parts),
        "sex": "" if sexes is None else [_SEXES.get(text.lower(), "") for text in sexes],
        "age": "" if ages is None else list(map(cache(_years), ages)),
    }
    return pd.DataFrame(columns, pd.Index(ids, dtype=str, name="image"), dtype=str)


def view_of(text: str) -> str:
    """AP, PA, LATERAL, or "" for any other spelling of a view."""
    spelled = re.sub(r"\b([AP])[-./]([AP])\b", r"\1\2", unicodedata.normalize("NFKC", text).upper())
    words = re.findall(r"[A-Z]+", spelled)
    # In "PA and lateral", a study's description, the first view named is the likelier.
    views = (_VIEWS[word] for word in words if word in _VIEWS)
    return LATERAL if words == ["L"] else next(views, "")


def views_in(columns: pd.DataFrame) -> list[str]:
    """Each row's view: lateral if any of its cells says so, else the first that one gives."""
    views = pd.Series("", columns.index, dtype=str)
    for _, cells in columns.items():
        given = cells.map({text: view_of(text) for text in cells.unique()})
        views = views.mask((views == "") | (given == LATERAL), given)
    return views.tolist()


def _years(text: str) -> str:
    """From 58, 58.0 or DICOM's 058Y and 003M; "" for anything else."""
    if not (match := _AGE.fullmatch(text.lower())):
        return ""
    years = int(float(match[1].replace(",", ".")) / _PER_YEAR[match[2]])
    return str(years) if years <= _OLDEST else ""


def _stem(text: str) -> str:
    name = text.replace("\\", "/").rpartition("/")[2]
    stem, _, suffix = name.rpartition(".")
    return stem if stem and not suffix.isdecimal() else name  # a DICOM UID has no suffix
