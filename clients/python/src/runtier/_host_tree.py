"""Reading and changing a directory on this machine, beneath its root and never through a symlink."""

import contextlib
import errno
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from ._files import File, Link, bytes_of, nanoseconds_of, read_file


def parents_of(path: str) -> list[str]:
    """The path's parent directories, outermost first."""
    return [path[:end] for end, character in enumerate(path) if character == "/"]


def scan(directory: str | Path, prefix: str = "") -> Iterator[tuple[str, os.stat_result]]:
    """Lists the tree, each directory before its contents. An entry that is removed meanwhile is left out."""
    entries = []
    with contextlib.suppress(FileNotFoundError):
        entries = list(os.scandir(directory))
    for entry in entries:
        try:
            status = entry.stat(follow_symlinks=False)
        except FileNotFoundError:
            continue
        yield prefix + entry.name, status
        if stat.S_ISDIR(status.st_mode):
            yield from scan(entry.path, f"{prefix}{entry.name}/")


def _fill(fd: int, file: File, old: os.stat_result | None, more: IO[bytes] | None) -> None:
    with open(fd, "wb", closefd=False) as stream:
        stream.write(bytes_of(file.data))
        if more:
            shutil.copyfileobj(more, stream)
    if old and stat.S_ISREG(old.st_mode):
        # These may fail: only root can keep another user as the owner, and some file systems have no modes.
        with contextlib.suppress(OSError):
            os.fchown(fd, old.st_uid, old.st_gid)
        # A job cannot grant permissions beyond those that the umask allows or the old file already had.
        allowed = (os.fstat(fd).st_mode | old.st_mode) & 0o777
        with contextlib.suppress(PermissionError):
            os.fchmod(fd, allowed & (old.st_mode if file.mode is None else file.mode))
    if file.mtime is not None:
        os.utime(fd, ns=(nanoseconds_of(file.mtime),) * 2)


class HostTree:
    """Paths are relative to the root. A change raises OSError if a link or a file is in the way."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.directory_modes: dict[str, int] = {}  # for directories that have to be created

    @contextlib.contextmanager
    def _parent_of(self, path: str, create: bool = False) -> Iterator[tuple[int, str]]:
        *parents, name = parts = PurePosixPath(path).parts or ("..",)
        if ".." in parts or path.startswith("/"):
            raise PermissionError(errno.EACCES, "it is outside the workspace")
        directory = os.open(self.root, os.O_DIRECTORY)
        try:
            for depth, part in enumerate(parents, 1):
                if create:
                    mode = self.directory_modes.get("/".join(parents[:depth]), 0o777) & 0o777 | stat.S_IRWXU
                    with contextlib.suppress(FileExistsError):
                        os.mkdir(part, mode, dir_fd=directory)
                directory, above = os.open(part, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=directory), directory
                os.close(above)
            yield directory, name
        finally:
            os.close(directory)

    def status(self, path: str) -> os.stat_result | None:
        try:
            with self._parent_of(path) as (directory, name):
                return os.stat(name, dir_fd=directory, follow_symlinks=False)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def is_directory(self, path: str) -> bool:
        return bool((status := self.status(path)) and stat.S_ISDIR(status.st_mode))

    def read(self, path: str, status: os.stat_result) -> File | Link:
        if stat.S_ISLNK(status.st_mode):
            return Link(os.readlink(self.root / path))
        return read_file(self.root / path, follow_link=False)

    def obstacles(self, path: str) -> list[str]:
        """What has to be removed, besides empty directories, before a file can have this path."""
        if self.is_directory(path):
            return [inner for inner, status in scan(self.root / path, f"{path}/") if not stat.S_ISDIR(status.st_mode)]
        return [parent for parent in parents_of(path) if self.status(parent) and not self.is_directory(parent)]

    def link_stays_inside(self, path: str, target: str) -> bool:
        """Whether a link at this path would lead to somewhere beneath the root."""
        parts = PurePosixPath(target).parts
        climbs = parts.count("..")
        # A ".." after a name is refused: that name could be a link, and ".." would climb from its target.
        if target.startswith("/") or climbs > path.count("/") or ".." in parts[climbs:]:
            return False
        root = Path(os.path.realpath(self.root))
        return Path(os.path.realpath(os.path.normpath((root / path).parent / target))).is_relative_to(root)

    def stage(self, path: str, entry: File | Link, more: IO[bytes] | None = None) -> str:
        """Writes the entry under a temporary name in the nearest existing parent of `path`, and returns that name."""
        nearest = next((f"{parent}/" for parent in reversed(parents_of(path)) if self.is_directory(parent)), "")
        staged, old = f"{nearest}.runtier-{secrets.token_hex(8)}", self.status(path)
        with self._parent_of(staged) as (directory, name):
            if isinstance(entry, Link):
                os.symlink(entry.target, name, dir_fd=directory)
                return staged
            mode = entry.mode
            if mode is None:
                mode = old.st_mode if old and stat.S_ISREG(old.st_mode) else 0o666
            fd = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode & 0o777, dir_fd=directory)
            try:
                _fill(fd, entry, old, more)
            except BaseException:
                os.unlink(name, dir_fd=directory)
                raise
            finally:
                os.close(fd)
        return staged

    def commit(self, staged: str, path: str) -> os.stat_result:
        """Renames what was staged into place, where there may be a file, a link, or empty directories."""
        if self.is_directory(path):
            for inner in [*reversed([inner for inner, _ in scan(self.root / path, f"{path}/")]), path]:
                self.remove_directory(inner)
        with self._parent_of(staged) as (source, temporary), self._parent_of(path, create=True) as (directory, name):
            os.rename(temporary, name, src_dir_fd=source, dst_dir_fd=directory)
            return os.stat(name, dir_fd=directory, follow_symlinks=False)

    def remove(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError), self._parent_of(path) as (directory, name):
            os.unlink(name, dir_fd=directory)

    def remove_directory(self, path: str) -> None:
        """The directory must be empty."""
        with self._parent_of(path) as (directory, name):
            os.rmdir(name, dir_fd=directory)

    def make_directory(self, path: str, mode: int) -> None:
        """One that is there already keeps its mode."""
        if not self.is_directory(path):
            with self._parent_of(path, create=True) as (directory, name):
                os.mkdir(name, mode & 0o777 | stat.S_IRWXU, dir_fd=directory)

    def set_time(self, path: str, seconds: float) -> None:
        with self._parent_of(path) as (directory, name):
            os.utime(name, ns=(nanoseconds_of(seconds),) * 2, dir_fd=directory, follow_symlinks=False)

    def write(self, path: str, entry: File | Link, more: IO[bytes] | None = None) -> None:
        """`more` has the rest of a file that is too long to hold in memory."""
        self.root.mkdir(parents=True, exist_ok=True)
        staged = self.stage(path, entry, more)
        try:
            self.commit(staged, path)
        finally:
            self.remove(staged)
