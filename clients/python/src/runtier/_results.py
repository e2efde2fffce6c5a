import base64
import contextlib
import signal
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Self

from ._errors import raise_if_refused
from ._files import File, Link

_EXIT_CODES = {"timeout": 124, "cancelled": 130, "out_of_memory": 137, "invalid": 125, "denied": 125, "error": 125}


def _bytes_of(source: Mapping[str, Any], text: str, encoded: str) -> bytes:
    return base64.b64decode(source[encoded]) if encoded in source else str(source[text]).encode()


@dataclass(frozen=True)
class Output:
    """A piece of a running job's output. Where `data` is not UTF-8, `text` has replacement characters."""

    stream: Literal["stdout", "stderr"]
    text: str
    data: bytes
    offset: int | None = None
    """Of a detached process: where to go on from after this piece."""
    dropped: int = 0
    """Of a detached process: how many bytes before this piece were no longer kept."""

    @classmethod
    def from_json(cls, event: Mapping[str, Any]) -> Self:
        return cls(event["stream"], event["text"], _bytes_of(event, "text", "base64"))


@dataclass(frozen=True)
class Result:
    """How a job ended. `raw` is the whole JSON result."""

    id: str
    status: Literal[
        "exited", "signaled", "timeout", "out_of_memory", "cancelled", "exec_failed", "invalid", "denied", "error"
    ]
    """Only a batch gives the last three, for which `run` raises."""
    exit_code: int | None
    signal: str | None
    stdout: str
    stderr: str
    stdout_truncated: bool
    stderr_truncated: bool
    role: str | None
    tier: str | None
    runtime_class: str | None
    backend: str | None
    warm: bool
    state_lost: bool
    files: dict[str, bytes] = field(repr=False)
    skipped_files: dict[str, str]
    raw: Mapping[str, Any] = field(repr=False)

    @classmethod
    def from_json(cls, raw: Mapping[str, Any], may_lack_verdict: bool = False) -> Self:
        if not may_lack_verdict:
            raise_if_refused(raw)
        made = {
            "state_lost": raw.get("state_lost", False),
            "files": {file["path"]: _bytes_of(file, "text", "base64") for file in raw["files"]},
            "skipped_files": {file["path"]: file["reason"] for file in raw["skipped_files"]},
            "raw": raw,
        }
        return cls(**{name: made[name] if name in made else raw[name] for name in cls.__dataclass_fields__})

    @property
    def ok(self) -> bool:
        return self.exit_code == 0

    @property
    def index(self) -> int | None:
        """The job's place in its batch."""
        return self.raw.get("index")

    @property
    def sandbox(self) -> str | None:
        """The id of the batch's sandbox that ran it."""
        return self.raw.get("sandbox")

    @property
    def masked(self) -> int:
        """How many occurrences of a secret were masked in the output."""
        return int(self.raw.get("masked", 0))

    @property
    def value(self) -> dict[str, Any] | None:
        """In a session that keeps variables: the last expression, by MIME type. Binary types are base64."""
        return self.raw.get("value")

    @property
    def displays(self) -> list[dict[str, Any]]:
        """What the code displayed, in order, figures included. Each is like `value`."""
        return list(self.raw.get("displays", []))

    @property
    def exception(self) -> dict[str, str] | None:
        """The `name`, `value` and `traceback` of the exception that ended a job in a session that keeps variables."""
        return self.raw.get("exception")

    @property
    def text(self) -> str | None:
        """The last expression as plain text."""
        return (self.value or {}).get("text/plain")

    @cached_property
    def images(self) -> list[bytes]:
        """The PNG and JPEG images among the displays and the value, each once."""
        images: dict[bytes, None] = {}
        for bundle in *self.displays, self.value or {}:
            if isinstance(encoded := bundle.get("image/png", bundle.get("image/jpeg")), str):
                with contextlib.suppress(ValueError):
                    images[base64.b64decode(encoded)] = None
        return list(images)

    @cached_property
    def entries(self) -> dict[str, File | Link]:
        """The collected files with their modes and times, and the symlinks. It can be another job's `files`."""
        entries: dict[str, File | Link] = {
            file["path"]: File(self.files[file["path"]], file.get("mode"), file.get("mtime"))
            for file in self.raw["files"]
        }
        return entries | {file["path"]: Link(file["link"]) for file in self.raw["skipped_files"] if "link" in file}

    @property
    def stdout_data(self) -> bytes:
        return _bytes_of(self.raw, "stdout", "stdout_base64")

    @property
    def stderr_data(self) -> bytes:
        return _bytes_of(self.raw, "stderr", "stderr_base64")

    @property
    def returncode(self) -> int:
        """What `runtier run` would exit with, such as 124 for a timeout."""
        if self.exit_code is not None:
            return self.exit_code
        if self.status == "signaled":
            name, _, more = (self.signal or "").partition("+")
            return 128 + (signal.Signals.__members__.get(name) or int(name.removeprefix("SIG"))) + int(more or 0)
        if self.status == "exec_failed":
            return 127 if self.raw["error"]["code"] == "command_not_found" else 126
        return _EXIT_CODES[self.status]
