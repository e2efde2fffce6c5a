from collections.abc import Mapping
from typing import Any


class RuntierError(Exception):
    """The job has no verdict. `code` is stable, and the message names the cause and the fix."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code


class InvalidError(RuntierError):
    """The request or the policy is malformed, or names something that is not there."""


class DeniedError(RuntierError):
    """Policy refuses it, and nothing ran."""


class SandboxError(RuntierError):
    """runtier or its backend failed, is full, or cannot be reached."""


class SessionEndedError(SandboxError):
    """The session has been deleted, with its files and variables."""

    @property
    def reason(self) -> str:
        """Such as "it reached server.sessions.lifetime"."""
        return str(self).removeprefix("the session has ended, and its files and variables are lost: ")


_BY_STATUS = {"invalid": InvalidError, "denied": DeniedError, "error": SandboxError}


def raise_if_refused(answer: Mapping[str, Any]) -> None:
    if kind := _BY_STATUS.get(answer.get("status", "")):
        error = answer["error"]
        raise (SessionEndedError if error["code"] == "session_ended" else kind)(error["message"], error["code"])


def unavailable(message: str) -> SandboxError:
    return SandboxError(message, "server_unavailable")


def invalid(message: str) -> InvalidError:
    return InvalidError(message, "invalid_request")
