#!/usr/bin/python3 -B
"""Kills each kind of process at every stage of a run, and checks after each kill that nothing is left or harmed.

usage: soak.py RUNTIER KILLS SEED

It is PID 1 of a namespace of its own, so every process that it can see is one that it caused. The seed fixes the order
of backends, victims and delays; what a delay hits depends on the machine.
"""

import collections
import contextlib
import ctypes
import fcntl
import json
import os
import random
import re
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from processes import PATIENCE, processes, until

RUNTIER, KILLS, SEED = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
CLASSES = {name: {"backend": name} for name in ("runc", "crun", "runsc")}
CLASSES["shim"] = {"backend": "shim", "path": "containerd-shim-runc-v2"}
# By a pattern for the process's name and command line.
VICTIMS = {
    "runtier": r"runtier\n\S+ (run|batch) ",
    "runner": r"runtier-runner\n",
    "keeper": r"runtier-keeper\n",
    "runtier and keeper": r"runtier(-keeper)?\n\S+ (run|batch) ",
    "runtime": r"(runc|crun|runsc|exe|containerd-shim|3)\b",
    "init": r"init\n",
    "broker": r"runtier-egress\n",
    "server": r"runtier\n\S+ serve ",
    "worker": r"runtier-worker\n",
    "front": r"runtier-front\n",
    "server, worker and keeper": r"runtier(-worker|-keeper)?\n\S+ serve ",
}
FILE = b"contents" * 50000
ZEROS_SERVER = """import os, socket
listener = socket.create_server(("127.0.0.1", 9000))
if not os.fork():
    peer = listener.accept()[0]
    while True: peer.sendall(bytes(65536))"""
SERVED = list(VICTIMS)[7:]
JOB = ["--timeout", "150ms", "--collect", "*", "--json", "--lang", "sh", "-c", "echo a >a; sleep 500 & sleep 500"]
NOTEBOOK_JOB = [*JOB[:5], "--lang", "python", "-c", "display('x' * 500000)\n!sleep 500 & sleep 500"]
BATCH = {"argv": ["sh", "-c", "sleep 500 & sleep 500"], "limits": {"timeout": "80ms"}, "jobs": [{}] * 4}


def start(*arguments):
    return subprocess.Popen(
        [RUNTIER, *arguments], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )


def runtier(*arguments):
    done = subprocess.run([RUNTIER, *arguments], input=b"", capture_output=True, timeout=PATIENCE)
    assert done.returncode == 0, done
    return done.stdout


