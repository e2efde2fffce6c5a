"""What both clients share of a batch: its request, and the meaning of its lines."""

import tempfile
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ._calls import Call, JobOptions, encode, with_language
from ._errors import RuntierError, SandboxError, invalid, raise_if_refused
from ._results import Result

_IN_MEMORY_BYTES = 1 << 20


class BatchJob(JobOptions, total=False):
    code: str | None


class BatchOptions(BatchJob, total=False):
    """What a batch fixes, and the defaults for its jobs."""

    setup: "str | BatchJob | None"
    preload: Sequence[str] | None
    concurrency: int | None


class SetupError(RuntierError):
    """A batch's setup failed, so no job ran. `result` is the setup's."""

    def __init__(self, result: Result) -> None:
        super().__init__(
            f"setup failed ({result.status}, exit code {result.returncode}): {result.stderr[-500:]}", "setup_failed"
        )
        self.result = result


def _job(job: "str | BatchJob", language: str | None) -> bytes:
    if not isinstance(job, str | Mapping):
        raise invalid(f"a job is its code or a dict of `run`'s arguments, not {type(job).__name__}")
    return encode(with_language({"code": job} if isinstance(job, str) else job, language))


def request(role: str | None, jobs: Iterable["str | BatchJob"], options: BatchOptions) -> Call:
    """The jobs pass through a temporary file, so a generator of any length takes constant memory."""
    if isinstance(jobs, str | Mapping):
        raise invalid("jobs is a list of jobs, even if there is only one")
    top: dict[str, Any] = with_language({**options, "role": options.get("role") or role}, None)
    body = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115  The batch closes it.
    try:
        setup = top.pop("setup", None)
        body.write(
            encode(top)[:-1]
            + b', "setup": %s, "jobs": [' % (b"null" if setup is None else _job(setup, top.get("language")))
        )
        for index, job in enumerate(jobs):
            try:
                body.write(b"," * (index > 0) + _job(job, top.get("language")))
            except RuntierError as error:
                raise invalid(f"jobs[{index}]: {error}") from None
        body.write(b"]}")
    except BaseException:
        body.close()
        raise
    return Call("POST", "/v1/batch", streams=True, source=body)


def result_of(line: Mapping[str, Any]) -> Result:
    """A job that got no verdict is a result too, since the jobs after it still run."""
    if "warning" in line:
        warnings.warn(line["warning"], RuntimeWarning, stacklevel=3)
    if line["index"] is not None:
        return Result.from_json(line, may_lack_verdict=True)
    raise_if_refused(line)
    if line["status"] == "cancelled":
        raise SandboxError("the batch was cancelled", "cancelled")
    raise SetupError(Result.from_json(line))
