"""What the frameworks' adapters share: running a model's code in one session, and describing the outcome."""

import asyncio
import contextlib
import hashlib
import os
import tempfile
import threading
import weakref
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self, Unpack, cast

from . import _shell, _text
from ._calls import Contents, JobOptions, Terms
from ._endpoint import Connection, StrPath
from ._errors import DeniedError, InvalidError, RuntierError, SessionEndedError, invalid
from ._fetch import with_changed_files
from ._files import File
from ._host_tree import parents_of
from ._mirror import WORKSPACE, Mirror
from ._results import Result
from ._sync import Client, Process, Session, Stream

CANNOT_RUN = 125
# The code is kept out of the workspace, where a job's `git add -A` would pick it up.
_OUTSIDE_THE_WORKSPACE = "/dev/job/runtier_job.*"
_PATHS_AT_ONCE = 500
_FIGURES_MAX = 20


class Options(Terms, Connection, total=False):
    work_dir: StrPath | None
    keep_variables: bool


class Outcome(NamedTuple):
    exit_code: int
    output: str
    code_file: str | None = None

    def __str__(self) -> str:
        return f"{'Failed' if self.exit_code else 'Succeeded'} with exit code {self.exit_code}.\n{self.output}"


class _Block(NamedTuple):
    code: str
    language: str
    path: str | None


class _Cancellation:
    """Lets another thread cancel a series of jobs."""

    cancelled = False
    stream: Stream | None = None

    def cancel(self) -> None:
        self.cancelled = True
        if self.stream:
            self.stream.cancel()


class _WatchedSession(Session):
    """Remembers a loss that one of the adapter's own jobs was told of, since the server reports each only once."""

    has_lost_state = False

    def run(self, code: str | None = None, **options: Unpack[JobOptions]) -> Result:
        result = super().run(code, **options)
        self.has_lost_state |= result.state_lost
        return result


def _why_ended(session: Session, error: RuntierError) -> str | None:
    """None if it has not. `not_found` may also be about a file, which is no reason to give up a session."""
    if error.code == "not_found":
        try:
            session.refresh()
        except RuntierError as answer:
            error = answer
        else:
            return None
    if isinstance(error, SessionEndedError):
        return error.reason
    return "the server no longer knows it" if error.code == "not_found" else None


def _end(session: Session) -> None:
    with contextlib.suppress(RuntierError):
        session.close()


def _on_paths(session: Session, command: Sequence[str], paths: Sequence[str]) -> bool:
    """Runs a command on paths of the workspace, and returns whether it succeeded on all."""
    absolute = [f"{WORKSPACE}/{path}" for path in paths]
    batches = (absolute[start : start + _PATHS_AT_ONCE] for start in range(0, len(absolute), _PATHS_AT_ONCE))
    return all([session.run(argv=[*command, *batch]).ok for batch in batches])


def _unlock_parents(session: Session, paths: Iterable[str]) -> None:
    _on_paths(session, ["chmod", "u+rwx"], ["", *sorted({parent for path in paths for parent in parents_of(path)})])


def _remove(session: Session, paths: list[str]) -> None:
    if _on_paths(session, ["rm", "-rf"], paths):
        return
    _unlock_parents(session, paths)
    # Links go first, since chmod would follow them.
    _on_paths(session, ["rm", "-f"], paths)
    _on_paths(session, ["chmod", "-R", "u+rwX"], paths)
    if _on_paths(session, ["rm", "-rf"], paths):
        return
    # No job can start, as when background processes use up `pids`. This way needs none, but a call for each path.
    for path in paths:
        try:
            session.remove(path, recursive=True)
        except InvalidError as error:
            if error.code != "not_found":
                raise


def _remove_obstacles(session: Session, paths: list[str]) -> None:
    """Removes obstacles to an upload that the host cannot know of: empty directories and unwritable ones."""
    _unlock_parents(session, paths)
    script = 'for path; do if [ -d "$path" ] && [ ! -L "$path" ]; then rm -rf "$path"; fi; done'
    _on_paths(session, ["sh", "-c", script, "sh"], [path for path in paths if not path.endswith("/")])


def _existing(session: Session | None, paths: list[str]) -> list[str]:
    """The paths that exist in the sandbox, or all of them if that cannot be found out."""
    if session:
        with contextlib.suppress(RuntierError):
            script = 'for path; do if [ -e "$path" ]; then printf y; else printf n; fi; done'
            answers = session.run(argv=["sh", "-c", script, "sh", *paths]).stdout
            if len(answers) == len(paths):
                return [path for path, answer in zip(paths, answers, strict=True) if answer != "n"]
    return paths


