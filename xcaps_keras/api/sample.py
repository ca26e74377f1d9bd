"""`xcaps sample`."""

from pathlib import Path

import pandas as pd

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import PathLike
from xcaps_keras.core.outputs import replacing
from xcaps_keras.core.tables import write_table
from xcaps_keras.ct.nifti import NIFTI_SUFFIXES, SYNTHETIC, write_nifti
from xcaps_keras.ct.phantom import NODULES, make_phantom


def sample(out: PathLike, *, overwrite: bool = False) -> tuple[Path, Path]:
    """Write a synthetic chest CT with four different nodules, to try the other commands on.

    `out` is a NIfTI file, such as `phantom.nii.gz`. The nodules' LPS positions go beside it, into
    `phantom.csv`. Returns both paths.
    """
    scan = Path(out).expanduser()
    suffix = next((one for one in NIFTI_SUFFIXES if scan.name.lower().endswith(one)), None)
    if suffix is None:
        raise InputError(f"--out {out} is no NIfTI file's name. Give one, such as phantom.nii.gz.")
    table = scan.with_name(f"{scan.name[: -len(suffix)]}.csv")
    with replacing("sample", scan.parent, [scan.name, table.name], overwrite=overwrite) as stage:
        write_nifti(stage / scan.name, *make_phantom(), description=SYNTHETIC)
        rows = [(nodule.name, *nodule.centre) for nodule in NODULES]
        write_table(pd.DataFrame(rows, columns=["nodule", "x", "y", "z"]), stage / table.name)
    return scan, table
