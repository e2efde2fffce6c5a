"""Tools that let a model run commands in the background. A method's docstring is its description for the model."""

import functools
from collections.abc import Callable
from typing import Annotated, ParamSpec

from . import _text
from ._errors import DeniedError, InvalidError, SessionEndedError, invalid
from ._sync import Process
from ._workspace import Workspace

NAMES = "start_process", "read_process", "write_process", "stop_process", "list_processes"

_Id = Annotated[str, "As start_process gave it"]
_Parameters = ParamSpec("_Parameters")


def _telling_the_model_of_refusals(tool: Callable[_Parameters, str]) -> Callable[_Parameters, str]:
    @functools.wraps(tool)
    def call(*arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> str:
        try:
            return tool(*arguments, **keywords)
        except (DeniedError, InvalidError, SessionEndedError) as error:
            return f"Failed: {error}"

    return call


class ProcessTools:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def _find(self, id: str) -> Process:
        for process in self._workspace.processes():
            if process.id == id:
                return process
        raise invalid(f"there is no process {id!r}; {self._why_none() or 'list_processes shows them'}")

    def _why_none(self) -> str:
        return "the sandbox was paused, which ended them all and kept the files" if self._workspace.is_paused() else ""

    @_telling_the_model_of_refusals
    def start_process(self, command: Annotated[str, "Such as: python3 -m http.server"]) -> str:
        """Start a shell command in the background of run_code's sandbox, such as a server, and get its id at once."""
        process, losses = self._workspace.start_process(command)
        return "\n".join([f"Started the process with id {process.id}.", *losses])

    @_telling_the_model_of_refusals
    def read_process(self, id: _Id, offset: Annotated[int, "From the last read, to get only what is new"] = 0) -> str:
        """Get what a background process has printed so far, and its exit code if it has ended."""
        process = self._find(id)
        # Its state is asked for first, so that no output can be missing when it is reported as ended.
        result = process.poll()
        pieces = list(process.output(offset, follow=False))
        if result:
            lines = [f"It ended with exit code {result.returncode}.", *_text.notes_of(result)]
        else:
            offset = max([offset, *(piece.offset or 0 for piece in pieces)])
            lines = [f"It is still running. For newer output, read again with offset {offset}."]
        if dropped := sum(piece.dropped for piece in pieces):
            lines.append(f"[... {dropped} earlier bytes are no longer kept]")
        return "\n".join([*lines, _text.both_ends("".join(piece.text for piece in pieces))])

    @_telling_the_model_of_refusals
    def write_process(self, id: _Id, input: Annotated[str, "End a line with a newline"]) -> str:
        """Send text to the stdin of a background process."""
        self._find(id).write(input)
        return "Sent."

    @_telling_the_model_of_refusals
    def stop_process(self, id: _Id) -> str:
        """Kill a background process and all that it has started."""
        self._find(id).kill()
        return "Stopped."

    @_telling_the_model_of_refusals
    def list_processes(self) -> str:
        """List the processes of start_process, and whether each is still running."""
        lines = [f"{each.id}: {each.description['status'] or 'running'}" for each in self._workspace.processes()]
        if lines:
            return "\n".join(lines)
        return f"There are no processes: {why}." if (why := self._why_none()) else "There are no processes."
