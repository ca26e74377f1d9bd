"""A frozen backbone's features, computed once and kept on disk for every fold and run."""

import hashlib
import os
import shutil
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from types import ModuleType

import numpy as np

from xcaps_keras.core import dicom_files, dicom_pixels, dicom_shutters
from xcaps_keras.core.cache import cache_folder
from xcaps_keras.core.errors import InputError
from xcaps_keras.core.files import atomic
from xcaps_keras.radiographs.data import images, preparation, views
from xcaps_keras.radiographs.data.views import View, read_views
from xcaps_keras.radiographs.model.feature_bytes import BITS, packed, packed_size, unpacked
from xcaps_keras.radiographs.settings import RadiographSettings

GIB = 2**30
LIMIT_VARIABLE = "XCAPS_CACHE_GIB"
HALF_MAX = float(np.finfo(np.float16).max)
_DEFAULT_GIB = 20
_MOST_OF_DISK = 1 / 3
_LEFT_FREE = 2 * GIB  # for checkpoints
_CHECKSUM_BYTES = 4
_PROBE_FILE = "probe.npy"
_SAME_ARITHMETIC = 1e-4  # float32 on two devices differs by less, and TF32 from it by more
_READERS, _DICOM_READERS = (images, preparation, views), (dicom_files, dicom_pixels, dicom_shutters)


def _limit(needed: float = 0) -> float:
    """In bytes. By default it grows for a training that needs more, up to a share of the disk."""
    if not (text := os.environ.get(LIMIT_VARIABLE)):
        most = _MOST_OF_DISK * shutil.disk_usage(cache_folder()).total if needed else 0
        return max(_DEFAULT_GIB * GIB, min(needed, most))
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text) * GIB
    raise InputError(f"{LIMIT_VARIABLE} is {text!r}. Set it to a number of GiB, such as 50.")


