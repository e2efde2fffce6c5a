#!/usr/bin/env python3
"""Compare a call through the Python clients with the same request as bare bytes on an open socket, on a warm pool."""

import argparse
import asyncio
import json
import socket
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import runtier

BODY = b'{"argv":["true"]}'
REQUEST = b"POST /v1/run HTTP/1.1\r\nHost: runtier\r\nContent-Length: %d\r\n\r\n%s" % (len(BODY), BODY)
# Long enough for the pool to refill, so that it never slows a call.
SETTLE_SECONDS = 0.15


async def measure(path, rounds):
    plain, asynchronous, connection = (
        runtier.Client(socket=path),
        runtier.AsyncClient(socket=path),
        socket.socket(socket.AF_UNIX),
    )
    connection.connect(path)

    async def bare():
        connection.sendall(REQUEST)
        reply = b""
        while not reply.endswith(b"}\n"):
            reply += connection.recv(1 << 16)
        return b'"warm":true' in reply

    async def client():
        return plain.run(argv=["true"]).warm

    async def async_client():
        return (await asynchronous.run(argv=["true"])).warm

    times = {way: [] for way in (bare, client, async_client)}
    for _ in range(rounds):
        for way, taken in times.items():
            time.sleep(SETTLE_SECONDS)
            started, used = time.perf_counter(), time.process_time()
            if await way():
                taken.append(((time.perf_counter() - started) * 1000, (time.process_time() - used) * 1000))
    if not all(times.values()):
        raise SystemExit("the pool never refilled in time; measure on an idle machine")
    floor = statistics.median(wall for wall, _ in times[bare])
    for way, taken in times.items():
        wall, cpu = map(statistics.median, zip(*taken, strict=True))
        print(
            f"{way.__name__:12} {wall:6.2f} ms {wall - floor:+6.2f} ms, own CPU {cpu:.2f} ms; {len(taken)} warm calls"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runtier")
    parser.add_argument("--rounds", type=int, default=100)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        policy, path = Path(work, "policy.json"), f"{work}/socket"
        policy.write_text(json.dumps({"roles": {"a": {"tier": "container", "pool": {"size": 4}}}, "default_role": "a"}))
        command = [arguments.runtier, "serve", "--policy", policy, "--state-dir", f"{work}/state", "--socket", path]
        with subprocess.Popen(command, stderr=subprocess.PIPE) as server:
            try:
                if b'"listening"' not in (line := server.stderr.readline()):
                    raise SystemExit(line.decode())
                asyncio.run(measure(path, arguments.rounds))
            finally:
                server.terminate()


main()
