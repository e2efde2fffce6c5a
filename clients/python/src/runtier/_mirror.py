"""Keeps a directory on this machine and a sandbox's workspace alike, since no job may write to the host itself."""

import contextlib
import hashlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ._calls import Contents
from ._errors import invalid
from ._results import Result

_SENT_BYTES_MAX = 180 << 20
UNNAMED_CODE = "runtier_job.*"
"""Not main.py, which the user may have."""


class _Copy(NamedTuple):
    stamp: tuple[int, ...]
    digest: bytes


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def _is_unnamed_code(path: str) -> bool:
    return path.startswith(UNNAMED_CODE.removesuffix("*"))


def _scan(directory: str, prefix: str = "") -> Iterator[tuple[str, os.stat_result]]:
    """Regular files, and directories with a slash at their end. Links are left out."""
    for entry in list(os.scandir(directory)):
        if entry.is_dir(follow_symlinks=False):
            yield f"{prefix}{entry.name}/", entry.stat()
            yield from _scan(entry.path, f"{prefix}{entry.name}/")
        elif entry.is_file(follow_symlinks=False):
            yield prefix + entry.name, entry.stat()


class Mirror:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.forget()

    def forget(self) -> None:
        """The sandbox is new, and has nothing."""
        self._shared: dict[str, _Copy] = {}
        self._directories: set[str] = set()

    @contextlib.contextmanager
    def _parent_of(self, path: str) -> Iterator[tuple[int, str]]:
        *parents, name = parts = PurePosixPath(path).parts or ("..",)
        if ".." in parts or path.startswith("/"):
            raise PermissionError(0, "it is outside the workspace")
        directory = os.open(self.root, os.O_DIRECTORY)
        try:
            for part in parents:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(part, dir_fd=directory)
                directory, above = os.open(part, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=directory), directory
                os.close(above)
            yield directory, name
        finally:
            os.close(directory)

    def write(self, path: str, data: bytes, executable: bool = False) -> tuple[int, ...]:
        """Replaces the file whole, beneath the root and never through a link."""
        staged = f".runtier-{secrets.token_hex(8)}"
        with self._parent_of(path) as (directory, name):
            mode = 0o777 if executable else 0o666
            with contextlib.suppress(FileNotFoundError):
                # A private file stays private.
                mode &= 0o777 if os.stat(name, dir_fd=directory, follow_symlinks=False).st_mode & 0o077 else 0o700
            try:
                with open(os.open(staged, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=directory), "wb") as file:
                    file.write(data)
                with contextlib.suppress(OSError):
                    os.rmdir(name, dir_fd=directory)
                os.rename(staged, name, src_dir_fd=directory, dst_dir_fd=directory)
            finally:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(staged, dir_fd=directory)
            return _stamp(os.stat(name, dir_fd=directory, follow_symlinks=False))

    def changes(self, code_path: str) -> tuple[dict[str, Contents], list[str]]:
        """What to send beside the next job's code, and what to remove from the sandbox before it."""
        self.root.mkdir(parents=True, exist_ok=True)
        found = {path: status for path, status in _scan(os.fspath(self.root)) if not _is_unnamed_code(path)}
        self._directories &= found.keys()
        changed = {
            path: status
            for path, status in found.items()
            if path not in self._directories
            and (path not in self._shared or self._shared[path].stamp != _stamp(status))
        }
        if sum(status.st_size for status in changed.values()) > _SENT_BYTES_MAX:
            raise invalid(f"{self.root} has more than 180Mi to send; keep large data in the role's mounts")
        self._sending = {
            path: _Copy(_stamp(status), b"" if path.endswith("/") else _digest((self.root / path).read_bytes()))
            for path, status in changed.items()
        }
        removed = [path for path in self._shared if path not in found]
        return {path: self.root / path for path in changed if path != code_path}, removed

    def note_removed(self, paths: list[str]) -> None:
        for path in paths:
            del self._shared[path]

    def _remove_what_the_job_did(self, result: Result) -> None:
        skipped = result.skipped_files
        if "." in skipped or "too_many" in skipped.values():
            return
        for path in self._shared.keys() - result.files.keys():
            if not any(str(part) in skipped for part in (path, *PurePosixPath(path).parents)):
                stamp = self._shared.pop(path).stamp
                with contextlib.suppress(OSError), self._parent_of(path) as (directory, name):
                    if _stamp(os.stat(name, dir_fd=directory, follow_symlinks=False)) == stamp:
                        os.unlink(name, dir_fd=directory)

    def absorb(self, result: Result) -> list[str]:
        """Takes the files of a job that collected all. Returns a line for each that could not be brought back."""
        # Otherwise its list of files is not whole, and a missing one may not have been removed.
        if result.status not in ("exited", "signaled", "timeout") or result.state_lost:
            return []
        for path, copy in self._sending.items():
            if path.endswith("/"):
                self._directories.add(path)
            else:
                self._shared[path] = copy
        self._remove_what_the_job_did(result)
        faults = dict(result.skipped_files)
        for file in result.raw["files"]:
            path, digest = file["path"], _digest(result.files[file["path"]])
            if _is_unnamed_code(path) or (path in self._shared and self._shared[path].digest == digest):
                continue
            try:
                self._shared[path] = _Copy(self.write(path, result.files[path], file.get("executable", False)), digest)
            except OSError as error:
                faults[path] = error.strerror or "an error"
        return [f"{path} stays in the sandbox only ({why})." for path, why in faults.items() if why != "directory"][:10]
