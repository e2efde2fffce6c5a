#!/usr/bin/python3 -B
"""Thirty callers share a server. One is greedy for each resource in turn, while the others send small Python jobs.

Each figure is the others' median time, against the same just before and after, with the greedy caller away.

usage: test/speed/callers.py RUNTIER [TIER...]
"""

import contextlib
import hashlib
import json
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

GREEDY, *OTHERS = (f"team-{number}" for number in range(30))
SMALL = {"language": "python", "code": "print(sum(range(1000)))"}
SLEEP, SPIN = {"argv": ["sleep", "600"]}, {"argv": ["sh", "-c", "while :; do :; done"]}
# Slow enough for a pool to refill on a quiet server.
PAUSE = {"container": 0.08, "hardened": 0.3}
LIMITS = {"timeout": "10m", "memory": "256Mi", "disk": "64Mi"}
POOL = {"size": 4, "sessions": 0, "language": "python"}
# The default for storage is half of the disk, which this must not fill.
QUOTA = {"sessions": 20, "storage": "1Gi"}


class Server:
    def __init__(self, directory, tier):
        self.path, self.pause = str(directory / "socket"), PAUSE[tier]
        policy = {
            "roles": {"job": {"tier": tier, "limits": LIMITS, "pool": POOL}},
            "default_role": "job",
            "server": {"memory": "8Gi"},
            "callers": [
                {
                    "name": name,
                    "token_sha256": hashlib.sha256(name.encode()).hexdigest(),
                    "roles": ["job"],
                    "quota": QUOTA,
                }
                for name in (GREEDY, *OTHERS)
            ],
        }
        (directory / "policy.json").write_text(json.dumps(policy))
        files = ["--policy", directory / "policy.json", "--state-dir", directory / "state"]
        with (directory / "log").open("w") as log:
            self.process = subprocess.Popen([sys.argv[1], "serve", "--socket", self.path, *files], stderr=log)
        while "listening" not in (directory / "log").read_text():
            assert self.process.poll() is None, (directory / "log").read_text()
            time.sleep(0.01)

    def send(self, caller, method, path, request=None):
        body = json.dumps(request).encode() if request is not None else b""
        head = f"{method} {path} HTTP/1.0\r\nAuthorization: Bearer {caller}\r\nContent-Length: {len(body)}\r\n\r\n"
        peer = socket.socket(socket.AF_UNIX)
        peer.connect(self.path)
        peer.sendall(head.encode() + body)
        return peer

    def call(self, *request):
        with self.send(*request) as peer:
            head, _, body = b"".join(iter(lambda: peer.recv(65536), b"")).partition(b"\r\n\r\n")
        return int(head.split()[1]), body

    def settle(self):
        while b"\nruntier_running 0\n" not in (text := self.call(GREEDY, "GET", "/metrics")[1]) or (
            b"\nruntier_sandboxes_ending 0\n" not in text or b'runtier_pool_ready{role="job"} 4' not in text
        ):
            time.sleep(0.05)

    def time_the_others(self):
        samples = []
        for caller in OTHERS:
            time.sleep(self.pause)
            began = time.perf_counter()
            status, body = self.call(caller, "POST", "/v1/run", SMALL)
            samples.append((time.perf_counter() - began) * 1000)
            assert status == 200 and json.loads(body)["stdout"] == "499500\n", body
        return samples


@contextlib.contextmanager
def holding(server, request, count=64):
    with contextlib.ExitStack() as connections:
        for _ in range(count):
            connections.enter_context(server.send(GREEDY, "POST", "/v1/run", request))
        time.sleep(3)
        yield


@contextlib.contextmanager
def repeating(work, clients):
    is_over = threading.Event()
    threads = [threading.Thread(target=lambda: [work() for _ in iter(is_over.is_set, True)]) for _ in range(clients)]
    for thread in threads:
        thread.start()
    try:
        time.sleep(1)
        yield
    finally:
        is_over.set()
        for thread in threads:
            thread.join()


@contextlib.contextmanager
def batch(server):
    with server.send(GREEDY, "POST", "/v1/batch", {**SMALL, "jobs": [{}] * 20000, "concurrency": 12}) as peer:
        peer.recv(1)
        with repeating(lambda: peer.recv(65536), 1):
            yield


@contextlib.contextmanager
def sessions(server, script):
    made = []
    while True:
        status, body = server.call(GREEDY, "POST", "/v1/sessions", {})
        if status != 200:
            break
        made.append("/v1/sessions/" + json.loads(body)["id"])
        server.call(GREEDY, "POST", made[-1] + "/run", {"argv": ["sh", "-c", script]})
    assert status == 429, body
    yield
    for path in made:
        server.call(GREEDY, "DELETE", path)


def measure(server):
    greeds = {
        "slots, with 64 sleeping jobs": lambda: holding(server, SLEEP),
        "CPU, with 64 busy jobs": lambda: holding(server, SPIN),
        "memory, with 64 jobs of 1 GiB": lambda: holding(server, SLEEP | {"limits": {"memory": "1Gi"}}),
        "the pool, from 16 clients": lambda: repeating(lambda: server.call(GREEDY, "POST", "/v1/run", SMALL), 16),
        "slots, with a batch": lambda: batch(server),
        "sessions with processes": lambda: sessions(server, "sleep 600 >/dev/null 2>&1 &"),
        "storage": lambda: sessions(server, "head -c 60M /dev/zero >f"),
    }
    server.settle()
    before = server.time_the_others()
    for name, greed in greeds.items():
        with greed():
            beside = statistics.median(server.time_the_others())
        server.settle()
        after = server.time_the_others()
        quiet, before = statistics.median(before + after), after
        print(f"  {name:32} {beside:7.1f} ms against {quiet:5.1f} ms: {beside / quiet:.2f}", flush=True)


def main():
    for tier in sys.argv[2:] or PAUSE:
        print(f"{tier}: one caller is greedy for")
        with tempfile.TemporaryDirectory() as directory:
            server = Server(Path(directory), tier)
            try:
                measure(server)
            finally:
                server.process.terminate()
                server.process.wait()


main()
