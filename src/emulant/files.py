"""Files of any format: finding one, telling whether it has changed, locking it and replacing it."""

import hashlib
import os
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self, TypeAlias

from emulant.errors import InputError, nearest

FilePath: TypeAlias = str | os.PathLike[str]


def existing(path: FilePath) -> Path:
    """Return the absolute path of a file or folder, or refuse if there is none."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"This {type(path).__name__} is not a path. Give the name of a file.")
    found = Path(path).expanduser().resolve()
    if not found.exists():
        hint = nearest(found.name, (file.name for file in found.parent.glob("*")), cutoff=0.8)
        raise InputError(f"There is no file {found}.{hint or ' Check the name and the folder.'}")
    return found


def file_hash(path: Path) -> str:
    """Return the SHA-256 hash of a file's contents."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True)
class Version:
    """A file as it was at one moment, for noticing cheaply that it has been written since."""

    path: Path
    size: int
    modified: int

    @classmethod
    def of(cls, path: Path) -> Self:
        status = path.stat()
        return cls(path, status.st_size, status.st_mtime_ns)

    def check(self) -> None:
        """Refuse to go on with a file that has other contents now."""
        if self.path.exists() and self.of(self.path) != self:
            raise InputError(
                f"{self.path} has changed since it was opened, and its old and new values must "
                "not be mixed. Open it again, or repeat the command."
            )


@contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` only if the block ends without an error."""
    target = Path(path).expanduser().resolve()
    scratch = target.with_name(f".{uuid.uuid4().hex[:12]}.partial{target.suffix}")
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {path}: it is not a plain file. Give a file's name.")
    if target.exists() and not os.access(target, os.W_OK):
        raise InputError(f"Cannot write {path}: it is read-only. Choose another name.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch.touch()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from error
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            scratch.chmod(target.stat().st_mode)
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def lock(file: IO[Any], *, shared: bool = False) -> bool:
    """Lock an open file until it is closed. Return False if somebody else holds the lock."""
    try:
        if sys.platform != "win32":
            import fcntl

            fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        elif not shared:  # Windows itself keeps readers from a locked file.
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
    except (BlockingIOError, PermissionError):
        return False
    except OSError:  # Some parallel file systems have no locks.
        return True
    return True
