"""How often a nodule's type and Lung-RADS category agree with LIDC-IDRI's readers.

Each nodule is clicked once, in the middle of its readers' outline. Beside the program stands one
reader, who is compared with the others in the same way.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.timing import print_header, print_row
from xcaps_keras.core.runs import Run
from xcaps_keras.ct.body import middle_of
from xcaps_keras.ct.formats.marks import Mark
from xcaps_keras.ct.formats.placing import body_of
from xcaps_keras.ct.measures import measure
from xcaps_keras.ct.nodule import mean_diameter
from xcaps_keras.ct.scans import Scan, Voxel, read_scan
from xcaps_keras.ct.table import read_nodule_table
from xcaps_keras.ct.volumes import read_volume
from xcaps_keras.finder.finder import Finder
from xcaps_keras.review.lung_rads import category_name
from xcaps_keras.review.reading import Reader

FOLD = 4  # of the shipped X-Caps: the finder did not train on its validation and test patients
SOLID_FROM, SUBSOLID_UP_TO = 4.5, 3.5  # of LIDC's texture


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.categories", description=__doc__)
    parser.add_argument("table", type=Path, help="a nodule table with 3D patches and masks")
    parser.add_argument("--part", choices=("validation", "test"), default="test")
    options = parser.parse_args()
    run, table = Run.open("shipped"), read_nodule_table(options.table)
    reader = Reader(run.task.load(run), Finder.load())
    chosen = table.readings[table.readings["nodule"].isin(getattr(run.splits[FOLD], options.part))]
    calcified = table.nodules["calcification"] >= 0.5
    rows = pd.DataFrame(
        {"calcified": calcified[nodule], **_row(reader, readings)}
        for nodule, readings in chosen.groupby("nodule")
    )
    print_header("Share of", "The program", "One reader, against the others")
    for name, cells in _figures(rows).items():
        print_row(name, *(f"{each.mean():.0%} of {len(each)}" for each in cells))


def _row(reader: Reader, readings: pd.DataFrame) -> dict[str, Any]:
    scan = read_scan(readings["image"].iloc[0])
    masks = np.array([read_volume(Path(file))[0] > 0 for file in readings["mask"] if file])
    consensus, texture = masks.mean(axis=0) >= 0.5, readings["texture"].to_numpy(float)
    body = body_of(np.argwhere(consensus))
    middle = Voxel(body.largest_slice, *middle_of(body.sections[body.largest_slice]))
    [nodule] = reader.read(scan, [Mark("", scan.point_of(middle))])
    return {
        "texture": texture.mean(),
        "type": nodule.nodule_type,
        "category": nodule.category and nodule.category.name,
        "true category": _solid_category(consensus, scan),
        "others' texture": texture[1:].mean(),
        "reader's texture": texture[0],
        "others' category": _solid_category(masks[1:].mean(axis=0) >= 0.5, scan),
        "reader's category": _solid_category(masks[0], scan),
    }


def _solid_category(mask: np.ndarray, scan: Scan) -> str | None:
    if not mask.any():
        return None
    sizes = measure(body_of(np.argwhere(mask)), scan).values
    diameter = mean_diameter(sizes["long_axis_mm"] or 0, sizes["short_axis_mm"] or 0)
    return category_name("solid", diameter, diameter)


def _figures(rows: pd.DataFrame) -> dict[str, tuple[pd.Series, pd.Series]]:
    """A nodule with no outline has no type, and counts as wrong. A reader's 4 or 5 is solid."""
    says_solid, others = rows["reader's texture"] > SUBSOLID_UP_TO, rows["others' texture"]
    plain = rows[(rows["texture"] >= SOLID_FROM) & ~rows["calcified"]]
    return {
        "Solid nodules called solid": (
            rows["type"][rows["texture"] >= SOLID_FROM] == "solid",
            says_solid[others >= SOLID_FROM],
        ),
        "Subsolid nodules called part-solid or non-solid": (
            rows["type"][rows["texture"] <= SUBSOLID_UP_TO].isin(["part-solid", "non-solid"]),
            ~says_solid[others <= SUBSOLID_UP_TO],
        ),
        "Solid, uncalcified nodules with the category of the readers' outline": (
            plain["category"] == plain["true category"],
            plain["reader's category"] == plain["others' category"],
        ),
    }


if __name__ == "__main__":
    main()
