"""Filling a folder without harm to what is in it. Every command that fills one goes through here.

A ledger in the folder has the digest of each file that was written there. Only a file that still has its digest may be
replaced. New files wait in a draft folder until all are ready, and then go in together.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from exprgrad.core.errors import ExprgradError, listed
from exprgrad.core.files import as_bytes, draft_in, is_read_only, read_bytes, swap_in, write_file

LEDGER = ".exprgrad-written.json"
_HEAD = {"format": "exprgrad.ledger", "version": 1}


@contextmanager
def filling(path: Path) -> Iterator["Folder"]:
    """What is written within this block reaches the folder at its end, or else none of it does."""
    folder = Folder(path)
    try:
        yield folder
        folder._commit()
    except OSError as error:
        raise ExprgradError(f"Cannot write to '{path}': {error.strerror}. Choose another place.") from None
    finally:
        folder._tidy_up()


class Folder:
    """A file's name is its path within the folder, with slashes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.kept: list[str] = []  # the files that stayed as somebody else left them
        self._ledger = _read_ledger(path / LEDGER)
        self._draft = draft_in(path)
        self._new: dict[str, str] = {}  # each drafted file's digest
        self._optional: set[str] = set()
        self._obsolete: set[str] = set()
        self._made: list[Path] = []  # folders

    def wrote(self, name: str) -> bool:
        """Whether an earlier run made this file, and it is still there."""
        return name in self._ledger and (self.path / name).is_file()

    def carry_over(self, name: str) -> bytes | None:
        """The content of a file that the caller will add to. So it may be replaced, whoever wrote it."""
        if not (self.path / name).exists():
            return None
        content = read_bytes(self.path / name)
        self._ledger[name] = [_digest(content)]
        return content

    def write(self, name: str, content: str | bytes, optional: bool = False) -> None:
        """An `optional` file has nothing new to say, so it gives way to whatever is in its place."""
        self._make(self._draft)
        self._new[name] = _digest(data := as_bytes(content))
        self._draft_of(name).write_bytes(data)
        if optional:
            self._optional.add(name)

    def drop_earlier(self, *starts: str) -> None:
        """Remove the files whose names start so, if they are as an earlier run wrote them and this run has none."""
        self._obsolete |= {name for name in self._ledger if name.startswith(starts)}

    def check_free(self, names: Iterable[str]) -> None:
        """Refuse early, where it is known that these will change."""
        self._refuse([name for name in names if self._is_protected(name)])

    def _draft_of(self, name: str) -> Path:
        return self._draft / _digest(as_bytes(name))

    def _found(self, name: str) -> str | None:
        return _digest(read_bytes(file)) if (file := self.path / name).is_file() else None

    def _is_protected(self, name: str) -> bool:
        file = self.path / name
        if not os.path.lexists(file):
            return False
        return self._found(name) not in self._ledger.get(name, ()) or file.is_symlink() or is_read_only(file)

    def _refuse(self, names: list[str]) -> None:
        if names:
            them = "them" if len(names) > 1 else "it"
            raise ExprgradError(
                f"Nothing was written. '{self.path}' has its own {listed(names)}, which this would replace. "
                f"A file that exprgrad did not write, that was edited since, or that is read-only is never replaced. "
                f"Rename or move {them} and run this again, or choose another folder."
            )

    def _commit(self) -> None:
        changed = [name for name, digest in self._new.items() if self._found(name) != digest]
        protected = set(filter(self._is_protected, changed))
        no_news = self._optional | {name for name in changed if self._new[name] in self._ledger.get(name, ())}
        self._refuse(sorted(protected - no_news))
        self.kept = sorted(protected)

        written = {name: [digest] for name, digest in self._new.items() if name not in protected}
        dropped = {
            name for name in self._obsolete - set(self._new) if self.wrote(name) and not self._is_protected(name)
        }
        moves: dict[Path, Path | None] = {self.path / x: self._draft_of(x) for x in changed if x not in protected}
        for file in moves:
            self._make(file.parent)
        moves |= {self.path / name: None for name in dropped}
        # Should the power fail among the moves, the next run knows both the old and the new files for its own.
        self._write_ledger(self._ledger | {x: [*self._ledger.get(x, ()), *new] for x, new in written.items()})
        try:
            swap_in(moves)
        except BaseException:
            self._write_ledger(self._ledger)
            raise
        with suppress(ExprgradError):  # all is in place, and the ledger above will do
            self._write_ledger({name: x for name, x in self._ledger.items() if name not in dropped} | written)

    def _write_ledger(self, files: dict[str, list[str]]) -> None:
        if files:
            write_file(self.path / LEDGER, json.dumps(_HEAD | {"files": files}, indent=0))
        else:
            (self.path / LEDGER).unlink(missing_ok=True)

    def _make(self, folder: Path) -> None:
        for missing in reversed([x for x in (folder, *folder.parents) if not x.is_dir()]):
            missing.mkdir()
            self._made.append(missing)

    def _tidy_up(self) -> None:
        shutil.rmtree(self._draft, ignore_errors=True)
        for folder in reversed(self._made):
            with suppress(OSError):  # it is not empty
                folder.rmdir()


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _read_ledger(path: Path) -> dict[str, list[str]]:
    """One that is missing, damaged or from a newer release vouches for no file, which is safe."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        content = json.loads(path.read_bytes())
        if content["version"] == _HEAD["version"]:
            return {name: list(digests) for name, digests in content["files"].items() if ".." not in name}
    return {}
