"""A Semantic Kernel plugin."""

import asyncio
import functools
from collections.abc import Callable
from types import MethodType
from typing import Annotated, Self, Unpack

from semantic_kernel.functions import kernel_function

from ._process_tools import NAMES, ProcessTools
from ._text import tool_description
from ._workspace import Options, Workspace

__all__ = ["RuntierPlugin"]


def _in_thread(tool: Callable[..., str]) -> Callable[..., object]:
    @functools.wraps(tool)
    async def call(*arguments: object, **keywords: object) -> str:
        return await asyncio.to_thread(tool, *arguments, **keywords)

    return call


class RuntierPlugin:
    """Has `run_code`, and functions for background processes.

    It starts its sandbox at once, so that the description is that sandbox's.
    """

    def __init__(self, **options: Unpack[Options]) -> None:
        workspace = self._workspace = Workspace(**options)

        async def run_code(
            self: object,
            code: Annotated[str, "The whole program. Print what you want to see"],
            language: Annotated[str, "python by default"] = "python",
        ) -> str:
            return str(await workspace.run_async([(code, language)]))

        # The kernel takes only methods, and reads the description from the function, so each plugin has its own.
        self.run_code = MethodType(kernel_function(run_code, description=tool_description(workspace.start())), self)
        for name in () if workspace.start()["approval"] else NAMES:
            function = kernel_function(_in_thread(getattr(ProcessTools, name)))
            setattr(self, name, MethodType(function, ProcessTools(workspace)))

    def close(self) -> None:
        self._workspace.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.close)
