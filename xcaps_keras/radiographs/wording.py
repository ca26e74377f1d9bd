"""Sentences that a radiograph's page, its report and its training share."""

DISCLAIMER = (
    "Research software, not a medical device. It predicts a data set's labels, not a diagnosis."
)
FEW_POSITIVES = 10


def other_hospital_note(subject: str) -> str:
    """`subject` ends in its verb, as in "This image looks"."""
    return (
        f"{subject} different from the films that the model was calibrated on, as films from "
        "another hospital do. Its probabilities may then be too high or too low. `xcaps calibrate` "
        "fits them to about 100 of your own labelled films."
    )


def few_positives_warning(positives: dict[str, int], fix: str = "") -> str | None:
    """`positives` counts each finding's positives among the images that set its threshold."""
    few = [f"{name} ({count})" for name, count in positives.items() if count < FEW_POSITIVES]
    if not few:
        return None
    return (
        f"The images that set the thresholds have fewer than {FEW_POSITIVES} positives of "
        f"{', '.join(few)}. Such a threshold is little more than a guess. {fix}"
    ).strip()


def spoken(finding: str) -> str:
    return finding.replace("_", " ")