class Soak:
    def __init__(self, directory):
        self.state, self.socket = directory / "state", directory / "socket"
        self.tree, self.copied = directory / "tree", directory / "copied"
        self.tree.mkdir()
        self.copied.mkdir()
        for number in range(20):
            (self.tree / f"file{number}").write_bytes(FILE)
        roles = {name: {"tier": name} for name in CLASSES}
        roles |= {f"{name}-net": {"tier": name, "network": ["a.test:443"]} for name in CLASSES}
        roles["crun"]["pool"] = {"size": 1}
        tiers = [{"name": name, "runtime_classes": [name]} for name in CLASSES]
        policy = {"runtime_classes": CLASSES, "tiers": tiers, "roles": roles, "audit": {"rotate_at": "64Ki"}}
        (directory / "policy.json").write_text(json.dumps(policy))
        os.environ.update(RUNTIER_POLICY=str(directory / "policy.json"), RUNTIER_STATE_DIR=str(self.state))
        self.random, self.kills, self.mounts = (
            random.Random(SEED),
            collections.Counter(),
            Path("/proc/mounts").read_text(),
        )

        self.struck_at = self.longest_stay = 0
        self.bystander = start("run", "--role", "runc", "--timeout", "1h", "--", "cat")
        self.check_bystander()
        self.lasting, self.lasting_leases = set(processes()), os.listdir(self.state / "runs")
        # Every cgroup has a lease first, so this hears of them all.
        libc, in_create = ctypes.CDLL(None), 0x100
        self.new_leases = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        assert libc.inotify_add_watch(self.new_leases, bytes(self.state / "runs"), in_create) >= 0

    def check_bystander(self):
        self.bystander.stdin.write(b"alive\n")
        self.bystander.stdin.flush()
        assert self.bystander.stdout.readline() == b"alive\n", "a live job was harmed"

    def strays(self):
        return {pid: name for pid, name in processes().items() if pid not in self.lasting}

    def kill_during_run(self, victim, run, delay):
        time.sleep(delay)
        self.struck_at = time.monotonic()
        while run.poll() is None:
            targets = [pid for pid, name in self.strays().items() if re.match(VICTIMS[victim], name)]
            hits = 0
            for pid in (
                targets if " and " in victim else sorted(targets)[-1:] if victim == "runtime" else sorted(targets)[:1]
            ):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
                    hits += 1
            if hits:
                self.kills[victim] += 1
                return

    def check_nothing_is_left(self):
        until(lambda: not self.strays(), lambda: f"these outlived their run: {self.strays()}")
        self.longest_stay = max(self.longest_stay, time.monotonic() - self.struck_at)
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        runtier(*self.random.choice([["gc"], ["run", "--role", "crun", "--", "true"]]))
        until(lambda: not self.strays(), lambda: f"these outlived the clearing: {self.strays()}")
        assert os.listdir(self.state / "runs") == self.lasting_leases, "a lease is left"
        with contextlib.suppress(BlockingIOError):
            for lease in re.findall(rb"[0-9a-f]{24}", os.read(self.new_leases, 1 << 20)):
                left = [
                    cgroup
                    for hierarchy in ("", "*/")
                    for unit in ("", "system.slice/runtier-sandboxes.service/")
                    for cgroup in Path("/sys/fs/cgroup").glob(f"{hierarchy}{unit}runtier/{lease.decode()}")
                ]
                assert not left, f"cgroups are left: {left}"
        assert Path("/proc/mounts").read_text() == self.mounts, "a mount is left"
        self.check_bystander()

    def start_copies(self, role):
        """A tree goes into a session and comes out of it at the same time."""
        flags = ["--socket", self.socket]
        session = runtier("session", "create", "--role", role, *flags).decode().strip()
        runtier("session", "cp", self.tree, f"{session}:first", *flags)
        ways = (self.tree, f"{session}:second"), (f"{session}:first", self.copied)
        return [start("session", "cp", *way, *flags) for way in ways]

    def start_forward(self, role):
        """A port sends without end, to a reader that stalls. Returns the forwarder and the connection."""
        flags = ["--socket", self.socket]
        session = runtier("session", "create", "--role", role, *flags).decode().strip()
        runtier("run", "--session", session, *flags, "--lang", "python", "-c", ZEROS_SERVER)
        forwarder = start("session", "forward", session, "0:9000", *flags)
        port = int(forwarder.stdout.readline().partition(b":")[2])
        peer = socket.create_connection(("127.0.0.1", port), PATIENCE)
        assert peer.recv(1) == b"\0"
        return forwarder, peer

    def check_forward(self, forwarder, peer):
        """The server is stopping, which the reader must not take for the end of the data."""
        with peer, contextlib.suppress(ConnectionResetError):
            while data := peer.recv(1 << 20):
                assert not data.strip(b"\0"), "a port's bytes were changed"
            raise AssertionError("a connection that was cut off ended as if it were whole")
        forwarder.terminate()
        assert forwarder.wait(PATIENCE) == 0

    def round(self):
        victim, backend = self.random.choice(list(VICTIMS)), self.random.choice(["runc", "crun", *CLASSES])
        role = f"{backend}-net" if victim == "broker" or self.random.random() < 0.2 else backend
        # Most stages are over within the first few milliseconds.
        delay = self.random.random() ** 3 * (0.35 if backend in ("runsc", "shim") else 0.2)
        server = start("serve", "--socket", self.socket) if victim in SERVED else None
        if server:
            assert b"listening" in server.stderr.readline()
        copies = self.start_copies(role) if server and self.random.random() < 0.3 else []
        forward = self.start_forward(role) if server and self.random.random() < 0.2 else None
        where = ["--socket", self.socket] if server else []
        # Some served jobs run in a session, beside a detached process and a follower of its output.
        follower, job = None, JOB
        if server and self.random.random() < 0.3:
            session = runtier("session", "create", *where, "--role", role, "--keep-variables").decode().strip()
            job = self.random.choice([JOB, NOTEBOOK_JOB])
            ticks = ["--", "sh", "-c", "while echo tick; do sleep 0.01; done"]
            process = runtier("run", *where, "--session", session, "--detach", *ticks).decode().strip()
            follower = start("session", "logs", *where, session, process, "--follow")
            where += ["--session", session]
        is_batch = not follower and (victim == "runner" or self.random.random() < 0.15)
        run = start("batch", "-", *where) if is_batch else start("run", "--role", role, *where, "--request", "-", *job)
        run.stdin.write(json.dumps(BATCH | {"role": role} if is_batch else {}).encode())
        run.stdin.close()
        run.stdin = None
        self.kill_during_run(victim, run, delay)
        for copy in copies:
            assert copy.wait(PATIENCE) in (0, 125), (victim, role, copy.stderr.read())
        assert not list(self.copied.rglob(".runtier*")), "a copy left a temporary file"
        for file in self.copied.rglob("file*"):
            assert file.read_bytes() == FILE, "a copy left a file half written"
        # A result may be larger than the pipe.
        printed = run.communicate(timeout=PATIENCE)[0]
        for result in map(json.loads, [] if run.returncode < 0 else printed.splitlines() if is_batch else [printed]):
            assert result["status"] in ("timeout", "error", "cancelled"), (victim, role, result)
        if server:
            server.terminate()
            if forward:
                self.check_forward(*forward)
            server.wait(PATIENCE)
        if follower:
            follower.communicate(timeout=PATIENCE)
        self.check_nothing_is_left()

    def check_audit_log(self):
        self.bystander.stdin.close()
        assert self.bystander.wait(PATIENCE) == 0
        runtier("gc")
        runtier("audit", "verify")
        assert not list(self.state.glob("results/*")), "a server's results are left"
        ids = collections.defaultdict(set)
        for record in json.loads(runtier("audit", "list", "--json")):
            ids[record.get("decision", record["event"])].add(record.get("id"))
        unaccounted = ids["allowed"] - ids["result"] - ids["interrupted"]
        assert ids["interrupted"] and not unaccounted, f"runs with neither a result nor a mark: {unaccounted}"
        print(f"{len(ids['allowed'])} runs, of which {len(ids['interrupted'])} are marked as interrupted")


assert os.getpid() == 1, "run this with make soak"
# The loopback of its own network namespace starts down.
with socket.socket() as any_socket:
    set_flags, up = 0x8914, 1
    fcntl.ioctl(any_socket, set_flags, struct.pack("16sH22x", b"lo", up))
with tempfile.TemporaryDirectory(prefix="runtier-soak-") as scratch:
    soak = Soak(Path(scratch))
    while soak.kills.total() < KILLS:
        soak.round()
    soak.check_audit_log()
    print(f"{KILLS} kills left nothing behind: {dict(soak.kills)}")
    print(f"every process of a run had ended within {soak.longest_stay:.2f} s of the kill, its 0.15 s timeout included")