class FeatureCache:
    """One file for each view of an image, named by the image's bytes.

    A file that is missing, or fails its checksum, is computed when it is asked for. So processes
    need no lock to share the cache, and any file may be dropped at any time.
    """

    def __init__(
        self, backbone: Callable[[np.ndarray], np.ndarray], settings: RadiographSettings
    ) -> None:
        self._backbone, self._settings = backbone, settings
        self._root, self._opened = cache_folder() / "features", time.time()
        self._file_key, self._writing = cache(_file_key), threading.Lock()
        self._room, self._may_drop, self.bits = _limit(), False, BITS[0]
        side = settings.source_size
        probe = backbone(np.random.default_rng(0).uniform(-1, 1, (1, side, side, 1)).astype("f"))
        self.shape: tuple[int, ...] = probe.shape[1:]
        try:
            self.folder = self._folder_of(probe[0, ::4, ::4])
        except OSError as error:
            raise InputError(
                f"Features can't be kept in {self._root}: {error.strerror}. Make room, point "
                "XDG_CACHE_HOME at another folder, or train with --set cache_features=false."
            ) from error

    @property
    def file_bytes(self) -> int:
        return packed_size(self.shape, self.bits) + _CHECKSUM_BYTES

    def make_room(self, views: int) -> float:
        """For a training, before its first write: take the most bits with which that many views
        fit, and return the share that does. Only a training drops others' files."""
        on_disk = shutil.disk_usage(self._root).free - _LEFT_FREE
        if on_disk < views * self.file_bytes:
            on_disk += sum(status.st_size for _, status in self._stored())
        self._may_drop = True
        for bits in BITS if on_disk > 0 else BITS[:1]:
            self.bits = bits
            needed = views * self.file_bytes
            self._room = _limit(needed)
            if (share := min(self._room, on_disk) / needed) >= 1:
                return 1.0
        return max(0.0, share)

    def features(self, wanted: Sequence[View]) -> np.ndarray:
        found = {view: self._read(view) for view in wanted}
        if missing := [view for view, values in found.items() if values is None]:
            computed = self._backbone(read_views(missing, self._settings))
            for view, values in zip(missing, computed.clip(-HALF_MAX, HALF_MAX), strict=True):
                content = packed(values.astype(np.float16), self.bits)
                found[view] = unpacked(content, self.shape, self.bits)
                self._write(view, content)
        return np.array([found[view] for view in wanted])

    def _folder_of(self, probe: np.ndarray) -> Path:
        """Named by the code that reads an image. Other weights or other arithmetic show in what
        the backbone makes of a fixed picture, which each folder holds."""
        settings = self._settings
        reading = _digest(_source(_READERS) + bytes([settings.trim_borders]))
        name = f"{settings.backbone}-{settings.source_size}-{reading[:12]}"
        for file in sorted(self._root.glob(f"{name}-*/{_PROBE_FILE}")):
            with suppress(ValueError, EOFError):  # of another shape, or damaged
                away = np.linalg.norm(np.load(file).reshape(probe.shape) - probe)
                if away <= _SAME_ARITHMETIC * np.linalg.norm(probe):
                    return file.parent
        folder = self._root / f"{name}-{_digest(probe.tobytes())[:8]}"
        with atomic(folder / _PROBE_FILE) as scratch:
            np.save(scratch, probe)
        return folder

    def _file(self, view: View) -> Path:
        key = self._file_key(view.path)
        form = "" if self.bits == BITS[0] else f"-{self.bits}bit"
        return self.folder / key[:2] / f"{key}-{view.mirrored:d}{view.altered:d}{form}"

    def _read(self, view: View) -> np.ndarray | None:
        file = self._file(view)
        try:
            content = file.read_bytes()
            os.utime(file, (time.time(),) * 2)
        except OSError:
            return None
        values, checksum = content[:-_CHECKSUM_BYTES], content[-_CHECKSUM_BYTES:]
        is_sound = len(content) == self.file_bytes and checksum == _checksum(values)
        return unpacked(values, self.shape, self.bits) if is_sound else None

    def _write(self, view: View, values: bytes) -> None:
        """The files that were used longest ago make room, but none that was used since opening."""
        file = self._file(view)
        with self._writing, suppress(OSError):  # on a full disk, it is computed again
            older = self._older_files
            while self._may_drop and older and not self._has_room():
                with suppress(FileNotFoundError):  # another process is making room too
                    if (status := (oldest := older.pop()).stat()).st_mtime < self._opened:
                        oldest.unlink()
                        self._room += status.st_size
            if self._has_room():
                self._room -= self.file_bytes
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(values + _checksum(values))
                os.utime(file, (time.time(),) * 2)  # the file system's own clock lags

    def _has_room(self) -> bool:
        return self._room >= self.file_bytes and shutil.disk_usage(self._root).free > _LEFT_FREE

    @cached_property
    def _older_files(self) -> list[Path]:
        """The newest first. Listing them also takes their size off the room."""
        used = {}
        for file, status in self._stored():
            used[file] = status.st_mtime
            self._room -= status.st_size
        self._room = max(0, self._room)  # a small training leaves a large one's features
        return sorted(used, key=used.__getitem__, reverse=True)

    def _stored(self) -> Iterator[tuple[Path, os.stat_result]]:
        for file in self._root.glob("*/*/*"):
            with suppress(FileNotFoundError):
                yield file, file.stat()


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_BYTES)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


@cache
def _source(modules: tuple[ModuleType, ...]) -> bytes:
    return b"".join(Path(str(module.__file__)).read_bytes() for module in modules)


def _file_key(path: str) -> str:
    try:
        reader = _source(_DICOM_READERS) if dicom_files.is_dicom(Path(path)) else b""
        return _digest(Path(path).read_bytes() + reader)
    except OSError as error:
        raise InputError(
            f"{path} can't be read: {error.strerror}. Restore it, or take it out of the table."
        ) from error
