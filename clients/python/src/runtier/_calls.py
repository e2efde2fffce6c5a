"""The API's calls as values, for both clients."""

import base64
import json
import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypedDict
from urllib.parse import quote

from ._errors import invalid

Contents = str | bytes | Path
"""Text, bytes, or a path on this machine to copy."""

_LIMITS = ("timeout", "memory", "cpus", "pids", "disk", "output")
_LISTS = ("argv", "args", "collect", "network", "secrets")


class Terms(TypedDict, total=False):
    """What a job asks for, and a session fixes. Each can only tighten the role. Times are seconds or like "500ms"."""

    role: str | None
    tier: str | None
    image: str | None
    timeout: float | str | None
    memory: int | str | None
    cpus: float | str | None
    pids: int | None
    disk: int | str | None
    output: int | str | None
    network: Sequence[str] | None
    secrets: Sequence[str] | None


class JobOptions(Terms, total=False):
    language: str | None
    filename: str | None
    argv: Sequence[str] | None
    args: Sequence[str] | None
    stdin: str | bytes | None
    env: Mapping[str, str] | None
    files: Mapping[str, Contents] | None
    collect: Sequence[str] | None
    key: str | None


class Call(NamedTuple):
    method: str
    path: str
    body: bytes = b""
    streams: bool = False


def _read(contents: Contents) -> bytes:
    if isinstance(contents, Path):
        try:
            if not stat.S_ISREG(contents.stat().st_mode):
                raise invalid(f"{contents} is not a regular file")
            return contents.read_bytes()
        except OSError as error:
            raise invalid(f"cannot read {contents}: {error.strerror}") from None
    if not isinstance(contents, str | bytes):
        raise invalid(f"a file is str, bytes or a Path, not {type(contents).__name__}")
    try:
        return contents.encode() if isinstance(contents, str) else contents
    except UnicodeEncodeError as error:
        raise invalid(f"a file's text is not valid Unicode at character {error.start}; give it as bytes") from None


def _file_entries(path: str, contents: Contents) -> Iterator[dict[str, object]]:
    if not isinstance(path, str):
        raise invalid(f"a file's path in the workspace is str, not {type(path).__name__}")
    if path.endswith("/"):
        yield {"path": path.rstrip("/"), "directory": True}
    elif isinstance(contents, Path) and contents.is_dir():
        yield {"path": path, "directory": True}
        for child in sorted(contents.iterdir()):
            if child.is_symlink():
                raise invalid(f"{child} is a symlink; name what it leads to as a file of its own")
            yield from _file_entries(f"{path}/{child.name}", child)
    else:
        encoded = base64.b64encode(_read(contents)).decode()
        executable = isinstance(contents, Path) and bool(contents.stat().st_mode & stat.S_IXUSR)
        yield {"path": path, "base64": encoded, "executable": executable}


def _encode(fields: Mapping[str, Any]) -> bytes:
    """The server checks names and values, so that every client gets the same errors."""
    body = {name: value for name, value in fields.items() if value is not None}
    body["limits"] = {name: body.pop(name) for name in _LIMITS if name in body} | body.get("limits", {})
    if isinstance(timeout := body["limits"].get("timeout"), float) and timeout > 0:
        body["limits"]["timeout"] = max(round(timeout, 3), 0.001)
    for name in _LISTS:
        if isinstance(body.get(name), Sequence) and not isinstance(body[name], str | bytes):
            body[name] = [os.fspath(item) if isinstance(item, Path) else item for item in body[name]]
    if isinstance(body.get("stdin"), bytes):
        body["stdin_base64"] = base64.b64encode(body.pop("stdin")).decode()
    if isinstance(body.get("env"), Mapping):
        body["env"] = dict(body["env"])
    if isinstance(body.get("files"), Mapping):
        body["files"] = [entry for item in body["files"].items() for entry in _file_entries(*item)]
    try:
        return json.dumps(body, allow_nan=False).encode()
    except (TypeError, ValueError) as error:
        raise invalid(f"the request cannot be written as JSON: {error}") from None


def _session_path(session: str) -> str:
    return f"/v1/sessions/{quote(session, safe='')}"


def run(session: str | None, role: str | None, code: str | None, options: JobOptions, streams: bool = False) -> Call:
    fields = {**options, "code": code, "role": options.get("role") or role}
    if code is not None and options.get("language") is None:
        fields["language"] = "python"
    return Call("POST", f"{_session_path(session) if session else '/v1'}/run", _encode(fields), streams)


def cancel(run_id: str) -> Call:
    return Call("DELETE", f"/v1/runs/{quote(run_id, safe='')}")


def describe(role: str | None) -> Call:
    if not role:
        raise invalid("say which role to describe")
    return Call("GET", f"/v1/roles/{quote(role, safe='')}")


def create_session(role: str | None, name: str | None, keep_variables: bool, terms: Terms) -> Call:
    fields = {**terms, "role": terms.get("role") or role, "name": name, "keep_variables": keep_variables}
    return Call("POST", "/v1/sessions", _encode(fields))


def list_sessions() -> Call:
    return Call("GET", "/v1/sessions")


def end_session(session: str) -> Call:
    return Call("DELETE", _session_path(session))


def put_file(session: str, path: str, contents: Contents) -> Call:
    return Call("PUT", get_file(session, path).path, _read(contents))


def get_file(session: str, path: str) -> Call:
    return Call("GET", f"{_session_path(session)}/files/{quote(os.fsencode(path))}")
