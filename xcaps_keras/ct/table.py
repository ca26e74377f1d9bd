"""The nodule table: `readings.csv`, with a row per reader and nodule, and the patches it names."""

import hashlib
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd

from xcaps_keras.core.columns import NO_PATIENTS, check_filled, patient_column, read_patients
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import PathLike
from xcaps_keras.core.leaks import pixel_key
from xcaps_keras.core.progress import progress
from xcaps_keras.core.row_faults import refuse_rows, refusing_together, sound_rows
from xcaps_keras.core.schema import (
    ATTRIBUTE_SCALES,
    CALCIFICATION,
    MALIGNANCY,
    MALIGNANCY_LEVELS,
    NO_CALCIFICATION,
    OUTLINES,
    SPLIT,
    Scale,
)
from xcaps_keras.core.split_column import read_split
from xcaps_keras.core.tables import (
    BLANKS,
    columns_of,
    has_columns,
    numbers,
    read_table,
    resolve_path,
)
from xcaps_keras.ct.outcome_column import (
    OUTCOME,
    blanks_note,
    read_outcomes,
)
from xcaps_keras.ct.patches import Patch, read_patch
from xcaps_keras.ct.volume_header import StatedSpacing
from xcaps_keras.ct.volumes import open_volume, read_volume, volume_suffix

logger = logging.getLogger(__name__)

READINGS_FILE = "readings.csv"
FORMAT_VERSION = 1  # implied where the table has no format_version column
COHORT_READERS = (3, 4)
UNDECIDED = 3  # the malignancy that is neither benign nor malignant
_TEXT_COLUMNS = ["nodule", "patient", "reading", "image", "mask", "scanner"]


@dataclass(frozen=True, eq=False)
class NoduleTable:
    source: str  # an absolute path, or "lidc-outlines"
    readings: pd.DataFrame  # the text columns, with absolute paths, then any scores as floats
    attributes: tuple[str, ...] = ()
    draw: Callable[[str], Patch] | None = None  # makes the patches of a table without files
    remarks: tuple[str, ...] = ()  # the notes that arose while reading
    spacing: StatedSpacing = None  # of images whose header is blank, unless `spacings` has theirs
    spacings: Mapping[str, str] = field(default_factory=dict)  # by nodule, from the table's column
    _warned: set[str] = field(default_factory=set, init=False, repr=False)

    @property
    def kind(self) -> str:
        return "nodule-table" if self.has_pixels else OUTLINES

    @property
    def has_pixels(self) -> bool:
        return self.draw is None

    @property
    def has_ratings(self) -> bool:
        return MALIGNANCY in self.readings

    @property
    def has_outcomes(self) -> bool:
        return OUTCOME in self.readings

    @cached_property
    def has_masks(self) -> bool:
        return not self.has_pixels or bool((self.readings["mask"] != "").any())

    @cached_property
    def nodules(self) -> pd.DataFrame:
        """A row per nodule, with the readers' mean scores."""
        by_nodule = self.readings.groupby("nodule", sort=False)
        nodules = by_nodule[["patient", "scanner"]].first().assign(readers=by_nodule.size())
        for column in self.readings.filter([SPLIT, OUTCOME]):
            nodules[column] = by_nodule[column].first()
        if not self.has_ratings:
            return nodules.assign(cohort=nodules[OUTCOME].notna()) if self.has_outcomes else nodules
        nodules = nodules.join(by_nodule[[*self.attributes, MALIGNANCY]].mean())
        nodules["malignancy_sd"] = by_nodule[MALIGNANCY].std(ddof=0)
        if CALCIFICATION in self.readings:
            category = self.readings[CALCIFICATION]
            seen = (category != NO_CALCIFICATION).astype(float).where(category.notna())
            nodules[CALCIFICATION] = seen.groupby(self.readings["nodule"]).mean()
        decided = ~np.isclose(nodules[MALIGNANCY], UNDECIDED)
        nodules["cohort"] = nodules["readers"].isin(COHORT_READERS) & decided
        return nodules

    @property
    def patients(self) -> pd.Series:
        return self.nodules["patient"]

    @property
    def strata(self) -> pd.Series:
        """What folds balance: benign, undecided or malignant, in the cohort or outside it."""
        return np.sign(self.nodules[MALIGNANCY] - UNDECIDED) + 3 * self.nodules["cohort"]

    @property
    def notes(self) -> list[str]:
        """What a user should know about the table, though it is no error."""
        notes = list(self.remarks)
        crowded = int((self.nodules["readers"] > max(COHORT_READERS)).sum())
        if crowded and self.has_ratings:
            notes.append(
                f"{crowded} of the nodules have more than four readings (in LIDC-IDRI, two "
                "nodules that touch) and are left out of the cohort."
            )
        for name in self.attributes:
            if blank := int(self.readings[name].isna().sum()):
                notes.append(f"{name} is blank in {blank} of the readings.")
        return notes

    def patch(self, nodule: str, *, warn: bool = True) -> Patch:
        """Each kind of doubt about a header is logged once for the table."""
        if self.draw is not None:
            return self.draw(nodule)
        image, masks = self._files[nodule]
        mask_files = [Path(mask) if mask else None for mask in masks] if self.has_masks else None
        patch = self._read(nodule, mask_files)
        for note in set(patch.notes if warn else ()) - self._warned:
            self._warned.add(note)
            logger.warning("%s: %s `xcaps check` lists any others.", image, note)
        return patch

    @cached_property
    def pixel_keys(self) -> pd.Series:
        """By nodule, the `pixel_key` of its middle slice; "" if there is none that can be read."""

        def key(nodule: str) -> str:
            try:
                patch = self._read(nodule, None)
            except InputError:
                return ""
            return pixel_key(patch.image[patch.middle])

        ids = self.nodules.index
        if not self.has_pixels:
            return pd.Series("", ids, str)
        return pd.Series(
            list(map(key, progress(ids, "Looking for copies", unit="nodule"))), ids, str
        )

    def fingerprint(self) -> str:
        """A digest of the ids, scores and images, wherever they lie and in any row order."""
        rows = self.readings.drop(columns=["reading", "image", "mask", "scanner"])
        # Earlier releases passed over these columns, and their runs must still know their tables.
        rows = rows.drop(columns=[SPLIT, OUTCOME] if self.has_ratings else SPLIT, errors="ignore")
        if self.has_pixels:
            digests = {image: _digest(Path(image)) for image in self.readings["image"].unique()}
            rows["image"] = self.readings["image"].map(digests)
        lines = rows.sort_index(axis="columns").to_csv(index=False).splitlines()
        return hashlib.sha256("\n".join(sorted(lines)).encode()).hexdigest()

    def _read(self, nodule: str, masks: list[Path | None] | None) -> Patch:
        image, stated = Path(self._files[nodule][0]), self.spacings.get(nodule)
        # A real header wins, so the column of a table that has real ones may hold anything.
        is_needed = stated and image.is_file() and open_volume(image).is_blank
        return read_patch(image, masks, stated if is_needed else self.spacing)

    @cached_property
    def _files(self) -> dict[str, tuple[str, list[str]]]:
        files: dict[str, tuple[str, list[str]]] = {}
        for nodule, image, mask in self.readings[["nodule", "image", "mask"]].to_numpy():
            files.setdefault(nodule, (image, []))[1].append(mask)
        return files


