"""Figures quoted from the two papers. None was measured with this package."""

from typing import Any

from xcaps_keras.core.schema import ATTRIBUTES, MALIGNANCY
from xcaps_keras.registry import TaskName


def _table(columns: tuple[str, ...], rows: dict[str, tuple[float | None, ...]]) -> dict[str, Any]:
    return {name: dict(zip(columns, row, strict=True)) for name, row in rows.items()}


PUBLISHED: dict[TaskName, dict[str, Any]] = {
    "nodules": {
        "source": "LaLonde, Torigian and Bagci, “Encoding Visual Attributes in Capsules for "
        "Explainable Medical Diagnoses”, MICCAI 2020",
        "lidc_within_one": _table(
            (*ATTRIBUTES, MALIGNANCY),
            {
                "X-Caps": (0.9039, 0.8544, 0.8414, 0.7069, 0.7523, 0.9310, 0.8639),
                "X-Caps, regressing the mean score": (*[None] * 6, 0.8309),
                "X-Caps, no reconstruction": (*[None] * 6, 0.8030),
                "X-Caps, routing softmax": (*[None] * 6, 0.8069),
                "CapsNet": (*[None] * 6, 0.7704),
                "HSCNN, a 3D CNN": (0.719, 0.552, 0.725, None, None, 0.834, 0.8420),
            },
        ),
    },
    "radiographs": {
        "source": "Mobiny, Yuan, Cicalese and Nguyen, “DECAPS: Detail-Oriented Capsule Networks”, "
        "MICCAI 2020",
        "chexpert_auc": _table(
            ("Cardiomegaly", "Edema", "Consolidation", "Atelectasis", "Pleural Effusion", "mean"),
            {
                "Inception-v3": (0.841, 0.876, 0.891, 0.833, 0.921, 0.8724),
                "DenseNet121": (0.832, 0.941, 0.899, 0.858, 0.934, 0.8928),
                "DenseNet121 + Hide-and-Seek": (0.849, 0.940, 0.904, 0.867, 0.938, 0.8996),
                "CapsNet": (0.835, 0.915, 0.890, 0.845, 0.949, 0.8868),
                "DECAPS": (0.852, 0.935, 0.897, 0.865, 0.946, 0.8990),
                "DECAPS + Peekaboo": (0.895, 0.972, 0.913, 0.883, 0.978, 0.9282),
            },
        ),
        "chexpert_ablation": _table(
            ("auc",),
            {
                "Inverted routing alone": (0.8724,),
                "With drop": (0.8990,),
                "With crop": (0.9106,),
                "With drop and crop": (0.9156,),
                "With drop, crop and distillation": (0.9282,),
            },
        ),
        "rsna": _table(
            ("accuracy", "miou", "ap_0.3", "ap_0.4", "ap_0.5", "ap_0.6"),
            {
                "Inception-v3 + Hide-and-Seek": (0.8714, 0.314, 0.417, 0.370, 0.241, 0.194),
                "DECAPS level 1": (0.8625, 0.401, 0.642, 0.537, 0.460, 0.322),
                "DECAPS level 2": (0.9402, 0.509, 0.800, 0.771, 0.594, 0.471),
                "Faster R-CNN, trained on boxes": (0.9277, 0.611, 0.887, 0.853, 0.718, 0.561),
            },
        ),
    },
}
