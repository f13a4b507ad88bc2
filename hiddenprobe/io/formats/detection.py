"""Tell what kind of file something is from its first bytes."""

import codecs
import re
from pathlib import Path
from typing import Literal

from hiddenprobe.io.state_dicts.contents import LfsPointer, NoNetwork
from hiddenprobe.networks import other_formats

Kind = Literal["safetensors", "zip", "legacy", "pickle", "hdf5", "onnx"]

HEAD_BYTES = 4096
KERAS_SUFFIXES = (".h5", ".hdf5", ".keras")
LEGACY_MAGIC = re.compile(rb"\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19|L119547037146038801333356L")
SAFETENSORS_START = re.compile(rb'....\0{4}\{(["}\s]|\Z)', re.DOTALL)  # the length of its JSON, and that
# Protocols 0 and 1 have no header, so only a dict's or an object's beginning is recognised.
PICKLE_START = re.compile(rb"\x80([\x02-\x05]|\Z)|\(dp\d|\(lp\d|[}\]]q[\0\1]|c(collections|copy_reg)\n")
# A model's first field is the version of ONNX. The producer, the graph or the like comes next.
ONNX_START = re.compile(rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]")
LFS_POINTER = "a Git LFS pointer; fetch the file with 'git lfs pull'"
UNPACK = "; unpack it first"
OTHER_KINDS = {
    rb"GGUF": other_formats.GGUF,
    rb"....TFL3": "a TensorFlow Lite file, which is not read",
    rb"....ET\d\d": "an ExecuTorch file, which is not read",
    rb"....PTMF": "a PyTorch Mobile flatbuffer, which is not read",
    rb"\x93NUMPY": "a NumPy .npy file, which has no names for tensors; use numpy.savez",
    rb"PAR1": "a Parquet table",
    rb"ARROW1": "an Arrow table",
    rb"SQLite format": "an SQLite database",
    rb"%PDF": "a PDF document",
    rb"\x89PNG|\xff\xd8\xff|GIF8": "an image",
    rb"MATLAB": "a MATLAB file, which is not read",
    rb"\x1f\x8b": f"a gzip file{UNPACK}",
    rb"BZh\d": f"a bzip2 file{UNPACK}",
    rb"\xfd7zXZ": f"an xz file{UNPACK}",
    rb"\x28\xb5\x2f\xfd": f"a Zstandard file{UNPACK}",
    rb"\x04\x22\x4d\x18": f"an LZ4 file{UNPACK}",
    rb"7z\xbc\xaf|Rar!": f"a 7z or RAR archive{UNPACK}",
    rb".{257}ustar": f"a tar archive{UNPACK}",
    rb"\x78[\x01\x5e\x9c\xda]": "a zlib stream, such as a compressed joblib file, which is not read",
    rb"([\x81-\x8f]|\xde..)[\xa1-\xbf\xd9]": f"a msgpack file, such as {other_formats.FLAX}",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body)": "an HTML page, as a failed download leaves",
}


def kind_of(file: Path, head: bytes) -> Kind:
    """Return which reader takes a file that begins with `head`. If none does, say what the file is."""
    if not head:
        raise NoNetwork("corrupt", "it is empty")
    if SAFETENSORS_START.match(head):
        return "safetensors"
    if head.startswith((b"PK\3\4", b"PK\5\6")) or b"PK\3\4".startswith(head):
        return "zip"
    if LEGACY_MAGIC.search(head[:32]):
        return "legacy"
    if head.startswith(b"\x89HDF"):
        return "hdf5"
    if PICKLE_START.match(head):
        return "pickle"
    if head.startswith(b"version https://git-lfs"):
        raise LfsPointer("other format", f"it is {LFS_POINTER}")
    for start, description in OTHER_KINDS.items():
        if re.match(start, head, re.DOTALL):
            raise NoNetwork("other format", f"it is {description}")
    if _is_text(head):
        raise NoNetwork("other format", f"it is text, which begins {head[:40].decode(errors='ignore')!a}")
    if ONNX_START.match(head) or file.suffix.lower() == ".onnx":
        return "onnx"
    if not head.strip(b"\0") and len(head) > 8:
        raise NoNetwork("corrupt", "it begins with nothing but zeros")
    if len(head) <= 8:
        raise NoNetwork("corrupt", f"it has only {len(head)} bytes")
    raise NoNetwork("other format", f"no format that is read begins as it does, with {head[:8].hex(' ')}")


def _is_text(head: bytes) -> bool:
    try:
        text = codecs.getincrementaldecoder("utf-8-sig")().decode(head)
    except UnicodeDecodeError:
        return False
    return bool(text) and "".join(text.split()).isprintable()


def read_head(file: Path) -> bytes:
    """Return a file's first bytes, or none if it cannot be read."""
    try:
        if not file.is_file():  # reading a pipe would never end
            return b""
        with file.open("rb") as stream:
            return stream.read(HEAD_BYTES)
    except (OSError, ValueError):
        return b""


def may_state_settings(file: Path) -> bool:
    """Return whether a file may be ONNX or Keras, which state their own architecture."""
    if file.suffix.lower() in (".onnx", *KERAS_SUFFIXES):
        return True
    head = read_head(file)
    try:
        kind = kind_of(file, head)
    except NoNetwork:
        return False
    return kind in ("hdf5", "onnx") or (kind == "zip" and b"keras_version" in head)