class Workspace:
    """A sandbox for code blocks. It starts when first needed, and again after `close` or the end of its session."""

    def __init__(self, *, always_mirrored: bool = False, **options: Unpack[Options]) -> None:
        if unknown := options.keys() - Options.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        self.options = options
        self._terms = cast(Terms, {name: value for name, value in options.items() if name in Terms.__annotations__})
        self._client = Client(**cast(Connection, {k: v for k, v in options.items() if k in Connection.__annotations__}))
        directory = options.get("work_dir")
        self._scratch = None
        if always_mirrored and directory is None:
            self._scratch = tempfile.TemporaryDirectory(prefix="runtier-")
            weakref.finalize(self, self._scratch.cleanup)
            directory = self._scratch.name
        self._mirror = None if directory is None else Mirror(Path(directory).absolute())
        if self._mirror:
            self._mirror.root.mkdir(parents=True, exist_ok=True)
        self._session: _WatchedSession | None = None
        self._untold: list[str] = []  # of sessions that have ended
        self._description: dict[str, Any] | None = None
        self._lock = threading.RLock()
        self._shell = "bash"  # until a job finds that the image has none

    def __deepcopy__(self, memo: object) -> Self:
        """Frameworks copy their tools, and every copy must use the same sandbox."""
        return self

    @property
    def directory(self) -> Path:
        assert self._mirror
        return self._mirror.root

    def start(self) -> dict[str, Any]:
        """Returns the session's settings. A role with approval has no session, so each of its jobs runs alone."""
        with self._lock:
            if self._description:
                return self._description
            if self._mirror:
                self._mirror.reset()
            try:
                keeps = self.options.get("keep_variables", False)
                created = self._client.session(keep_variables=keeps, **self._terms)
                self._session = _WatchedSession(created._endpoint, created.description)
            except DeniedError:
                role = self._terms.get("role")
                if not role or not (description := self._client.describe(role))["approval"]:
                    raise
            else:
                description = self._session.description
                self._end_session = weakref.finalize(self, _end, self._session)
            self._description = description
            return description

    def _drop_session(self) -> None:
        if self._session:
            self._end_session()
        self._session = self._description = None

    def close(self) -> None:
        """Ends any running job rather than waiting for it."""
        self._drop_session()
        self._client.close()

    def restart(self) -> None:
        self._drop_session()
        self.start()

    def _files_for(self, block: _Block, mirror: Mirror) -> dict[str, Contents]:
        session = self._session
        if not session:
            mirror.reset()
        files = mirror.changes(lambda paths: _remove(session, paths) if session else None)
        if block.path and isinstance(code := files.pop(block.path, None), File):
            mode = mirror.mode_in_sandbox(block.path)
            if session and code.mode is not None and code.mode != mode:
                session.put_file(block.path, code)
                mode = code.mode
            mirror.note_sent_as_code(block.path, mode)
        return files

    def _stream(self, block: _Block, job: JobOptions, cancellation: _Cancellation) -> Result:
        with (self._session or self._client).stream(block.code, **job) as cancellation.stream:
            if cancellation.cancelled:
                cancellation.stream.cancel()
            return cancellation.stream.result()

    def _run_job(self, block: _Block, cancellation: _Cancellation) -> tuple[Result, list[str]]:
        session, mirror = self._session, self._mirror
        job = JobOptions() if session else cast(JobOptions, {**self._terms, "filename": _OUTSIDE_THE_WORKSPACE})
        job["language"] = block.language
        if block.path:
            job["filename"] = block.path
        if not mirror:
            result = self._stream(block, job, cancellation)
            return result, _text.notes_of(result)

        files = self._files_for(block, mirror)
        job |= {"files": files, "collect": None if session else ["**"]}
        try:
            result = self._stream(block, job, cancellation)
        except InvalidError as error:
            if not session or error.code != "conflict":
                raise
            _remove_obstacles(session, [path for path in (*files, block.path) if path])
            result = self._stream(block, job, cancellation)
        result, listing = with_changed_files(session, result, mirror.is_current) if session else (result, [])
        return result, _text.notes_of(result) + mirror.apply_result(
            result, lambda paths: _existing(session, paths), listing
        )

    def _shell_script(self, command: str, *, saves: bool) -> str:
        secrets = [secret["env"] for secret in self.start()["secrets"]]
        return _shell.script(command, secrets, saves=saves) if self._session else command

    def _has_found_no_bash(self, result: Result) -> bool:
        if self._shell != "bash" or (result.raw["error"] or {}).get("code") != "command_not_found":
            return False
        self._shell = "sh"
        if self._session:
            self._session.has_lost_state |= result.state_lost
        return True

    def _run_in_its_language(self, block: _Block, cancellation: _Cancellation) -> tuple[Result, list[str]]:
        """Models write bash, whatever they call it. A block that names its file is run unchanged."""
        if block.language.lower() not in _shell.LANGUAGES:
            return self._run_job(block, cancellation)
        code = block.code if block.path else self._shell_script(block.code, saves=True)
        result, notes = self._run_job(_Block(code, self._shell, block.path), cancellation)
        return self._run_in_its_language(block, cancellation) if self._has_found_no_bash(result) else (result, notes)

    def _save_figures(self, result: Result) -> list[str]:
        """The frameworks pass on only text, so each figure becomes a file that the text names."""
        notes = []
        for image in result.images[:_FIGURES_MAX]:
            name = f"figure-{hashlib.sha256(image).hexdigest()[:12]}.{'png' if image[1:4] == b'PNG' else 'jpg'}"
            try:
                if self._mirror:
                    # Exclusive creation follows no link that a job has made.
                    with contextlib.suppress(FileExistsError), open(self.directory / name, "xb") as file:
                        file.write(image)
                elif self._session:
                    self._session.put_file(name, image)
                notes.append(f"A figure was saved as {name}.")
            except (OSError, RuntierError) as error:
                notes.append(f"A figure could not be saved: {error}")
        if len(result.images) > _FIGURES_MAX:
            notes.append(f"Only the first {_FIGURES_MAX} figures were saved.")
        return notes

    def _run_in_a_live_session(self, block: _Block, cancellation: _Cancellation) -> tuple[Result, list[str]]:
        self.start()
        try:
            return self._run_in_its_language(block, cancellation)
        except RuntierError as error:
            if not self._session or not (reason := _why_ended(self._session, error)):
                raise
        self._drop_session()
        kept = "only the working directory was kept" if self._mirror else "its files are lost"
        self._untold.append(f"The earlier session had ended ({reason}), so this is a new one; {kept}.")
        self.start()
        return self._run_in_its_language(block, cancellation)

    def _take_losses(self, result: Result, *, is_shown: bool) -> list[str]:
        """What the model has yet to be told. If the result is shown, its own notes say that state was lost."""
        lines, self._untold, session = self._untold, [], self._session
        if session and (session.has_lost_state or result.state_lost):
            session.has_lost_state = False
            if not (is_shown and result.state_lost):
                lines.append(_text.STATE_LOST)
            # Deleting a session cancels its job.
            if session.description["workspace"] == "disk" and result.status != "cancelled":
                lines.append(_text.FILES_KEPT)
        return lines

    def _run_block(self, block: _Block, cancellation: _Cancellation) -> Outcome:
        self.start()
        try:
            result, notes = self._run_in_a_live_session(block, cancellation)
        except (DeniedError, InvalidError) as error:
            return Outcome(CANNOT_RUN, f"The code was not run: {error}\n")
        output, notes = _text.printed(result), _text.shown(result) + self._save_figures(result) + notes
        notes += self._take_losses(result, is_shown=True)
        separator = "\n" if notes and output and not output.endswith("\n") else ""
        return Outcome(result.returncode, output + separator + "".join(f"{note}\n" for note in notes))

    def _save(self, name: str, code: str) -> str:
        """Saves the code on the host at once, so that it outlasts the sandbox. Returns its path in the workspace."""
        path = name.removeprefix("/workspace/")
        if not self._mirror:
            return path
        try:
            return self._mirror.save(path, code)
        except (OSError, ValueError) as error:
            raise invalid(f"Filename is not in the workspace: {name!r}: {error.args[-1]}\n") from None

    def run(self, blocks: Iterable[tuple[str, str]], cancellation: _Cancellation | None = None) -> Outcome:
        """Runs each (code, language) in turn, up to the first that fails."""
        cancellation, outcome, outputs, saved = cancellation or _Cancellation(), Outcome(0, ""), [], []
        with self._lock:
            for code, language in blocks:
                if cancellation.cancelled or outcome.exit_code:
                    break
                name = _text.named_file(code)
                try:
                    path = self._save(name, code) if name else None
                except InvalidError as error:
                    outcome = Outcome(1, str(error))
                else:
                    if path and self._mirror:
                        saved.append(os.fspath(self.directory / path))
                    outcome = self._run_block(_Block(code, language or "python", path), cancellation)
                outputs.append(outcome.output)
        return Outcome(outcome.exit_code, "".join(outputs), saved[0] if saved else None)

    def start_process(self, command: str) -> tuple[Process, list[str]]:
        """Also returns what the model must be told of earlier losses."""
        with self._lock:
            if self.start()["approval"]:
                raise invalid("a role with approval has no background processes")
            # An empty block sends what has changed in work_dir, replaces an ended session, and finds out about bash.
            result, _ = self._run_in_a_live_session(_Block("", "bash", None), _Cancellation())
            assert self._session
            process = self._session.start(self._shell_script(command, saves=False), language=self._shell)
            return process, self._take_losses(result, is_shown=False)

    def is_paused(self) -> bool:
        if not (session := self._session):
            return False
        session.refresh()
        return session.state == "paused"

    def processes(self) -> list[Process]:
        session = self._session
        return session.processes() if session else []

    async def run_async(self, blocks: Iterable[tuple[str, str]]) -> Outcome:
        """Cancelling the task cancels the job."""
        cancellation = _Cancellation()
        try:
            return await asyncio.to_thread(self.run, blocks, cancellation)
        except asyncio.CancelledError:
            # This blocks rather than using a thread, since the loop's threads may all be waiting for jobs.
            with contextlib.suppress(RuntierError):
                cancellation.cancel()
            raise
