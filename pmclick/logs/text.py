"""A file's bytes, and its text."""

__lazy_modules__ = ["bz2", "gzip", "lzma", "zipfile"]

import bz2
import gzip
import logging
import lzma
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from pmclick.logs.errors import LogError, listed
from pmclick.logs.reading import Reading

# It would log the same failure that `_decoded` raises.
logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())

_SAY_WHAT = "Give it the extension of its format, or pass format= or encoding=."


def _open_zip(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
        if len(names) != 1:
            raise LogError(f"The archive holds {listed(names)}. Unpack it and read one of them.")
        return archive.open(names[0])


OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": lambda path: gzip.GzipFile(path),
    ".bz2": lambda path: bz2.BZ2File(path),
    ".xz": lambda path: lzma.LZMAFile(path),  # noqa: SIM115
    ".zst": lambda path: pa.input_stream(path, "zstd"),
    ".zip": _open_zip,
}


def _read_bytes(path: Path) -> bytes:
    """Read a whole file, decompressed as its extension says."""
    try:
        with OPENERS.get(path.suffix.lower(), lambda path: path.open("rb"))(path) as file:
            return file.read()
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise LogError(f"The file cannot be read: {error}.") from error


def read_utf8(path: Path, reading: Reading) -> bytes:
    """Read a text file as UTF-8. Every line of the result, the last included, ends in LF."""
    data = _read_bytes(path)
    if reading.encoding or not data.isascii():  # which spares most large files two copies
        data = _decoded(data, reading).encode()
    if not data or data.isspace():
        raise LogError("The file is empty. Check the export that made it.")
    if data.count(b"\0", 0, 200) > 4:
        raise LogError(f"The file is not text. {_SAY_WHAT}")
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return data if data.endswith(b"\n") else data + b"\n"


def _decoded(data: bytes, reading: Reading) -> str:
    from bs4 import UnicodeDammit

    if reading.encoding:
        try:
            return data.decode(reading.encoding).removeprefix("\ufeff")
        except (LookupError, UnicodeError) as error:
            raise LogError(f"encoding={reading.encoding!r} does not fit: {error}.") from None
    decoded = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
    if decoded.contains_replacement_characters and decoded.unicode_markup:
        raise LogError(f"The file is not UTF-8, UTF-16 or Windows-1252 text. {_SAY_WHAT}")
    if not str(decoded.original_encoding).startswith("utf"):
        reading.note(f"Read as {decoded.original_encoding}. If it is not, pass encoding=.")
    return decoded.unicode_markup or ""
