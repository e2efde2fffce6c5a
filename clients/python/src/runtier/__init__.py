"""Run untrusted agent code at the isolation its role deserves."""

from ._async import AsyncClient, AsyncSession, AsyncStream
from ._calls import JobOptions, Terms
from ._endpoint import Connection
from ._errors import DeniedError, InvalidError, RuntierError, SandboxError, SessionEndedError
from ._files import File, Link
from ._results import Output, Result
from ._session_files import Change, Entry
from ._sync import Client, Session, Stream

__all__ = [
    "AsyncClient",
    "AsyncSession",
    "AsyncStream",
    "Change",
    "Client",
    "Connection",
    "DeniedError",
    "Entry",
    "File",
    "InvalidError",
    "JobOptions",
    "Link",
    "Output",
    "Result",
    "RuntierError",
    "SandboxError",
    "Session",
    "SessionEndedError",
    "Stream",
    "Terms",
]
