"""The findings as `nodules.csv`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from xcaps_keras.core.schema import MALIGNANCY, PROBABILITY_COLUMNS
from xcaps_keras.ct.formats.finding import CENTRE_COLUMNS, Finding
from xcaps_keras.ct.measures import MEASUREMENTS


def write_nodule_table(file: Path, findings: Sequence[Finding]) -> None:
    # Slow to import, and the explanation of one position needs neither.
    import pandas as pd

    from xcaps_keras.core.tables import write_table

    write_table(pd.DataFrame(map(_row, findings)), file)


def _row(finding: Finding) -> dict[str, Any]:
    content = finding.content

    def columns(*keys: str) -> dict[str, Any]:
        return {key: content[key] for key in keys if key in content}

    return {
        "nodule": finding.name,
        **dict(zip(CENTRE_COLUMNS, content["centre_lps"], strict=True)),
        "label": finding.label,
        **columns("nodule_found", "p_nodule", *MEASUREMENTS, MALIGNANCY),
        **dict(zip(PROBABILITY_COLUMNS, content["distribution"], strict=True)),
        **columns("p_malignant", "p_malignant_calibrated", "p_outcome", "confidence"),
        **content["attributes"],
        "prediction_set": " ".join(map(str, content["prediction_set"])),
        **columns("detector_score"),
        "also_marked_as": "; ".join(content["also_marked_as"]),
        "warning": " ".join(content["warnings"]),
    }