@refusing_together
def read_nodule_table(
    path: PathLike, *, attributes: Mapping[str, Scale] = ATTRIBUTE_SCALES, labelled: bool = True
) -> NoduleTable:
    """Read a table, or the folder that holds it. Without `labelled`, labels are left unread.

    The labels are readers' ratings, proven outcomes, or both.
    """
    source = Path(path).resolve()
    file = source / READINGS_FILE if source.is_dir() else Path(path).absolute()
    rated = labelled and not _has_outcomes_alone(file)
    patient = patient_column(columns_of(file, ["nodule", "image"])) or "patient"
    filled = ["nodule", patient, "image", MALIGNANCY] if rated else ["nodule", "image"]
    required = [*filled, *attributes] if rated else filled
    optional = [*_TEXT_COLUMNS, CALCIFICATION, OUTCOME, SPLIT, "spacing", "format_version"]
    rows = read_table(file, required, [name for name in optional if name not in required])
    _check_version(rows, file)
    for column in filled:
        check_filled(numbers(rows, column, file) if column == MALIGNANCY else rows[column], file)
    if labelled and (patients := read_patients(rows, file)) is not None:
        rows["patient"] = patients
    rows = sound_rows(rows, file)

    readings = rows.reindex(columns=_TEXT_COLUMNS, fill_value="")
    for column in ("image", "mask"):
        paths = {text: _path(file, text, column) for text in set(readings[column])}
        readings[column] = readings[column].map(paths)
    for column in ("patient", "image"):
        _check_one_per_nodule(readings, rows, column, file)
    table = partial(NoduleTable, str(source), spacings=_spacings(rows))
    if not labelled:
        return table(sound_rows(readings, file))

    _check_readings_differ(readings, file)
    notes = []
    if "patient" not in rows:
        readings["patient"] = readings.groupby("image")["nodule"].transform("first")
        notes = [NO_PATIENTS]
    parts, split_notes = read_split(rows, readings["nodule"])
    if parts is not None:
        readings[SPLIT] = parts
    notes += split_notes
    if not rated:
        readings[OUTCOME] = _outcomes(readings, rows, file)
        notes += blanks_note(readings.groupby("nodule")[OUTCOME].first())
        return table(sound_rows(readings, file), remarks=tuple(notes))

    scales = {**attributes, MALIGNANCY: (MALIGNANCY_LEVELS[0], MALIGNANCY_LEVELS[-1])}
    if CALCIFICATION in rows:
        scales[CALCIFICATION] = (1, NO_CALCIFICATION)
    for column, scale in scales.items():
        readings[column] = _scores(rows, column, scale, file)
    if OUTCOME in rows and OUTCOME not in attributes:
        outcomes = _outcomes(readings, rows, file, needed=False)
        if (known := outcomes.groupby(readings["nodule"]).first().notna()).any():
            readings[OUTCOME] = outcomes
            if not known.all():
                notes.append(f"{(~known).sum():,} of {len(known):,} nodules have no {OUTCOME}.")
    readings = sound_rows(readings, file)
    return table(readings, tuple(attributes), remarks=tuple(notes))


