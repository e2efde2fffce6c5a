"""The requests and replies of a session's /files routes, for both the synchronous and the asynchronous client."""

import contextlib
import os
import stat
import tarfile
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, Literal, Self
from urllib.parse import urlencode

from . import _calls
from ._calls import Call
from ._errors import SandboxError, invalid, raise_if_refused, unavailable
from ._files import ExactFloat, File, Link, digits_of, seconds_of
from ._host_tree import HostTree, scan
from ._http import parse

Tree = str | os.PathLike[str] | IO[bytes]
"""A directory on this machine, or a binary file that holds an uncompressed tar."""

_IN_MEMORY_MAX = 1 << 20
_SKIPPED = "skipped "


@dataclass(frozen=True)
class Entry:
    """A name in a session. `version` changes whenever the file does, even if its size and time stay the same."""

    path: str
    type: Literal["file", "directory", "link", "other"]
    size: int
    mode: int
    mtime: float
    link: str | None = None
    unreadable: bool = False
    masked: bool = False
    version: str = field(default="", compare=False)

    @classmethod
    def from_json(cls, raw: Mapping[str, Any]) -> Self:
        known = raw["path"], raw["type"], raw["bytes"], raw["mode"], raw["mtime"]
        return cls(*known, raw.get("link"), raw.get("unreadable", False), raw.get("masked", False), raw["version"])


@dataclass(frozen=True)
class Change:
    """What a watch has seen. After `overflow`, some changes were lost, so list the directory again."""

    event: Literal["ready", "created", "modified", "removed", "overflow"]
    path: str
    directory: bool

    @classmethod
    def from_line(cls, line: bytes) -> Self:
        raise_if_refused(raw := parse(line))
        return cls(raw["event"], raw["path"], raw["directory"])


def call(method: str, session: str, path: str, **parameters: object) -> Call:
    given = {
        name: "true" if value is True else value
        for name, value in parameters.items()
        if value is not None and value is not False
    }
    query = urlencode(given, errors="surrogateescape")
    return Call(method, _calls.get_file(session, path).path + (f"?{query}" if query else ""))


def mkdir(session: str, path: str, mode: int | None) -> Call:
    return call("POST", session, path, op="mkdir", **_calls.attributes(mode, None))


def entry_of(path: str, reply: bytes) -> Entry:
    return Entry.from_json(parse(reply) | {"path": path})


def entries_of(reply: bytes) -> list[Entry]:
    return sorted(map(Entry.from_json, parse(reply)["entries"]), key=lambda entry: entry.path)


def scratch() -> IO[bytes]:
    return tempfile.SpooledTemporaryFile(_IN_MEMORY_MAX)


def _add(archive: tarfile.TarFile, root: Path, path: str, status: os.stat_result) -> None:
    member = tarfile.TarInfo(path)
    member.mode, member.pax_headers = status.st_mode & 0o777, {"mtime": digits_of(seconds_of(status.st_mtime_ns))}
    if stat.S_ISREG(status.st_mode):
        with open(os.open(root / path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
            member.size = status.st_size
            archive.addfile(member, file)
            if ((now := os.fstat(file.fileno())).st_size, now.st_mtime_ns) != (status.st_size, status.st_mtime_ns):
                raise invalid(f"{root / path} changed while it was being read")
        return
    if stat.S_ISDIR(status.st_mode):
        member.type = tarfile.DIRTYPE
    elif stat.S_ISLNK(status.st_mode):
        member.type, member.linkname = tarfile.SYMTYPE, os.readlink(root / path)
    else:
        raise invalid(f"{root / path} is not a regular file, a directory or a symlink")
    archive.addfile(member)


def pack(source: Tree, into: IO[bytes]) -> None:
    """Makes a seekable tar of the source, so that its length is known before it is sent."""
    if not isinstance(source, str | os.PathLike):
        while piece := source.read(_IN_MEMORY_MAX):
            into.write(piece)
        return
    root = Path(source)
    try:
        # Opening it gives the error for a source that is missing, or no directory.
        os.close(os.open(root, os.O_DIRECTORY))
        with tarfile.open(fileobj=into, mode="w") as archive:
            for path, status in scan(root):
                _add(archive, root, path, status)
    except OSError as error:
        raise invalid(f"cannot read {error.filename or root}: {error.strerror or error}") from None


def _members(archive: tarfile.TarFile, skipped: dict[str, str]) -> Iterator[tarfile.TarInfo]:
    """Leaves out the members that only carry a comment, and raises the error that one of them may hold."""
    for member in archive:
        comment = member.pax_headers.get("comment")
        if comment is None:
            yield member
        elif comment.startswith(_SKIPPED):
            reason, _, path = comment.removeprefix(_SKIPPED).partition(" ")
            skipped[path] = reason
        else:
            raise_if_refused(parse(comment.encode(errors="surrogateescape")))


def _write(archive: tarfile.TarFile, members: Iterator[tarfile.TarInfo], host: HostTree) -> None:
    directories = []
    for member in members:
        seconds = ExactFloat(member.pax_headers.get("mtime", str(member.mtime)))
        if member.isdir() and member.name != ".":
            host.make_directory(member.name, member.mode)
            directories.append((member.name, seconds))
        elif member.issym():
            host.write(member.name, Link(member.linkname))
            host.set_time(member.name, seconds)
        elif member.isreg():
            host.write(member.name, File(b"", member.mode, seconds), archive.extractfile(member))
    for path, seconds in directories:
        host.set_time(path, seconds)


def unpack(tar: IO[bytes], into: Tree | None) -> dict[str, str]:
    """Returns what was left out, and why. With None it writes nothing, and only looks for an error in the tar."""
    skipped: dict[str, str] = {}
    tar.seek(0)
    try:
        with tarfile.open(fileobj=tar, mode="r:") as archive:
            if isinstance(into, str | os.PathLike):
                Path(into).mkdir(parents=True, exist_ok=True)
                _write(archive, _members(archive, skipped), HostTree(Path(into)))
                return skipped
            for _ in _members(archive, skipped):
                pass
        tar.seek(0)
        while into and (piece := tar.read(_IN_MEMORY_MAX)):
            into.write(piece)
    except tarfile.TarError as error:
        raise unavailable(f"the server sent a tar that is cut short or malformed: {error}") from None
    except OSError as error:
        where = f"{error.filename} in " if error.filename else ""
        raise SandboxError(f"cannot write {where}{into}: {error.strerror}", "delivery_failed") from None
    return skipped


@contextlib.contextmanager
def explaining_a_cut(tar: IO[bytes]) -> Iterator[None]:
    """A tree that fails half-way ends with its error, and then the connection is cut."""
    try:
        yield
    except SandboxError as error:
        if error.code == "server_unavailable" and tar.tell():
            unpack(tar, None)
        raise
