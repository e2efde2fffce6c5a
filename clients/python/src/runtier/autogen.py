"""AutoGen's `CodeExecutor`, in place of `DockerCommandLineCodeExecutor`."""

import asyncio
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, Unpack

from autogen_core import CancellationToken, Component
from autogen_core.code_executor import CodeBlock, CodeExecutor, CodeResult
from pydantic import BaseModel, ConfigDict

from ._workspace import Options, Workspace

__all__ = ["CommandLineCodeResult", "RuntierCodeExecutor", "RuntierCodeExecutorConfig"]


@dataclass
class CommandLineCodeResult(CodeResult):
    code_file: str | None = None


class RuntierCodeExecutorConfig(BaseModel):
    """It also takes the executor's other arguments. A token is never saved: that comes from RUNTIER_TOKEN."""

    model_config = ConfigDict(extra="allow")

    role: str | None = None
    timeout: float | str | None = None
    work_dir: str | None = None


class RuntierCodeExecutor(CodeExecutor, Component[RuntierCodeExecutorConfig]):
    """Runs code blocks in one sandbox of a role, whose workspace is kept in sync with `work_dir`."""

    component_config_schema = RuntierCodeExecutorConfig
    component_provider_override = "runtier.autogen.RuntierCodeExecutor"

    def __init__(self, **options: Unpack[Options]) -> None:
        self._workspace = Workspace(always_mirrored=True, **options)

    @property
    def work_dir(self) -> Path:
        return self._workspace.directory

    @property
    def timeout(self) -> float | str | None:
        return self._workspace.options.get("timeout")

    async def execute_code_blocks(
        self, code_blocks: list[CodeBlock], cancellation_token: CancellationToken
    ) -> CommandLineCodeResult:
        if not code_blocks:
            raise ValueError("No code blocks to execute.")
        task = asyncio.create_task(self._workspace.run_async([(block.code, block.language) for block in code_blocks]))

        def cancel() -> None:
            if not task.done():
                task.get_loop().call_soon_threadsafe(task.cancel)

        if cancellation_token.is_cancelled():
            task.cancel()
        cancellation_token.add_callback(cancel)
        try:
            return CommandLineCodeResult(*await task)
        except asyncio.CancelledError:
            caller = asyncio.current_task()
            if caller and caller.cancelling():
                raise
            # The Docker executor gives the same result when its token is cancelled.
            return CommandLineCodeResult(1, "Code execution was cancelled.")

    async def start(self) -> None:
        await asyncio.to_thread(self._workspace.start)

    async def stop(self) -> None:
        await asyncio.to_thread(self._workspace.close)

    async def restart(self) -> None:
        await asyncio.to_thread(self._workspace.restart)

    def _to_config(self) -> RuntierCodeExecutorConfig:
        options: dict[str, Any] = {
            name: os.fspath(value) if isinstance(value, os.PathLike) else value
            for name, value in self._workspace.options.items()
            if name != "token"
        }
        return RuntierCodeExecutorConfig(**options)

    @classmethod
    def _from_config(cls, config: RuntierCodeExecutorConfig) -> Self:
        return cls(**config.model_dump(exclude_none=True))
