"""Brings back the files of a session's workspace that have changed, in the form of collected files."""

import collections
import dataclasses
import tarfile
from collections.abc import Callable, Iterator
from typing import Any

from . import _session_files
from ._errors import DeniedError, InvalidError, RuntierError, SessionEndedError
from ._host_tree import parents_of
from ._results import Result
from ._session_files import Entry
from ._sync import Session

# What a request may hold, so that whatever comes back can be sent to another sandbox.
_PATH_BYTES_MAX, _DEPTH_MAX, _FILES_MAX = 1024, 32, 10000
# From about here, a directory comes faster as one tar than file by file.
_FILES_WORTH_A_TREE = 8


def _reason_to_skip(entry: Entry) -> str | None:
    if entry.masked:
        return "secret"
    if len(entry.path.encode()) > _PATH_BYTES_MAX or entry.path.count("/") >= _DEPTH_MAX:
        return "bad_name"
    # A name that is not UTF-8 is listed with this character. Fetching a file tells whether that is its real name.
    if "\ufffd" in entry.path and entry.type == "link":
        return "bad_name"
    if entry.unreadable:
        return "unreadable"
    return {"link": "symlink", "other": "special"}.get(entry.type)


def _trees_to_fetch(files: list[Entry], wanted: dict[str, Entry]) -> list[str]:
    """The outermost directories of which at least half is wanted, by number and by size."""
    counts: dict[bool, collections.Counter[str]] = {True: collections.Counter(), False: collections.Counter()}
    sizes: dict[bool, collections.Counter[str]] = {True: collections.Counter(), False: collections.Counter()}
    for entry in files:
        for parent in ".", *parents_of(entry.path):
            counts[entry.path in wanted][parent] += 1
            sizes[entry.path in wanted][parent] += entry.size
    worthwhile = {
        parent
        for parent, count in counts[True].items()
        if count >= max(_FILES_WORTH_A_TREE, counts[False][parent]) and sizes[True][parent] >= sizes[False][parent]
    }
    return ["."] if "." in worthwhile else [path for path in worthwhile if worthwhile.isdisjoint(parents_of(path))]


def _from_tree(session: Session, top: str, wanted: dict[str, Entry]) -> Iterator[tuple[str, bytes]]:
    with _session_files.scratch() as tar:
        try:
            session.get_tree(top, tar)
        except InvalidError:
            return  # Its files are then fetched one by one.
        tar.seek(0)
        with tarfile.open(fileobj=tar, mode="r:") as archive:
            for member in archive:
                path = member.name if top == "." else f"{top}/{member.name}"
                is_as_listed = path in wanted and member.isreg() and member.size == wanted[path].size
                if is_as_listed and (contents := archive.extractfile(member)):
                    yield path, contents.read()


def _fetch(session: Session, listing: list[Entry], is_current: Callable[[Entry], bool], budget: int) -> dict[str, Any]:
    wanted: dict[str, Entry] = {}
    skipped: list[dict[str, Any]] = []
    for entry in listing:
        reason = _reason_to_skip(entry)
        if not reason and entry.type == "file" and not is_current(entry):
            reason = "too_many" if len(wanted) == _FILES_MAX else "too_large" if entry.size > budget else None
            if not reason:
                wanted[entry.path] = entry
                budget -= entry.size
        if reason == "symlink" and entry.link and "\ufffd" not in entry.link:
            skipped.append({"path": entry.path, "reason": reason, "link": entry.link})
        elif reason == "secret" and entry.type == "file":
            skipped.append(_described(entry) | {"reason": reason})
        elif reason and not (reason == "secret" and entry.type == "directory"):
            skipped.append({"path": entry.path, "reason": reason})

    contents: dict[str, bytes] = {}
    for top in _trees_to_fetch([entry for entry in listing if entry.type == "file"], wanted):
        contents.update(_from_tree(session, top, wanted))
    for path, entry in wanted.items():
        try:
            contents[path] = contents[path] if path in contents else session.get_file(path)
        except DeniedError:
            skipped.append(_described(entry) | {"reason": "secret"})
        except InvalidError as error:
            is_misnamed = error.code == "not_found" and "\ufffd" in path
            skipped.append({"path": path, "reason": "bad_name" if is_misnamed else "unreadable"})
    return {
        "contents": contents,
        "files": [_described(wanted[path]) for path in contents],
        "skipped_files": skipped,
        "directories": [_described(entry) for entry in listing if entry.type == "directory"],
    }


def _described(entry: Entry) -> dict[str, Any]:
    return {"path": entry.path, "bytes": entry.size, "mode": entry.mode, "mtime": entry.mtime}


def with_changed_files(
    session: Session, result: Result, is_current: Callable[[Entry], bool]
) -> tuple[Result, list[Entry]]:
    """Returns the result with the files for which `is_current` is false, and the listing of the whole workspace."""
    if result.status not in ("exited", "signaled", "timeout", "out_of_memory"):
        return result, []
    try:
        listing = session.list_dir(recursive=True)
        fetched = _fetch(session, listing, is_current, result.raw["limits"]["disk_bytes"])
    except RuntierError as error:
        if error.code != "not_permitted":
            code = "delivery_failed" if isinstance(error, SessionEndedError) else "not_fetched"
            failure = {"code": code, "message": str(error)}
            return dataclasses.replace(result, raw={**result.raw, "error": failure}), []
        listing, fetched = [], {"contents": {}, "skipped_files": [{"path": ".", "reason": "unreadable"}]}
    reasons = {entry["path"]: entry["reason"] for entry in fetched["skipped_files"]}
    contents = fetched.pop("contents")
    return dataclasses.replace(result, files=contents, skipped_files=reasons, raw={**result.raw, **fetched}), listing
