"""The published weights of the backbones that huggingface.co holds."""

from xcaps_keras.core.errors import InputError

# Each repository is pinned to a commit. Keras checks its own files' checksums.
HUB_WEIGHTS = {
    "resnet18": ("timm/resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf"),
    "resnet50": ("timm/resnet50.a1_in1k", "767268603ca0cb0bfe326fa87277f19c419566ef"),
    "dinov2_small": ("facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056"),
}
_HUB_FILE = "model.safetensors"


def download_weights(name: str) -> str:
    """The weights file of a ResNet or DINOv2. Only the first call needs a connection."""
    import huggingface_hub  # slow to import

    repository, revision = HUB_WEIGHTS[name]
    try:
        return huggingface_hub.hf_hub_download(repository, _HUB_FILE, revision=revision)
    except Exception as error:  # the hub passes on its HTTP client's own errors
        raise no_weights(name, "imagenet", error) from error


def no_weights(name: str, weights: str, error: Exception) -> InputError:
    cause = str(error).partition("\n")[0]
    if name not in HUB_WEIGHTS:
        kind, copy = "Keras's no-top .h5 file", ""
    else:
        repository, revision = HUB_WEIGHTS[name]
        kind = f"the {_HUB_FILE} of {repository}"
        copy = (
            f" On a machine with no connection, run `hf download {repository} {_HUB_FILE} "
            f"--revision {revision}` elsewhere, and copy ~/.cache/huggingface from there."
        )
    if weights == "imagenet":
        return InputError(
            f"The pretrained weights of {name} could not be downloaded ({cause}). Check the "
            f"connection.{copy} Training also takes {kind}, as --set backbone_weights=FILE."
        )
    return InputError(f"{weights} does not hold weights of {name} ({cause}). Give {kind} for it.")
