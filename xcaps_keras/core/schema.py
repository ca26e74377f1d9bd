"""Names and scales that tables, models and reports share."""

FOLDS = 5
SPLIT = "split"  # a column of a user's table, which takes the place of the folds
SPLIT_PARTS = ("train", "validation", "test")

# Nodules
OUTLINES = "lidc-outlines"
OUTLINES_NOTICE = (
    "lidc-outlines holds the radiologists' outlines and scores but no CT pixels. For real CT, run "
    "`xcaps prepare lidc DICOM_ROOT --out DIR`, then `xcaps train --model xcaps --data DIR`."
)
ATTRIBUTES = ("subtlety", "sphericity", "margin", "lobulation", "spiculation", "texture")
MALIGNANCY = "malignancy"
MALIGNANCY_LEVELS = (1, 2, 3, 4, 5)
PROBABILITY_COLUMNS = tuple(f"p{level}" for level in MALIGNANCY_LEVELS)
SIZE = "size"  # a concept, in mm: the diameter of the circle with the outline's area
CALCIFICATION = "calcification"  # a concept, 0..1: the share of readers who saw any
NO_CALCIFICATION = 6  # LIDC's category for "absent"
SIZE_RANGE_MM = (2.0, 50.0)

Scale = tuple[float, float]
ATTRIBUTE_SCALES: dict[str, Scale] = dict.fromkeys(ATTRIBUTES, (1.0, 5.0))

AIR_HU = -1024.0
DENSEST_HU = 3072.0

# Radiographs
BOX_COLUMNS = ("x", "y", "width", "height")
UNCERTAIN = -1.0
AP_THRESHOLDS = (0.3, 0.4, 0.5, 0.6)  # the IoUs at which a box counts as found

DISCLAIMER = (
    "Research software, not a medical device. It predicts radiologists' ratings, not pathology."
)
