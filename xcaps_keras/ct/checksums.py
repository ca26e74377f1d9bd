"""The checksums of packed NRRD and MetaImage files, which ITK reads without looking at them."""

import re
import zlib
from pathlib import Path

from xcaps_keras.ct.volume_header import damaged

_HEADER_BYTES = 2**22  # 3D Slicer describes each segment there
_CHUNK_BYTES = 2**16
_VALUE_BYTES = (1, 2, 4, 8)
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


def check_packed_voxels(path: Path, values: int) -> None:
    """`values` is how many numbers the header describes."""
    try:
        if not (found := _packed_stream(path)):
            return
        with found[0].open("rb") as stream:
            stream.seek(found[1])
            unpacker, unpacked = zlib.decompressobj(_GZIP_OR_ZLIB), 0
            while chunk := unpacker.unused_data or stream.read(_CHUNK_BYTES):
                if unpacker.eof:
                    if not chunk.startswith(b"\x1f\x8b"):  # gzip may write several streams
                        break
                    unpacker = zlib.decompressobj(_GZIP_OR_ZLIB)
                unpacked += len(unpacker.decompress(chunk))
                if unpacked > values * max(_VALUE_BYTES):
                    break
    except (OSError, zlib.error) as error:
        raise damaged(path, error) from error
    if not unpacker.eof or unpacked / values not in _VALUE_BYTES:
        raise damaged(path)


def _packed_stream(path: Path) -> tuple[Path, int] | None:
    """The file in which packed voxels start, and where."""
    with path.open("rb") as stream:
        header = stream.read(_HEADER_BYTES)
    if header.startswith(b"NRRD"):
        end = re.search(rb"\r?\n\r?\n|\Z", header)
        packed, data_file = rb"^encoding: *gz", rb"^data ?file: *(.*?)\s*$"
    else:
        end = re.search(rb"ElementDataFile.*\n|\Z", header)
        packed, data_file = rb"^CompressedData *= *[t1]", rb"^ElementDataFile *= *(.*?)\s*$"
    assert end is not None
    header = header[: end.end()]
    if not re.search(packed, header, re.I | re.M):
        return None
    named = re.search(data_file, header, re.I | re.M)
    if not named or named[1].upper() == b"LOCAL":
        return path, len(header)
    file = path.parent / named[1].decode(errors="surrogateescape")
    return (file, 0) if file.is_file() else None  # else a list of files, or ITK reports it
