"""What both clients know of a detached process, without input or output."""

import dataclasses
from typing import Any
from urllib.parse import quote

from ._calls import Call, session_path
from ._errors import invalid
from ._files import bytes_of
from ._results import Output, Result

# Beyond any output, so that a stream from here has only the result.
AFTER_ALL_OUTPUT = 1 << 62


class ProcessState:
    def __init__(self, session: str, description: dict[str, Any]) -> None:
        self.id: str = description["id"]
        self.pid: int | None = description["pid"]
        self.description = description
        self._path = f"{session_path(session)}/processes/{quote(self.id, safe='')}"
        self._result: Result | None = None
        self._take_description(description)

    def _take_description(self, description: dict[str, Any]) -> Result | None:
        self.description = description
        if description.get("result"):
            self._result = Result.from_json(description["result"])
        return self._result

    def _call(self, method: str, suffix: str = "", body: bytes = b"") -> Call:
        return Call(method, self._path + suffix, body)

    def _output_call(self, offset: int, follow: bool) -> Call:
        if not isinstance(offset, int):
            raise invalid(f"an offset is an int, not {type(offset).__name__}")
        return self._call("GET", f"/output?offset={offset}&follow={'true' if follow else 'false'}")

    def _write_call(self, data: str | bytes, close: bool) -> Call:
        return self._call("POST", "/stdin?close=true" if close else "/stdin", bytes_of(data))


class OutputReader:
    """Takes the events of one stream of a process's output."""

    def __init__(self) -> None:
        self.ended, self._dropped = False, 0
        self.result: Result | None = None

    def take(self, event: dict[str, Any]) -> Output | None:
        kind = event.get("event")
        if kind == "output":
            output = dataclasses.replace(Output.from_json(event), offset=event["offset"], dropped=self._dropped)
            self._dropped = 0
            return output
        if kind == "dropped":
            self._dropped += event["bytes"]
        elif kind is None:
            self.result = Result.from_json(event)
        self.ended = kind in (None, "end")
        return None
