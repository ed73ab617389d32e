"""Reading text as editors save it, and writing files whole or not at all."""

import codecs
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from exprgrad.core.errors import ExprgradError, listed

FilePath = str | os.PathLike[str]

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16, whose mark it starts with
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def as_path(path: FilePath) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise ExprgradError(f"Expected a file name, not {path!r}.")
    return Path(os.path.expanduser(path))


def format_of(path: FilePath, formats: Mapping[str, str], what: str) -> str:
    """The format that the file's ending asks for, among `formats` (ending to format)."""
    ending = as_path(path).suffix.lower()
    if ending not in formats:
        endings = listed(formats, most=20, last="or")
        raise ExprgradError(f"Cannot save {what} as '{path}': the name must end in {endings}.")
    return formats[ending]


def check_writable(path: FilePath) -> None:
    """Refuse early what `write_file` would refuse, so that one bad name leaves no other file changed."""
    target = as_path(path)
    if not os.path.isdir(target.parent):
        raise ExprgradError(f"Cannot write '{path}': there is no folder '{target.parent}'. Create it first.")
    if os.path.exists(target) and not os.path.isfile(target):
        raise ExprgradError(f"Cannot write '{path}': it is a folder or a device. Give the name of a file.")


def write_file(path: FilePath, content: str | bytes) -> None:
    """Write beside the target and then rename, so that a failure leaves the old file as it was."""
    check_writable(path)
    target = Path(os.path.realpath(as_path(path)))
    data = content.encode("utf-8", "replace") if isinstance(content, str) else content
    draft = target.parent / f".exprgrad-{os.urandom(6).hex()}.tmp"
    try:
        draft.write_bytes(data)
        if target.is_file():
            shutil.copymode(target, draft)
        os.replace(draft, target)
    except OSError as error:
        raise ExprgradError(f"Cannot write '{path}': {error.strerror}. Choose another place.") from None
    finally:
        with suppress(OSError):
            draft.unlink()


def read_bytes(path: FilePath, most: int = -1) -> bytes:
    """The file's bytes, or the first `most` of them."""
    try:
        with as_path(path).open("rb") as file:
            return file.read(most)
    except OSError as error:
        raise ExprgradError(f"Cannot read '{path}': {error.strerror}. Check the file's name.") from None


def decode(data: bytes, source: str) -> str:
    """Text with plain newlines, from UTF-8, UTF-16, UTF-32 or Windows-1252."""
    encodings = [encoding for mark, encoding in _BYTE_ORDER_MARKS if data.startswith(mark)][:1]
    if not encodings and data.count(0) > len(data) // 8:
        # UTF-16 without a mark: the zero bytes of ASCII characters give the byte order away.
        encodings = ["utf-16-le" if data[1::2].count(0) > data[::2].count(0) else "utf-16-be"]
    for encoding in encodings or ["utf-8", "cp1252"]:
        with suppress(UnicodeDecodeError):
            text = data.decode(encoding)
            if "\0" not in text:
                return text.replace("\r\n", "\n").replace("\r", "\n")
    raise ExprgradError(f"{source} is not text in a known encoding. Save it as UTF-8.")
