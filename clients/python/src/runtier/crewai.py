"""A CrewAI tool."""

from typing import Self, Unpack

from crewai.tools import BaseTool, tool
from pydantic import BaseModel, Field, PrivateAttr

from ._process_tools import NAMES, ProcessTools
from ._text import tool_description
from ._workspace import Options, Workspace

__all__ = ["RuntierTool"]


class RunCodeArguments(BaseModel):
    code: str = Field(description="The whole program. Print what you want to see")
    language: str = Field(default="python", description="python by default")


def _never(*_: object) -> bool:
    """The same code can give another result, as the workspace changes."""
    return False


class RuntierTool(BaseTool):
    """The tool `run_code`. It starts its sandbox at once, so that the description is that sandbox's."""

    _workspace: Workspace = PrivateAttr()

    def __init__(self, name: str = "run_code", **options: Unpack[Options]) -> None:
        workspace = Workspace(**options)
        description = tool_description(workspace.start())
        super().__init__(name=name, description=description, args_schema=RunCodeArguments, cache_function=_never)
        self._workspace = workspace

    def _run(self, code: str, language: str = "python") -> str:
        return str(self._workspace.run([(code, language)]))

    async def _arun(self, code: str, language: str = "python") -> str:
        return str(await self._workspace.run_async([(code, language)]))

    def process_tools(self) -> list[BaseTool]:
        """More tools, for background processes in the same sandbox."""
        tools = [tool(name)(getattr(ProcessTools(self._workspace), name)) for name in NAMES]
        for each in tools:
            each.cache_function = _never
        return tools

    def close(self) -> None:
        self._workspace.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
