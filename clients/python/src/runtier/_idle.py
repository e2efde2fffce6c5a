"""Connections that are kept open between calls."""

import contextlib
import os
import time
import weakref
from collections.abc import Callable
from typing import Generic, TypeVar

# Well below the two minutes after which the server closes one, so that it never does so as a request is sent.
_IDLE_SECONDS = 30
_KEPT_MAX = 16
_Connection = TypeVar("_Connection")


def _owner() -> object:
    """A forked child must not use its parent's connection, and the server knows a caller by who made it."""
    return os.getpid(), os.geteuid(), os.getegid()


def _close_all(kept: list[tuple[_Connection, object, float]], close: Callable[[_Connection], None]) -> None:
    with contextlib.suppress(IndexError):
        while True:
            close(kept.pop()[0])


class IdleConnections(Generic[_Connection]):
    def __init__(self, is_usable: Callable[[_Connection], bool], close: Callable[[_Connection], None]) -> None:
        self._is_usable, self._close = is_usable, close
        # Each with its owner and the time of its last use.
        self._kept: list[tuple[_Connection, object, float]] = []
        weakref.finalize(self, _close_all, self._kept, close)

    def take(self) -> _Connection | None:
        while True:
            try:
                connection, owner, since = self._kept.pop()
            except IndexError:
                return None
            if owner == _owner() and time.monotonic() < since + _IDLE_SECONDS and self._is_usable(connection):
                return connection
            self._close(connection)

    def keep(self, connection: _Connection) -> None:
        if len(self._kept) < _KEPT_MAX:
            self._kept.append((connection, _owner(), time.monotonic()))
        else:
            self._close(connection)

    def close(self) -> None:
        _close_all(self._kept, self._close)
