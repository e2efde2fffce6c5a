"""A sandbox provider for Inspect. Each sample gets a session."""

import errno
import os
import posixpath
from typing import Any, ClassVar, Literal, overload

import anyio
from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentLimits,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)
from pydantic import BaseModel, ConfigDict

from ._async import AsyncClient, AsyncSession
from ._errors import RuntierError, SandboxError
from ._results import Result

__all__ = ["RuntierConfig", "RuntierSandbox"]

_TASK_LABEL = "inspect.task"
_ERRNO_OF_CODE = {
    "not_found": errno.ENOENT,
    "is_directory": errno.EISDIR,
    "not_directory": errno.ENOTDIR,
    "not_permitted": errno.EACCES,
    "secret_denied": errno.EACCES,
}
_ERRNOS_OF_JOBS = (*_ERRNO_OF_CODE.values(), errno.ENOSPC, errno.EROFS)
# The session's own file operations act as its user, so another user's go through a job. Root may run these in an image
# that the agent has changed, so they take nothing from its PATH.
_FIXED_PATH = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "LC_ALL": "C"}
_READ = 'exec cat -- "$1"'
_WRITE = 'mkdir -p -- "${1%/*}/" && exec cat >"$1"'


class RuntierConfig(BaseModel):
    """What a sample's session asks for. A plain string in its place is the role."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    role: str | None = None
    tier: str | None = None
    image: str | None = None
    memory: int | str | None = None
    cpus: float | str | None = None
    pids: int | None = None
    disk: int | str | None = None
    network: tuple[str, ...] | None = None
    secrets: tuple[str, ...] | None = None
    user: str | None = None
    """Who runs what names no user, in a role that allows root. It is given the working directory."""


def _file_error(number: int, path: str) -> OSError:
    return OSError(number, os.strerror(number), path)


def _check_file_job(result: Result, path: str) -> None:
    if result.masked:
        raise PermissionError(errno.EACCES, "The file holds a secret", path)
    for number in _ERRNOS_OF_JOBS:
        if not result.ok and result.stderr.rstrip().endswith(os.strerror(number)):
            raise _file_error(number, path)
    if not result.ok:
        raise OSError(f"{path}: {result.stderr or result.status}")


@sandboxenv(name="runtier")
class RuntierSandbox(SandboxEnvironment):
    _client: ClassVar[AsyncClient | None] = None

    def __init__(self, session: AsyncSession, user: str | None) -> None:
        super().__init__()
        self._session, self._user, self._directory = session, user, "/workspace"

    @classmethod
    def _shared_client(cls) -> AsyncClient:
        if not RuntierSandbox._client:
            RuntierSandbox._client = AsyncClient()
        return RuntierSandbox._client

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return RuntierConfig(**config)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: BaseModel | str | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        if isinstance(config, str | None):
            config = RuntierConfig(role=config)
        if not isinstance(config, RuntierConfig):
            raise ValueError(f"the sandbox runtier takes a role's name or a RuntierConfig, not {type(config).__name__}")
        terms = config.model_dump(exclude={"user"})
        session = await cls._shared_client().session(labels={_TASK_LABEL: task_name[:64]}, **terms)
        sandbox = cls(session, config.user)
        try:
            await sandbox._enter_working_directory()
        except BaseException:
            await sandbox._close()
            raise
        return {"default": sandbox}

    @classmethod
    async def sample_cleanup(
        cls, task_name: str, config: object, environments: dict[str, SandboxEnvironment], interrupted: bool
    ) -> None:
        for environment in environments.values():
            await environment.as_type(cls)._close()

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        """Deletes the sessions that `--no-sandbox-cleanup`, or a killed evaluation, has left on a server."""
        async with AsyncClient() as client:
            for session in await client.sessions():
                if _TASK_LABEL in session.description["labels"] and id in (None, session.id):
                    await session.close()

    async def _close(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._session.close()

    async def _enter_working_directory(self) -> None:
        """Under `user: image` that is the image's WORKDIR, which only a job can tell."""
        script = 'pwd; [ -z "$1" ] || chown -- "$1" .'
        result = await self._session.run(argv=["/bin/sh", "-c", script, "sh", self._user or ""], env=_FIXED_PATH)
        if not result.ok:
            raise ValueError(f"cannot prepare the sandbox, which needs /bin/sh, and root for `user`: {result.stderr}")
        self._directory = result.stdout.removesuffix("\n")

    def _absolute(self, path: str) -> str:
        return posixpath.join(self._directory, path)

    async def _run(self, argv: list[str], user: str | None, timeout: int | None, output: int, **options: Any) -> Result:
        most = self._session.description["max_limits"]
        try:
            result = await self._session.run(
                argv=argv,
                user=user or self._user,
                timeout=timeout or most["timeout_ms"] / 1000,
                output=min(output, most["output_bytes"]),
                **options,
            )
        except RuntierError as error:
            if str(error).startswith("user:"):
                raise SandboxUserUnsupportedError(str(error)) from error
            if isinstance(error, SandboxError):
                raise SandboxUnavailableError(str(error)) from error
            raise
        if result.status == "timeout":
            raise TimeoutError(f"{argv[0]} timed out after {result.raw['limits']['timeout_ms'] / 1000:g} seconds")
        return result

    def _limit_text(self, limit: int, text: str) -> str:
        most = self._session.description["max_limits"]["output_bytes"]
        return text if limit <= most else f"{most} bytes (the role's max_limits.output)"

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        result = await self._run(cmd, user, timeout, limit, stdin=input, cwd=self._absolute(cwd or ""), env=env)
        if result.stdout_truncated or result.stderr_truncated:
            text = self._limit_text(limit, SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR)
            raise OutputLimitExceededError(text, result.stdout + result.stderr)
        error = result.raw["error"] or {"code": None, "message": ""}
        if error["code"] == "not_executable" and f": {os.strerror(errno.EACCES)};" in error["message"]:
            raise PermissionError(errno.EACCES, error["message"], cmd[0])
        note = "the sandbox ran out of memory; its files are kept" if result.status == "out_of_memory" else ""
        return ExecResult(result.ok, result.returncode, result.stdout, result.stderr + (error["message"] or note))

    async def _run_on_file(self, script: str, path: str, user: str | None, output: int, stdin: str | bytes) -> Result:
        argv = ["/bin/sh", "-c", script, "sh", path]
        result = await self._run(argv, user, None, output, stdin=stdin, env=_FIXED_PATH, cwd="/")
        _check_file_job(result, path)
        return result

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        # The session's own upload would replace a read-only file, which Inspect expects to be refused.
        await self._run_on_file(_WRITE, self._absolute(file), user, 4096, contents)

    async def _read(self, path: str, user: str | None) -> bytes:
        limit, text = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE, SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR
        if not (user or self._user):
            if (await self._session.stat(path, follow=True)).size > limit:
                raise OutputLimitExceededError(text, None)
            return await self._session.get_file(path)
        result = await self._run_on_file(_READ, path, user, limit, b"")
        if result.stdout_truncated:
            raise OutputLimitExceededError(self._limit_text(limit, text), None)
        return result.stdout_data

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...

    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        path = self._absolute(file)
        try:
            data = await self._read(path, user)
        except RuntierError as error:
            raise _file_error(_ERRNO_OF_CODE[error.code], path) if error.code in _ERRNO_OF_CODE else error from None
        return data.decode() if text else data
