"""The files that a class handed in, in a folder or a zip archive. An archive is read in place, never unpacked."""

import io
import os
import zipfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

from exprgrad.classroom.spreadsheets import MOST_BYTES, TableFile
from exprgrad.core.errors import ExprgradError
from exprgrad.core.files import read_bytes

MOST_FILES = 20_000
MOST_ARCHIVE_BYTES = 2_000_000_000  # of an archive, and of all that the archives hold
MOST_INNER_BYTES = 50_000_000  # of an archive within one, which is read into memory
_TABLES = (".csv", ".tsv", ".xlsx", ".xlsm")
_LITTER = ("thumbs.db", "desktop.ini", "__macosx")


@dataclass(frozen=True, eq=False)
class Upload:
    path: PurePosixPath  # within the download. It is shown and matched, but never written to.
    read: Callable[[int], bytes]  # its first so many bytes

    @property
    def is_table(self) -> bool:
        return self.path.suffix.lower() in _TABLES

    def table(self) -> TableFile:
        return TableFile(str(self.path), self.read(MOST_BYTES + 1))


@contextmanager
def uploads_in(place: Path, ignored: Collection[Path]) -> Iterator[list[Upload]]:
    """All files in and below `place`, but for what systems and spreadsheets leave lying about."""
    with ExitStack() as archives:
        download = _Download(place, archives)
        if place.is_dir():
            download.add_folder(ignored)
        elif place.is_file() and place.suffix.lower() == ".zip":
            download.add_archive(place, PurePosixPath(), depth=1)
        else:
            raise ExprgradError(f"'{place}' is neither a folder nor a zip file. Give the one that holds the answers.")
        yield download.uploads


def _is_litter(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _LITTER


def _refuse(reason: str, most: int) -> bytes:
    raise ExprgradError(reason)


class _Download:
    def __init__(self, place: Path, archives: ExitStack) -> None:
        self.place, self.archives = place, archives
        self.uploads: list[Upload] = []
        self.unpacked = 0  # bytes

    def _add(self, path: PurePosixPath, read: Callable[[int], bytes]) -> None:
        self.uploads.append(Upload(path, read))
        if len(self.uploads) > MOST_FILES:
            raise ExprgradError(f"'{self.place}' holds more than {MOST_FILES:,} files. Give just the answers.")

    def add_folder(self, ignored: Collection[Path]) -> None:
        skipped = {os.path.realpath(path) for path in ignored}

        def wanted(place: str, names: Iterable[str]) -> list[str]:
            names = (name for name in names if not _is_litter(name))
            return sorted(name for name in names if os.path.realpath(os.path.join(place, name)) not in skipped)

        for place, folders, names in os.walk(self.place):
            folders[:] = wanted(place, folders)
            for file in (Path(place, name) for name in wanted(place, names)):
                path = PurePosixPath(file.relative_to(self.place).as_posix())
                if not file.is_file():
                    self._add(path, partial(_refuse, "It is not an ordinary file."))
                elif path.suffix.lower() == ".zip":
                    self._add_own_archive(file, path, depth=1)
                else:
                    self._add(path, partial(read_bytes, file))

    def _add_own_archive(self, source: Path | Callable[[int], bytes], path: PurePosixPath, depth: int) -> None:
        """What is wrong with one student's archive is a problem of that student's alone."""
        count, unpacked = len(self.uploads), self.unpacked
        try:
            if not isinstance(source, Path) and len(data := source(MOST_INNER_BYTES + 1)) > MOST_INNER_BYTES:
                raise ExprgradError(f"It is an archive of more than {MOST_INNER_BYTES // 10**6} MB. Unpack it first.")
            self.add_archive(source if isinstance(source, Path) else io.BytesIO(data), path, depth)
        except ExprgradError as error:
            del self.uploads[count:]
            self.unpacked = unpacked
            self._add(path, partial(_refuse, str(error)))

    def add_archive(self, source: Path | io.BytesIO, inside: PurePosixPath, depth: int) -> None:
        what = f"'{inside if inside.name else self.place}'"
        too_large = f"{what} comes to more than {MOST_ARCHIVE_BYTES // 10**9} GB. Unpack the answers, and give those."
        if isinstance(source, Path) and source.stat().st_size > MOST_ARCHIVE_BYTES:
            raise ExprgradError(too_large)
        try:
            archive = self.archives.enter_context(zipfile.ZipFile(source))
        except Exception:  # zipfile passes on whatever a damaged index makes it run into
            raise ExprgradError(f"{what} is damaged, or is no zip archive. Download it again.") from None
        members = archive.infolist()
        if len(members) > MOST_FILES:
            raise ExprgradError(f"{what} has more than {MOST_FILES:,} entries. Give just the answers.")
        self.unpacked += sum(member.file_size for member in members)
        if self.unpacked > MOST_ARCHIVE_BYTES:
            raise ExprgradError(too_large)
        for member in sorted(members, key=lambda member: member.filename):
            name = _name_of(member)
            parts = [part for part in name.split("/") if part not in ("", ".", "..")]
            if parts and not name.endswith("/") and not any(map(_is_litter, parts)):
                path, read = inside.joinpath(*parts), partial(_read_member, archive, member)
                if path.suffix.lower() == ".zip" and depth < 2:
                    self._add_own_archive(read, path, depth + 1)
                else:
                    self._add(path, read)


def _name_of(member: zipfile.ZipInfo) -> str:
    """Some programs write UTF-8 without saying so, and some on Windows write backslashes."""
    name = member.filename
    if not member.flag_bits & 0x800:
        with suppress(UnicodeError):
            name = name.encode("cp437").decode("utf-8")
    return name.replace("\\", "/")[-1000:]


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, most: int) -> bytes:
    # With the rarer methods, zipfile would unpack without limit however little is asked for.
    if member.flag_bits & 1 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ExprgradError("It is encrypted, or packed in an unusual way. Unpack the archive first.")
    try:
        with archive.open(member) as file:
            return file.read(most)
    except Exception:  # from zlib, from the checksum, or from a header
        raise ExprgradError("It is damaged in the archive. Download that again.") from None
