#!/usr/bin/python3
"""Stands in for a runtime and an init that a job has taken over. It runs the Python in the file `lie` beside it.

Frames are named as in runtime/wire/frame.h, a copy of which lies there too.
"""

import os
import re
import struct
import sys
import time
from pathlib import Path

HERE = Path(sys.argv[0]).parent
HEADER = (HERE / "frame.h").read_text()
KINDS = ["NONE", *re.findall(r"^ +X\((\w+),", HEADER, re.MULTILINE)]
VERSION = int(re.search(r"WIRE_VERSION = (\d+)", HEADER)[1])
channel = 0


def send(kind, payload=b"", on=None, length=None):
    header = struct.pack("<III", KINDS.index(kind), channel if on is None else on, length or len(payload))
    sys.stdout.buffer.write(header + payload)
    sys.stdout.flush()


def wait(wanted):
    """Answers as an init does until a frame of that kind comes. Later frames are sent on its channel."""
    global channel
    while True:
        number, channel, length = struct.unpack("<III", sys.stdin.buffer.read(12))
        sys.stdin.buffer.read(length)
        if KINDS[number] == "HELLO":
            send("HELLO", struct.pack("<I176x", VERSION))
        if KINDS[number] == "PING":
            send("PONG")
        if KINDS[number] == wanted:
            return


def exit_with(code):
    send("EXIT", struct.pack("<II24x", 0, code))


def finish():
    wait("START")
    exit_with(0)
    wait("COLLECT")


def begin_file(path, size):
    send("FILE_BEGIN", struct.pack("<QqIHH8x", size, 0, 0o644, 1, 1) + path)


def entry(path, size=0):
    send("ENTRY", struct.pack("<QQqIHHHHI", size, 0, 0, 0o644, 1, 1, 0, 0, len(path)) + path)


def close(error=0):
    send("CLOSE", struct.pack("<I", error))


if os.fork() == 0:
    exec((HERE / "lie").read_text())
    time.sleep(500)
