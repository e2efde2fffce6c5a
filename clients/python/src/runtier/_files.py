"""Files and symlinks as they travel to and from a sandbox."""

import os
import stat
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path

from ._errors import invalid


class ExactFloat(float):
    """A float that keeps its decimal text, since a float alone is too imprecise for a time in nanoseconds."""

    def __init__(self, digits: str) -> None:
        self.digits = digits


def seconds_of(nanoseconds: int) -> float:
    whole, fraction = divmod(abs(nanoseconds), 10**9)
    return ExactFloat(f"{'-' if nanoseconds < 0 else ''}{whole}.{fraction:09}")


def digits_of(seconds: float) -> str:
    return seconds.digits if isinstance(seconds, ExactFloat) else str(seconds)


def nanoseconds_of(seconds: float) -> int:
    numerator, denominator = Decimal(digits_of(seconds)).as_integer_ratio()
    return numerator * 10**9 // denominator


@dataclass(frozen=True)
class File:
    """A regular file, with its permission bits and the time of its last change in seconds since 1970."""

    data: str | bytes = field(repr=False)
    mode: int | None = None
    mtime: float | None = None


@dataclass(frozen=True)
class Link:
    """A symlink."""

    target: str


def read_file(path: Path, follow_link: bool = True) -> File:
    try:
        # Without O_NONBLOCK, opening a FIFO would wait for a writer.
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY | (0 if follow_link else os.O_NOFOLLOW))
        try:
            if not stat.S_ISREG((status := os.fstat(fd)).st_mode):
                raise invalid(f"{path} is not a regular file")
            with open(fd, "rb", closefd=False) as file:
                return File(file.read(), status.st_mode & 0o777, seconds_of(status.st_mtime_ns))
        finally:
            os.close(fd)
    except OSError as error:
        raise invalid(f"cannot read {path}: {error.strerror}") from None


def bytes_of(data: str | bytes) -> bytes:
    if not isinstance(data, str | bytes):
        raise invalid(f"a file is str, bytes, a Path, a File or a Link, not {type(data).__name__}")
    try:
        return data.encode() if isinstance(data, str) else data
    except UnicodeEncodeError as error:
        raise invalid(f"a file's text is not valid Unicode at character {error.start}; give it as bytes") from None
