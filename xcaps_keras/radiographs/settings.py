"""Settings of the radiograph models."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from xcaps_keras.core.settings import TrainingSettings

Stage = Annotated[int, Field(ge=1, le=4)]
# Those that act on a trained network's scores, and not on the network.
CALIBRATION_SETTINGS = ("calibrate", "target_sensitivity", "least_specificity", "normal_call_share")


class RadiographSettings(TrainingSettings):
    """The defaults are the DECAPS paper's."""

    # Labels
    findings: tuple[str, ...] = Field(
        (), description="Findings to learn, separated by commas; empty is the data set's default"
    )
    uncertain: dict[str, Literal["one", "zero", "ignore"]] = Field(
        {}, description="What an uncertain label counts as, such as `Edema:ignore,Atelectasis:one`"
    )
    balance: float = Field(
        0.0, ge=0, le=1, description="A positive counts as negatives per positive, to this power"
    )
    laterals: bool = Field(False, description="Keep lateral views")

    # Features
    trim_borders: bool = Field(False, description="Cut off plain borders of any shade")
    backbone: Literal["inception_v3", "densenet121", "resnet18", "resnet50", "dinov2_small"] = (
        Field("inception_v3", description="The network that turns pixels into a grid of features")
    )
    backbone_weights: str = Field(
        "imagenet", description="`imagenet` for the published weights, `random` or a file"
    )
    stages: tuple[Stage, ...] = Field(
        (3,), min_length=1, description="Backbone stages to join; the last listed sets the grid"
    )
    image_size: int = Field(448, ge=32, le=2048, description="Side of the backbone's input")
    train_backbone: bool = Field(True, description="Train the backbone along with the head")
    frozen_stages: int = Field(
        0,
        ge=0,
        le=3,
        description="Lower stages of a trained ResNet or DINOv2 that stay as they are",
    )
    cache_features: bool = Field(True, description="Keep a frozen backbone's features on disk")
    standardise: bool = Field(False, description="Standardise features on the training part")
    brightness: bool = Field(
        False, description="Add grey level, and its excess over a normal chest"
    )
    hidden_channels: int = Field(
        0, ge=0, description="Width of a ReLU layer on the grid; 0 is none"
    )
    neighbourhood: int = Field(1, ge=1, description="Side, in cells, of a moving mean on the grid")
    flip: bool = Field(False, description="Mirror half of the training images")
    altered_copies: bool = Field(
        False,
        description="Also train on a copy of each image with other contrast, sharpness and framing",
    )
    dropout: float = Field(0.0, ge=0, lt=1, description="Share of feature channels left out")

    # Capsules
    heads: int = Field(4, ge=1, description="Head capsules at each position")
    head_dimensions: int = Field(64, ge=1, description="Size of a head capsule")
    class_dimensions: int = Field(16, ge=2, description="Size of a finding's capsule")
    routing_iterations: int = Field(3, ge=1, description="Rounds of routing")
    inverted_routing: bool = Field(True, description="Positions compete, instead of findings")
    coordinates: bool = Field(True, description="Add each position's row and column to its votes")
    position_prior: float = Field(
        0.0,
        ge=0,
        description="Power of the prior on places that routing or pooling starts from; 0 is off",
    )
    quiet_weight: float = Field(
        0.0, ge=0, description="Weight of the loss on evidence in images without the finding"
    )
    regularisation: float = Field(
        1.0, ge=0, description="Weight of head activation regularisation; 0 is off"
    )
    template_rate: float = Field(1e-4, gt=0, description="Step of the regulariser's templates")

    # Further looks at an image
    crop: bool = Field(True, description="Also train on the region that a head attends to")
    drop: bool = Field(True, description="Also train with that region blanked")
    distillation: bool = Field(True, description="Predict again on each finding's region")
    crop_threshold: float = Field(0.5, gt=0, le=1, description="Map level that a crop encloses")
    crop_softness: float = Field(
        0.0, ge=0, le=1, description="Range of map levels over which a crop's edge glides; 0 jumps"
    )
    drop_threshold: float = Field(0.3, gt=0, le=1, description="Map level that a drop blanks")
    peekaboo_on: Literal["image", "features"] = Field(
        "image", description="What is cropped, dropped and hidden; `features` saves backbone passes"
    )
    crop_detail: int = Field(
        2, ge=1, le=8, description="Image crops are cut from this many times `image_size`"
    )
    hide_and_seek: float = Field(
        0.0, ge=0, lt=1, description="Chance of blanking each cell of a 4 x 4 grid; 0 is off"
    )

    # Probabilities and calls
    calibrate: bool = Field(False, description="Fit Platt scaling on the validation part")
    target_sensitivity: float = Field(
        0.0,
        ge=0,
        le=1,
        description="Sensitivity that thresholds reach on validation images; 0 is off",
    )
    least_specificity: float = Field(
        0.0, ge=0, lt=1, description="Without that target, the specificity that thresholds keep"
    )
    normal_call_share: float = Field(
        0.0,
        ge=0,
        lt=1,
        description="Without that target, the most normal images that get any call; 0 is off",
    )

    # Maps and boxes
    map_source: Literal["routing", "evidence"] = Field(
        "routing",
        description="A map shows the votes after `routing`, or their `evidence` before it",
    )
    flip_averaging: bool = Field(False, description="Also predict on the mirror image")
    box_level: int = Field(
        2, ge=1, le=2, description="Level of the default map and boxes; 1 without distillation"
    )
    map_size: int = Field(56, ge=8, le=256, description="Side of the returned maps")
    map_smoothing: float = Field(
        0.0, ge=0, le=1, description="Gaussian sigma, as a share of the image's side"
    )
    box_threshold: float = Field(0.5, gt=0, le=1, description="Map level that outlines a region")
    max_boxes: int = Field(3, ge=1, le=16, description="Most boxes for one image and finding")
    supervised_boxes: int = Field(
        0, ge=0, description="Training images whose boxes teach the maps; 0 reads no box"
    )
    box_weight: float = Field(1.0, gt=0, description="Weight of the loss on those boxes")

    @field_validator("findings", "stages", mode="before")
    @classmethod
    def _split_list(cls, value: Any) -> Any:
        if isinstance(value, str | int):
            return [item.strip() for item in str(value).split(",") if item.strip()]
        return value

    @field_validator("findings", "stages")
    @classmethod
    def _without_repeats(cls, values: tuple[Any, ...]) -> tuple[Any, ...]:
        if len(set(values)) < len(values):
            raise ValueError("name each one once")
        return values

    @field_validator("uncertain", mode="before")
    @classmethod
    def _split_pairs(cls, value: Any) -> Any:
        if isinstance(value, str):
            pairs = (item.partition(":") for item in cls._split_list(value))
            return {finding.strip(): policy.strip() for finding, _, policy in pairs}
        return value

    @model_validator(mode="after")
    def _prior_has_brightness(self) -> Self:
        if self.position_prior and not self.brightness:
            raise ValueError("position_prior is learned from brightness: set both or neither")
        if self.altered_copies and self.supervised_boxes:
            raise ValueError("altered_copies moves what supervised_boxes marks: set one of them")
        return self

    @property
    def stride(self) -> int:
        """Pixels of the backbone's input between two cells of the grid."""
        return 14 if self.backbone == "dinov2_small" else 2 ** (self.stages[-1] + 1)

    @property
    def source_size(self) -> int:
        """The side at which an image is held: above `image_size` if crops are cut from it."""
        crops_image = self.peekaboo_on == "image" and (self.crop or self.distillation)
        return self.image_size * (self.crop_detail if crops_image else 1)

    @property
    def views(self) -> tuple[bool, ...]:
        """For each look that prediction takes at an image, whether it is mirrored."""
        return (False, True) if self.flip_averaging else (False,)

    @property
    def levels(self) -> tuple[int, ...]:
        return (1, 2) if self.distillation else (1,)

    @property
    def default_level(self) -> int:
        """The level whose map gives the default boxes."""
        return self.box_level if self.distillation else 1
