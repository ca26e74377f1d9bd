"""The devices that train, and the number type that their layers compute in."""

import logging
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import tensorflow as tf

from xcaps_keras.core.training.strategy import has_peers, sum_over_replicas

logger = logging.getLogger(__name__)

CPU_INFO = Path("/proc/cpuinfo")
NVIDIA_DRIVER = Path("/proc/driver/nvidia/version")
GPU_INSTALL = 'pip install "tensorflow[and-cuda]=={version}"'
_SAFEST_FIRST = ("float32", "mixed_float16", "mixed_bfloat16")


def report_devices(strategy: tf.distribute.Strategy, precision: str) -> None:
    """Say what trains, and why not the GPU if the machine seems to have one."""
    gpus = tf.config.get_visible_devices("GPU")
    names = [
        tf.config.experimental.get_device_details(gpu).get("device_name", "a GPU") for gpu in gpus
    ]
    count = strategy.num_replicas_in_sync
    replicas = f" ({count} replicas in all)" if count > 1 else ""
    logger.info("Training on %s%s, in %s.", ", ".join(names) or "the CPU", replicas, precision)
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if is_hidden or tf.config.list_physical_devices("GPU"):
        return
    # WSL and Windows have no driver file, but come with the driver's program.
    if NVIDIA_DRIVER.exists() or shutil.which("nvidia-smi"):
        install = GPU_INSTALL.format(version=tf.__version__)
        logger.warning(
            "This machine has an NVIDIA driver, but TensorFlow sees no GPU, so training is slow. "
            "%s `%s`, then repeat this command with --resume.",
            "On Windows it needs WSL 2; there, run" if sys.platform == "win32" else "Run",
            install,
        )


def choose_precision(setting: str) -> str:
    """Resolve `auto` to a 16-bit type where every device of every worker has instructions for it.

    Workers must agree: one that scaled its loss alone would spoil the summed gradients. Weights,
    norms and losses stay float32.
    """
    own = _best_here() if setting == "auto" else setting
    if not has_peers():
        return own
    votes = [sum_over_replicas(own == precision) for precision in _SAFEST_FIRST]
    return next(precision for precision, count in zip(_SAFEST_FIRST, votes, strict=True) if count)


@contextmanager
def true_float32() -> Iterator[None]:
    """From Ampere on, a GPU rounds float32 to TF32 in products unless it is told not to."""
    before = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(before)


def _best_here() -> str:
    capabilities = [
        tf.config.experimental.get_device_details(gpu).get("compute_capability", (0, 0))
        for gpu in tf.config.get_visible_devices("GPU")
    ]
    if not capabilities:
        return "mixed_bfloat16" if _cpu_computes_bfloat16() else "float32"
    oldest = min(capabilities)
    if oldest >= (8, 0):
        return "mixed_bfloat16"
    return "mixed_float16" if oldest >= (7, 0) else "float32"


def _cpu_computes_bfloat16() -> bool:
    # Only oneDNN's kernels use these instructions.
    if os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "0" or not CPU_INFO.exists():
        return False
    return not {"avx512_bf16", "amx_bf16"}.isdisjoint(CPU_INFO.read_text().split())
