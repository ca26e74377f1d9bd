"""A table's findings and images under the names that a run knows them by."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.report.overlap import KNOWN_AS
from xcaps_keras.core.runs import Run
from xcaps_keras.core.tables import column_key
from xcaps_keras.radiographs.data.table import RadiographTable

# Names of one finding. RSNA's `Pneumonia` is what its readers boxed as an opacity.
_SYNONYMS = (
    ("Effusion", "Pleural Effusion"),
    ("Lung Opacity", "Airspace Opacity", "Opacity"),
    ("Edema", "Oedema", "Pulmonary Edema", "Pulmonary Oedema"),
    ("Infiltration", "Infiltrate"),
)
FITTED_FILE = "fitted.json"  # the marks of the images that `xcaps calibrate` fitted a run to
_RSNA_NAMES = ("Pneumonia", "Lung Opacity")
_NIH_PATIENT = re.compile(r"nih-256/.*patient0*(\d+)/")


def with_run_names(table: RadiographTable, run: Run) -> RadiographTable:
    """The run's spelling for each finding, and a note that names the columns it has no use for."""
    findings = run.config.settings["findings"]
    spelling = {column_key(name): name for name in findings}
    own = [*map(column_key, table.labels)]
    for group in (*_SYNONYMS, *[_RSNA_NAMES] * (table.kind == "rsna")):
        keys = [*map(column_key, group)]
        theirs = [
            key for key in keys if key in own and (key not in spelling or group is _RSNA_NAMES)
        ]
        ours = [spelling[key] for key in keys if key in spelling and key not in own]
        if theirs and ours:
            spelling[theirs[0]] = ours[0]
    names = {name: spelling.get(column_key(name), name) for name in table.labels}
    notes = [
        f"The column {name} is read as {ours}."
        for name, ours in names.items()
        if column_key(name) != column_key(ours)
    ]
    if unused := [name for name, ours in names.items() if ours not in findings]:
        notes.append(f"These columns are not used, as the model lacks them: {', '.join(unused)}.")
    return replace(
        table,
        labels=table.labels.rename(columns=names),
        boxes=table.boxes.replace({"finding": names}),
        notes=[*table.notes, *notes],
    )


def labelled_findings(table: RadiographTable, run: Run) -> list[str]:
    """Those of the run's that a table `with_run_names` has: at least one."""
    learned = run.config.settings["findings"]
    if findings := [name for name in learned if name in table.labels]:
        return findings
    raise InputError(
        f"{table.source} has no labels for {', '.join(learned)}, which {run.name} predicts. Its "
        f"columns are {', '.join(table.labels)}. Rename one, or use `xcaps predict`."
    )


def without_fitted(table: RadiographTable, run: Run) -> RadiographTable:
    """Without the patients whose images `xcaps calibrate` has fitted the run to."""
    if not (run.path / FITTED_FILE).is_file():
        return table
    fitted, patients = (
        set(json.loads((run.path / FITTED_FILE).read_bytes())),
        table.images["patient"],
    )
    seen = [image for image, marks in table.marks(patients.index) if fitted.intersection(marks)]
    reason = f"films of the patients that {run.name} was calibrated on."
    return table.without(patients.isin(patients[seen]), reason)


def with_public_names(table: RadiographTable, run: Run) -> RadiographTable:
    """For the downloads of NIH and RSNA, where the shipped model learned from that very image or
    patient, the id that it has for them. Its samples are smaller copies, under other names."""
    ids: Sequence[str] = [
        x for fold in run.splits.values() for x in (*fold.train, *fold.validation)
    ]
    if table.kind == "nih":
        known = {found[1]: each for each in ids if (found := _NIH_PATIENT.match(each))}
        names = table.images["patient"].str.lstrip("0")
    else:
        known = {PurePosixPath(each).stem: each for each in ids if each.startswith("rsna-448/")}
        names = table.images["path"].map(lambda path: PurePosixPath(path).stem)
    aliases = [known.get(name, "") for name in names]
    return replace(table, images=table.images.assign(**{KNOWN_AS: aliases}))
