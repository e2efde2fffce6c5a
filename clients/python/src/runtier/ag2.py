"""AG2: `RuntierEnvironment` for `SandboxCodeTool`, and `RuntierCodeExecutor` for the classic agents before 1.0."""

import asyncio
from pathlib import Path
from typing import Any, Self, Unpack

from ._workspace import Options, Workspace

__all__ = ["RuntierCodeExecutor", "RuntierEnvironment"]

# AG2 before and after 1.0 cannot be installed together, so each class imports its own when it needs it.


class RuntierEnvironment:
    """A `CodeEnvironment`, in place of `DockerEnvironment`."""

    def __init__(self, **options: Unpack[Options]) -> None:
        self._workspace = Workspace(**options)

    @property
    def supported_languages(self) -> tuple[Any, ...]:
        known = "python", "bash", "javascript", "typescript"
        return tuple(language for language in self._workspace.start()["languages"] if language in known)

    async def run(self, code: str, language: str, *, context: object = None) -> Any:
        from ag2.tools.code import CodeRunResult

        outcome = await self._workspace.run_async([(code, language)])
        return CodeRunResult(output=outcome.output, exit_code=outcome.exit_code)

    async def __aenter__(self) -> Self:
        await asyncio.to_thread(self._workspace.start)
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self._workspace.close)


class RuntierCodeExecutor:
    """A `CodeExecutor`, in place of `DockerCommandLineCodeExecutor`."""

    def __init__(self, **options: Unpack[Options]) -> None:
        self._workspace = Workspace(always_mirrored=True, **options)

    @property
    def work_dir(self) -> Path:
        return self._workspace.directory

    @property
    def code_extractor(self) -> Any:
        from autogen.coding import MarkdownCodeExtractor

        return MarkdownCodeExtractor()

    def execute_code_blocks(self, code_blocks: list[Any]) -> Any:
        from autogen.coding.base import CommandLineCodeResult

        if not code_blocks:
            raise ValueError("No code blocks to execute.")
        outcome = self._workspace.run([(block.code, block.language) for block in code_blocks])
        return CommandLineCodeResult(**outcome._asdict())

    def restart(self) -> None:
        self._workspace.restart()

    def stop(self) -> None:
        self._workspace.close()

    def __enter__(self) -> Self:
        self._workspace.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
