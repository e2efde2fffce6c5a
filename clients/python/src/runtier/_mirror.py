"""Keeps a directory on this machine in sync with a sandbox's workspace, since no job may write to the host itself.

A moved file looks like one file removed and another created. So a file is removed from the host only after
everything that the job created or changed has arrived.
"""

import contextlib
import hashlib
import os
import posixpath
import re
import stat
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ._calls import Contents
from ._errors import InvalidError, invalid
from ._files import File, Link, bytes_of, nanoseconds_of
from ._host_tree import HostTree, parents_of, scan
from ._results import Result
from ._session_files import Entry

WORKSPACE = "/workspace"
_OTHER_WRITABLE_DIRECTORIES = "/tmp/", "/var/tmp/", "/dev/shm/", "/home/agent/"
_SENT_BYTES_MAX = 180 << 20
_NOTES_MAX = 10
_FindExisting = Callable[[list[str]], list[str]]


class _Version(NamedTuple):
    """Enough of a file or a link to tell whether it has changed."""

    target: str | None = None
    digest: bytes = b""
    size: int = 0
    mode: int | None = None
    mtime_ns: int | None = None


class _Synced(NamedTuple):
    """A path's state at the last sync. The umask or the file system may make the two versions differ."""

    in_sandbox: _Version
    on_host: _Version
    fingerprint: tuple[int, ...]


class _SandboxOnly(NamedTuple):
    """Something in the sandbox that the host has no copy of."""

    path: str
    reason: str
    version: _Version | None  # None if the result does not say enough to tell whether it has changed


def _version(entry: File | Link) -> _Version:
    if isinstance(entry, Link):
        return _Version(entry.target)
    data, mtime_ns = bytes_of(entry.data), None if entry.mtime is None else nanoseconds_of(entry.mtime)
    return _Version(None, hashlib.sha256(data).digest(), len(data), entry.mode, mtime_ns)


