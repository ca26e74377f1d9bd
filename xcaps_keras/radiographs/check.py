"""`xcaps check` for radiographs."""

from collections.abc import Callable
from typing import NamedTuple

import pandas as pd

from xcaps_keras.core.check_report import CheckReport
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.folders import tables_in
from xcaps_keras.core.kinds import Kind, Source
from xcaps_keras.core.leaks import pixel_key
from xcaps_keras.core.schema import SPLIT, UNCERTAIN
from xcaps_keras.radiographs.data.headers import unapplied_tags
from xcaps_keras.radiographs.data.images import read_radiograph
from xcaps_keras.radiographs.data.table import UNKNOWN, RadiographTable

_LABELS = {"positive": 1.0, "negative": 0.0, "uncertain": UNCERTAIN, "unknown": UNKNOWN}
_BOX_SLACK_PX = 1


class _Decoded(NamedTuple):
    height: int
    width: int
    is_flat: bool
    mark: str | None
    tags: list[str]


def check_radiographs(
    source: Source, report: CheckReport, open_table: Callable[..., RadiographTable]
) -> None:
    table = report.read_rows(lambda: open_table(source.path, every_row=True))
    if table is None:  # the files can be checked all the same
        try:
            table = open_table(source.path, labelled=False, every_row=True)
        except InputError:
            return
        report.notes.append("Prediction needs no labels, and can use this table.")
    try:
        table = table.without_laterals()
        if table.kind != "image-table":  # whose missing files are errors, each listed below
            table = table.without_missing()
    except InputError as error:
        report.errors.append(str(error))
        return
    report.notes += table.notes
    if source.kind is Kind.IMAGES:
        report.notes.append("No table of labels was found: the images are for prediction only.")
        if source.path.is_dir():
            unused = [file.name for file in tables_in(source.path)]
            report.note_each("Tables that were not used; check each by its own path", unused)
    _count(table, report)
    _check_files(table, report)


def _count(table: RadiographTable, report: CheckReport) -> None:
    images = table.images
    report.counts["images"] = len(images)
    if table.labels.columns.empty:
        return
    if (images["patient"] != images.index).any():  # RSNA's ids, for one, are those of images
        report.counts["patients"] = images["patient"].nunique()
    parts = images.get(SPLIT, images["part"])
    keys = table.pixel_keys if SPLIT in images else None
    report.count_split(parts[parts != ""], images["patient"], keys)
    for view, count in images["view"].value_counts().items():
        report.counts[f"{view or 'unknown'} view"] = int(count)
    report.counts["boxes"] = len(table.boxes)
    for finding, labels in table.labels.items():
        counts = {name: int((labels == value).sum()) for name, value in _LABELS.items()}
        if not (table.labels == UNKNOWN).any(axis=None):
            del counts["unknown"]
        report.balance[str(finding)] = counts
    if len(table.default_findings) < len(table.labels.columns):
        report.notes.append(f"Learned by default: {', '.join(table.default_findings)}.")
    targets = pd.DataFrame(table.targets(list(table.labels)), images.index, table.labels.columns)
    for part, classes in targets.groupby(parts).nunique().iterrows():
        where = f" in the {part} part" if part else ""
        report.note_each(
            f"Findings with one class{where}, so no AUC", [*classes[classes < 2].index]
        )


def _check_files(table: RadiographTable, report: CheckReport) -> None:
    paths = table.images["path"].to_dict()
    decoded = report.read_files(lambda image: _decode(paths[image]), list(paths))
    files = pd.DataFrame(decoded.values(), list(decoded), _Decoded._fields)
    if files.empty:
        return
    report.note_each("Blank images, which get no score", [*files.index[files["is_flat"]]])
    for sentence, images in (tags := files["tags"].explode().dropna()).groupby(tags):
        report.note_each(f"{sentence} Such images", [*images.index])
    marks = files["mark"].dropna()
    report.note_each("Images that are copies of another", [*marks.index[marks.duplicated(False)]])

    boxes = table.boxes.join(files.add_prefix("image_"), on="image", how="inner")
    outside = (
        (boxes[["x", "y"]].min(axis="columns") < -_BOX_SLACK_PX)
        | (boxes["x"] + boxes["width"] > boxes["image_width"] + _BOX_SLACK_PX)
        | (boxes["y"] + boxes["height"] > boxes["image_height"] + _BOX_SLACK_PX)
    )
    report.note_each("Images with a box past their edge", [*boxes["image"][outside].unique()])
    report.note_each(
        "Images with a box for a finding that is labelled 0",
        sorted({b.image for b in boxes.itertuples() if table.labels.at[b.image, b.finding] == 0}),
    )


def _decode(path: str) -> _Decoded:
    pixels = read_radiograph(path)
    height, width = pixels.shape
    return _Decoded(
        height, width, not pixels.any(), pixel_key(pixels) or None, unapplied_tags(path)
    )
