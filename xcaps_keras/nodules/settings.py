"""Settings of the nodule models. The defaults are the X-Caps paper's."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from xcaps_keras.core.schema import (
    ATTRIBUTE_SCALES,
    CALCIFICATION,
    MALIGNANCY,
    PROBABILITY_COLUMNS,
    SIZE,
    SIZE_RANGE_MM,
    Scale,
)
from xcaps_keras.core.settings import TrainingSettings

Loss = Literal["mse", "cross_entropy", "margin", "kl"]
Weight = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, lt=0.5)]

_TAKEN_NAMES = {
    *("nodule", "patient", "reading", "image", "mask", "scanner", "readers", "cohort", "fold"),
    *(MALIGNANCY, *PROBABILITY_COLUMNS, "p_malignant", "confidence", "prediction_set"),
    *(SIZE, CALCIFICATION),
}


class NoduleSettings(TrainingSettings):
    attributes: dict[str, Scale] = Field(
        ATTRIBUTE_SCALES, min_length=1, description="Each attribute's lowest and highest score"
    )
    size_concept: bool = Field(False, description="Add a capsule for the diameter")
    calcification_concept: bool = Field(False, description="Add a capsule for calcification")
    cohort_only: bool = Field(True, description="Learn from the paper's cohort alone")
    more_slices: str = Field(
        "", description="A table of the same nodules in 3D, whose next slices are learned too"
    )

    teacher: bool = Field(
        False, description="Blend a frozen DINOv2's opinion into the targets; it is downloaded"
    )

    pixels: Literal["ct", "outline"] = Field("ct", description="What the model sees")
    crop: Literal["outline", "field"] = Field(
        "outline", description="Stretch the outline's box, or cut `field_mm` around a point"
    )
    field_mm: float = Field(40.0, ge=10, le=200, description="Side of the field of view")
    patch_size: int = Field(32, ge=16, le=256, multiple_of=8, description="Its side in pixels")

    stem: Literal["paper", "segmenting"] = Field(
        "paper", description="One 9 x 9 convolution, or a U-Net that pools over its own mask"
    )
    filters: int = Field(256, ge=4, multiple_of=4, description="The first convolution's channels")
    turns: Literal[1, 4] = Field(4, description="Quarter turns of each segmenting filter")
    primary_types: int = Field(32, ge=1, description="Primary capsules at each position")
    primary_size: int = Field(8, ge=1, description="A primary capsule's dimensions")
    capsule_size: int = Field(16, ge=1, description="A concept capsule's dimensions")
    routing: Literal["sigmoid", "softmax"] = Field("sigmoid", description="The routing function")
    routing_iterations: int = Field(3, ge=1, description="Rounds of routing")
    length_margin: Share = Field(0.0, description="The capsule length of a scale's lowest score")
    capsule_gain: float = Field(1.0, gt=0, description="Multiplies the routed layer's matrices")
    head: Literal["vectors", "curves"] = Field(
        "vectors", description="Malignancy from whole capsules, or from a curve for each score"
    )
    initial_run: str = Field("", description="Start from this run's weights, or from `shipped`")

    target: Literal["distribution", "mean"] = Field(
        "distribution", description="Learn the readers' Gaussian, or regress their mean"
    )
    loss: Loss = Field("mse", description="The loss on the malignancy distribution")
    attribute_loss: Loss | Literal["huber", "absolute", "unbiased"] = Field(
        "mse", description="The loss on each concept; `unbiased` aims at the mean of a skewed score"
    )
    attribute_weight: Weight = Field(1.0, description="Weight of the concepts' summed loss")
    score_weight: Weight = Field(0.0, description="Weight of the expected score's error")
    reconstruction_weight: Weight = Field(0.512, description="Weight of the masked reconstruction")
    segmentation_weight: Weight = Field(0.0, description="Weight of the segmenting stem's mask")
    correction_weight: Weight = Field(
        0.0, description="Weight of the malignancy loss with some concepts set to the truth"
    )
    reader_power: Weight = Field(0.0, description="A nodule counts as its readers to this power")
    dropout: float = Field(
        0.0, ge=0, lt=1, description="Share of the segmenting stem's pooled features left out"
    )

    rotation_degrees: float = Field(45.0, ge=0, le=180, description="Largest random rotation")
    shift: Share = Field(0.1, description="Largest random shift, as a share of the patch")
    shear: Share = Field(0.1, description="Largest random shear")
    zoom: Share = Field(0.1, description="Largest random zoom")
    noise_hu: Weight = Field(0.0, description="Largest deviation of random pixel noise")
    sharpening: Weight = Field(
        0.0, description="Most of a slice's own detail that is added to it, as a sharp kernel does"
    )
    test_views: Literal[1, 2, 4, 8] = Field(1, description="Flips and turns averaged at inference")
    test_slices: int = Field(
        1, ge=1, le=15, description="Most slices of a nodule whose scores are averaged at inference"
    )

    @model_validator(mode="after")
    def _check_attributes(self) -> Self:
        for name, (low, high) in self.attributes.items():
            if name.lower() in _TAKEN_NAMES:
                raise ValueError(f"attributes: the name {name!r} is taken, so choose another")
            if low >= high:
                raise ValueError(f"attributes: {name}'s scale must rise, but is {low} to {high}")
        return self

    @property
    def concepts(self) -> dict[str, Scale]:
        """The scale of each concept capsule, in the capsules' order."""
        size = {SIZE: SIZE_RANGE_MM} if self.size_concept else {}
        calcification = {CALCIFICATION: (0.0, 1.0)} if self.calcification_concept else {}
        return self.attributes | size | calcification

    @property
    def averaged_slices(self) -> int:
        """Slices are chosen by the size that the model finds on them, and averaged as scores."""
        can_average = self.head == "curves" and self.size_concept and not self.needs_outline
        return self.test_slices if can_average else 1

    @property
    def needs_outline(self) -> bool:
        return "outline" in (self.pixels, self.crop)