def _fingerprint(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _is_within(path: str, others: Collection[str]) -> bool:
    return "." in others or any(part in others for part in (*parents_of(path), path))


def _lists_everything(result: Result) -> bool:
    if result.status not in ("exited", "signaled", "timeout") or result.raw["error"]:
        return False
    return "too_many" not in result.skipped_files.values()


class Mirror:
    def __init__(self, root: Path) -> None:
        self.root, self._host = root, HostTree(root)
        self._own_links: set[tuple[str, str]] = set()
        self.reset()

    def reset(self) -> None:
        """Resets the state for a new, empty sandbox."""
        self._synced: dict[str, _Synced] = {}
        self._directories: set[str] = set()
        self._fetched: dict[str, tuple[str, _Version]] = {}  # each file's version in a listing, and what it then held
        self._sending: dict[str, _Synced | None] = {}  # None is a directory; a cancelled job may have got any of them
        self._sandbox_only: set[_SandboxOnly] = set()
        self._kept: set[str] = set()  # gone from the sandbox, but still on the host

    def save(self, name: str, code: str) -> str:
        """Writes a named block's code on the host, and returns the file's path beneath the root."""
        self.root.mkdir(parents=True, exist_ok=True)
        path = os.path.relpath(os.path.realpath(self.root / name), os.path.realpath(self.root))
        self._host.write(path, File(code.encode(errors="replace")))
        return path

    def _scan(self) -> dict[str, os.stat_result]:
        self.root.mkdir(parents=True, exist_ok=True)
        kinds = stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR
        found = {path: status for path, status in scan(self.root) if stat.S_IFMT(status.st_mode) in kinds}
        # Such a name is refused early. Once recorded as being sent, it would make every later call fail too.
        for path in found:
            if (shown := path.encode(errors="surrogateescape").decode(errors="backslashreplace")) != path:
                raise invalid(f"the name of {self.root}/{shown} is not UTF-8; rename it")
        return found

    def _outdated(self, found: Mapping[str, os.stat_result], changed: Collection[str]) -> list[str]:
        """The paths to remove from the sandbox, because the host no longer has them or has another type there."""
        directories = {path for path, status in found.items() if stat.S_ISDIR(status.st_mode)}
        files = found.keys() - directories
        outdated = (self._synced.keys() - files) | (self._directories - directories)
        outdated |= {path for path, sent in self._sending.items() if path not in (files if sent else directories)}
        needed = {parent for path in changed for parent in parents_of(path)} | (directories & set(changed))
        outdated |= needed & {entry.path for entry in self._sandbox_only if entry.reason in ("symlink", "special")}
        return sorted(path for path in outdated if outdated.isdisjoint(parents_of(path)))

    def _is_synced(self, path: str, status: os.stat_result) -> bool:
        if stat.S_ISDIR(status.st_mode):
            return path in self._directories
        return path in self._synced and self._synced[path].fingerprint == _fingerprint(status)

    def changes(self, remove: Callable[[list[str]], None]) -> dict[str, Contents]:
        """Calls `remove` with the outdated paths, and returns what to send with the next job."""
        try:
            found = self._scan()
            changed = {path for path, status in found.items() if not self._is_synced(path, status)}
            outdated = set(self._outdated(found, changed))
            replaced = outdated | {path for path in changed if not stat.S_ISDIR(found[path].st_mode)}
            if any(_is_within(entry.path, replaced) for entry in self._sandbox_only):
                # The file about to be overwritten may be a kept file under a new name, so those are sent again.
                changed |= self._kept & found.keys()
            if sum(found[path].st_size for path in changed) > _SENT_BYTES_MAX:
                raise invalid(f"{self.root} has more than 180Mi to send; keep large data in the role's mounts")
            if outdated:
                remove(sorted(outdated))
                self._synced = {path: both for path, both in self._synced.items() if not _is_within(path, outdated)}
                self._directories = {path for path in self._directories if not _is_within(path, outdated)}
                self._sending = {path: both for path, both in self._sending.items() if not _is_within(path, outdated)}
                self._kept &= self._synced.keys()
                changed |= {path for path in found if _is_within(path, outdated)}
            return dict(self._prepare(path, found[path]) for path in sorted(changed | self._sending.keys()))
        except OSError as error:
            raise invalid(f"cannot read {error.filename}: {error.strerror}") from None

    def _prepare(self, path: str, status: os.stat_result) -> tuple[str, Contents]:
        if stat.S_ISDIR(status.st_mode):
            self._sending[path] = None
            return f"{path}/", File(b"", status.st_mode & 0o777 | stat.S_IRWXU)
        entry = self._host.read(path, status)
        version = _version(entry)
        self._sending[path] = _Synced(version, version, _fingerprint(status))
        if isinstance(entry, Link):
            self._own_links.add((path, entry.target))
        return path, entry

    def mode_in_sandbox(self, path: str) -> int:
        """The mode that a file gets if it is written to this path in the sandbox without a mode."""
        mode = self._synced[path].in_sandbox.mode if path in self._synced and path not in self._kept else None
        return 0o644 if mode is None else mode

    def note_sent_as_code(self, path: str, mode: int) -> None:
        """Code is sent without a mode. Recording the one that it gets keeps the host's file from losing its own."""
        if sent := self._sending[path]:
            self._sending[path] = sent._replace(in_sandbox=sent.in_sandbox._replace(mode=mode))

    def _note_received(self, paths: Collection[str]) -> None:
        for path in paths:
            if sent := self._sending.pop(path):
                self._synced[path] = sent
            else:
                self._directories.add(path)
        self._kept -= set(paths)

    def _received(self, result: Result, listing: Sequence[Entry]) -> list[str]:
        """A job that was cancelled or ran out of memory may have ended while its files were still arriving."""
        if result.status not in ("cancelled", "out_of_memory"):
            return list(self._sending)

        def is_older_version(entry: Entry) -> bool:
            if entry.path not in self._synced:
                return False
            old = self._synced[entry.path].in_sandbox
            if old.target is not None:
                return entry.link == old.target
            return entry.size == old.size and old.mtime_ns in (None, nanoseconds_of(entry.mtime))

        return [entry.path for entry in listing if entry.path in self._sending and not is_older_version(entry)]

    def _is_untouched_on_host(self, path: str) -> bool:
        """Whether the host's file can be replaced without loss. The user may have changed it during the job."""
        status, synced = self._host.status(path), self._synced.get(path)
        if not status or stat.S_ISDIR(status.st_mode) or (synced and synced.fingerprint == _fingerprint(status)):
            return True
        # Changing one of a file's hard links changes the fingerprint of the others.
        with contextlib.suppress(InvalidError):
            return synced is not None and _version(self._host.read(path, status)) == synced.on_host
        return False

    def _unchanged_original(self, masked_path: str, version: _Version) -> str | None:
        """The synced file of which a withheld one is an unchanged copy. A secret in the name is masked with stars."""
        pattern = re.compile(b".".join(map(re.escape, masked_path.encode().split(b"*"))), re.DOTALL)
        for path in self._synced if "*" in masked_path else self._synced.keys() & {masked_path}:
            if pattern.fullmatch(path.encode()) and self._synced[path].in_sandbox._replace(digest=b"") == version:
                return path
        return None

    def _read_skipped(self, result: Result) -> tuple[set[_SandboxOnly], set[str]]:
        """Returns what exists only in the sandbox, and the paths of withheld files that have not changed."""
        sandbox_only, unchanged = set(), set()
        for skipped in result.raw["skipped_files"]:
            path, reason, version = skipped["path"], skipped["reason"], None
            if "mtime" in skipped:
                version = _Version(None, b"", skipped["bytes"], skipped["mode"], nanoseconds_of(skipped["mtime"]))
            elif reason == "special":
                version = _Version()
            elif reason == "symlink" or (reason == "secret" and "*" not in path):
                version = _Version(target="")
            if version and (original := self._unchanged_original(path, version)):
                unchanged.add(original)
            elif path not in result.entries and reason != "directory":
                sandbox_only.add(_SandboxOnly(path, reason, version))
        return sandbox_only, unchanged

    def _remove_emptied_directories(self, removed: set[str], present: set[str], find_existing: _FindExisting) -> None:
        """The sandbox is asked first: a result may not list every directory, and git needs some empty ones."""
        emptied = {parent for path in removed for parent in parents_of(path)} - present
        emptied -= {parent for path in present for parent in parents_of(path)}
        candidates = sorted(path for path in self._directories if _is_within(path, emptied))
        for path in sorted(set(candidates) - set(candidates and find_existing(candidates)), reverse=True):
            self._directories.remove(path)
            with contextlib.suppress(OSError):
                self._host.remove_directory(path)

    def _stage(self, path: str, entry: File | Link) -> str:
        if isinstance(entry, Link):
            if (path, entry.target) not in self._own_links and not self._host.link_stays_inside(path, entry.target):
                raise PermissionError(0, "a link that leads outside the working directory")
        elif (synced := self._synced.get(path)) and synced.in_sandbox.mode == entry.mode:
            entry = File(entry.data, synced.on_host.mode, entry.mtime)
        if not self._is_untouched_on_host(path):
            raise PermissionError(0, "it was changed outside the sandbox meanwhile, and that version is kept")
        return self._host.stage(path, entry)

    def _commit(self, path: str, staged: str, version: _Version) -> None:
        status, on_host = self._host.commit(staged, path), version
        if version.target is None:
            on_host = version._replace(mode=status.st_mode & 0o777, mtime_ns=status.st_mtime_ns)
        self._synced[path] = _Synced(version, on_host, _fingerprint(status))
        self._directories.update(parents_of(path))

    def _remove(self, path: str) -> None:
        if self._is_untouched_on_host(path) and not self._host.is_directory(path):
            self._host.remove(path)
        self._synced.pop(path, None)

    def _is_synced_file(self, path: str) -> bool:
        return path in self._synced and self._synced[path].in_sandbox.target is None

    def _removable(self, gone: set[str], sandbox_only: set[_SandboxOnly]) -> set[str]:
        """The vanished paths that cannot have been moved to a file that exists only in the sandbox.

        Such a file must have been new or changed in the job in which the path vanished.
        """
        holders = [entry for entry in sandbox_only if entry.reason != "special"]
        fresh = [entry for entry in holders if entry.version is None or entry not in self._sandbox_only]

        def could_be_one_of(path: str, entries: list[_SandboxOnly]) -> bool:
            is_link = not self._is_synced_file(path)
            return any(is_link or entry.version is None or entry.version.target is None for entry in entries)

        return {path for path in gone if not could_be_one_of(path, holders if path in self._kept else fresh)}

    def is_current(self, entry: Entry) -> bool:
        """Whether the host already has what this file of the sandbox holds."""
        synced = self._synced.get(entry.path)
        return synced is not None and self._fetched.get(entry.path) == (entry.version, synced.in_sandbox)

    def apply_result(self, result: Result, find_existing: _FindExisting, listing: Sequence[Entry] = ()) -> list[str]:
        """Applies a job's collected workspace to the host, and returns a line for each thing that was not done.

        `find_existing` says which of some paths lead to something in the sandbox. With a `listing` of the workspace,
        the result lacks the files that are current.
        """
        current = {entry.path: self._synced[entry.path].in_sandbox for entry in listing if self.is_current(entry)}
        self._note_received(self._received(result, listing))
        versions = current | {path: _version(entry) for path, entry in result.entries.items()}
        self._fetched = {
            entry.path: (entry.version, versions[entry.path])
            for entry in listing
            if entry.type == "file" and entry.path in versions
        }
        sandbox_only, unchanged = self._read_skipped(result)
        present, gone = versions.keys() | result.skipped_files.keys() | unchanged, set()
        # If a job timed out and no file is listed, its files may simply not have been collected.
        if _lists_everything(result) and (present or result.status != "timeout"):
            unseen = {path for path, reason in result.skipped_files.items() if reason in ("unreadable", "bad_name")}
            gone = {path for path in self._synced.keys() - present if not _is_within(path, unseen)}
        if gone and (exits := [path for path, version in versions.items() if _may_lead_out(path, version)]):
            reason = "behind a link that leads outside the working directory"
            sandbox_only |= {_SandboxOnly(f"{path}/*", reason, None) for path in find_existing(exits)}

        arriving = {
            path: version
            for path, version in versions.items()
            if path not in current and (path not in self._synced or self._synced[path].in_sandbox != version)
        }
        self._host.directory_modes = {entry["path"]: entry["mode"] for entry in result.raw.get("directories", ())}
        kept = self._apply(result, arriving, gone, sandbox_only)
        self._remove_emptied_directories(gone - kept, present, find_existing)
        notes = sorted(
            f"{entry.path} stays in the sandbox only ({entry.reason})."
            for entry in sandbox_only
            if entry.version is None or entry not in self._sandbox_only
        )[:_NOTES_MAX]
        if newly_kept := sorted(kept - self._kept):
            more = f" and {len(newly_kept) - _NOTES_MAX} more" if len(newly_kept) > _NOTES_MAX else ""
            notes.append(f"Not removed outside the sandbox: {', '.join(newly_kept[:_NOTES_MAX])}{more}.")
        if _lists_everything(result):
            self._sandbox_only, self._kept = sandbox_only, kept
        return notes

    def _apply(
        self, result: Result, arriving: Mapping[str, _Version], gone: set[str], sandbox_only: set[_SandboxOnly]
    ) -> set[str]:
        """Adds to `sandbox_only` what the host cannot take, and returns the paths in `gone` that it therefore keeps."""
        staged: dict[str, str] = {}
        obstructed: dict[str, list[str]] = {}

        def leave_in_sandbox(path: str, error: OSError) -> None:
            sandbox_only.add(_SandboxOnly(path, error.strerror or "an error", arriving[path]))

        try:
            self.root.mkdir(parents=True, exist_ok=True)
            for path in arriving:
                try:
                    staged[path] = self._stage(path, result.entries[path])
                except OSError as error:
                    leave_in_sandbox(path, error)
            # A link does not hold the contents of the file that it replaces, so that counts as a removal.
            relinked = {path for path in staged if arriving[path].target and self._is_synced_file(path)}
            for path in list(staged):
                try:
                    if obstacles := [path] if path in relinked else self._host.obstacles(path):
                        obstructed[path] = obstacles
                    else:
                        self._commit(path, staged[path], arriving[path])
                        del staged[path]
                except OSError as error:
                    leave_in_sandbox(path, error)

            removable = self._removable(gone | relinked, sandbox_only) if _lists_everything(result) else set()
            for path, obstacles in obstructed.items():
                try:
                    if not all(other in removable and self._is_untouched_on_host(other) for other in obstacles):
                        raise FileExistsError(0, f"{obstacles[0]} is in its way outside the sandbox")
                    # From here on the temporary file may be the only copy, so it stays if anything fails.
                    temporary = staged.pop(path)
                    for other in obstacles:
                        self._remove(other)
                    self._commit(path, temporary, arriving[path])
                    self._directories -= {other for other in self._directories if _is_within(other, [path])}
                except OSError as error:
                    leave_in_sandbox(path, error)

            for path in self._removable(gone & self._synced.keys(), sandbox_only):
                with contextlib.suppress(OSError):
                    self._remove(path)
            return (gone & self._synced.keys()) | {path for path in relinked if self._is_synced_file(path)}
        finally:
            for temporary in staged.values():
                with contextlib.suppress(OSError):
                    self._host.remove(temporary)


def _may_lead_out(path: str, version: _Version) -> bool:
    """Whether it is a link through which a job could move a file to where it is not collected."""
    if version.target is None:
        return False
    destination = posixpath.normpath(posixpath.join(WORKSPACE, posixpath.dirname(path), version.target))
    return f"{destination}/".startswith(_OTHER_WRITABLE_DIRECTORIES)
