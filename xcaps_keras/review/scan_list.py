"""The CT scans under a folder, found by their headers. No pixel is read, and no header is kept."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from xcaps_keras.core.errors import InputError
from xcaps_keras.core.folders import files_under
from xcaps_keras.core.progress import progress
from xcaps_keras.ct.checks import LabelImageError
from xcaps_keras.ct.dicom import read_slices
from xcaps_keras.ct.scans import Scan, read_scan
from xcaps_keras.ct.volume_header import StatedSpacing
from xcaps_keras.ct.volumes import volume_suffix

SCANS_FOLDER = "scans"
OTHER_FILES = "files that are no CT scan, such as scouts, MIP images, reports and other modalities"
OUTPUTS, MASKS, TOO_SHORT = "files that xcaps wrote", "masks", "series of one or two images"
NAME = re.compile(r"scan-[0-9a-f]{8,}")
_FEWEST_SLICES = 3
_SALT_BYTES = 2**20


@dataclass(frozen=True)
class ListedScan:
    seriesuid: str  # the series' UID, or the file's name without its suffix
    path: Path  # the volume file, or the folder of the slices
    files: tuple[str, ...]  # all that it is read from
    name: str  # for pages: a code, from which neither path nor UID can be guessed
    spacing: StatedSpacing = None
    fault: str | None = None  # why no file of a folder is a usable slice

    def read(self) -> Scan:
        if self.fault:
            raise InputError(self.fault, file=self.path)
        if not self.path.is_dir():
            return read_scan(self.path, spacing=self.spacing)
        return read_scan(self.path, files=list(map(Path, self.files)))

    def is_mask(self) -> bool:
        """Such as LUNA16's lung masks, which lie among its scans and have their names."""
        try:
            if self.path.is_file():
                self.read()
        except (InputError, OSError) as error:
            return isinstance(error, LabelImageError)
        return False


@dataclass(frozen=True)
class ScanList:
    root: Path
    scans: list[ListedScan]
    passed_over: Counter[str]  # by what they are

    def first_two(self) -> list[ListedScan]:
        """Enough to tell one scan from several. Only reading a volume shows it to be a mask."""
        scans = (scan for scan in self.scans if len(self.scans) == 1 or not scan.is_mask())
        return list(islice(scans, 2))


def list_scans(root: Path, spacing: StatedSpacing = None, without: Path | None = None) -> ScanList:
    """`root` may be one file. `without` is the folder that the command writes to."""
    root = root.absolute()
    if not root.exists():
        raise InputError("does not exist. Correct the path.", file=root)
    base = root if root.is_dir() else root.parent
    volumes, others, passed_over = [], [], Counter[str]()
    for file in files_under(root) if root.is_dir() else [root]:
        if without and _is_written_to(file, without.absolute()):
            continue
        if file.name == "mask.nii.gz" and file.with_name("report.html").exists():
            passed_over[OUTPUTS] += 1
        elif volume_suffix(file):
            volumes.append(file)
        elif file.suffix.lower() not in (".raw", ".zraw"):
            others.append(file)
    scans = [*_volumes(volumes, base, spacing, passed_over), *_series(others, base, passed_over)]
    return ScanList(root, sorted(scans, key=lambda scan: scan.seriesuid), passed_over)


def holds_ct(path: Path) -> bool:
    """Stops at the first slice or volume, whatever tables and pictures lie beside it."""
    files = files_under(path) if path.is_dir() else [path]
    return any(volume_suffix(file) or isinstance(read_slices(file), list) for file in files)


def stamps(files: Iterable[Path | str]) -> list[tuple[str, int, int]]:
    """What changes when one of the files does."""
    states = ((path.name, path.stat()) for path in map(Path, files) if path.exists())
    return [(name, state.st_size, state.st_mtime_ns) for name, state in states]


def files_of_volume(file: Path) -> list[Path]:
    """An MHD or NHDR header has its voxels in a file beside it."""
    return [file, *(file.with_suffix(suffix) for suffix in (".raw", ".zraw", ".raw.gz"))]


def _is_written_to(file: Path, out: Path) -> bool:
    parts = file.relative_to(out).parts if file.is_relative_to(out) else ()
    if len(parts) > 2 and parts[0] == SCANS_FOLDER:
        return bool(NAME.fullmatch(parts[1]))
    return len(parts) == 1 and parts[0] in ("index.html", "scans.csv", "nodules.csv")


def _volumes(
    files: Sequence[Path], root: Path, spacing: StatedSpacing, passed_over: Counter[str]
) -> Iterable[ListedScan]:
    """Where two scans have one name, as `ct.nii.gz` in each patient's folder, paths stand in."""
    by_stem = defaultdict(list)
    for file in files:
        relative = file.relative_to(root).as_posix()
        stem = file.name[: -len(volume_suffix(file) or "")]
        read_from = tuple(map(str, files_of_volume(file)))
        name = _name(relative, read_from)
        by_stem[stem].append(ListedScan(stem, file, read_from, name, spacing))
    for namesakes in by_stem.values():
        scans = [scan for scan in namesakes if len(namesakes) == 1 or not scan.is_mask()]
        passed_over.update([MASKS] * (len(namesakes) - len(scans)))
        if len(scans) == 1:
            yield scans[0]
            continue
        paths = [scan.path.relative_to(root).with_name(scan.seriesuid) for scan in scans]
        for scan, path in zip(scans, paths, strict=True):
            unique = path if paths.count(path) == 1 else scan.path.relative_to(root)
            yield replace(scan, seriesuid=unique.as_posix())


def _series(files: Sequence[Path], root: Path, passed_over: Counter[str]) -> Iterable[ListedScan]:
    """A damaged file goes with the series of its folder. Without one, the folder is a failure."""
    by_uid: dict[str, list[str]] = defaultdict(list)
    damaged: dict[Path, list[str]] = defaultdict(list)
    slices: Counter[str] = Counter()
    for file in progress(files, "Reading headers", unit="file"):
        found = read_slices(file)
        if isinstance(found, list):
            by_uid[found[0].series_uid].append(str(file))
            slices[found[0].series_uid] += len(found)
        elif found:
            damaged[file.parent].append(str(file))
        else:
            passed_over[OTHER_FILES] += 1
    unclaimed = dict(damaged)
    for uid, own in by_uid.items():
        folders = dict.fromkeys(Path(file).parent for file in own)
        beside = [file for folder in folders for file in damaged.get(folder, ())]
        if slices[uid] < _FEWEST_SLICES:
            passed_over[TOO_SHORT] += 1
            continue
        yield ListedScan(uid, next(iter(folders)), (*own, *beside), _name(uid, own[:1]))
        for folder in folders:
            unclaimed.pop(folder, None)
    for folder, own in unclaimed.items():
        relative = folder.relative_to(root).as_posix()
        fault = (
            f"has no CT slice that can be read. A file was skipped: {read_slices(Path(own[0]))}."
        )
        yield ListedScan(relative, folder, tuple(own), _name(relative, own[:1]), fault=fault)


def _name(key: str, files: Sequence[str]) -> str:
    """The scan's own bytes are the salt: every job has them, and a reader of the pages has not."""
    digest = hashlib.sha256(key.encode(errors="replace"))
    for file in map(Path, files):
        with suppress(OSError), file.open("rb") as stream:
            stream.seek(max(0, file.stat().st_size - _SALT_BYTES) // 2)
            digest.update(stream.read(_SALT_BYTES))
    return f"scan-{digest.hexdigest()[:10]}"
