"""Run untrusted agent code at the isolation its role deserves."""

from ._async import AsyncBatch, AsyncClient, AsyncProcess, AsyncSession, AsyncStream
from ._batches import BatchJob, BatchOptions, SetupError
from ._calls import JobOptions, Terms
from ._endpoint import Connection
from ._errors import DeniedError, InvalidError, RuntierError, SandboxError, SessionEndedError
from ._files import File, Link
from ._ports import PortResponse
from ._results import Output, Result
from ._session_files import Change, Entry
from ._sessions import Snapshot
from ._sync import Batch, Client, Process, Session, Stream

__all__ = [
    "AsyncBatch",
    "AsyncClient",
    "AsyncProcess",
    "AsyncSession",
    "AsyncStream",
    "Batch",
    "BatchJob",
    "BatchOptions",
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
    "PortResponse",
    "Process",
    "Result",
    "RuntierError",
    "SandboxError",
    "Session",
    "SessionEndedError",
    "SetupError",
    "Snapshot",
    "Stream",
    "Terms",
]