def table_of_patches(source: Path, files: Sequence[Path]) -> NoduleTable:
    """An unlabelled table of patch files. Ids are their names, or paths where names repeat."""
    names = [file.name[: -len(volume_suffix(file) or file.suffix) or None] for file in files]
    if len(set(names)) < len(names):
        names = [file.relative_to(source).as_posix() for file in files]
    readings = pd.DataFrame({"nodule": names, "image": [str(file.absolute()) for file in files]})
    return NoduleTable(
        str(source.resolve()), readings.reindex(columns=_TEXT_COLUMNS, fill_value="")
    )


def _path(table: Path, text: str, column: str) -> str:
    return "" if column == "mask" and text.lower() in BLANKS else str(resolve_path(table, text))


def _spacings(rows: pd.DataFrame) -> dict[str, str]:
    if "spacing" not in rows:
        return {}
    given = rows[~rows["spacing"].str.lower().isin(BLANKS)]
    cells = given["spacing"].str.replace(r"^(\d+),(\d+)$", r"\1.\2", regex=True)  # a decimal comma
    return dict(zip(given["nodule"], cells, strict=True))


def _has_outcomes_alone(file: Path) -> bool:
    if not has_columns(file, [OUTCOME]):
        return False
    if not has_columns(file, [MALIGNANCY]):
        return True
    return bool(
        (read_table(file, [MALIGNANCY])[MALIGNANCY].str.lower().isin(BLANKS)).all()
    )  # a template, unfilled


def _outcomes(
    readings: pd.DataFrame, rows: pd.DataFrame, file: Path, needed: bool = True
) -> pd.Series:
    """One of a nodule's rows is enough to give its outcome."""
    given = readings.assign(**{OUTCOME: read_outcomes(rows, file, needed=needed)})
    _check_one_per_nodule(given.dropna(subset=OUTCOME), rows, OUTCOME, file)
    return given.groupby("nodule")[OUTCOME].transform("first")


def _check_version(rows: pd.DataFrame, file: Path) -> None:
    if "format_version" in rows:
        version = numbers(rows, "format_version", file).max()
        if version > FORMAT_VERSION:
            raise InputError(
                f"has format version {version:g}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade xcaps-keras.",
                file=file,
            )


def _check_one_per_nodule(
    readings: pd.DataFrame, typed: pd.DataFrame, column: str, file: Path
) -> None:
    def problem(line: int) -> str:
        nodule = readings.at[line, "nodule"]
        first = (readings["nodule"] == nodule).idxmax()
        return (
            f"nodule {nodule!r} has {column} {typed.at[line, column]!r} here and "
            f"{typed.at[first, column]!r} on line {first}. A nodule has one {column}: correct the "
            "row, or give different nodules different ids."
        )

    firsts = readings.groupby("nodule")[column].transform("first")
    refuse_rows(file, readings[column] != firsts, problem)


def _check_readings_differ(readings: pd.DataFrame, file: Path) -> None:
    refuse_rows(
        file,
        readings.duplicated(["nodule", "reading"]) & (readings["reading"] != ""),
        lambda line: (
            f"reading {readings.at[line, 'reading']!r} of nodule {readings.at[line, 'nodule']!r} "
            "is listed twice. Remove one of the rows."
        ),
    )


def _scores(rows: pd.DataFrame, column: str, scale: Scale, file: Path) -> pd.Series:
    scores = numbers(rows, column, file).astype(float)
    low, high = scale
    meaning = f" (LIDC's categories: {high} means none)" if column == CALCIFICATION else ""
    refuse_rows(
        file,
        scores.notna() & ~scores.between(low, high),
        lambda line: (
            f"{column} is {rows.at[line, column]}, outside its scale of {low:g} to {high:g}"
            f"{meaning}. Correct the score."
        ),
    )
    return scores


def _digest(image: Path) -> str:
    if not image.is_file():
        raise InputError("does not exist. Correct its path in the nodule table.", file=image)
    header_only = volume_suffix(image) in (".mhd", ".nhdr")
    pixels = read_volume(image)[0].tobytes() if header_only else b""
    return hashlib.sha256(image.read_bytes() + pixels).hexdigest()
