"""HTTP requests to a server inside a session."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from ._calls import Call
from ._errors import invalid
from ._files import bytes_of
from ._http import Exchange

_TOKEN = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_RESERVED = ("authorization", "connection", "content-length", "cookie", "expect", "host", "transfer-encoding")


@dataclass(frozen=True)
class PortResponse:
    """What the session's server answered, whatever its status. The names of the headers are in lower case."""

    status: int
    headers: Mapping[str, str]
    body: bytes

    @property
    def text(self) -> str:
        return self.body.decode(errors="replace")

    def json(self) -> Any:
        return json.loads(self.body)


def fetch(
    session: str, port: int, path: str, method: str, headers: Mapping[str, str] | None, body: str | bytes
) -> Call:
    if not isinstance(port, int) or not path.startswith("/") or not _TOKEN.fullmatch(method):
        raise invalid("give a port's number, a path that starts with /, and a method such as GET")
    for name, value in (headers or {}).items():
        if not _TOKEN.fullmatch(name) or not value.isprintable():
            raise invalid(f"the header {name!r} has a character that HTTP does not allow")
        if name.lower() in _RESERVED:
            raise invalid(f"the header {name} would not reach the port; remove it, or use `runtier session forward`")
    target = quote(path.partition("#")[0], safe="%/?:@!$&'()*+,;=[]")
    url = f"/v1/sessions/{quote(session, safe='')}/ports/{port}{target}"
    return Call(method, url, bytes_of(body), headers=headers or {"Accept": "*/*"})


def response_of(exchange: Exchange) -> PortResponse:
    """A reply without runtier's mark is runtier's own error, which is raised."""
    body = exchange.body(any_status="x-runtier-port" in exchange.headers)
    return PortResponse(exchange.status, exchange.headers, body)
