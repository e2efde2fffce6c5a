#!/usr/bin/env python3
"""Compare a transfer through the broker with one over a direct veth, and a cold start with a network and without.

It all happens in network namespaces of its own. The server is at the far end of a veth: the direct client is at the
near end, and the job reaches it from there through its own veth and the broker. Both run the same client.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SERVER = """
import socket
listener, block = socket.create_server(("192.0.2.2", 80)), bytearray(1 << 20)
print(flush=True)
while True:
    with listener.accept()[0] as connection:
        direction, mebibytes = connection.recv(16, socket.MSG_WAITALL).split()
        if direction == b"down":
            for _ in range(int(mebibytes)): connection.sendall(block)
        else:
            while connection.recv_into(block): pass
"""
CLIENT = """
import socket, sys, time
host, direction, mebibytes = sys.argv[1:]
connection, block, received = socket.create_connection((host, 80)), bytearray(1 << 20), 0
started = time.perf_counter()
connection.sendall(f"{direction} {mebibytes}".ljust(15).encode() + b"\\n")
if direction == "up":
    for _ in range(int(mebibytes)): connection.sendall(block)
    connection.shutdown(socket.SHUT_WR)
while count := connection.recv_into(block): received += count
assert received == (int(mebibytes) << 20 if direction == "down" else 0)
print(int(mebibytes) / (time.perf_counter() - started))
"""
PYTHON = "/usr/bin/python3"
# Long enough for a teardown to finish, so that it never slows the other side.
SETTLE_SECONDS = 0.15


def output_of(command: list[str]) -> str:
    time.sleep(SETTLE_SECONDS)
    return subprocess.run(command, input="", stdout=subprocess.PIPE, text=True, timeout=300, check=True).stdout


def milliseconds(command: list[str]) -> float:
    time.sleep(SETTLE_SECONDS)
    started = time.perf_counter()
    subprocess.run(command, input=b"", capture_output=True, timeout=60, check=True)
    return (time.perf_counter() - started) * 1000


def medians(pairs: list[tuple[float, float]]) -> list[float]:
    return [statistics.median(side) for side in zip(*pairs, strict=True)]


def compare(runtier: str, backend: str, work: Path, rounds: int) -> None:
    policy = {
        "runtime_classes": {"class": {"backend": backend}},
        "tiers": [{"name": "tier", "runtime_classes": ["class"]}],
        "roles": {"role": {"tier": "tier", "network": ["server.test:80"]}},
        "default_role": "role",
        "hosts": {"server.test": "192.0.2.2"},
    }
    (work / "policy.json").write_text(json.dumps(policy))
    common = [runtier, "--policy", str(work / "policy.json"), "--state-dir", str(work / "state")]
    link = json.loads(output_of([*common, "explain", "--json", "--", "true"]))["network_link"]
    run, name = [*common, "run"], f"{backend} ({link})"

    starts = [
        (milliseconds([*run, "--", "true"]), milliseconds([*run, "--network", "none", "--", "true"]))
        for _ in range(rounds)
    ]
    ours, plain = medians(starts)
    print(f"{name:<14} cold start  {ours:7.1f} ms with a network, {plain:7.1f} without: {ours - plain:+.1f} ms")
    for direction in "down", "up":
        size = "2048" if backend != "runsc" else "128"
        job = [*run, "--", PYTHON, "-c", CLIENT, "server.test", direction, size]
        direct = [PYTHON, "-c", CLIENT, "192.0.2.2", direction, size]
        ours, plain = medians([(float(output_of(job)), float(output_of(direct))) for _ in range(5)])
        print(
            f"{name:<14} {direction + 'load':<11} {ours:7.0f} MiB/s brokered, {plain:7.0f} direct: {ours / plain:.2f}x"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runtier")
    parser.add_argument("--backend", action="append")
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not arguments.inside:
        os.execvp("unshare", ["unshare", "--net", sys.executable, *sys.argv, "--inside"])
    far_end = f"""ip link add far index 7 type veth peer name near index 8 netns {os.getpid()} &&
        ip address add 192.0.2.2/24 dev far && ip link set far up && exec "$@" """
    command = ["unshare", "--net", "sh", "-c", far_end, "sh", PYTHON, "-c", SERVER]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout and server.stdout.readline()
            output_of(["ip", "address", "add", "192.0.2.1/24", "dev", "near"])
            output_of(["ip", "link", "set", "near", "up"])
            for backend in arguments.backend or ["runc", "runsc"]:
                with tempfile.TemporaryDirectory(prefix="runtier-speed-", dir="/var/tmp") as work:
                    compare(arguments.runtier, backend, Path(work), arguments.rounds)
        finally:
            server.kill()


if __name__ == "__main__":
    main()
