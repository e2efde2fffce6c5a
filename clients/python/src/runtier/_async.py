"""The same interface as _sync.py, for asyncio. Cancelling a task cancels its job."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator
from typing import Any, Generic, Protocol, Self, TypeVar, Unpack

from . import _calls
from ._calls import Call, Contents, JobOptions, Terms
from ._endpoint import PATIENCE_SECONDS, Connection, Endpoint
from ._errors import InvalidError, invalid
from ._http import READ_BYTES, Exchange, parse
from ._results import Output, Result


class _Link:
    def __init__(self, endpoint: Endpoint, call: Call) -> None:
        self._endpoint, self.exchange = endpoint, Exchange(call, endpoint.host, endpoint.token)
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def _connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        endpoint = self._endpoint
        if endpoint.tcp:
            return await asyncio.wait_for(asyncio.open_connection(*endpoint.tcp, ssl=endpoint.tls), PATIENCE_SECONDS)
        if not endpoint.has_started():
            await asyncio.to_thread(endpoint.unix_address)
        # Blocking, for asyncio mistakes a full backlog for a connection. Otherwise a unix socket connects at once.
        return await asyncio.open_unix_connection(sock=endpoint.connect())

    async def advance(self) -> None:
        try:
            reader, writer = self._streams = self._streams or await self._connect()
            if data := self.exchange.outgoing():
                writer.write(data)
            self.exchange.feed(await reader.read(READ_BYTES))
        except OSError as error:
            raise self._endpoint.failure(error) from error

    def close(self) -> None:
        if self._streams:
            self._streams[1].transport.abort()
            self._streams = None


async def _ask(endpoint: Endpoint, call: Call) -> bytes:
    with contextlib.closing(_Link(endpoint, call)) as link:
        while not link.exchange.ended:
            await link.advance()
        return link.exchange.body()


async def _ask_if_there(endpoint: Endpoint, call: Call) -> bool:
    try:
        return endpoint.has_started() and bool(await _ask(endpoint, call))
    except InvalidError as error:
        if error.code != "not_found":
            raise
        return False


class _Closing(Protocol):
    def close(self) -> Awaitable[None]: ...


_Opened = TypeVar("_Opened", bound=_Closing)


class Opening(Generic[_Opened]):
    """For either `await` or `async with`."""

    def __init__(self, start: Callable[[], Coroutine[Any, Any, _Opened]]) -> None:
        self._start = start

    def __await__(self) -> Generator[Any, None, _Opened]:
        return self._start().__await__()

    async def __aenter__(self) -> _Opened:
        self._opened = await self._start()
        return self._opened

    async def __aexit__(self, *_: object) -> None:
        await self._opened.close()


class AsyncStream:
    """A running job. Iterate for its output. Leaving the `async with` block before its end cancels it."""

    def __init__(self, endpoint: Endpoint, call: Call) -> None:
        self._endpoint, self._link, self._closed = endpoint, _Link(endpoint, call), False
        self._result: Result | None = None
        self.id = ""

    async def _start(self) -> Self:
        while not self.id:
            await self._next()
        return self

    async def _next(self) -> Output | None:
        if self._closed:
            raise invalid("the stream was closed before the job ended")
        try:
            while (event := self._link.exchange.event()) is None:
                await self._link.advance()
        except BaseException:
            await self.close()
            raise
        if isinstance(event, Result):
            self._result, self.id = event, event.id
            await self.close()
        elif isinstance(event, str):
            self.id = event
        return event if isinstance(event, Output) else None

    async def __aiter__(self) -> AsyncIterator[Output]:
        while not self._result:
            if output := await self._next():
                yield output

    async def result(self) -> Result:
        """Waits for the job's end."""
        while not self._result:
            await self._next()
        return self._result

    async def cancel(self) -> None:
        """Ends the job, whose result is then `cancelled`."""
        await _ask_if_there(self._endpoint, _calls.cancel(self.id))

    async def close(self) -> None:
        self._closed = True
        self._link.close()


class _Runner:
    def __init__(self, endpoint: Endpoint, role: str | None, session: str | None) -> None:
        self._endpoint, self._role, self._session = endpoint, role, session

    async def run(self, code: str | None = None, **options: Unpack[JobOptions]) -> Result:
        """Runs `code`, which is Python unless `language` says otherwise, or the command `argv`."""
        return Result.from_json(parse(await _ask(self._endpoint, _calls.run(self._session, self._role, code, options))))

    def stream(self, code: str | None = None, **options: Unpack[JobOptions]) -> Opening[AsyncStream]:
        """As `run`, but is ready once the job has started."""
        call = _calls.run(self._session, self._role, code, options, streams=True)
        return Opening(AsyncStream(self._endpoint, call)._start)


class AsyncSession(_Runner):
    """One sandbox whose workspace lasts from job to job. Leaving an `async with` block ends it."""

    def __init__(self, endpoint: Endpoint, description: dict[str, Any]) -> None:
        self.id: str = description["id"]
        self.description = description
        super().__init__(endpoint, None, self.id)

    async def put_file(self, path: str, contents: Contents) -> None:
        await _ask(self._endpoint, _calls.put_file(self.id, path, contents))

    async def get_file(self, path: str) -> bytes:
        return await _ask(self._endpoint, _calls.get_file(self.id, path))

    async def close(self) -> None:
        await _ask_if_there(self._endpoint, _calls.end_session(self.id))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class AsyncClient(_Runner):
    """Runs jobs through the configured server, or else through the `runtier` program."""

    def __init__(self, role: str | None = None, **connection: Unpack[Connection]) -> None:
        super().__init__(Endpoint(connection), role, None)

    def session(
        self, name: str | None = None, *, keep_variables: bool = False, **terms: Unpack[Terms]
    ) -> Opening[AsyncSession]:
        """Creates a session, or gets yours of that name."""
        call = _calls.create_session(self._role, name, keep_variables, terms)

        async def create() -> AsyncSession:
            return AsyncSession(self._endpoint, parse(await _ask(self._endpoint, call)))

        return Opening(create)

    async def sessions(self) -> list[AsyncSession]:
        listed = parse(await _ask(self._endpoint, _calls.list_sessions()))["sessions"]
        return [AsyncSession(self._endpoint, description) for description in listed]

    async def describe(self, role: str | None = None) -> dict[str, Any]:
        """A role's tier, languages, limits, network and secrets."""
        return parse(await _ask(self._endpoint, _calls.describe(role or self._role)))

    async def cancel(self, run_id: str) -> bool:
        """Returns whether the job was still running."""
        return await _ask_if_there(self._endpoint, _calls.cancel(run_id))

    async def close(self) -> None:
        """Without a server, this ends the client's jobs and sessions. It can be used again."""
        await asyncio.to_thread(self._endpoint.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
